package storagemgr

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
)

// checkServing polls Config.Serving. It calls that without the lock, so that it may use the manager.
func (m *Manager) checkServing() {
	if m.config.Serving == nil {
		return
	}
	why := ""
	if err := panics.Catch(m.config.Serving); err != nil {
		why = cmp.Or(err.Error(), "no reason is given")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gate.notServing = why
}

// linked reports whether this node and peer hear each other, as far as it knows.
func (m *Manager) linked(peer cluster.Peer) bool {
	return peer.Alive && !slices.Contains(peer.Report.Silent, m.node)
}

// longCutFromPrimary returns a partition whose primary others reach, and this node has not
// for so long that the ledger would have named a better one if it could.
func (m *Manager) longCutFromPrimary(peers []cluster.Peer) (cluster.Assignment, bool) {
	now, earlier := m.clock.Now(), m.gate.cutSince
	m.gate.cutSince = map[cluster.PartitionID]time.Duration{}
	var found cluster.Assignment
	for _, p := range m.partitions {
		a := p.assigned.Assignment
		if a.Primary == m.node || m.linked(findPeer(peers, a.Primary)) || !m.othersReachPrimary(a, peers) {
			continue
		}
		since, known := earlier[a.Partition]
		if !known {
			since = now
		}
		m.gate.cutSince[a.Partition] = since
		if now-since >= 2*m.config.Tuning.core().Patience {
			found = a
		}
	}
	return found, found.Primary != ""
}

// othersReachPrimary reports whether a third node is linked to the partition's primary.
func (m *Manager) othersReachPrimary(a cluster.Assignment, peers []cluster.Peer) bool {
	primary := findPeer(peers, a.Primary)
	return slices.ContainsFunc(peers, func(p cluster.Peer) bool {
		switch {
		case !p.Alive || p.Node == m.node || p.Node == a.Primary:
			return false
		case primary.Alive && slices.Contains(primary.Report.Silent, p.Node):
			return false
		case p.Report.ListsSilent:
			return !slices.Contains(p.Report.Silent, a.Primary)
		}
		// The first release does not say whom it hears. But if its replica could lead, the
		// ledger would not keep a primary that nobody hears.
		record, _ := a.Replica(p.Node)
		report := currentReport(p, a)
		return report.CaughtUp && !report.Lost && record.Seat != cluster.Learner && !p.Report.Stopping
	})
}
