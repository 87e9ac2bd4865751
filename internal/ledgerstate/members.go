package ledgerstate

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

func (s *State) addMember(c Command) error {
	if m, ok := s.Member(c.Node); ok && m.RaftID == 0 && m.Address == c.Address {
		return nil
	}
	if err := s.checkNoneLeaving(""); err != nil {
		return err
	}
	if err := s.insertMember(Member{Node: c.Node, Address: c.Address, FirstRaftID: s.NextRaftID}); err != nil {
		return err
	}
	s.forgetChoices()
	return nil
}

func (s *State) applyToMember(c Command) error {
	m, ok := s.Member(c.Node)
	if !ok {
		return fmt.Errorf("member %q %w", c.Node, ErrNotFound)
	}
	var err error
	switch c.Kind {
	case Start:
		err = s.start(&m, c)
	case Join:
		err = s.join(&m, c)
	case Revoke:
		s.revoke(m.Node)
	case Promote, Demote:
		err = s.changeVote(&m, c)
	case DrainMember:
		err = s.drain(&m)
	case RemoveMember:
		err = s.remove(&m)
	case KeepMember:
		err = s.keep(&m)
	default:
		return s.expel(m)
	}
	if err == nil {
		s.putMember(m)
	}
	return err
}

// start raises the node's leases because the new process knows nothing of what
// the old one sent under them.
func (s *State) start(m *Member, c Command) error {
	switch {
	case m.RaftID == 0 || c.RaftID != 0 && c.RaftID != m.RaftID:
		return fmt.Errorf("the Raft ID of %s has %w", m.Node, ErrConflict)
	case c.Run == 0:
		return refuse("a run's ID must not be zero")
	case c.Run == m.Run:
		return nil
	case c.Starts <= m.Starts:
		return ErrRewound
	}
	m.Run, m.Starts, m.Serial = c.Run, c.Starts, 0
	s.editPartitions(func(p *Partition) {
		if p.Primary == m.Node {
			p.raise()
		}
	})
	return nil
}

func (s *State) join(m *Member, c Command) error {
	switch {
	case c.RaftID != m.RaftID || c.Incarnation == m.Incarnation:
		return fmt.Errorf("the Raft ID of %s has %w", m.Node, ErrConflict)
	case m.Voter && len(s.Voters()) == 1:
		return refuse("%s is the ledger's only voter", m.Node)
	}
	if c.Rewound && !m.Survivor {
		s.revoke(m.Node)
	}
	m.Incarnation, m.RaftID = c.Incarnation, s.NextRaftID
	m.Voter, m.Survivor = false, false
	m.Run, m.Starts, m.Serial = 0, 0, 0
	s.NextRaftID++
	return nil
}

// revoke puts on record, for each of node's replicas, a store that it does not
// have. The new ID depends on the lease, so revoking twice never restores the old.
func (s *State) revoke(node cluster.NodeID) {
	s.editPartitions(func(p *Partition) {
		r := p.replica(node)
		if r == nil || r.Store == 0 {
			return
		}
		p.raise()
		const odd = 0x9e3779b97f4a7c15
		r.Store = max(1, r.Store+cluster.StoreID(p.Lease)*odd)
		r.Replaced = p.Lease
	})
}

func (s *State) changeVote(m *Member, c Command) error {
	voters := len(s.Voters())
	switch {
	case m.RaftID == 0 || c.RaftID != m.RaftID || m.Voter == (c.Kind == Promote):
		return fmt.Errorf("the vote of %s has %w", m.Node, ErrConflict)
	case c.Kind == Promote && voters >= MaxVoters:
		return refuse("the ledger already has %d voters", MaxVoters)
	case c.Kind == Demote && voters == 1:
		return refuse("%s is the ledger's only voter", m.Node)
	}
	m.Voter = c.Kind == Promote
	return nil
}

// checkNoneLeaving refuses a change of membership while a member other than except leaves.
func (s *State) checkNoneLeaving(except cluster.NodeID) error {
	for _, m := range s.Members {
		switch {
		case m.Node == except:
		case m.Membership == Removing:
			return refuse("one change at a time: %s is being removed; wait for that, or abort it", m.Node)
		case m.Membership == Draining && s.replicaCount(m.Node) > 0:
			return refuse("one change at a time: %s is draining; wait for that, or abort it", m.Node)
		}
	}
	return nil
}

func (s *State) otherHosts(node cluster.NodeID) int { return len(without(s.hosts(), node)) }

func (s *State) drain(m *Member) error {
	if m.Membership != Serving {
		return nil
	}
	if err := s.checkNoneLeaving(m.Node); err != nil {
		return err
	}
	others := s.otherHosts(m.Node)
	for _, p := range s.Partitions {
		if need := min(s.Replicas, len(p.Replicas)); p.holds(m.Node) && others < need {
			return refuse("draining %s would leave %d members to hold %d replicas of partition %d; add a member first, or lower the number of replicas",
				m.Node, others, need, p.Partition)
		}
	}
	m.Membership = Draining
	return nil
}

func (s *State) remove(m *Member) error {
	if err := s.checkNoneLeaving(m.Node); err != nil {
		return err
	}
	if s.otherHosts(m.Node) == 0 {
		return refuse("%s is the last member that can hold replicas; add a member first", m.Node)
	}
	m.Membership = Removing
	return nil
}

func (s *State) keep(m *Member) error {
	if m.Membership == Serving {
		return refuse("%s is neither draining nor being removed", m.Node)
	}
	m.Membership = Serving
	s.editPartitions(func(p *Partition) {
		if p.Move.From == m.Node {
			p.abortMove()
		}
	})
	return nil
}

func (s *State) expel(m Member) error {
	if m.Membership != Removing || m.Voter || s.replicaCount(m.Node) > 0 {
		return fmt.Errorf("the removal of %s has %w", m.Node, ErrConflict)
	}
	s.Members = slices.DeleteFunc(slices.Clone(s.Members), func(other Member) bool { return other.Node == m.Node })
	s.editPartitions(func(p *Partition) {
		p.Retired = slices.DeleteFunc(p.Retired, func(r cluster.Retired) bool { return r.Node == m.Node })
	})
	return nil
}
