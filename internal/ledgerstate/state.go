// Package ledgerstate is the cluster state ledger without its consensus: the state,
// the commands that change it, and the placement that chooses those commands.
//
// Nothing here does I/O, reads a clock, starts a goroutine or depends on map
// order, so the same code runs under Raft and in the simulator:
//
//	state, _ := ledgerstate.Found(founding)
//	state.Apply(ledgerstate.Command{Kind: ledgerstate.Start, Node: node, Run: run, Starts: 1})
//	for _, command := range planner.Plan(state, nodes, now) { // on the leader
//		state.Apply(command) // on every node, once committed
//	}
package ledgerstate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// The ledger's limits.
const (
	MaxVoters     = 5
	MaxMembers    = 256
	MaxPartitions = 1024
	MaxQueues     = 100_000
	MaxQueueName  = 256
	MaxSettings   = 256 << 10
	MaxAddress    = 512
	// MaxGroups and MaxGroupBytes bound one queue's groups, and MaxCommandBytes those that change at once.
	MaxGroups       = 16_384
	MaxGroupBytes   = 16 << 20
	MaxCommandBytes = 4 << 20
	// MaxCatalogBytes bounds all names and settings together, so that a snapshot
	// always fits in one transport message.
	MaxCatalogBytes = 64 << 20
)

// RaftID identifies a member's ledger folder to Raft. It is never reused, so a folder
// that has forgotten its votes cannot vote again.
type RaftID uint64

// Incarnation is the random identity that a ledger folder takes when it is made.
type Incarnation uint64

// Membership says whether a member is staying, draining or being removed.
type Membership uint8

// The kinds of membership.
const (
	// Serving members hold replicas.
	Serving Membership = iota
	// Draining members give up their replicas and take no more.
	Draining
	// Removing members drain and then leave the cluster.
	Removing
)

// Member is the ledger's record of one node.
type Member struct {
	Node cluster.NodeID
	// Address is opaque to the ledger.
	Address    string
	Membership Membership
	// Zone is the one that the node was last started with. It is empty at level 1.
	Zone cluster.Zone

	// Incarnation and RaftID are zero until the node has joined.
	Incarnation Incarnation
	RaftID      RaftID
	// FirstRaftID is the lowest that this member can have had. A folder with a
	// lower one belonged to an earlier member of the same name.
	FirstRaftID RaftID
	Voter       bool
	// Survivor is set from a recovery until the node rejoins. Its ledger is out of date
	// through no fault of its disk, so its replicas still count as intact.
	Survivor bool

	// Run is the latest to have started, and Starts its number in this incarnation.
	Run    cluster.RunID
	Starts uint64
	// Serial is that of the last batch applied from Run.
	Serial uint64
}

// Move replaces one replica of a partition. With no From it only adds one, and
// with no To it only takes one away. The zero Move is none.
type Move struct {
	From, To cluster.NodeID
}

// Partition is the ledger's record of one partition.
type Partition struct {
	cluster.Assignment
	Move Move
	// ChosenPrimary and ChosenReplicas record an operator's choices, which
	// automatic rebalancing leaves alone.
	ChosenPrimary  cluster.NodeID
	ChosenReplicas bool
	// Recovering is set from a recovery until the survivors' logs have been
	// compared. No store is registered meanwhile, so none of them is cut.
	Recovering bool
}

// Moving reports whether a move is under way.
func (p Partition) Moving() bool { return p.Move != Move{} }

// Joint reports whether the partition has both an old and a new replica set.
func (p Partition) Joint() bool {
	return slices.ContainsFunc(p.Replicas, func(r cluster.Replica) bool {
		return r.Seat == cluster.Joining || r.Seat == cluster.Leaving
	})
}

func (p Partition) holds(node cluster.NodeID) bool {
	_, ok := p.Replica(node)
	return ok
}

func (p Partition) retiring(node cluster.NodeID) bool {
	return slices.ContainsFunc(p.Retired, func(r cluster.Retired) bool { return r.Node == node })
}

// State is the whole ledger. Apply never writes to a slice that it has handed
// out, so a plain copy of a State is a snapshot that later commands leave alone.
type State struct {
	Cluster cluster.ID
	// Level is the feature level. It is stored as the encoding's version.
	Level cluster.Level
	// Replicas is how many copies a partition should have, given enough members.
	Replicas   int
	NextRaftID RaftID
	// Rebalancing is set from an operator's request until the cluster is balanced.
	Rebalancing bool
	// Members is sorted by name.
	Members []Member
	// Partitions is indexed by PartitionID.
	Partitions []Partition
	Catalog    Catalog
}

// Founder is one of a new cluster's members.
type Founder struct {
	Node        cluster.NodeID
	Address     string
	Incarnation Incarnation
	// Zone is left out of a cluster that is founded at level 1.
	Zone cluster.Zone
}

// Founding describes a new cluster.
type Founding struct {
	Cluster cluster.ID
	// Level is the newest that all the members understand. Zero means this build's.
	Level cluster.Level
	// Members are in the operator's order. The first five vote, as far as zones allow.
	Members    []Founder
	Partitions int
	Replicas   int
}

// Found returns a new cluster's first state, with replicas and primaries spread
// over its members and every partition in lease 1.
func Found(f Founding) (*State, error) {
	switch {
	case f.Cluster == 0:
		return nil, refuse("a cluster's ID must not be zero")
	case len(f.Members) < 1 || len(f.Members) > MaxMembers:
		return nil, refuse("a cluster has 1 to %d members, not %d", MaxMembers, len(f.Members))
	case f.Partitions < 1 || f.Partitions > MaxPartitions:
		return nil, refuse("a cluster has 1 to %d partitions, not %d", MaxPartitions, f.Partitions)
	case f.Replicas < 1 || f.Replicas > len(f.Members):
		return nil, refuse("with %d members a partition has 1 to %[1]d replicas, not %d", len(f.Members), f.Replicas)
	}
	s := &State{
		Cluster: f.Cluster, Level: cmp.Or(f.Level, cluster.NewestLevel), Replicas: f.Replicas, NextRaftID: 1, Catalog: Catalog{revision: 1},
	}
	var listed []cluster.NodeID
	for _, founder := range f.Members {
		m := Member{Node: founder.Node, Address: founder.Address, Incarnation: founder.Incarnation, RaftID: s.NextRaftID, FirstRaftID: s.NextRaftID}
		if s.Level >= cluster.Level2 {
			m.Zone = founder.Zone
		}
		if err := s.insertMember(m); err != nil {
			return nil, err
		}
		listed = append(listed, m.Node)
		s.NextRaftID++
	}
	for _, node := range s.pickSpread(listed, s.voterLimit()) {
		m, _ := s.Member(node)
		m.Voter = true
		s.putMember(m)
	}
	for range f.Partitions {
		s.appendPartition(s.Names())
	}
	return s, nil
}

// Member returns the record of node.
func (s *State) Member(node cluster.NodeID) (Member, bool) {
	i, ok := s.findMember(node)
	if !ok {
		return Member{}, false
	}
	return s.Members[i], true
}

// MemberByRaftID returns the member that now goes by id.
func (s *State) MemberByRaftID(id RaftID) (Member, bool) {
	for _, m := range s.Members {
		if id != 0 && m.RaftID == id {
			return m, true
		}
	}
	return Member{}, false
}

// Names returns the members' names, sorted.
func (s *State) Names() []cluster.NodeID {
	return s.names(func(Member) bool { return true })
}

// Voters returns the names of the members that vote in the ledger.
func (s *State) Voters() []cluster.NodeID {
	return s.names(func(m Member) bool { return m.Voter })
}

// Assignments returns what the ledger says about each partition.
func (s *State) Assignments() []cluster.Assignment {
	assignments := make([]cluster.Assignment, len(s.Partitions))
	for i, p := range s.Partitions {
		assignments[i] = p.Assignment
	}
	return assignments
}

// replicaCount counts the partitions in which node has a replica.
func (s *State) replicaCount(node cluster.NodeID) int {
	count := 0
	for _, p := range s.Partitions {
		if p.holds(node) {
			count++
		}
	}
	return count
}

func (s *State) names(keep func(Member) bool) []cluster.NodeID {
	var names []cluster.NodeID
	for _, m := range s.Members {
		if keep(m) {
			names = append(names, m.Node)
		}
	}
	return names
}

// hosts returns the members that may be given replicas.
func (s *State) hosts() []cluster.NodeID {
	return s.names(func(m Member) bool { return m.Membership == Serving && m.RaftID != 0 })
}

func (s *State) findMember(node cluster.NodeID) (int, bool) {
	return slices.BinarySearchFunc(s.Members, node, func(m Member, node cluster.NodeID) int {
		return cmp.Compare(m.Node, node)
	})
}

func (s *State) insertMember(m Member) error {
	if err := m.Node.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if err := s.checkZone(m); err != nil {
		return err
	}
	i, exists := s.findMember(m.Node)
	switch {
	case exists:
		return refuse("%s is already a member", m.Node)
	case len(m.Address) > MaxAddress:
		return refuse("the address of %s is longer than %d bytes", m.Node, MaxAddress)
	case len(s.Members) >= MaxMembers:
		return refuse("a cluster has at most %d members", MaxMembers)
	}
	s.Members = slices.Insert(slices.Clone(s.Members), i, m)
	return nil
}

func (s *State) putMember(m Member) {
	i, _ := s.findMember(m.Node)
	s.Members = slices.Clone(s.Members)
	s.Members[i] = m
}

// editPartitions calls edit on a private copy of each partition.
func (s *State) editPartitions(edit func(*Partition)) {
	s.Partitions = slices.Clone(s.Partitions)
	for i := range s.Partitions {
		s.Partitions[i] = s.Partitions[i].clone()
		edit(&s.Partitions[i])
	}
}

func (p Partition) clone() Partition {
	p.Replicas, p.Retired = slices.Clone(p.Replicas), slices.Clone(p.Retired)
	return p
}
