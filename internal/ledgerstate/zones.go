package ledgerstate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// A set of nodes is spread when as few pairs of them share a zone as the members allow. A
// member with no zone shares none, so a cluster without zones is always spread.

func (s *State) setZone(c Command) error {
	m, ok := s.Member(c.Node)
	switch {
	case !ok:
		return fmt.Errorf("member %q %w", c.Node, ErrNotFound)
	case m.Run == 0 || m.Run != c.Run:
		return fmt.Errorf("the run of %s has %w", c.Node, ErrConflict)
	}
	m.Zone = c.Zone
	if err := s.checkZone(m); err != nil {
		return err
	}
	s.putMember(m)
	return nil
}

func (s *State) checkZone(m Member) error {
	if err := m.Zone.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if m.Zone == "" {
		return nil
	}
	return s.needLevel(cluster.Level2, "a zone")
}

func (s *State) zone(node cluster.NodeID) cluster.Zone {
	if i, ok := s.findMember(node); ok {
		return s.Members[i].Zone
	}
	return ""
}

// neighbours counts the other nodes of set that are in node's zone.
func (s *State) neighbours(node cluster.NodeID, set []cluster.NodeID) int {
	zone, count := s.zone(node), 0
	if zone == "" {
		return 0
	}
	for _, other := range set {
		if other != node && s.zone(other) == zone {
			count++
		}
	}
	return count
}

// spreadGain is how many fewer pairs of set would share a zone after the move. It is
// negative if more would.
func (s *State) spreadGain(set []cluster.NodeID, move Move) int {
	return s.neighbours(move.From, set) - s.neighbours(move.To, without(set, move.From))
}

// pickSpread returns count of the candidates, spread over zones. Between equals it
// takes the earlier.
func (s *State) pickSpread(candidates []cluster.NodeID, count int) (picked []cluster.NodeID) {
	for len(picked) < count && len(candidates) > 0 {
		next := slices.MinFunc(candidates, func(a, b cluster.NodeID) int {
			return cmp.Compare(s.neighbours(a, picked), s.neighbours(b, picked))
		})
		picked, candidates = append(picked, next), without(candidates, next)
	}
	return picked
}

func without(nodes []cluster.NodeID, node cluster.NodeID) []cluster.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(n cluster.NodeID) bool { return n == node })
}

// planZones puts on record the zone that each node was started with, and reports whether
// any was not.
func (r *planning) planZones() (changing bool) {
	for _, m := range r.Members {
		if n := r.nodes[m.Node]; r.Level >= cluster.Level2 && r.running(m.Node) && n.Zone != m.Zone {
			r.commands = append(r.commands, Command{Kind: SetZone, Node: m.Node, Run: n.Run, Zone: n.Zone, Reason: "it was started so"})
			changing = true
		}
	}
	return changing
}

// spreadingMove returns the move that spreads p best, or none. Unlike rebalancing, it
// overrules an operator's earlier choices.
func (r *planning) spreadingMove(p Partition) (best Move) {
	nodes, most := p.nodes(), 0
	for _, from := range nodes {
		if r.neighbours(from, nodes) == 0 || !r.healthy(p, from) {
			continue
		}
		move := Move{From: from, To: r.bestHost(p, from, false)}
		if move.To == "" {
			continue
		}
		if gain := r.spreadGain(nodes, move); gain > most || gain == most && gain > 0 && r.compareLeavers(p, from, best.From) < 0 {
			best, most = move, gain
		}
	}
	return best
}
