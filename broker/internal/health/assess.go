// Package health turns what a node knows of the cluster into an operator's
// answer: is it healthy, and if not, why?
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
)

// Facts is what one node knows.
type Facts struct {
	Node cluster.NodeID
	// Waiting is why the node is not available, or nil.
	Waiting error
	Ledger  csl.Status
	// Strangers has a sentence for each peer whose messages the node refuses.
	Strangers []string
	// NoPeerAddress is set if the node runs its own NATS server, and that takes no routes.
	NoPeerAddress bool
}

// maxProblems keeps an outage of a large cluster to one screen.
const maxProblems = 20

// Assess lists the problems with the gravest first. A move is not one, and nor is a
// feature level that is held back, or a poor spread over zones.
func Assess(facts Facts) wire.Status {
	ledger := facts.Ledger
	a := assessment{Facts: facts, members: map[cluster.NodeID]csl.MemberStatus{}, reports: map[replicaKey]cluster.ReplicaReport{}}
	zones := newZoning(ledger)
	status := wire.Status{
		Node: string(facts.Node), LedgerLeader: string(ledger.Leader), Queues: ledger.Queues,
		Level: uint32(ledger.Level), LevelHeldBy: levelHeldBy(ledger), Replicas: ledger.Replicas, NotSpread: zones.notSpread(),
		Nodes: []wire.NodeStatus{}, Partitions: []wire.PartitionStatus{},
	}
	if ledger.Cluster != 0 {
		status.Cluster = ledger.Cluster.String()
	}
	switch {
	case len(ledger.Members) == 0:
		a.nodeProblem("%s is not available: %v", facts.Node, facts.Waiting)
	case ledger.Leader == "":
		a.nodeProblem("the ledger has no leader, so no primary can be replaced and no queue changed")
	}
	for _, m := range ledger.Members {
		status.Nodes = append(status.Nodes, a.member(m))
	}
	a.links()
	for _, p := range ledger.Partitions {
		partition := a.partition(p)
		partition.NeedsZones = zones.needed(p.Assignment)
		status.Partitions = append(status.Partitions, partition)
	}

	status.Problems = slices.Concat(facts.Strangers, a.nodes, a.outages, a.replicas)
	if extra := len(status.Problems) - maxProblems; extra > 1 {
		status.Problems = append(status.Problems[:maxProblems], fmt.Sprintf("and %d more problems", extra))
	}
	status.Healthy = len(status.Problems) == 0
	return status
}

type replicaKey struct {
	node      cluster.NodeID
	partition cluster.PartitionID
}

type assessment struct {
	Facts
	members map[cluster.NodeID]csl.MemberStatus
	reports map[replicaKey]cluster.ReplicaReport
	// The problems, by kind.
	nodes, outages, replicas []string
}

func (a *assessment) nodeProblem(format string, args ...any) {
	a.nodes = append(a.nodes, fmt.Sprintf(format, args...))
}

func (a *assessment) member(m csl.MemberStatus) wire.NodeStatus {
	a.members[m.Node] = m
	for _, report := range m.Report.Replicas {
		a.reports[replicaKey{m.Node, report.Partition}] = report
	}
	node := wire.NodeStatus{
		Name: string(m.Node), Alive: m.Alive, Voter: m.Voter, Draining: m.Draining,
		Available: m.Alive && m.Report.Available, Stopping: m.Alive && m.Report.Stopping, DiskFull: m.Alive && m.Report.Full,
		NewestLevel: uint32(m.NewestLevel), HoldsLevel: m.HoldsLevel, Zone: string(m.Zone),
	}
	if m.Alive && m.Report.NotServing != "" {
		node.Available, node.Waiting = false, "it cannot serve its clients: "+m.Report.NotServing
	}
	if m.Node == a.Node {
		node.Available = a.Waiting == nil
		if !node.Available {
			node.Waiting = a.Waiting.Error()
		}
	}
	switch {
	case m.NewestLevel != 0 && m.NewestLevel < a.Ledger.Level:
		a.nodeProblem("%s cannot serve: the cluster is at feature level %d, and its build understands only level %d; start it with a newer Holdfast",
			m.Node, a.Ledger.Level, m.NewestLevel)
	case !m.Joined && a.NoPeerAddress:
		a.nodeProblem("%s has been added, and cannot join because %s has no address for peers: restart %[2]s with %[2]s=host:port in --members", m.Node, a.Node)
	case !m.Joined:
		a.nodeProblem("%s has been added, and has not joined yet: start it, or remove it", m.Node)
	case !m.Alive:
		a.nodeProblem("%s is down, or cut off from %s", m.Node, a.Node)
	case node.Stopping:
		a.nodeProblem("%s is stopping", m.Node)
	case !node.Available && a.Ledger.Leader == "" && node.Waiting != "":
		// It also waits for every partition, and those have lines of their own.
		first, _, _ := strings.Cut(node.Waiting, "; partition ")
		a.nodeProblem("%s is not available: %s", m.Node, first)
	case !node.Available:
		a.nodeProblem("%s is not available: %s", m.Node, cmp.Or(node.Waiting, "its /readyz says why"))
	}
	if node.DiskFull {
		a.nodeProblem("the disk of %s is down to its reserve: consume, purge or add space", m.Node)
	}
	return node
}

// links names each cut link between members that this node hears. One that it does not hear
// has been reported as down or cut off.
func (a *assessment) links() {
	hears := func(m csl.MemberStatus, node cluster.NodeID) bool { return !slices.Contains(m.Report.Silent, node) }
	for _, m := range a.Ledger.Members {
		for _, node := range m.Report.Silent {
			switch other := a.members[node]; {
			case !m.Alive || !other.Alive:
			case hears(other, m.Node):
				a.nodeProblem("the link between %s and %s is cut: %[1]s does not hear %[2]s", m.Node, node)
			case m.Node < node:
				a.nodeProblem("the link between %s and %s is cut: neither hears the other", m.Node, node)
			}
		}
	}
}

func (a *assessment) partition(p csl.PartitionStatus) wire.PartitionStatus {
	status := wire.PartitionStatus{ID: uint32(p.Partition), Primary: string(p.Primary), Lease: uint64(p.Lease), Successor: string(p.Successor)}
	if why := a.outage(p.Assignment); why != "" {
		a.outages = append(a.outages, fmt.Sprintf("partition %d takes no puts: %s", p.Partition, why))
	} else {
		status.Active = true
	}
	if p.MoveFrom != "" || p.MoveTo != "" {
		status.Move = &wire.MoveStatus{From: string(p.MoveFrom), To: string(p.MoveTo), Step: "copying"}
	}
	var commit cluster.Index
	for _, r := range p.Replicas {
		commit = max(commit, a.reports[replicaKey{r.Node, p.Partition}].Commit)
	}
	for _, r := range p.Replicas {
		status.Replicas = append(status.Replicas, a.replica(p.Assignment, r, commit))
		if status.Move != nil && (r.Seat == cluster.Joining || r.Seat == cluster.Leaving) {
			status.Move.Step = "switching"
		}
	}
	return status
}

// outage says why a partition takes no puts, if it takes none.
func (a *assessment) outage(p cluster.Assignment) string {
	report := a.reports[replicaKey{p.Primary, p.Partition}]
	switch {
	case !a.members[p.Primary].Alive:
		return fmt.Sprintf("its primary, %s, is down", p.Primary)
	case a.members[p.Primary].Report.NotServing != "":
		return fmt.Sprintf("its primary, %s, cannot serve its clients", p.Primary)
	case report.Lease != p.Lease:
		return fmt.Sprintf("its primary, %s, has not taken up lease %d", p.Primary, p.Lease)
	case report.State == cluster.PrimaryActive && report.CaughtUp && !report.Stalled:
		return ""
	case report.Waiting != "":
		return fmt.Sprintf("its primary, %s, %s", p.Primary, describeWait(report, "cannot commit"))
	case report.Stalled:
		return fmt.Sprintf("its primary, %s, makes no progress", p.Primary)
	}
	return fmt.Sprintf("its primary, %s, is not active yet", p.Primary)
}

func (a *assessment) replica(p cluster.Assignment, r cluster.Replica, commit cluster.Index) wire.ReplicaStatus {
	report := a.reports[replicaKey{r.Node, p.Partition}]
	seats := map[cluster.Seat]string{cluster.Learner: "learner", cluster.Joining: "joining", cluster.Leaving: "leaving"}
	status := wire.ReplicaStatus{
		Node: string(r.Node), State: report.State.String(), Seat: seats[r.Seat],
		Lag: uint64(commit - min(commit, report.Last.Index)), Lost: report.Lost, Holes: report.Holes, Waiting: report.Waiting,
	}
	switch {
	case !a.members[r.Node].Alive:
		status.State, status.Waiting = cluster.Offline.String(), ""
		return status
	case report.Lease != p.Lease && report.State != cluster.Failed:
		// What it was in another lease says nothing of this one.
		status.State = cluster.Unknown.String()
	}
	whole := report.Lease == p.Lease && report.CaughtUp && !report.Lost && report.Holes == 0
	learning := r.Seat == cluster.Learner && report.State != cluster.Failed
	listedAsOutage := r.Node == p.Primary && a.outage(p) != ""
	if !whole && !learning && !listedAsOutage {
		trouble := describeWait(report, "is not whole")
		if status.State == cluster.Unknown.String() && report.Waiting == "" {
			trouble = fmt.Sprintf("has not taken up lease %d", p.Lease)
		}
		a.replicas = append(a.replicas, fmt.Sprintf("partition %d: the replica on %s %s", p.Partition, r.Node, trouble))
	}
	return status
}
