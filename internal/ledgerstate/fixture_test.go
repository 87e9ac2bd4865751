package ledgerstate

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

const (
	patience = 2 * time.Second
	steady   = 30 * time.Second
)

// world is a ledger, a planner, and nodes whose replicas heal at once unless a test
// says otherwise.
type world struct {
	t testing.TB
	*State
	planner Planner
	now     time.Duration
	down    map[cluster.NodeID]bool
	// zones has the one that each node was started with.
	zones map[cluster.NodeID]cluster.Zone
	// amend changes what a node reports.
	amend map[cluster.NodeID]func(*cluster.NodeReport)
	// cut lists the links that do not work, which the nodes report and links follows.
	cut   []cutLink
	links Links
}

func founding(members, partitions, replicas int) Founding {
	f := Founding{Cluster: 7, Partitions: partitions, Replicas: replicas}
	for i := range members {
		f.Members = append(f.Members, Founder{Node: cluster.NodeID(fmt.Sprint("n", i+1)), Incarnation: Incarnation(i + 1)})
	}
	return f
}

// newWorld returns a cluster that has started and registered its stores. Partition 0
// is on the first nodes, and n1 is its primary.
func newWorld(t testing.TB, members, partitions, replicas int) *world {
	return foundWorld(t, founding(members, partitions, replicas))
}

func foundWorld(t testing.TB, f Founding) *world {
	state, err := Found(f)
	require.NoError(t, err)
	w := &world{t: t, State: state, down: map[cluster.NodeID]bool{}, amend: map[cluster.NodeID]func(*cluster.NodeReport){}}
	w.zones = map[cluster.NodeID]cluster.Zone{}
	for _, founder := range f.Members {
		w.zones[founder.Node] = founder.Zone
		w.must(Command{Kind: Start, Node: founder.Node, Run: 1, Starts: 1})
	}
	w.run(time.Second)
	return w
}

func (w *world) must(c Command) {
	w.t.Helper()
	require.NoError(w.t, w.Apply(c), "%v", c)
}

// on aims c at the current lease of partition 0.
func (w *world) on(c Command) Command {
	c.Lease = w.first().Lease
	return c
}

func (w *world) first() Partition { return w.Partitions[0] }

func (w *world) member(node cluster.NodeID) Member {
	m, _ := w.Member(node)
	return m
}

func (w *world) add(node cluster.NodeID) {
	w.must(Command{Kind: AddMember, Node: node})
	w.must(Command{Kind: Join, Node: node, Incarnation: 99})
	w.must(Command{Kind: Start, Node: node, Run: 1, Starts: 1})
}

// says has node change its report on each of its replicas.
func (w *world) says(node cluster.NodeID, change func(*cluster.ReplicaReport)) {
	w.amend[node] = func(report *cluster.NodeReport) {
		for i := range report.Replicas {
			change(&report.Replicas[i])
		}
	}
}

func (w *world) observation() []Node {
	var nodes []Node
	var peers []cluster.Peer
	for _, m := range w.Members {
		n := Node{Node: m.Node, Alive: !w.down[m.Node], Run: m.Run, Zone: w.zones[m.Node], Current: true}
		for _, p := range w.Partitions {
			if record, ok := p.Replica(m.Node); ok {
				n.Report.Replicas = append(n.Report.Replicas, healed(p, record))
			}
			for _, retired := range p.Retired {
				if retired.Node == m.Node {
					n.Report.Gone = append(n.Report.Gone, cluster.GoneStore{Partition: p.Partition, Store: retired.Store})
				}
			}
		}
		n.Report.ListsSilent = true
		n.Report.Silent = slices.DeleteFunc(w.Names(), func(other cluster.NodeID) bool {
			return !w.down[other] && !slices.Contains(w.cut, cutLink{from: other, to: m.Node})
		})
		if amend := w.amend[m.Node]; amend != nil {
			amend(&n.Report)
		}
		nodes, peers = append(nodes, n), append(peers, cluster.Peer{Node: n.Node, Alive: n.Alive, Report: n.Report})
	}
	w.links.Observe(peers, w.now, w.planner.Timings)
	for i := range nodes {
		nodes[i].CutFrom = w.links.CutFrom(nodes[i].Node)
	}
	return nodes
}

func healed(p Partition, record cluster.Replica) cluster.ReplicaReport {
	r := cluster.ReplicaReport{Partition: p.Partition, Lease: p.Lease, Store: record.Store, State: cluster.ReplicaHealed, CaughtUp: true}
	switch {
	case record.Store == 0:
		r.Store, r.State, r.CaughtUp = 100, cluster.Unknown, false
	case p.Primary != record.Node:
	case p.Successor != "":
		r.State = cluster.PrimaryPassive
	default:
		r.State = cluster.PrimaryActive
	}
	return r
}

// step plans once, and returns the commands that took effect.
func (w *world) step() []Command {
	w.now += 250 * time.Millisecond
	return slices.DeleteFunc(w.planner.Plan(w.State, w.observation(), w.now), func(c Command) bool { return w.Apply(c) != nil })
}

func (w *world) run(period time.Duration) (kinds []Kind) {
	for end := w.now + period; w.now < end; {
		for _, c := range w.step() {
			kinds = append(kinds, c.Kind)
		}
	}
	return kinds
}

// joint takes a move of partition 0 as far as both sets.
func (w *world) joint(move Move) {
	w.must(w.on(Command{Kind: BeginMove, Move: move}))
	if move.To != "" {
		w.must(w.on(Command{Kind: Register, Node: move.To, Run: 1, Store: 200}))
	}
	w.must(w.on(Command{Kind: JoinSets}))
}

func stalled(r *cluster.ReplicaReport) {
	if r.State.Primary() {
		r.State, r.Stalled = cluster.PrimaryGathering, true
	}
}

func failing(r *cluster.ReplicaReport) {
	r.State, r.CaughtUp, r.Failures = cluster.Failed, false, relocateAfter
}

func lost(r *cluster.ReplicaReport) {
	stalled(r)
	r.Lost, r.CaughtUp = true, false
}

func names(nodes ...cluster.NodeID) []cluster.NodeID { return nodes }
