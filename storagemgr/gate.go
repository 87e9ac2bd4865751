package storagemgr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// gate is the availability gate's latest verdict. updateGate has the rules.
type gate struct {
	available bool
	// wasAvailable is set for good when the node first becomes available.
	wasAvailable bool
	// blockers keep a node from becoming available. Warnings do not.
	blockers, warnings []string

	// notServing is the latest error of Config.Serving, or empty.
	notServing string
	// cutSince says, by the manager's clock, since when this node has not reached each
	// partition's primary while others have.
	cutSince map[cluster.PartitionID]time.Duration
}

// Available returns nil if the node can serve, and otherwise says what it waits for.
//
// A node becomes available when it has its ledger vote, every partition's primary,
// wherever it is, is active and passes Config.Probe, and its own replicas are whole.
// It stays so through trouble in any one partition, which Degraded shows. Otherwise one
// failover would take every node out of a load balancer. It stops being available only
// when a client would do better at another node: when it stops, is cut off from the
// ledger, fails Config.Serving, or for long cannot reach a primary that others can.
func (m *Manager) Available() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.stopping:
		return errors.New("the node is stopping")
	case m.gate.available:
		return nil
	}
	return errors.New(cmp.Or(strings.Join(m.gate.blockers, "; "), "the node is starting"))
}

// Degraded lists, for an operator, what is wrong as seen from this node.
func (m *Manager) Degraded() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Concat(m.gate.blockers, m.gate.warnings)
}

// updateGate decides whether the node is available.
func (m *Manager) updateGate(peers []cluster.Peer) {
	g := &m.gate
	g.blockers, g.warnings = nil, nil

	// A node that is not available waits for all of these:
	// 1. It can serve its clients, its folder can be read, and it is in touch with the
	// ledger and has its vote.
	if g.notServing != "" {
		g.block("it cannot serve its clients: " + g.notServing)
	}
	g.block(m.nodeProblem())
	for _, p := range m.partitions {
		// 2. Every primary is active.
		// 3. Every primary can be reached the way clients reach it. This applies only
		// until the node is first available.
		g.block(p.label(cmp.Or(m.primaryProblem(p, peers), m.probeProblem(p))))
		// 4. Its own replicas are whole, apart from learners and intact ones that have failed.
		if problem, excused := m.replicaProblem(p); excused {
			g.warn(p.label(problem))
		} else {
			g.block(p.label(problem))
		}
	}

	// It does not wait for these.
	if m.room != filestore.Plenty {
		g.warn("the disk is down to its reserve")
	}
	for _, p := range m.partitions {
		g.warn(p.label(m.capacity.problem(p.assigned.Assignment)))
	}
	for _, path := range m.setAside {
		g.warn("data that the ledger does not know is set aside in " + path)
	}

	// Only trouble that is this node's own withdraws availability.
	unreached, cut := m.longCutFromPrimary(peers)
	switch {
	case m.stopping:
		g.available = false
	case g.available && !m.view.Connected:
		g.available = false
		m.config.Logger.Warn("the node is cut off from the ledger, and not available")
	case g.available && g.notServing != "":
		g.available = false
		m.config.Logger.Warn("the node cannot serve its clients, and is not available", "why", g.notServing)
	case g.available && cut:
		g.available = false
		m.config.Logger.Warn("the node cannot reach a primary that others can, and is not available",
			"partition", unreached.Partition, "primary", unreached.Primary)
	case !g.available && len(g.blockers) == 0:
		g.available, g.wasAvailable = true, true
		m.config.Logger.Info("the node is available")
	}
}

func (g *gate) block(problem string) {
	if problem != "" {
		g.blockers = append(g.blockers, problem)
	}
}

func (g *gate) warn(problem string) {
	if problem != "" {
		g.warnings = append(g.warnings, problem)
	}
}

// label puts the partition's number before a problem, if there is one.
func (p *localPartition) label(problem string) string {
	if problem == "" {
		return ""
	}
	return fmt.Sprintf("partition %d: %s", p.assigned.Assignment.Partition, problem)
}

// nodeProblem, like the three functions after it, returns "" when all is well.
func (m *Manager) nodeProblem() string {
	switch view := m.view; {
	case m.scanErr != nil:
		return m.scanErr.Error()
	case !view.Started || !view.Connected || !view.Seated:
		return "ledger: " + cmp.Or(view.Waiting, "starting")
	}
	return ""
}

// primaryProblem says why an append to the partition might not work.
func (m *Manager) primaryProblem(p *localPartition, peers []cluster.Peer) string {
	a := p.assigned.Assignment
	var report cluster.ReplicaReport
	var active bool
	if a.Primary == m.node {
		report, _ = p.report()
		active = report.Lease == a.Lease && report.State == cluster.PrimaryActive && report.CaughtUp
	} else {
		peer := findPeer(peers, a.Primary)
		if !m.linked(peer) {
			return fmt.Sprintf("its primary, %s, is not reachable", a.Primary)
		}
		if why := peer.Report.NotServing; why != "" {
			return fmt.Sprintf("its primary, %s, cannot serve its clients (%s)", a.Primary, why)
		}
		// Only an advisory makes a primary count as active, but its heartbeat can say that it is not.
		report, active = currentReport(peer, a), p.advisories.Active()
	}
	switch {
	case active && !report.Stalled && !report.Resigned:
		return ""
	case report.Waiting != "":
		return fmt.Sprintf("its primary, %s, is not ready (%s)", a.Primary, report.Waiting)
	}
	return fmt.Sprintf("its primary, %s, is not active", a.Primary)
}

// probeProblem says why Config.Probe has not succeeded in the partition's current lease.
func (m *Manager) probeProblem(p *localPartition) string {
	a := p.assigned.Assignment
	if !m.probing() {
		return ""
	}
	err := errNoProbeResult
	if p.probe != nil && p.probe.lease == a.Lease {
		err = p.probe.err
	}
	if err == nil {
		return ""
	}
	return fmt.Sprintf("its primary, %s, has not been reached the way clients reach it (%v)", a.Primary, err)
}

// replicaProblem says why the node's own copy is not whole, and whether the node
// may become available all the same.
func (m *Manager) replicaProblem(p *localPartition) (problem string, excused bool) {
	a := p.assigned.Assignment
	record, member := a.Replica(m.node)
	report, _ := p.report()
	whole := report.Lease == a.Lease && report.CaughtUp && !report.Lost && report.Holes == 0
	// The copy of a primary that is not active is primaryProblem's to report.
	if !member || whole || a.Primary == m.node && report.State != cluster.PrimaryActive {
		return "", false
	}
	problem = fmt.Sprintf("this node's replica is not whole (%s)", cmp.Or(report.Waiting, "catching up"))
	// Operators replace the next disk when this node is available, so a copy that is lost,
	// damaged or has never opened is not excused by having failed as well.
	intact := p.runner != nil && p.runner.status().intact
	return problem, report.State == cluster.Failed && intact || record.Seat == cluster.Learner
}

func findPeer(peers []cluster.Peer, node cluster.NodeID) cluster.Peer {
	if i := slices.IndexFunc(peers, func(p cluster.Peer) bool { return p.Node == node }); i >= 0 {
		return peers[i]
	}
	return cluster.Peer{}
}

// currentReport returns a peer's report on a partition, if it is from the current lease.
func currentReport(peer cluster.Peer, a cluster.Assignment) cluster.ReplicaReport {
	for _, report := range peer.Report.Replicas {
		if report.Partition == a.Partition && report.Lease == a.Lease {
			return report
		}
	}
	return cluster.ReplicaReport{}
}
