package ledgerstate

import (
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
)

// Vet reports why an operator's command should not be proposed, given who is
// alive and intact now. Apply cannot ask that, since every node must reach the
// same answer; placement asks again before each step.
func Vet(s *State, nodes []Node, c Command) error {
	after := *s
	if err := after.Apply(c); err != nil {
		return err
	}
	v := observe(s, nodes)
	switch c.Kind {
	case DrainMember, RemoveMember:
		return v.vetDeparture(c)
	case BeginMove:
		return v.vetMove(s.Partitions[c.Partition], c.Move)
	case Transfer:
		return v.vetTransfer(s.Partitions[c.Partition], c.Node)
	case SetReplicas:
		return v.vetReplicas(c.Replicas)
	case AddPartition:
		if p := after.Partitions[c.Partition]; !p.Majority(v.staying) {
			return refuse("the new partition would have no majority: %s", v.absent(p.nodes(), v.staying))
		}
	default:
	}
	return nil
}

// vetTransfer also refuses a primary that placement would replace at once.
func (v observation) vetTransfer(p Partition, to cluster.NodeID) error {
	switch {
	case to == p.Primary:
		return nil
	case !v.ready(p, to):
		return refuse("%s cannot lead partition %d now: its replica is down, stopping or not caught up", to, p.Partition)
	case !v.serves(to):
		return refuse("%s cannot lead partition %d now: it cannot serve its clients (%s)", to, p.Partition, v.nodes[to].Report.NotServing)
	case v.cuts(to) > v.cuts(p.Primary):
		return refuse("%s cannot lead partition %d now: its link with %s is cut", to, p.Partition, v.nodes[to].CutFrom[0])
	}
	return nil
}

func (v observation) vetDeparture(c Command) error {
	if m, _ := v.Member(c.Node); c.Kind == RemoveMember && m.Voter && !v.quorumWithout(c.Node) {
		return refuse("without %s the ledger would have no majority: %s", c.Node, v.absent(v.Voters(), v.staying))
	}
	for _, p := range v.Partitions {
		if !p.holds(c.Node) || p.Moving() {
			continue
		}
		move := Move{From: c.Node}
		spare := slices.DeleteFunc(v.hosts(), p.holds)
		if i := slices.IndexFunc(spare, func(n cluster.NodeID) bool { return v.staying(n) && !v.full(n) }); i >= 0 {
			move.To = spare[i]
		} else if len(spare) > 0 && len(p.Replicas) <= v.Replicas {
			return refuse("no member can take the replica of partition %d from %s now: %s",
				p.Partition, c.Node, v.absent(spare, func(cluster.NodeID) bool { return false }))
		}
		if err := v.vetMajority(p, move); err != nil {
			return err
		}
	}
	return nil
}

func (v observation) vetMove(p Partition, move Move) error {
	if move.To != "" && !v.canHost(p, move.To) {
		return refuse("%s cannot take a replica now: it is down, stopping or full", move.To)
	}
	if v.spreadGain(p.nodes(), move) < 0 {
		return refuse("partition %d would be less well spread, with %d replicas in zone %s; choose a node in another zone",
			p.Partition, v.neighbours(move.To, without(p.nodes(), move.From))+1, v.zone(move.To))
	}
	return v.vetMajority(p, move)
}

func (v observation) vetMajority(p Partition, move Move) error {
	if v.survives(p, move) {
		return nil
	}
	return refuse("partition %d would have no majority: %s", p.Partition,
		v.absent(p.nodes(), func(n cluster.NodeID) bool { return v.intact(p, n) && v.staying(n) }))
}

// absent says what is wrong with each of nodes that is not present.
func (v observation) absent(nodes []cluster.NodeID, present func(cluster.NodeID) bool) string {
	var reasons []string
	for _, node := range nodes {
		switch {
		case present(node):
		case !v.staying(node):
			reasons = append(reasons, string(node)+" is down")
		case v.full(node):
			reasons = append(reasons, string(node)+" is full")
		default:
			reasons = append(reasons, string(node)+" has no intact copy")
		}
	}
	if len(reasons) == 0 {
		return "no other member votes yet"
	}
	return strings.Join(reasons, ", ")
}

func (p Partition) nodes() []cluster.NodeID {
	nodes := make([]cluster.NodeID, len(p.Replicas))
	for i, r := range p.Replicas {
		nodes[i] = r.Node
	}
	return nodes
}
