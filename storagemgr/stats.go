package storagemgr

import "github.com/holdfast/holdfast/cluster"

// ReplicaStats describes one of a node's replicas. The totals count from when the
// node started or was given the replica.
type ReplicaStats struct {
	cluster.ReplicaReport
	// Applied is the last frame that the state machine has applied.
	Applied cluster.Index
	// DiskBytes is the size of the log's files, and InFlightBytes that of the
	// appends that are not yet applied.
	DiskBytes, InFlightBytes int64

	// Records and Bytes total what has been applied.
	Records, Bytes uint64
	// AdvisoriesBuffered totals those that came too soon to be judged, and
	// AdvisoriesDropped those from an old lease or the wrong node.
	AdvisoriesBuffered, AdvisoriesDropped uint64
	// StaleMessages totals the other messages refused for their lease or their sender.
	StaleMessages uint64
	// Faults totals the times that the replica has failed.
	Faults                            uint64
	RepairedFrames                    uint64
	CaughtUpBytes, ScrubbedBytes      uint64
	Checkpoints                       uint64
	SnapshotsLent, SnapshotsInstalled uint64
}

// Stats describes the node's replicas, in the order of their partitions.
func (m *Manager) Stats() []ReplicaStats {
	runners := m.runners()
	stats := make([]ReplicaStats, len(runners))
	for i, r := range runners {
		stats[i] = r.stats()
	}
	return stats
}

func (m *Manager) runners() (runners []*runner) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.partitions {
		if p.runner != nil {
			runners = append(runners, p.runner)
		}
	}
	return runners
}

func (r *runner) stats() ReplicaStats {
	status := r.status()
	counts := status.counts
	stats := ReplicaStats{
		ReplicaReport:      status.report,
		Applied:            status.applied,
		InFlightBytes:      r.appends.inFlight(),
		Records:            r.records.Load(),
		Bytes:              r.bytes.Load(),
		AdvisoriesBuffered: counts.Advisories.Buffered,
		AdvisoriesDropped:  counts.Advisories.StaleLease + counts.Advisories.WrongNode,
		StaleMessages:      counts.StaleMessages,
		Faults:             counts.Failures,
		RepairedFrames:     counts.RepairedFrames,
		CaughtUpBytes:      counts.CaughtUpBytes,
		ScrubbedBytes:      counts.ScrubbedBytes,
		Checkpoints:        counts.Checkpoints,
		SnapshotsLent:      counts.SnapshotsPinned,
		SnapshotsInstalled: counts.SnapshotsInstalled,
	}
	stats.Size = r.size.Load()
	if current := r.current.Load(); current != nil {
		for _, extent := range current.Extents() {
			stats.DiskBytes += extent.Bytes
		}
	}
	return stats
}
