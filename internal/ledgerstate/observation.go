package ledgerstate

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// Node is what one member has lately been heard to say.
type Node struct {
	Node  cluster.NodeID
	Alive bool
	// Unheard is set for a node that is not alive, but is not yet taken for dead, as when
	// the whole cluster is starting.
	Unheard bool
	// Run is the one that sent Report.
	Run    cluster.RunID
	Report cluster.NodeReport
	// NewestLevel is the highest feature level that Run understands, and HoldsLevel is
	// set if it keeps the level from rising.
	NewestLevel cluster.Level
	HoldsLevel  bool
	// Zone is the one that Run was started with.
	Zone cluster.Zone
	// Current is set while the node's copy of the ledger keeps up with the
	// leader's. Only such a node is given a vote.
	Current bool
	// CutFrom lists the members with which its link has a lasting cut; see Links.
	CutFrom []cluster.NodeID
}

// observation joins the ledger's state with what the nodes report. It holds only what
// may be believed: the reports of live nodes, from their latest started runs.
type observation struct {
	*State
	nodes   map[cluster.NodeID]Node
	reports map[replicaKey]*cluster.ReplicaReport
}

type replicaKey struct {
	partition cluster.PartitionID
	node      cluster.NodeID
}

func observe(s *State, nodes []Node) observation {
	v := observation{State: s, nodes: make(map[cluster.NodeID]Node, len(nodes))}
	v.reports = make(map[replicaKey]*cluster.ReplicaReport, len(s.Partitions)*s.Replicas)
	for _, n := range nodes {
		m, ok := s.Member(n.Node)
		if !ok {
			continue
		}
		if !n.Alive || n.Run != m.Run || n.Run == 0 {
			n.Run, n.Report = 0, cluster.NodeReport{}
		}
		v.nodes[n.Node] = n
		for i := range n.Report.Replicas {
			v.reports[replicaKey{n.Report.Replicas[i].Partition, n.Node}] = &n.Report.Replicas[i]
		}
	}
	return v
}

// running reports whether node is alive in its latest started run.
func (v observation) running(node cluster.NodeID) bool { return v.nodes[node].Run != 0 }

// staying reports whether node is running and has not asked to stop.
func (v observation) staying(node cluster.NodeID) bool {
	return v.running(node) && !v.nodes[node].Report.Stopping
}

func (v observation) dead(node cluster.NodeID) bool {
	return !v.nodes[node].Alive && !v.nodes[node].Unheard
}

func (v observation) full(node cluster.NodeID) bool { return v.nodes[node].Report.Full }

// serves reports whether node can serve its own clients. A primary that cannot takes no puts.
func (v observation) serves(node cluster.NodeID) bool { return v.nodes[node].Report.NotServing == "" }

// cuts counts the members whose clients could not reach a primary on node.
func (v observation) cuts(node cluster.NodeID) int { return len(v.nodes[node].CutFrom) }

// reachesMajority reports whether node is linked to enough working replicas of p to commit.
func (v observation) reachesMajority(p Partition, node cluster.NodeID) bool {
	return p.Majority(func(n cluster.NodeID) bool { return v.working(p, n) && !slices.Contains(v.nodes[node].CutFrom, n) })
}

// compareService puts first the node that would serve more clients as the primary of p. Every
// choice of a primary goes by this one order, so none undoes another.
func (v observation) compareService(p Partition, a, b cluster.NodeID) int {
	return cmp.Or(
		falseFirst(!v.serves(a), !v.serves(b)),
		falseFirst(!v.reachesMajority(p, a), !v.reachesMajority(p, b)),
		falseFirst(v.full(a), v.full(b)),
		cmp.Compare(v.cuts(a), v.cuts(b)),
	)
}

func (v observation) leaving(node cluster.NodeID) bool {
	m, _ := v.Member(node)
	return m.Membership != Serving
}

// report returns node's report on its replica of p, from any lease. It is the zero
// report when there is none.
func (v observation) report(p Partition, node cluster.NodeID) cluster.ReplicaReport {
	if r := v.reports[replicaKey{p.Partition, node}]; r != nil {
		return *r
	}
	return cluster.ReplicaReport{}
}

// current is report, but only from the partition's current lease.
func (v observation) current(p Partition, node cluster.NodeID) cluster.ReplicaReport {
	if r := v.report(p, node); r.Lease == p.Lease {
		return r
	}
	return cluster.ReplicaReport{}
}

// working reports whether node's replica is open and can take frames.
func (v observation) working(p Partition, node cluster.NodeID) bool {
	r := v.report(p, node)
	return r.Store != 0 && r.State < cluster.Failed
}

// intact reports whether node's replica works and has forgotten nothing.
func (v observation) intact(p Partition, node cluster.NodeID) bool {
	record, ok := p.Replica(node)
	r := v.report(p, node)
	return ok && v.working(p, node) && !r.Lost && r.Lease >= record.Replaced &&
		(record.Store == r.Store || record.Store == 0)
}

// eligible reports whether node may be named the primary of p.
func (v observation) eligible(p Partition, node cluster.NodeID) bool {
	record, _ := p.Replica(node)
	return record.Seat != cluster.Learner && v.intact(p, node) && v.staying(node)
}

func (v observation) active(p Partition) bool {
	r := v.current(p, p.Primary)
	return r.State == cluster.PrimaryActive && !r.Stalled && !r.Resigned
}

// caughtUp reports whether node's replica is whole in the current lease.
func (v observation) caughtUp(p Partition, node cluster.NodeID) bool {
	record, _ := p.Replica(node)
	r := v.current(p, node)
	return v.intact(p, node) && r.Store == record.Store && (r.CaughtUp || r.State == cluster.PrimaryActive)
}

// viable reports whether a primary could become active among the replicas that
// are there now.
func (v observation) viable(p Partition) bool {
	return p.Majority(func(n cluster.NodeID) bool { return v.working(p, n) }) &&
		p.MeetsEveryMajority(func(n cluster.NodeID) bool { return v.intact(p, n) })
}

// healthy reports whether p is active and every replica but except is whole.
func (v observation) healthy(p Partition, except cluster.NodeID) bool {
	for _, r := range p.Replicas {
		if r.Node != except && (!v.caughtUp(p, r.Node) || !v.staying(r.Node)) {
			return false
		}
	}
	return v.active(p)
}

// canHost reports whether node could be given a replica of p now.
func (v observation) canHost(p Partition, node cluster.NodeID) bool {
	return v.staying(node) && !v.full(node) && !v.leaving(node) && !p.holds(node) && !p.retiring(node)
}

// survives reports whether both the old and the new set of a move would have a
// majority of intact replicas, counting the newcomer as one.
func (v observation) survives(p Partition, move Move) bool {
	p = p.clone()
	if move.To != "" && !p.holds(move.To) {
		p.Replicas = append(p.Replicas, cluster.Replica{Node: move.To})
	}
	p.Move = move
	p.joinSets()
	return p.Majority(func(n cluster.NodeID) bool { return n == move.To || v.intact(p, n) && v.staying(n) })
}

// quorumWithout reports whether the ledger's voters, less node, have a live majority.
func (v observation) quorumWithout(node cluster.NodeID) bool {
	alive, size := 0, 0
	for _, voter := range v.Voters() {
		if voter == node {
			continue
		}
		size++
		if v.staying(voter) {
			alive++
		}
	}
	return 2*alive > size
}
