package ledgerstate

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestMoveTakesThreeStepsAndHandsThePrimaryOverBeforeTheLast(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	before := w.first()
	w.says("n4", func(r *cluster.ReplicaReport) { r.CaughtUp = false })
	w.must(w.on(Command{Kind: BeginMove, Move: Move{From: "n1", To: "n4"}}))
	require.Equal(t, []Kind{Register}, w.run(time.Minute))
	require.Equal(t, before.Lease, w.first().Lease)
	require.ErrorIs(t, w.Apply(w.on(Command{Kind: Name, Node: "n4"})), ErrRefused)
	require.ErrorIs(t, w.Apply(w.on(Command{Kind: FinishMove})), ErrRefused)

	clear(w.amend)
	require.Equal(t, []Kind{JoinSets, Transfer, Name, FinishMove, Forget}, w.run(time.Minute))
	require.Equal(t, names("n2", "n3", "n4"), w.first().nodes())
	require.Equal(t, before.Lease+3, w.first().Lease)
}

func TestMoveEndsOnlyWhenThePrimaryIsActiveInTheJointLeaseItself(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	w.joint(Move{From: "n2", To: "n4"})
	w.says("n1", func(r *cluster.ReplicaReport) { r.Lease-- })
	require.Empty(t, w.run(patience))
	clear(w.amend)
	require.Equal(t, []Kind{FinishMove, Forget}, w.run(time.Second))
}

func TestAbortRestoresTheOldSetUnderANewLease(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	before := w.first()
	w.joint(Move{From: "n1", To: "n4"})
	w.must(w.on(Command{Kind: Name, Node: "n4"}))
	lease := w.first().Lease
	w.must(w.on(Command{Kind: AbortMove}))
	require.Equal(t, before.Replicas, w.first().Replicas)
	require.Equal(t, lease+1, w.first().Lease)
	require.True(t, w.first().holds(w.first().Primary))
	require.Equal(t, []cluster.Retired{{Node: "n4", Store: 200}}, w.first().Retired)
	require.ErrorContains(t, w.Apply(w.on(Command{Kind: BeginMove, Move: Move{From: "n1", To: "n4"}})), "still deleting")
}

// In each story the old set could serve, and the new set never will.
func TestMoveWhoseNewSetHoldsThePartitionUpIsAborted(t *testing.T) {
	stories := map[string]struct {
		replicas int
		move     Move
		trouble  func(*world)
	}{
		"newcomer is down":         {1, Move{From: "n1", To: "n4"}, func(w *world) { w.down["n4"] = true }},
		"newcomer keeps failing":   {1, Move{From: "n1", To: "n4"}, func(w *world) { w.says("n4", failing) }},
		"newcomer is lost":         {1, Move{From: "n1", To: "n4"}, func(w *world) { w.says("n4", lost) }},
		"it is lost and one down":  {3, Move{From: "n2", To: "n4"}, func(w *world) { w.says("n4", lost); w.down["n3"] = true }},
		"one of the last two dies": {3, Move{From: "n2"}, func(w *world) { w.down["n3"] = true }},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 4, 1, story.replicas)
			before := w.first()
			w.joint(story.move)
			story.trouble(w)
			w.says("n1", stalled)
			w.says("n2", stalled)
			require.Contains(t, w.run(steady+time.Second), AbortMove)
			require.Equal(t, before.Replicas, w.first().Replicas)
		})
	}
}

func TestNewcomersCopyIsKeptWhileItMayBeTheOnlyGoodOne(t *testing.T) {
	w := newWorld(t, 2, 1, 1)
	w.joint(Move{From: "n1", To: "n2"})
	w.says("n1", lost)
	w.down["n2"] = true
	require.NotContains(t, w.run(3*steady), AbortMove)
}

func TestMoveToADeadLearnerIsGivenUpOnlyAfterAWait(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	w.must(w.on(Command{Kind: BeginMove, Move: Move{From: "n2", To: "n4"}}))
	w.down["n4"] = true
	require.Empty(t, w.run(steady))
	require.Equal(t, []Kind{AbortMove}, w.run(time.Second))
}

func TestFailingReplicaIsMovedAndItsNodeShunned(t *testing.T) {
	w := newWorld(t, 4, 4, 3)
	w.amend["n2"] = func(r *cluster.NodeReport) {
		for i := range r.Replicas {
			failing(&r.Replicas[i])
		}
	}
	w.run(5 * steady)
	require.Zero(t, w.replicaCount("n2"))
	clear(w.amend)
	require.Empty(t, w.run(5*steady))
	w.run(avoidFor * steady)
	require.Equal(t, 3, w.replicaCount("n2"))
}

func TestOutageOfEveryReplicaMovesNothing(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	for _, node := range w.first().nodes() {
		w.says(node, failing)
	}
	require.Empty(t, w.run(3*steady))
}

func TestDrainRunsOnlyAFewMovesAtOnce(t *testing.T) {
	w := newWorld(t, 4, 16, 3)
	w.must(Command{Kind: DrainMember, Node: "n2"})
	most := 0
	for range 100 {
		w.step()
		most = max(most, len(slices.DeleteFunc(slices.Clone(w.Partitions), func(p Partition) bool { return !p.Moving() })))
	}
	require.Equal(t, maxMoves, most)
	require.Zero(t, w.replicaCount("n2"))
}

func TestRemovalShrinksASetOnlyWhenNoMemberCouldEverTakeTheReplica(t *testing.T) {
	w := newWorld(t, 4, 1, 3)
	w.down["n4"] = true
	w.must(Command{Kind: RemoveMember, Node: "n2"})
	require.Empty(t, w.run(time.Minute))
	clear(w.down)
	w.run(time.Minute)
	require.Equal(t, names("n1", "n3", "n4"), w.first().nodes())

	w.must(Command{Kind: RemoveMember, Node: "n3"})
	require.Equal(t, []Kind{BeginMove, JoinSets, FinishMove, Forget, Demote, Expel}, w.run(time.Minute))
	require.Equal(t, names("n1", "n4"), w.first().nodes())
	w.add("n5")
	w.run(time.Minute)
	require.Equal(t, names("n1", "n4", "n5"), w.first().nodes())
}

func requireEven(t *testing.T, w *world) {
	t.Helper()
	for _, counts := range []map[cluster.NodeID]int{w.load().primaries, w.load().replicas} {
		values := append(slices.Collect(maps.Values(counts)), make([]int, len(w.Members)-len(counts))...)
		require.LessOrEqual(t, slices.Max(values)-slices.Min(values), 1, "%v", counts)
	}
}

func TestGrownClusterIsBalancedOnceItIsSteadyAndThenLeftAlone(t *testing.T) {
	for _, partitions := range []int{1, 4, 5, 12} {
		for _, replicas := range []int{1, 2, 3} {
			w := newWorld(t, 3, partitions, replicas)
			w.add("n4")
			w.add("n5")
			require.Equal(t, []Kind{Promote, Promote}, w.run(steady))
			w.run(2 * steady)
			requireEven(t, w)
			require.Empty(t, w.run(2*steady))
		}
	}
}
