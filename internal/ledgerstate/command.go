package ledgerstate

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/cluster"
)

// The reasons for which a command changes nothing.
var (
	ErrRefused     = errors.New("refused")
	ErrNotFound    = errors.New("not found")
	ErrConflict    = errors.New("changed meanwhile")
	ErrQueueExists = errors.New("queue exists")
	// errRepeated answers a batch that was applied before, or that comes from a
	// run that has been superseded.
	errRepeated = errors.New("batch is out of date")
	// ErrRewound answers a Start whose number the ledger has already seen from
	// another run. If that run is not an earlier one, its folder went back in time.
	ErrRewound = errors.New("a later start is on record")
)

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// Kind says what a command does, and so which of its fields matter.
type Kind uint8

// The kinds. Their numbers are stored.
const (
	// Start records that Node has begun Run, its Starts-th in the ledger folder
	// called RaftID, and raises the lease wherever Node is primary. A zero RaftID
	// stands for the current one.
	Start Kind = iota + 1
	// Join gives Node's ledger folder, Incarnation, a new Raft ID with no vote, in
	// place of RaftID. With Rewound it also does what Revoke does.
	Join
	// Revoke unregisters every store of Node's, so that each is lost.
	Revoke
	// Promote gives Node a vote, if it still goes by RaftID.
	Promote
	// Demote takes Node's vote away, if it still goes by RaftID.
	Demote
	// AddMember lets Node, at Address, join.
	AddMember
	// DrainMember starts moving every replica off Node.
	DrainMember
	// RemoveMember drains Node and then has it expelled.
	RemoveMember
	// KeepMember aborts the drain or removal of Node.
	KeepMember
	// Expel ends the removal of Node, which holds no replica and no vote.
	Expel

	// AddPartition adds Partition, which must be the next.
	AddPartition
	// Name makes Node the primary of Partition under a new lease. This kind and
	// those down to Forget do nothing unless the partition is in Lease.
	Name
	// Transfer asks the primary to make way for Node.
	Transfer
	// Register records Store as the copy that Node, in Run, holds.
	Register
	// BeginMove starts Move by adding its learner.
	BeginMove
	// JoinSets raises the lease with both the old replica set and the new.
	JoinSets
	// FinishMove raises the lease with the new set alone.
	FinishMove
	// AbortMove raises the lease with the old set alone.
	AbortMove
	// Forget records that Node has deleted its retired Store.
	Forget

	// Rebalance asks for balance now, and sets operators' earlier choices aside.
	Rebalance
	// Balanced ends what Rebalance began.
	Balanced

	// CreateQueue adds Queue.Name with Queue.Settings, and from level 2 with Groups.
	CreateQueue
	// UpdateQueue sets Queue.Settings, if Queue's ID and Revision still match.
	UpdateQueue
	// DeleteQueue removes Queue, if its ID still matches.
	DeleteQueue

	// RaiseLevel takes the cluster to Level.
	RaiseLevel

	// SetReplicas says how many Replicas each partition should have. It needs level 2.
	SetReplicas
	// SetZone records that Node, in Run, is in Zone. It needs level 2.
	SetZone

	// AmendQueue changes Groups, and sets Queue.Settings unless they are empty. Queue's ID and
	// OwnRevision must still match, and its Revision too unless that is zero. It needs level 2.
	AmendQueue
)

var kindNames = [...]string{
	"", "start", "join", "revoke", "promote", "demote", "add-member", "drain-member", "remove-member",
	"keep-member", "expel", "add-partition", "name", "transfer", "register", "begin-move", "join-sets",
	"finish-move", "abort-move", "forget", "rebalance", "balanced", "create-queue", "update-queue", "delete-queue",
	"raise-level", "set-replicas", "set-zone", "amend-queue",
}

func (k Kind) known() bool { return k >= Start && int(k) < len(kindNames) }

func (k Kind) String() string {
	if !k.known() {
		return fmt.Sprintf("kind-%d", uint8(k))
	}
	return kindNames[k]
}

// Reconfigures reports whether the kind may change who takes part in consensus.
// Such a command must travel alone, as a configuration change.
func (k Kind) Reconfigures() bool { return k == Join || k == Promote || k == Demote || k == Expel }

// OnPartition reports whether the kind changes one partition, in one lease.
func (k Kind) OnPartition() bool { return k >= Name && k <= Forget }

// OnQueue reports whether the kind changes one queue.
func (k Kind) OnQueue() bool { return k >= CreateQueue && k <= DeleteQueue || k == AmendQueue }

// Command is one change to the ledger.
type Command struct {
	Kind Kind

	Node        cluster.NodeID
	Address     string
	Run         cluster.RunID
	Starts      uint64
	Incarnation Incarnation
	RaftID      RaftID
	Rewound     bool

	Partition cluster.PartitionID
	Lease     cluster.LeaseID
	Store     cluster.StoreID
	Move      Move
	// Chosen marks a Transfer, BeginMove or AbortMove as an operator's.
	Chosen bool

	// Queue has no Groups of its own.
	Queue Queue
	// Groups are those to change. Each has the Revision that it must have, which is zero if
	// it must not exist. One with no Settings is removed.
	Groups []Group
	// IfCatalog, unless zero, is the revision that the whole catalog must have.
	IfCatalog Revision

	Level    cluster.Level
	Replicas int
	Zone     cluster.Zone

	// Reason says, for the log, why placement chose the command. It is not stored.
	Reason string
}

// Size is about how many bytes the command takes, if it is on a queue.
func (c Command) Size() int {
	size := c.Queue.size()
	for i := range c.Groups {
		size += c.Groups[i].size()
	}
	return size
}

func (c Command) String() string {
	text := c.Kind.String()
	if c.Kind.OnPartition() || c.Kind == AddPartition {
		text += fmt.Sprintf(" partition=%d lease=%d", c.Partition, c.Lease)
	}
	if c.Node != "" {
		text += fmt.Sprintf(" node=%s", c.Node)
	}
	if c.Store != 0 {
		text += fmt.Sprintf(" store=%s", c.Store)
	}
	if c.Kind == BeginMove {
		text += fmt.Sprintf(" from=%s to=%s", c.Move.From, c.Move.To)
	}
	if c.Kind.OnQueue() {
		text += fmt.Sprintf(" queue=%q", c.Queue.Name)
	}
	if len(c.Groups) > 0 {
		text += fmt.Sprintf(" groups=%d", len(c.Groups))
	}
	if c.Kind == RaiseLevel {
		text += fmt.Sprintf(" level=%d", c.Level)
	}
	if c.Kind == SetReplicas {
		text += fmt.Sprintf(" replicas=%d", c.Replicas)
	}
	if c.Kind == SetZone {
		text += fmt.Sprintf(" zone=%q", c.Zone)
	}
	return text
}

// Apply carries out one committed command. On an error nothing has changed.
func (s *State) Apply(c Command) error {
	switch {
	case !c.Kind.known():
		return refuse("unknown command %s", c.Kind)
	case c.Kind == RaiseLevel:
		return s.raiseLevel(c.Level)
	case c.Kind == SetReplicas:
		return s.setReplicas(c.Replicas)
	case c.Kind == SetZone:
		return s.setZone(c)
	case c.Kind == AddMember:
		return s.addMember(c)
	case c.Kind <= Expel:
		return s.applyToMember(c)
	case c.Kind == AddPartition:
		return s.addPartition(c)
	case c.Kind.OnPartition():
		return s.applyToPartition(c)
	case c.Kind == Rebalance:
		s.Rebalancing = true
		s.forgetChoices()
		return nil
	case c.Kind == Balanced:
		s.Rebalancing = false
		return nil
	default:
		if err := s.CheckLevel(c); err != nil {
			return err
		}
		return s.Catalog.apply(c, len(s.Partitions))
	}
}

// Batch is one entry of the consensus log.
//
// A node sends one batch at a time, and repeats it until it sees it applied. Run
// and Serial make the repeats harmless. The leader's own batches, and starts,
// have no Serial: each of their commands states what it expects.
type Batch struct {
	Node     cluster.NodeID
	Run      cluster.RunID
	Serial   uint64
	Commands []Command
}

// Outcome is what came of one command.
type Outcome struct {
	// Queue is the one that a queue command names, as the command left it.
	Queue Queue
	Err   error
}

// ApplyBatch carries out each command in turn, unless the batch is errRepeated.
func (s *State) ApplyBatch(b Batch) ([]Outcome, error) {
	if b.Serial != 0 {
		m, ok := s.Member(b.Node)
		if !ok || m.Run != b.Run || b.Serial <= m.Serial {
			return nil, errRepeated
		}
		m.Serial = b.Serial
		s.putMember(m)
	}
	outcomes := make([]Outcome, len(b.Commands))
	for i, c := range b.Commands {
		outcomes[i].Err = s.Apply(c)
		outcomes[i].Queue, _ = s.Catalog.Get(c.Queue.Name)
	}
	return outcomes, nil
}
