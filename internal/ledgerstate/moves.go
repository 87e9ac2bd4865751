package ledgerstate

import (
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// relocateAfter is how many failures in a row have a replica moved.
	relocateAfter = 5
	// maxMoves bounds the moves that placement runs at once, and so the copying.
	maxMoves = 4
	// avoidFor is how many steady periods rebalancing avoids a node where a replica kept failing.
	avoidFor = 20
)

// planMove takes p's move one step further, or begins one that p needs.
func (r *planning) planMove(p Partition) {
	if p.Moving() {
		r.continueMove(p)
		return
	}
	if r.moves >= maxMoves || !r.active(p) {
		return
	}
	if move, reason := r.neededMove(p); move != (Move{}) && r.survives(p, move) {
		r.propose(p, Command{Kind: BeginMove, Move: move, Reason: reason})
	}
}

func (r *planning) neededMove(p Partition) (Move, string) {
	for _, record := range p.Replicas {
		from := record.Node
		m, _ := r.Member(from)
		switch {
		case m.Membership != Serving:
			if to := r.emptiestHost(p, true); to != "" {
				return Move{From: from, To: to}, "the member is draining"
			}
			// A set shrinks only when no member could ever take the replica, not
			// because one is down just now.
			if m.Membership == Removing && !slices.ContainsFunc(r.hosts(), func(n cluster.NodeID) bool { return !p.holds(n) }) {
				return Move{From: from}, "the member is being removed, and no other can take its replica"
			}
		case r.report(p, from).Failures >= relocateAfter && r.healthy(p, from):
			if to := r.emptiestHost(p, false); to != "" {
				r.avoid(from)
				return Move{From: from, To: to}, "the replica keeps failing"
			}
		}
	}
	if len(p.Replicas) < r.Replicas {
		return Move{To: r.emptiestHost(p, false)}, "the partition is short of replicas"
	}
	if len(p.Replicas) > r.Replicas && r.healthy(p, "") {
		return Move{From: r.successor(p)}, "the partition has a replica to spare"
	}
	return Move{}, ""
}

func (r *planning) avoid(node cluster.NodeID) {
	memory := r.members[node]
	memory.avoidUntil = r.now + avoidFor*r.Timings.steady()
	r.members[node] = memory
}

func (r *planning) avoided(node cluster.NodeID) bool { return r.now < r.members[node].avoidUntil }

// emptiestHost returns the node best placed to take a replica of p, or none. An avoided
// node is chosen only for an urgent move that has no other.
func (r *planning) emptiestHost(p Partition, urgent bool) cluster.NodeID {
	var chosen cluster.NodeID
	for _, m := range r.Members {
		if !r.canHost(p, m.Node) || r.avoided(m.Node) && !urgent {
			continue
		}
		order := falseFirst(r.avoided(m.Node), r.avoided(chosen))
		if chosen == "" || order < 0 || order == 0 && r.load.replicas[m.Node] < r.load.replicas[chosen] {
			chosen = m.Node
		}
	}
	return chosen
}

func (r *planning) continueMove(p Partition) {
	to := p.Move.To
	// An abort discards the newcomer's copy, so the old set must be able to do without it.
	abortable := r.viable(p.aborted())
	stuck := !r.viable(p) || to != "" && (!r.running(to) || r.full(to) && !r.caughtUp(p, to))
	switch {
	case r.partitions[p.Partition].stuck.exceeds(stuck && abortable, r.now, r.Timings.steady()):
		r.propose(p, Command{Kind: AbortMove, Reason: "a replica of the new set is down, lost or full"})
	case r.report(p, to).Failures >= relocateAfter && abortable:
		r.avoid(to)
		r.propose(p, Command{Kind: AbortMove, Reason: "the new replica keeps failing"})
	case !r.active(p) || to != "" && !r.ready(p.withBothSets(), to) || !r.survives(p, p.Move):
	case !p.Joint():
		r.propose(p, Command{Kind: JoinSets, Reason: "the new set is ready"})
	case p.Primary != p.Move.From:
		// Active in this very lease, so a majority of the new set holds everything.
		r.propose(p, Command{Kind: FinishMove, Reason: "the new set has healed"})
	}
}

// withBothSets returns p as it would be with both the old replica set and the new, in
// the same lease.
func (p Partition) withBothSets() Partition {
	lease := p.Lease
	p = p.clone()
	p.joinSets()
	p.Lease = lease
	return p
}

// aborted returns p as it would be with its old set alone.
func (p Partition) aborted() Partition {
	p = p.clone()
	p.abortMove()
	return p
}

// planBalance takes one step toward equal numbers of replicas, and then of
// primaries, on the nodes that are up. Each step waits for the last to settle.
func (r *planning) planBalance() {
	if !r.Rebalancing && r.now-r.steadySince < r.Timings.steady() {
		return
	}
	for _, p := range r.Partitions {
		if p.Moving() || p.Successor != "" || !r.active(p) {
			return
		}
		for _, record := range p.Replicas {
			if r.working(p, record.Node) && !r.caughtUp(p, record.Node) {
				return
			}
		}
	}
	if !r.balanceReplicas() && !r.balancePrimaries() && r.Rebalancing {
		r.commands = append(r.commands, Command{Kind: Balanced, Reason: "nothing is left to move"})
	}
}

func (r *planning) balanceReplicas() bool {
	var chosen Partition
	var move Move
	widest := 0
	for _, p := range r.Partitions {
		to := r.emptiestHost(p, false)
		if to == "" || p.ChosenReplicas || !r.healthy(p, "") {
			continue
		}
		for _, record := range p.Replicas {
			gap := r.load.replicas[record.Node] - r.load.replicas[to]
			if gap < 2 || record.Node == p.ChosenPrimary {
				continue
			}
			// Between equal gaps, spare the primary a hand-over.
			gap *= 2
			if record.Node != p.Primary {
				gap++
			}
			if gap > widest {
				chosen, move, widest = p, Move{From: record.Node, To: to}, gap
			}
		}
	}
	if widest > 0 {
		r.propose(chosen, Command{Kind: BeginMove, Move: move, Reason: "rebalancing"})
	}
	return widest > 0
}

// balancePrimaries looks for a chain of hand-overs from a busy node to one with at
// least two fewer primaries, since the two may share no partition. It makes the
// last of them, which shortens the chain.
func (r *planning) balancePrimaries() bool {
	busiest := r.Names()
	slices.SortStableFunc(busiest, func(a, b cluster.NodeID) int { return r.load.primaries[b] - r.load.primaries[a] })
	seen := map[cluster.NodeID]bool{}
	for _, start := range busiest {
		if seen[start] {
			continue
		}
		seen[start] = true
		for reached := []cluster.NodeID{start}; len(reached) > 0; reached = reached[1:] {
			for _, p := range r.Partitions {
				if p.Primary != reached[0] || p.ChosenPrimary == p.Primary {
					continue
				}
				for _, record := range p.Replicas {
					next := record.Node
					if seen[next] || !r.ready(p, next) || r.full(next) || r.leaving(next) || r.avoided(next) ||
						!r.serves(next) || r.cuts(next) > 0 {
						continue
					}
					if r.load.primaries[start] > r.load.primaries[next]+1 {
						r.propose(p, Command{Kind: Transfer, Node: next, Reason: "rebalancing"})
						return true
					}
					seen[next], reached = true, append(reached, next)
				}
			}
		}
	}
	return false
}
