package storagemgr

import (
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// handOver follows a stopping node's primaries to their successors.
type handOver struct {
	// led lists the partitions that the node has been the primary of since it began to stop.
	led []cluster.PartitionID
	// done is closed, and finished set, once there is nothing more to wait for.
	done     chan struct{}
	finished bool
}

// updateHandOver lets a stopping node go once each partition that it led has an
// active primary elsewhere, or no prospect of one.
func (m *Manager) updateHandOver(peers []cluster.Peer) {
	h := &m.handOver
	if !m.stopping || h.finished {
		return
	}
	waiting := false
	for _, p := range m.partitions {
		a := p.assigned.Assignment
		if a.Primary == m.node && !slices.Contains(h.led, a.Partition) {
			h.led = append(h.led, a.Partition)
		}
		pending := a.Primary == m.node || slices.Contains(h.led, a.Partition) && !p.advisories.Active()
		if pending && m.hasSuccessor(a, peers) {
			waiting = true
		}
	}
	if !waiting || !m.view.Connected {
		h.finished = true
		close(h.done)
	}
}

// hasSuccessor reports whether the partition can go on without this node.
func (m *Manager) hasSuccessor(a cluster.Assignment, peers []cluster.Peer) bool {
	return a.Majority(func(node cluster.NodeID) bool {
		peer := findPeer(peers, node)
		return node != m.node && peer.Alive && !peer.Report.Stopping
	})
}
