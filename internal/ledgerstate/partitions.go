package ledgerstate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

func (s *State) addPartition(c Command) error {
	hosts := s.hosts()
	switch {
	case int(c.Partition) != len(s.Partitions):
		return fmt.Errorf("the number of partitions has %w", ErrConflict)
	case len(s.Partitions) >= MaxPartitions:
		return refuse("a cluster has at most %d partitions", MaxPartitions)
	case len(hosts) == 0:
		return refuse("no member can hold a replica")
	}
	s.appendPartition(hosts)
	return nil
}

// appendPartition places a new partition on the least loaded of hosts that are spread over zones.
func (s *State) appendPartition(hosts []cluster.NodeID) {
	load := s.load()
	primary := slices.MinFunc(hosts, func(a, b cluster.NodeID) int {
		return cmp.Or(cmp.Compare(load.primaries[a], load.primaries[b]), cmp.Compare(load.replicas[a], load.replicas[b]))
	})
	load.replicas[primary] = -1
	slices.SortStableFunc(hosts, func(a, b cluster.NodeID) int {
		// Between equals, a node that is due to be a primary will get a replica then.
		return cmp.Or(cmp.Compare(load.replicas[a], load.replicas[b]), cmp.Compare(load.primaries[b], load.primaries[a]))
	})
	hosts = s.pickSpread(hosts, s.Replicas)
	slices.Sort(hosts)

	p := Partition{Assignment: cluster.Assignment{Partition: cluster.PartitionID(len(s.Partitions)), Lease: 1, Primary: primary}}
	for _, node := range hosts {
		p.Replicas = append(p.Replicas, cluster.Replica{Node: node})
	}
	s.Partitions = append(slices.Clip(s.Partitions), p)
}

// load counts what each node will hold once the changes under way have ended.
type load struct {
	primaries, replicas map[cluster.NodeID]int
}

func (s *State) load() load {
	l := load{primaries: map[cluster.NodeID]int{}, replicas: map[cluster.NodeID]int{}}
	for _, p := range s.Partitions {
		l.primaries[cmp.Or(p.Successor, p.Primary)]++
		for _, r := range p.Replicas {
			if r.Node != p.Move.From {
				l.replicas[r.Node]++
			}
		}
	}
	return l
}

func (s *State) forgetChoices() {
	s.editPartitions(func(p *Partition) { p.ChosenPrimary, p.ChosenReplicas = "", false })
}

func (s *State) applyToPartition(c Command) error {
	if int(c.Partition) >= len(s.Partitions) {
		return fmt.Errorf("partition %d %w", c.Partition, ErrNotFound)
	}
	p := s.Partitions[c.Partition].clone()
	if p.Lease != c.Lease {
		return fmt.Errorf("partition %d has %w: it is in lease %d, not %d", p.Partition, ErrConflict, p.Lease, c.Lease)
	}
	var err error
	switch c.Kind {
	case Name:
		err = p.name(c.Node)
	case Transfer:
		err = p.transfer(c)
	case Register:
		err = s.register(&p, c)
	case BeginMove:
		err = s.beginMove(&p, c)
	case Forget:
		p.Retired = slices.DeleteFunc(p.Retired, func(r cluster.Retired) bool { return r.Node == c.Node && r.Store == c.Store })
	default:
		err = p.continueMove(c)
	}
	if err != nil {
		return err
	}
	s.Partitions = slices.Clone(s.Partitions)
	s.Partitions[c.Partition] = p
	return nil
}

// raise begins a new lease. A request to hand over belongs to the old one.
func (p *Partition) raise() {
	p.Lease++
	p.Successor = ""
}

func (p *Partition) replica(node cluster.NodeID) *cluster.Replica {
	for i := range p.Replicas {
		if p.Replicas[i].Node == node {
			return &p.Replicas[i]
		}
	}
	return nil
}

func (p *Partition) mayLead(node cluster.NodeID) error {
	switch r := p.replica(node); {
	case r == nil:
		return refuse("%s holds no replica of partition %d", node, p.Partition)
	case r.Seat == cluster.Learner:
		return refuse("%s is still copying partition %d", node, p.Partition)
	}
	return nil
}

func (p *Partition) name(node cluster.NodeID) error {
	if err := p.mayLead(node); err != nil {
		return err
	}
	p.raise()
	p.Primary, p.Recovering = node, false
	if p.ChosenPrimary != node {
		p.ChosenPrimary = ""
	}
	return nil
}

func (p *Partition) transfer(c Command) error {
	if err := p.mayLead(c.Node); err != nil {
		return err
	}
	if p.Successor != "" && p.Successor != c.Node {
		return refuse("partition %d is already being handed to %s", p.Partition, p.Successor)
	}
	if c.Node != p.Primary {
		p.Successor = c.Node
	}
	if c.Chosen {
		p.ChosenPrimary = c.Node
	}
	return nil
}

// register raises the lease for a replacement, so that whatever the old store
// answered or acknowledged counts for nothing from then on.
func (s *State) register(p *Partition, c Command) error {
	m, _ := s.Member(c.Node)
	switch r := p.replica(c.Node); {
	case r == nil || c.Store == 0:
		return refuse("%s has no store of partition %d to register", c.Node, p.Partition)
	case m.Run == 0 || m.Run != c.Run:
		return fmt.Errorf("the run of %s has %w", c.Node, ErrConflict)
	case r.Store == 0 || r.Store == c.Store:
		r.Store = c.Store
	default:
		p.raise()
		r.Store, r.Replaced = c.Store, p.Lease
	}
	return nil
}

func (s *State) beginMove(p *Partition, c Command) error {
	from, to := c.Move.From, c.Move.To
	switch {
	case p.Moving():
		return refuse("one move at a time: partition %d is already moving; wait for that, or abort it", p.Partition)
	case from == "" && to == "":
		return refuse("a move needs a node to leave or a node to join")
	case from != "" && !p.holds(from):
		return refuse("%s holds no replica of partition %d", from, p.Partition)
	case to == "" && len(p.Replicas) == 1:
		return refuse("%s holds the only replica of partition %d", from, p.Partition)
	case to == "":
	case p.holds(to):
		return refuse("%s already holds a replica of partition %d", to, p.Partition)
	case p.retiring(to):
		return refuse("%s is still deleting its old copy of partition %d; try again shortly", to, p.Partition)
	case !slices.Contains(s.hosts(), to):
		return refuse("%s cannot take a replica: it is no member, has not joined yet, or is draining", to)
	}
	p.Move = c.Move
	p.ChosenReplicas = p.ChosenReplicas || c.Chosen
	if to != "" {
		p.Replicas = append(p.Replicas, cluster.Replica{Node: to, Seat: cluster.Learner})
	}
	return nil
}

func (p *Partition) continueMove(c Command) error {
	switch {
	case !p.Moving():
		return refuse("partition %d is not moving", p.Partition)
	case c.Kind == AbortMove:
		p.ChosenReplicas = p.ChosenReplicas || c.Chosen
		p.abortMove()
	case c.Kind == JoinSets && !p.Joint():
		p.joinSets()
	case c.Kind == FinishMove && p.Joint() && p.Primary != p.Move.From:
		p.endMove(p.Move.From)
	default:
		return refuse("the move of partition %d is not ready for %s", p.Partition, c.Kind)
	}
	return nil
}

func (p *Partition) joinSets() {
	if r := p.replica(p.Move.To); r != nil {
		r.Seat = cluster.Joining
	}
	if r := p.replica(p.Move.From); r != nil {
		r.Seat = cluster.Leaving
	}
	p.raise()
}

func (p *Partition) abortMove() {
	p.endMove(p.Move.To)
	if !p.holds(p.Primary) {
		p.Primary = p.Replicas[0].Node
	}
}

// endMove retires one end of the move, and makes every other replica a voter.
func (p *Partition) endMove(leaver cluster.NodeID) {
	if r := p.replica(leaver); r != nil {
		p.Retired = append(p.Retired, cluster.Retired{Node: leaver, Store: r.Store})
	}
	p.Replicas = slices.DeleteFunc(p.Replicas, func(r cluster.Replica) bool { return r.Node == leaver })
	for i := range p.Replicas {
		p.Replicas[i].Seat = cluster.Voter
	}
	p.Move = Move{}
	p.raise()
}
