package ledgerstate

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate/ledgerpb"
)

// ErrVersion is for a state or a batch written by a release that this one does
// not understand.
var ErrVersion = errors.New("unknown ledger version")

// checkVersion judges the version of a state or a batch, which is its feature level.
func checkVersion(version uint32) error {
	switch {
	case version == 0:
		return errors.New("no ledger version")
	case cluster.Level(version) > cluster.NewestLevel:
		return fmt.Errorf("%w %d: this release reads up to version %d", ErrVersion, version, cluster.NewestLevel)
	}
	return nil
}

// Encode returns the batch as a log entry. It fails on text that is not UTF-8.
func (b Batch) Encode() ([]byte, error) {
	out := &ledgerpb.Batch{Version: uint32(b.Level()), Node: string(b.Node), Run: uint64(b.Run), Serial: b.Serial}
	for _, c := range b.Commands {
		command := &ledgerpb.Command{
			Kind: uint32(c.Kind), Node: string(c.Node), Address: c.Address, Run: uint64(c.Run), Starts: c.Starts,
			Incarnation: uint64(c.Incarnation), RaftId: uint64(c.RaftID), Rewound: c.Rewound,
			Partition: uint32(c.Partition), Lease: uint64(c.Lease), Store: uint64(c.Store),
			MoveFrom: string(c.Move.From), MoveTo: string(c.Move.To), Chosen: c.Chosen, IfCatalog: uint64(c.IfCatalog),
			Level: uint32(c.Level), Replicas: uint32(c.Replicas), Zone: string(c.Zone),
		}
		if c.Kind.OnQueue() {
			command.Queue = encodeQueue(c.Queue)
			for i := range c.Groups {
				command.Queue.Groups = append(command.Queue.Groups, encodeGroup(&c.Groups[i]))
			}
		}
		out.Commands = append(out.Commands, command)
	}
	return proto.Marshal(out)
}

// DecodeBatch reads a log entry.
func DecodeBatch(data []byte) (Batch, error) {
	var in ledgerpb.Batch
	if err := proto.Unmarshal(data, &in); err != nil {
		return Batch{}, fmt.Errorf("ledger entry: %w", err)
	}
	if err := checkVersion(in.Version); err != nil {
		return Batch{}, fmt.Errorf("ledger entry: %w", err)
	}
	b := Batch{Node: cluster.NodeID(in.Node), Run: cluster.RunID(in.Run), Serial: in.Serial}
	for _, c := range in.Commands {
		if c.Kind > math.MaxUint8 || !Kind(c.Kind).known() {
			return Batch{}, fmt.Errorf("ledger entry: unknown command %d", c.Kind)
		}
		b.Commands = append(b.Commands, Command{
			Kind: Kind(c.Kind), Node: cluster.NodeID(c.Node), Address: c.Address, Run: cluster.RunID(c.Run), Starts: c.Starts,
			Incarnation: Incarnation(c.Incarnation), RaftID: RaftID(c.RaftId), Rewound: c.Rewound,
			Partition: cluster.PartitionID(c.Partition), Lease: cluster.LeaseID(c.Lease), Store: cluster.StoreID(c.Store),
			Move:   Move{From: cluster.NodeID(c.MoveFrom), To: cluster.NodeID(c.MoveTo)},
			Chosen: c.Chosen, Queue: decodeQueue(c.Queue), IfCatalog: Revision(c.IfCatalog), Level: cluster.Level(c.Level),
			Replicas: int(c.Replicas), Zone: cluster.Zone(c.Zone), Groups: decodeGroups(c.Queue),
		})
	}
	if b.Level() > cluster.Level(in.Version) {
		return Batch{}, fmt.Errorf("ledger entry: a batch of version %d holds a command of level %d", in.Version, b.Level())
	}
	return b, nil
}

// Encode returns the state as a snapshot. Equal states have equal encodings.
func (s *State) Encode() ([]byte, error) {
	out := &ledgerpb.State{
		Version: uint32(s.Level), Cluster: uint64(s.Cluster), Replicas: uint32(s.Replicas), NextRaftId: uint64(s.NextRaftID),
		Rebalancing: s.Rebalancing, Revision: uint64(s.Catalog.revision),
	}
	for _, m := range s.Members {
		out.Members = append(out.Members, &ledgerpb.Member{
			Node: string(m.Node), Address: m.Address, Membership: uint32(m.Membership), Zone: string(m.Zone),
			Incarnation: uint64(m.Incarnation), RaftId: uint64(m.RaftID), FirstRaftId: uint64(m.FirstRaftID),
			Voter: m.Voter, Survivor: m.Survivor, Run: uint64(m.Run), Starts: m.Starts, Serial: m.Serial,
		})
	}
	for _, p := range s.Partitions {
		out.Partitions = append(out.Partitions, encodePartition(p))
	}
	for q := range s.Catalog.All() {
		out.Queues = append(out.Queues, encodeKeptQueue(q))
	}
	return proto.Marshal(out)
}

func encodePartition(p Partition) *ledgerpb.Partition {
	out := &ledgerpb.Partition{
		Lease: uint64(p.Lease), Primary: string(p.Primary), Successor: string(p.Successor),
		MoveFrom: string(p.Move.From), MoveTo: string(p.Move.To),
		ChosenPrimary: string(p.ChosenPrimary), ChosenReplicas: p.ChosenReplicas, Recovering: p.Recovering,
	}
	for _, r := range p.Replicas {
		out.Replicas = append(out.Replicas, &ledgerpb.Replica{
			Node: string(r.Node), Seat: uint32(r.Seat), Store: uint64(r.Store), Replaced: uint64(r.Replaced),
		})
	}
	for _, r := range p.Retired {
		out.Retired = append(out.Retired, &ledgerpb.Replica{Node: string(r.Node), Store: uint64(r.Store)})
	}
	return out
}

// DecodeState reads a snapshot, and refuses one that Apply could not have made.
func DecodeState(data []byte) (*State, error) {
	s, err := decodeState(data)
	if err != nil {
		return nil, fmt.Errorf("ledger snapshot: %w", err)
	}
	return s, nil
}

func decodeState(data []byte) (*State, error) {
	var in ledgerpb.State
	if err := proto.Unmarshal(data, &in); err != nil {
		return nil, err
	}
	if err := checkVersion(in.Version); err != nil {
		return nil, err
	}
	if in.Cluster == 0 || in.Replicas < 1 || in.Replicas > MaxMembers || len(in.Partitions) < 1 || len(in.Partitions) > MaxPartitions {
		return nil, errors.New("its cluster ID, replica count or partition count is out of range")
	}
	s := &State{
		Cluster: cluster.ID(in.Cluster), Level: cluster.Level(in.Version), Replicas: int(in.Replicas), NextRaftID: RaftID(in.NextRaftId),
		Rebalancing: in.Rebalancing, Catalog: Catalog{revision: Revision(in.Revision)},
	}
	for _, m := range in.Members {
		if err := s.decodeMember(m); err != nil {
			return nil, err
		}
	}
	if voters := len(s.Voters()); voters < 1 || voters > MaxVoters {
		return nil, fmt.Errorf("it has %d voters", voters)
	}
	for _, p := range in.Partitions {
		if err := s.decodePartition(p); err != nil {
			return nil, fmt.Errorf("partition %d: %w", len(s.Partitions), err)
		}
	}
	if err := s.decodeQueues(in.Queues); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *State) decodeMember(in *ledgerpb.Member) error {
	m := Member{
		Node: cluster.NodeID(in.Node), Address: in.Address, Membership: Membership(in.Membership), Zone: cluster.Zone(in.Zone),
		Incarnation: Incarnation(in.Incarnation), RaftID: RaftID(in.RaftId), FirstRaftID: RaftID(in.FirstRaftId),
		Voter: in.Voter, Survivor: in.Survivor, Run: cluster.RunID(in.Run), Starts: in.Starts, Serial: in.Serial,
	}
	if _, taken := s.MemberByRaftID(m.RaftID); taken || m.RaftID >= s.NextRaftID || m.Voter && m.RaftID == 0 || in.Membership > uint32(Removing) {
		return fmt.Errorf("member %q has an impossible Raft ID or membership", m.Node)
	}
	return s.insertMember(m)
}

func (s *State) decodePartition(in *ledgerpb.Partition) error {
	p := Partition{
		Assignment: cluster.Assignment{
			Partition: cluster.PartitionID(len(s.Partitions)), Lease: cluster.LeaseID(in.Lease),
			Primary: cluster.NodeID(in.Primary), Successor: cluster.NodeID(in.Successor),
		},
		Move:          Move{From: cluster.NodeID(in.MoveFrom), To: cluster.NodeID(in.MoveTo)},
		ChosenPrimary: cluster.NodeID(in.ChosenPrimary), ChosenReplicas: in.ChosenReplicas, Recovering: in.Recovering,
	}
	for _, r := range in.Replicas {
		node := cluster.NodeID(r.Node)
		if _, member := s.Member(node); !member || p.holds(node) || r.Seat > uint32(cluster.Leaving) {
			return fmt.Errorf("replica %q is repeated, on no member or in no seat", node)
		}
		p.Replicas = append(p.Replicas, cluster.Replica{
			Node: node, Seat: cluster.Seat(r.Seat), Store: cluster.StoreID(r.Store), Replaced: cluster.LeaseID(r.Replaced),
		})
	}
	for _, r := range in.Retired {
		p.Retired = append(p.Retired, cluster.Retired{Node: cluster.NodeID(r.Node), Store: cluster.StoreID(r.Store)})
	}
	if p.Lease == 0 || p.mayLead(p.Primary) != nil || !p.seatsFitMove() {
		return errors.New("its lease, primary or move is impossible")
	}
	s.Partitions = append(s.Partitions, p)
	return nil
}

// seatsFitMove reports whether the seats are those of one of the move's steps.
func (p Partition) seatsFitMove() bool {
	from, to := p.Move.From, p.Move.To
	if p.Moving() && (from == to || len(p.Replicas) < 2 || from != "" && !p.holds(from) || to != "" && !p.holds(to)) {
		return false
	}
	seats := map[cluster.NodeID]cluster.Seat{to: cluster.Learner}
	if p.Joint() {
		seats[from], seats[to] = cluster.Leaving, cluster.Joining
	}
	return !slices.ContainsFunc(p.Replicas, func(r cluster.Replica) bool { return r.Seat != seats[r.Node] })
}
