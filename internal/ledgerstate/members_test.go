package ledgerstate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestFoundingIsEvenAndGivesAtMostFiveAVote(t *testing.T) {
	for members := 1; members <= 7; members++ {
		for partitions := 1; partitions <= 12; partitions++ {
			w := newWorld(t, members, partitions, min(3, members))
			requireEven(t, w)
			require.Len(t, w.Voters(), min(5, members))
		}
	}
}

func TestStartRaisesTheNodesLeasesOnce(t *testing.T) {
	w := newWorld(t, 3, 2, 3)
	before := w.Assignments()
	for range 2 {
		w.must(Command{Kind: Start, Node: "n1", Run: 2, Starts: 5})
		require.Equal(t, before[0].Lease+1, w.Partitions[0].Lease)
		require.Equal(t, before[1], w.Partitions[1].Assignment)
	}
	require.ErrorIs(t, w.Apply(Command{Kind: Start, Node: "n1", Run: 3, Starts: 5}), ErrRewound)
	require.ErrorIs(t, w.Apply(Command{Kind: Start, Node: "n1", Run: 3, Starts: 6, RaftID: 2}), ErrConflict)
}

func TestJoinTakesTheVoteAndOnlyARewindTakesTheStores(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	before := w.first()
	join := Command{Kind: Join, Node: "n2", RaftID: 2, Incarnation: 50}
	w.must(join)
	require.Equal(t, Member{Node: "n2", Incarnation: 50, RaftID: 4, FirstRaftID: 2}, w.member("n2"))
	require.Equal(t, before, w.first())
	require.ErrorIs(t, w.Apply(join), ErrConflict)
	require.ErrorIs(t, w.Apply(Command{Kind: Promote, Node: "n2", RaftID: 2}), ErrConflict)

	w.must(Command{Kind: Join, Node: "n2", RaftID: 4, Incarnation: 51, Rewound: true})
	require.NotEqual(t, before.Replicas[1].Store, w.first().Replicas[1].Store)
	require.Equal(t, before.Lease+1, w.first().Replicas[1].Replaced)
}

func TestOnlyAReplacementStoreRaisesTheLease(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	before := w.first()
	require.Zero(t, before.Replicas[1].Replaced)
	w.must(w.on(Command{Kind: Register, Node: "n2", Run: 1, Store: before.Replicas[1].Store}))
	require.Equal(t, before, w.first())
	require.ErrorIs(t, w.Apply(w.on(Command{Kind: Register, Node: "n2", Run: 9, Store: 5})), ErrConflict)
	w.says("n2", func(r *cluster.ReplicaReport) { r.Store = 5 })
	require.Equal(t, []Kind{Register}, w.run(time.Minute))
	require.Equal(t, cluster.Replica{Node: "n2", Store: 5, Replaced: before.Lease + 1}, w.first().Replicas[1])
}

func TestVoteIsTakenOnlyWhileTheOtherVotersHaveALiveMajority(t *testing.T) {
	w := newWorld(t, 5, 1, 1)
	w.must(Command{Kind: RemoveMember, Node: "n3"})
	require.ErrorContains(t, w.Apply(Command{Kind: RemoveMember, Node: "n4"}), "one change at a time")
	require.ErrorContains(t, w.Apply(Command{Kind: AddMember, Node: "n6"}), "one change at a time")
	w.down["n4"], w.down["n5"] = true, true
	require.Empty(t, w.run(time.Minute))
	w.down["n4"] = false
	require.Equal(t, []Kind{Demote, Expel}, w.run(time.Minute))
}

func TestVetRefusesWhatWouldLoseAMajority(t *testing.T) {
	w := newWorld(t, 5, 1, 3)
	w.down["n3"], w.down["n5"] = true, true
	w.says("n2", lost)
	before := *w.State
	for reason, c := range map[string]Command{
		"without n4 the ledger would have no majority: n3 is down, n5 is down":  {Kind: RemoveMember, Node: "n4"},
		"partition 0 would have no majority: n2 has no intact copy, n3 is down": {Kind: DrainMember, Node: "n1"},
		"n5 cannot take a replica now":                                          {Kind: BeginMove, Move: Move{From: "n3", To: "n5"}},
		"n2 cannot lead partition 0 now":                                        {Kind: Transfer, Node: "n2"},
	} {
		err := Vet(w.State, w.observation(), w.on(c))
		require.ErrorIs(t, err, ErrRefused)
		require.ErrorContains(t, err, reason)
	}
	require.NoError(t, Vet(w.State, w.observation(), Command{Kind: RemoveMember, Node: "n5"}))
	require.Equal(t, before, *w.State)
}

func TestBatchIsAppliedOnceAndOnlyInItsOwnRun(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	create := Command{Kind: CreateQueue, Queue: Queue{Name: "orders"}}
	batch := Batch{Node: "n1", Run: 1, Serial: 1, Commands: []Command{create, create}}
	outcomes, err := w.ApplyBatch(batch)
	require.NoError(t, err)
	require.NoError(t, outcomes[0].Err)
	require.ErrorIs(t, outcomes[1].Err, ErrQueueExists)
	require.Equal(t, outcomes[0].Queue, outcomes[1].Queue)
	_, err = w.ApplyBatch(batch)
	require.ErrorIs(t, err, errRepeated)

	w.must(Command{Kind: Start, Node: "n1", Run: 2, Starts: 2})
	batch.Serial++
	_, err = w.ApplyBatch(batch)
	require.ErrorIs(t, err, errRepeated)
}
