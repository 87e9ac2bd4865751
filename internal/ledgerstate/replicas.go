package ledgerstate

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// SetReplicas changes only the number that is wanted. Placement then adds or drops one
// replica of a partition at a time, each by a move.

func (s *State) setReplicas(count int) error {
	if err := s.needLevel(cluster.Level2, "changing the number of replicas"); err != nil {
		return err
	}
	switch hosts := len(s.hosts()); {
	case count < 1:
		return refuse("a partition has at least 1 replica, not %d", count)
	case count > hosts:
		return refuse("%d replicas need as many members that have joined and are not draining, and the cluster has %d; add members first",
			count, hosts)
	}
	s.Replicas = count
	return nil
}

// vetReplicas refuses a rise that could not be finished now.
func (v observation) vetReplicas(count int) error {
	hosts := v.hosts()
	fit := func(n cluster.NodeID) bool { return v.staying(n) && !v.full(n) }
	if unfit := slices.DeleteFunc(slices.Clone(hosts), fit); count > v.Replicas && len(hosts)-len(unfit) < count {
		return refuse("%d replicas need as many members that are up and have room: %s", count, v.absent(hosts, fit))
	}
	return nil
}

// surplusReplica returns the replica to drop from a partition that has too many, or none
// just now. One that is out of use goes first. A good one goes only while all are whole.
func (r *planning) surplusReplica(p Partition) cluster.NodeID {
	nodes := p.nodes()
	leaver := slices.MinFunc(nodes, func(a, b cluster.NodeID) int {
		return cmp.Or(
			falseFirst(!r.outOfUse(p, a), !r.outOfUse(p, b)),
			falseFirst(r.intact(p, a), r.intact(p, b)),
			falseFirst(!r.leaving(a), !r.leaving(b)),
			cmp.Compare(r.neighbours(b, nodes), r.neighbours(a, nodes)),
			r.compareLeavers(p, a, b),
		)
	})
	if !r.mayDrop(p, leaver) || !r.outOfUse(p, leaver) && !r.healthy(p, "") {
		return ""
	}
	return leaver
}

// outOfUse reports whether node's replica has been no help to p for a good while.
func (r *planning) outOfUse(p Partition, node cluster.NodeID) bool {
	behind := r.partitions[p.Partition].behindOnFullDisk
	return r.longGone(node) || r.report(p, node).Failures >= relocateAfter ||
		behind.exceeds(r.behindOnFullDisk(p, node), r.now, r.Timings.steady())
}

// behindOnFullDisk also holds for a moment in each new lease, of a replica that keeps up.
func (v observation) behindOnFullDisk(p Partition, node cluster.NodeID) bool {
	return v.full(node) && !v.caughtUp(p, node)
}

// mayDrop reports whether p's other replicas can do without node's. It is asked before
// each step of the move.
func (r *planning) mayDrop(p Partition, node cluster.NodeID) bool {
	if m, _ := r.Member(node); m.Membership == Removing && r.longGone(node) {
		return true // the operator has given up whatever it holds
	}
	return !r.othersDamaged(p, node) && (r.outOfUse(p, node) || r.healthy(p, node))
}

// compareLeavers puts first the replica that is best taken off its node.
func (r *planning) compareLeavers(p Partition, a, b cluster.NodeID) int {
	return cmp.Or(
		falseFirst(!r.full(a), !r.full(b)),
		falseFirst(a == p.Primary, b == p.Primary),
		cmp.Compare(r.load.replicas[b], r.load.replicas[a]),
	)
}

// othersDamaged reports whether a replica of p other than node's awaits a repair, for
// which node may have the only good frame.
func (v observation) othersDamaged(p Partition, node cluster.NodeID) bool {
	return slices.ContainsFunc(p.Replicas, func(r cluster.Replica) bool { return r.Node != node && v.report(p, r.Node).Holes > 0 })
}

// dropsSurplus reports whether p's move takes away a replica that is not wanted.
func (s *State) dropsSurplus(p Partition) bool {
	return p.Move.To == "" && len(p.Replicas) > s.Replicas
}

// outdated reports whether p's move leads away from the number of replicas that is now wanted.
func (v observation) outdated(p Partition) bool {
	if p.Move.From == "" {
		return len(p.Replicas) > v.Replicas
	}
	m, _ := v.Member(p.Move.From)
	return p.Move.To == "" && !v.dropsSurplus(p) && m.Membership != Removing
}
