package storagemgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// gate decides when the node is available, and when it may stop.
type gate struct {
	available bool
	// obstacles keep a starting node from becoming available. Flaws do not.
	obstacles, flaws []string

	stopping, closed bool
	// handedOver is closed once a stopping node has nothing more to hand over.
	handedOver chan struct{}
	// leaving lists the partitions that it has led since it began to stop.
	leaving []cluster.PartitionID
}

// Available returns nil if the node can serve, and otherwise says what it waits for.
//
// A node becomes available when every partition's primary, wherever it is, is
// active and reachable, its own replicas are whole, and it has its ledger vote.
// It stays so through trouble in any one partition, which Degraded shows, until it
// stops or is cut off from the ledger. Otherwise one failover would take every node
// out of a load balancer.
func (m *Manager) Available() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.gate.available:
		return nil
	case m.gate.stopping:
		return errors.New("the node is stopping")
	}
	return errors.New(cmp.Or(strings.Join(m.gate.obstacles, "; "), "the node is starting"))
}

// Degraded lists, for an operator, what is amiss as seen from this node.
func (m *Manager) Degraded() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Concat(m.gate.obstacles, m.gate.flaws)
}

func (m *Manager) judge(peers []cluster.Peer) {
	g := &m.gate
	g.obstacles, g.flaws = nil, nil
	switch view := m.view; {
	case m.sweepErr != nil:
		g.obstacles = append(g.obstacles, m.sweepErr.Error())
	case !view.Started || !view.Connected || !view.Seated:
		g.obstacles = append(g.obstacles, "ledger: "+cmp.Or(view.Waiting, "starting"))
	}
	for _, s := range m.slots {
		g.obstacles = noted(g.obstacles, s, m.primaryTrouble(s, peers))
		trouble, excused := m.replicaTrouble(s)
		if excused {
			g.flaws = noted(g.flaws, s, trouble)
		} else {
			g.obstacles = noted(g.obstacles, s, trouble)
		}
	}
	if m.room != filestore.Plenty {
		g.flaws = append(g.flaws, "the disk is down to its reserve")
	}
	for _, path := range m.setAside {
		g.flaws = append(g.flaws, "data that the ledger does not know is set aside in "+path)
	}

	was := g.available
	g.available = !g.stopping && m.view.Connected && (was || len(g.obstacles) == 0)
	switch {
	case g.stopping:
		m.judgeHandOver(peers)
	case g.available && !was:
		m.config.Logger.Info("the node is available")
	case was && !g.available:
		m.config.Logger.Warn("the node is cut off from the ledger, and not available")
	}
}

func noted(list []string, s *slot, trouble string) []string {
	if trouble == "" {
		return list
	}
	return append(list, fmt.Sprintf("partition %d: %s", s.assigned.Assignment.Partition, trouble))
}

// primaryTrouble says why an append to the slot's partition might not work.
func (m *Manager) primaryTrouble(s *slot, peers []cluster.Peer) string {
	a := s.assigned.Assignment
	var report cluster.ReplicaReport
	var active bool
	if a.Primary == m.node {
		report, _ = s.report()
		active = report.Lease == a.Lease && report.State == cluster.PrimaryActive && report.CaughtUp
	} else {
		peer := findPeer(peers, a.Primary)
		if !peer.Alive {
			return fmt.Sprintf("its primary, %s, is not reachable", a.Primary)
		}
		// Only an advisory makes a primary count as active. A heartbeat can cast doubt.
		report, active = currentReport(peer, a), s.advice.Active()
	}
	switch {
	case active && !report.Stalled && !report.Resigned:
		return ""
	case report.Waiting != "":
		return fmt.Sprintf("its primary, %s, is not ready (%s)", a.Primary, report.Waiting)
	}
	return fmt.Sprintf("its primary, %s, is not active", a.Primary)
}

// replicaTrouble says why the node's own copy is not whole, and whether the node
// may become available all the same.
func (m *Manager) replicaTrouble(s *slot) (trouble string, excused bool) {
	a := s.assigned.Assignment
	record, member := a.Replica(m.node)
	report, _ := s.report()
	whole := report.Lease == a.Lease && report.CaughtUp && !report.Lost && report.Holes == 0
	if !member || whole || a.Primary == m.node && report.State != cluster.PrimaryActive {
		return "", false
	}
	trouble = fmt.Sprintf("this node's replica is not whole (%s)", cmp.Or(report.Waiting, "catching up"))
	return trouble, report.State == cluster.Failed || record.Seat == cluster.Learner
}

// judgeHandOver lets a stopping node go once each partition that it led has an
// active primary elsewhere, or no prospect of one.
func (m *Manager) judgeHandOver(peers []cluster.Peer) {
	g, waiting := &m.gate, false
	for _, s := range m.slots {
		a := s.assigned.Assignment
		if a.Primary == m.node && !slices.Contains(g.leaving, a.Partition) {
			g.leaving = append(g.leaving, a.Partition)
		}
		done := a.Primary != m.node && (s.advice.Active() || !slices.Contains(g.leaving, a.Partition))
		waiting = waiting || !done && m.hasSuccessor(a, peers)
	}
	select {
	case <-g.handedOver:
	default:
		if !waiting || !m.view.Connected {
			close(g.handedOver)
		}
	}
}

// hasSuccessor reports whether the partition can go on without this node.
func (m *Manager) hasSuccessor(a cluster.Assignment, peers []cluster.Peer) bool {
	return a.Majority(func(node cluster.NodeID) bool {
		peer := findPeer(peers, node)
		return node != m.node && peer.Alive && !peer.Report.Stopping
	})
}

func findPeer(peers []cluster.Peer, node cluster.NodeID) cluster.Peer {
	if i := slices.IndexFunc(peers, func(p cluster.Peer) bool { return p.Node == node }); i >= 0 {
		return peers[i]
	}
	return cluster.Peer{}
}

// currentReport returns a peer's word on a partition, if it is from the current lease.
func currentReport(peer cluster.Peer, a cluster.Assignment) cluster.ReplicaReport {
	for _, report := range peer.Report.Replicas {
		if report.Partition == a.Partition && report.Lease == a.Lease {
			return report
		}
	}
	return cluster.ReplicaReport{}
}
