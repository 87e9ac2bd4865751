package ledgerstate

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// relocateAfter is how many failures in a row have a replica moved.
	relocateAfter = 5
	// maxMoves bounds the moves that placement runs at once, and so the copying.
	maxMoves = 4
	// avoidFor is how many steady periods rebalancing avoids a node where a replica kept failing, or did not fit.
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
	if len(p.Replicas) > r.Replicas {
		if from := r.surplusReplica(p); from != "" {
			return Move{From: from}, "the partition has a replica to spare"
		}
	}
	for _, record := range p.Replicas {
		from := record.Node
		m, _ := r.Member(from)
		switch {
		case m.Membership != Serving:
			if to := r.bestHost(p, from, true); to != "" {
				return Move{From: from, To: to}, "the member is draining"
			}
			// A set shrinks only when no member could ever take the replica, not
			// because one is down just now. One with a replica to spare has had its turn.
			if m.Membership == Removing && len(p.Replicas) <= r.Replicas &&
				!slices.ContainsFunc(r.hosts(), func(n cluster.NodeID) bool { return !p.holds(n) }) {
				return Move{From: from}, "the member is being removed, and no other can take its replica"
			}
		case r.report(p, from).Failures >= relocateAfter && r.healthy(p, from):
			if to := r.bestHost(p, from, false); to != "" {
				r.avoid(from)
				return Move{From: from, To: to}, "the replica keeps failing"
			}
		}
	}
	if len(p.Replicas) < r.Replicas {
		return Move{To: r.bestHost(p, "", false)}, "the partition is short of replicas"
	}
	if len(p.Replicas) == r.Replicas && r.mayRebalance() {
		return r.spreadingMove(p), "its replicas can be better spread over zones"
	}
	return Move{}, ""
}

func (r *planning) avoid(node cluster.NodeID) {
	memory := r.members[node]
	memory.avoidUntil = r.now + avoidFor*r.Timings.steady()
	r.members[node] = memory
}

func (r *planning) avoided(node cluster.NodeID) bool { return r.now < r.members[node].avoidUntil }

// bestHost returns the node to take a replica of p, in place of from's if that is set, or
// none. It is the emptiest of those that spread p best. An avoided node is chosen only for
// an urgent move that has no other.
func (r *planning) bestHost(p Partition, from cluster.NodeID, urgent bool) cluster.NodeID {
	var chosen cluster.NodeID
	staying := without(p.nodes(), from)
	for _, m := range r.Members {
		if !r.canHost(p, m.Node) || r.avoided(m.Node) && !urgent {
			continue
		}
		order := cmp.Or(
			falseFirst(r.avoided(m.Node), r.avoided(chosen)),
			cmp.Compare(r.neighbours(m.Node, staying), r.neighbours(chosen, staying)),
			cmp.Compare(r.load.replicas[m.Node], r.load.replicas[chosen]),
		)
		if chosen == "" || order < 0 {
			chosen = m.Node
		}
	}
	return chosen
}

func (r *planning) continueMove(p Partition) {
	to := p.Move.To
	// An abort discards the newcomer's copy, so the old set must be able to do without it.
	abortable := r.viable(p.aborted())
	needed := r.dropsSurplus(p) && !r.mayDrop(p, p.Move.From)
	stuck := needed || !r.viable(p) || to != "" && (!r.running(to) || r.behindOnFullDisk(p, to))
	switch {
	case r.partitions[p.Partition].stuck.exceeds(stuck && abortable, r.now, r.Timings.steady()):
		if r.behindOnFullDisk(p, to) {
			r.avoid(to) // the abort gives it room again, for the same copy to fill
		}
		r.propose(p, Command{Kind: AbortMove, Reason: "a replica of the new set is down, not whole or full"})
	case r.report(p, to).Failures >= relocateAfter && abortable:
		r.avoid(to)
		r.propose(p, Command{Kind: AbortMove, Reason: "the new replica keeps failing"})
	case r.outdated(p) && abortable:
		r.propose(p, Command{Kind: AbortMove, Reason: "another number of replicas is wanted now"})
	case needed || !r.active(p) || to != "" && !r.ready(p.withBothSets(), to) || !r.survives(p, p.Move):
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
// primaries, on the nodes that are up, as far as zones allow. Each step waits for the
// last to settle.
func (r *planning) planBalance() {
	if !r.mayRebalance() {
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
	widest, fewest := 0, len(r.Partitions)
	for _, node := range r.hosts() {
		fewest = min(fewest, r.load.replicas[node])
	}
	for _, p := range r.Partitions {
		if p.ChosenReplicas || !r.healthy(p, "") {
			continue
		}
		for _, record := range p.Replicas {
			if r.load.replicas[record.Node]-fewest < 2 || record.Node == p.ChosenPrimary {
				continue
			}
			to := r.bestHost(p, record.Node, false)
			gap := r.load.replicas[record.Node] - r.load.replicas[to]
			if to == "" || gap < 2 || r.spreadGain(p.nodes(), Move{From: record.Node, To: to}) < 0 {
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
