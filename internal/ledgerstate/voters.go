package ledgerstate

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// fewestVoters is the smallest number that outlasts the loss of one of them.
const fewestVoters = 3

// VoteSettled reports whether node has its vote, or is not meant to have one.
func (s *State) VoteSettled(node cluster.NodeID) bool {
	m, _ := s.Member(node)
	voters := len(s.Voters())
	return m.RaftID != 0 && (m.Voter || m.Membership == Removing || voters >= MaxVoters || voters >= s.voterLimit())
}

// voterLimit is MaxVoters, unless only three would outlast the loss of any zone: when two
// of three zones have one member each. With more than three replicas it is MaxVoters
// all the same, since five replicas outlast two failed nodes.
func (s *State) voterLimit() int {
	candidates := s.names(func(m Member) bool { return m.Membership != Removing && m.RaftID != 0 })
	if len(candidates) > fewestVoters && s.Replicas <= fewestVoters &&
		!s.outlastsAnyZone(s.pickSpread(candidates, MaxVoters)) && s.outlastsAnyZone(s.pickSpread(candidates, fewestVoters)) {
		return fewestVoters
	}
	return MaxVoters
}

// outlastsAnyZone reports whether a majority of set is outside each zone.
func (s *State) outlastsAnyZone(set []cluster.NodeID) bool {
	return !slices.ContainsFunc(set, func(n cluster.NodeID) bool { return 2*(s.neighbours(n, set)+1) >= len(set) })
}

// planVoters keeps as many live voters as it may, spread over zones, and ends removals.
// It makes one change at a time.
func (r *planning) planVoters() {
	voters, limit := r.Voters(), r.voterLimit()
	spare, crowded := r.spareVoter(voters), r.mostCrowdedVoter(voters)
	swap := spare != "" && r.spreadGain(voters, Move{From: crowded, To: spare}) > 0
	// A member that is being removed is replaced before it loses its vote, if there is room.
	remaining := len(r.names(func(m Member) bool { return m.Voter && m.Membership != Removing }))
	switch {
	case spare != "" && remaining < limit && len(voters) < MaxVoters:
		r.changeMember(Promote, spare, "its ledger has caught up")
	case swap && len(voters) < MaxVoters:
		r.changeMember(Promote, spare, "its zone has too few votes")
	case r.planDepartures(spare != ""):
	case (swap || remaining > limit) && !slices.ContainsFunc(without(voters, crowded), r.unreliable):
		r.changeMember(Demote, crowded, "its zone has too many votes")
	}
}

// unreliable reports whether node's vote cannot be counted on just now.
func (v observation) unreliable(node cluster.NodeID) bool {
	return !v.staying(node) || !v.nodes[node].Current
}

// spareVoter returns the member that should get the next vote, or none.
func (r *planning) spareVoter(voters []cluster.NodeID) cluster.NodeID {
	spares := r.names(func(m Member) bool { return !m.Voter && m.Membership != Removing && !r.unreliable(m.Node) })
	if len(spares) == 0 {
		return ""
	}
	return slices.MinFunc(spares, func(a, b cluster.NodeID) int { return cmp.Compare(r.neighbours(a, voters), r.neighbours(b, voters)) })
}

// mostCrowdedVoter returns the voter that the zone with the most votes can best do without.
func (r *planning) mostCrowdedVoter(voters []cluster.NodeID) cluster.NodeID {
	return slices.MinFunc(voters, func(a, b cluster.NodeID) int {
		return cmp.Or(
			cmp.Compare(r.neighbours(b, voters), r.neighbours(a, voters)),
			falseFirst(r.staying(a), r.staying(b)),
			falseFirst(!r.leaving(a), !r.leaving(b)),
		)
	})
}

// planDepartures takes the vote from a member that is leaving or gone, or ends a removal.
// It reports whether it did.
func (r *planning) planDepartures(haveSpare bool) bool {
	// A voter that is down is replaced first: until then the ledger needs every live vote.
	replacing := haveSpare && slices.ContainsFunc(r.Voters(), func(n cluster.NodeID) bool { return !r.running(n) })
	for _, m := range r.Members {
		emptied := m.Membership == Removing && r.replicaCount(m.Node) == 0
		switch {
		case m.Voter && !r.quorumWithout(m.Node):
			continue
		case m.Voter && emptied && (!replacing || !r.running(m.Node)):
			r.changeMember(Demote, m.Node, "it is being removed")
		case m.Voter && haveSpare && r.longGone(m.Node):
			r.changeMember(Demote, m.Node, "it is down, and another member can vote")
		case emptied && !r.deleting(m.Node):
			r.changeMember(Expel, m.Node, "it holds nothing")
		default:
			continue
		}
		return true
	}
	return false
}

func (r *planning) changeMember(kind Kind, node cluster.NodeID, reason string) {
	m, _ := r.Member(node)
	r.commands = append(r.commands, Command{Kind: kind, Node: node, RaftID: m.RaftID, Reason: reason})
}

// deleting reports whether node may yet delete a retired copy.
func (r *planning) deleting(node cluster.NodeID) bool {
	return !r.dead(node) && slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.retiring(node) })
}
