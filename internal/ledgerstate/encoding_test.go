package ledgerstate

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate/ledgerpb"
)

// busyWorld has a queue, a move and a removal under way.
func busyWorld(t testing.TB) *world {
	w := newWorld(t, 4, 2, 3)
	w.must(Command{Kind: CreateQueue, Queue: Queue{Name: "orders", Settings: []byte("{}")}})
	w.joint(Move{From: "n2", To: "n4"})
	w.must(Command{Kind: RemoveMember, Node: "n2"})
	return w
}

func TestImpossibleSnapshotsAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*ledgerpb.State){
		"no version":           func(s *ledgerpb.State) { s.Version = 0 },
		"no partitions":        func(s *ledgerpb.State) { s.Partitions = nil },
		"shared Raft ID":       func(s *ledgerpb.State) { s.Members[1].RaftId = 1 },
		"Raft ID yet to come":  func(s *ledgerpb.State) { s.NextRaftId = 2 },
		"replica on no member": func(s *ledgerpb.State) { s.Partitions[0].Replicas[1].Node = "n9" },
		"primary with no copy": func(s *ledgerpb.State) { s.Partitions[0].Primary = "n9" },
		"two sets and no move": func(s *ledgerpb.State) { s.Partitions[0].MoveFrom, s.Partitions[0].MoveTo = "", "" },
		"move to nowhere":      func(s *ledgerpb.State) { s.Partitions[1].MoveTo = "n9" },
		"half of a joint move": func(s *ledgerpb.State) { s.Partitions[0].Replicas[1].Seat = uint32(cluster.Voter) },
		"queue in no place":    func(s *ledgerpb.State) { s.Queues[0].Partition = 1 << 31 },
		"queue twice":          func(s *ledgerpb.State) { s.Queues = append(s.Queues, s.Queues[0]) },
	} {
		var state ledgerpb.State
		require.NoError(t, proto.Unmarshal(encoded(t, busyWorld(t).State), &state))
		spoil(&state)
		data, err := proto.Marshal(&state)
		require.NoError(t, err)
		_, err = DecodeState(data)
		require.Error(t, err, name)
		require.NotErrorIs(t, err, ErrVersion, name)
	}
}

func TestLaterVersionIsRefusedAsSuch(t *testing.T) {
	data, err := proto.Marshal(&ledgerpb.State{Version: uint32(cluster.NewestLevel + 1)})
	require.NoError(t, err)
	_, err = DecodeState(data)
	require.ErrorIs(t, err, ErrVersion)
	_, err = DecodeBatch(data)
	require.ErrorIs(t, err, ErrVersion)
}

// The first release stops at a batch of a later version, but would skip an unknown command.
func TestOnlyARiseAndTheStateAfterItHaveALaterVersion(t *testing.T) {
	versionOf := func(data []byte, err error) cluster.Level {
		require.NoError(t, err)
		var batch ledgerpb.Batch // a state has its version in the same field
		require.NoError(t, proto.Unmarshal(data[:2], &batch))
		return cluster.Level(batch.Version)
	}
	for kind := Start; kind < RaiseLevel; kind++ {
		require.Equal(t, cluster.Level1, versionOf(Batch{Commands: []Command{{Kind: kind}}}.Encode()), kind)
	}
	f := founding(3, 1, 3)
	f.Level = cluster.Level1
	state, err := Found(f)
	require.NoError(t, err)
	require.Equal(t, cluster.Level1, versionOf(state.Encode()))

	rise := Command{Kind: RaiseLevel, Level: cluster.Level2}
	require.Equal(t, cluster.Level2, versionOf(Batch{Commands: []Command{rise}}.Encode()))
	require.NoError(t, state.Apply(rise))
	require.Equal(t, cluster.Level2, versionOf(state.Encode()))
	require.ErrorIs(t, state.Apply(Command{Kind: RaiseLevel, Level: cluster.Level1}), ErrConflict)

	understated, err := proto.Marshal(&ledgerpb.Batch{Version: 1, Commands: []*ledgerpb.Command{{Kind: uint32(RaiseLevel), Level: 2}}})
	require.NoError(t, err)
	_, err = DecodeBatch(understated)
	require.ErrorContains(t, err, "holds a command of level 2")
}

func FuzzState(f *testing.F) {
	f.Add(encoded(f, newWorld(f, 1, 1, 1).State))
	f.Add(encoded(f, busyWorld(f).State))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := DecodeState(data)
		if err != nil {
			return
		}
		again, err := DecodeState(encoded(t, s))
		require.NoError(t, err)
		require.Equal(t, encoded(t, s), encoded(t, again))
		(&world{t: t, State: s}).run(2 * time.Second)
	})
}

func FuzzBatch(f *testing.F) {
	start, random := *busyWorld(f).State, rand.New(rand.NewPCG(1, 0))
	for serial := range uint64(8) {
		batch := Batch{Node: "n1", Run: 1, Serial: serial}
		for range 6 {
			batch.Commands = append(batch.Commands, randomCommand(random, &start))
		}
		data, err := batch.Encode()
		require.NoError(f, err)
		decoded, err := DecodeBatch(data)
		require.NoError(f, err)
		require.Equal(f, batch, decoded)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		batch, err := DecodeBatch(data)
		if err != nil {
			return
		}
		s := start
		for _, c := range batch.Commands {
			_ = applyChecked(t, &s, c) // it may be refused
		}
	})
}
