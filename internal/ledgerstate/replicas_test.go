package ledgerstate

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func (w *world) setReplicas(count int) {
	w.t.Helper()
	c := Command{Kind: SetReplicas, Replicas: count}
	require.NoError(w.t, Vet(w.State, w.observation(), c))
	w.must(c)
}

func (w *world) requireReplicas(count int) {
	w.t.Helper()
	for _, p := range w.Partitions {
		require.False(w.t, p.Moving(), "%+v", p)
		require.Len(w.t, p.Replicas, count, "%+v", p)
	}
}

func TestNumberOfReplicasChangesOneMoveAtATimeUnderAnyLeader(t *testing.T) {
	w := newWorld(t, 5, 1, 1)
	add, drop := []Kind{BeginMove, Register, JoinSets, FinishMove}, []Kind{BeginMove, JoinSets, FinishMove, Forget}
	runUnderNewLeaders := func() (kinds []Kind) {
		for range 40 {
			w.planner = Planner{}
			kinds = append(kinds, w.run(1)...)
		}
		return kinds
	}
	w.setReplicas(5)
	require.Equal(t, slices.Repeat(add, 4), runUnderNewLeaders())
	w.requireReplicas(5)
	w.setReplicas(1)
	require.Equal(t, slices.Repeat(drop, 4), runUnderNewLeaders())
	require.Equal(t, names("n1"), w.first().nodes(), "the primary keeps its replica")
}

func TestImpossibleNumbersOfReplicasAreRefused(t *testing.T) {
	w := newWorld(t, 5, 1, 3)
	w.must(Command{Kind: AddMember, Node: "n6"})
	w.down["n4"] = true
	w.amend["n5"] = func(r *cluster.NodeReport) { r.Full = true }
	vet := func(count int) error {
		return Vet(w.State, w.observation(), Command{Kind: SetReplicas, Replicas: count})
	}
	require.ErrorContains(t, vet(0), "at least 1 replica")
	require.ErrorContains(t, vet(6), "and the cluster has 5; add members first")
	require.ErrorContains(t, vet(4), "n4 is down, n5 is full")
	require.NoError(t, vet(2))
	w.must(Command{Kind: DrainMember, Node: "n5"})
	require.ErrorContains(t, vet(5), "and the cluster has 4")
	w.Level = cluster.Level1
	require.ErrorContains(t, vet(2), "needs feature level 2")
}

func TestChangeOfReplicasIsTakenBackInTheMiddleOfAMove(t *testing.T) {
	for _, count := range []int{2, 4} {
		for steps := 1; steps <= 2; steps++ {
			w := newWorld(t, 4, 1, 3)
			before := w.first().Replicas
			w.setReplicas(count)
			for range steps {
				w.step()
			}
			require.True(t, w.first().Moving())
			w.setReplicas(3)
			kinds := w.run(steady)
			require.Contains(t, kinds, AbortMove)
			require.NotContains(t, kinds, FinishMove)
			require.Equal(t, before, w.first().Replicas)
		}
	}
}

func damaged(r *cluster.ReplicaReport) { r.Holes = 1 }
func behind(r *cluster.ReplicaReport)  { r.CaughtUp = false }

func TestGoodReplicaIsKeptWhileAnotherIsNotWhole(t *testing.T) {
	for name, trouble := range map[string]func(*cluster.ReplicaReport){
		"damaged": damaged, "lost": lost, "behind": behind,
	} {
		w := newWorld(t, 3, 1, 3)
		w.says("n3", trouble)
		w.setReplicas(1)
		require.Empty(t, w.run(2*steady), name)
		clear(w.amend)
		w.run(steady)
		w.requireReplicas(1)
	}
}

func TestDropIsCalledOffWhenAReplicaThatWouldStayGoesBad(t *testing.T) {
	for name, story := range map[string]struct {
		spoil func(*world)
		left  []cluster.NodeID
	}{
		"down":    {func(w *world) { w.down["n4"] = true }, names("n1", "n2", "n3")},
		"failing": {func(w *world) { w.says("n4", failing) }, names("n1", "n2", "n3")},
		"lost":    {func(w *world) { w.says("n4", lost) }, names("n1", "n2", "n3", "n4")},
		"damaged": {func(w *world) { w.says("n4", damaged) }, names("n1", "n2", "n3", "n4")},
	} {
		for steps := 1; steps <= 2; steps++ {
			t.Run(fmt.Sprint(name, steps), func(t *testing.T) {
				w := newWorld(t, 4, 1, 4)
				w.setReplicas(3)
				for range steps {
					w.step()
				}
				require.Equal(t, Move{From: "n2"}, w.first().Move)
				story.spoil(w)
				w.run(2 * steady)
				require.Equal(t, story.left, w.first().nodes())
				require.False(t, w.first().Moving(), "it keeps other moves waiting")
				require.Empty(t, w.run(2*steady))
			})
		}
	}
}

// fullAnd has node report a full disk, and change its report on each of its replicas.
func (w *world) fullAnd(node cluster.NodeID, change func(*cluster.ReplicaReport)) {
	w.says(node, change)
	amend := w.amend[node]
	w.amend[node] = func(r *cluster.NodeReport) {
		r.Full = true
		amend(r)
	}
}

func TestFullReplicaIsNotDroppedForTakingAMomentToHeal(t *testing.T) {
	w := foundWorld(t, zonedFounding("aabbc", 1, 5))
	var healedIn cluster.LeaseID
	w.fullAnd("n5", func(r *cluster.ReplicaReport) { r.CaughtUp, healedIn = r.Lease == healedIn, r.Lease })
	w.setReplicas(3)
	w.run(steady)
	require.Equal(t, "abc", w.zonesOf(w.first().nodes()))
}

func TestDeadReplicaIsDroppedBeforeOneThatIsOnlyBehind(t *testing.T) {
	w := newWorld(t, 5, 1, 5)
	w.down["n3"] = true
	w.fullAnd("n5", behind)
	w.run(2 * steady)
	w.setReplicas(4)
	w.run(2 * steady)
	require.Equal(t, names("n1", "n2", "n4", "n5"), w.first().nodes())
}

func TestDamageDoesNotKeepADeadMemberFromBeingRemoved(t *testing.T) {
	w := newWorld(t, 4, 1, 4)
	w.down["n4"] = true
	w.says("n2", damaged)
	w.setReplicas(3)
	require.Empty(t, w.run(2*steady), "n4 may come back with the good frame")
	w.must(Command{Kind: RemoveMember, Node: "n4"})
	w.run(steady)
	require.Equal(t, names("n1", "n2", "n3"), w.Names())
}

func TestNodeThatACopyFillsIsNotFilledAgainAtOnce(t *testing.T) {
	grown := newWorld(t, 3, 1, 2)
	grown.setReplicas(3)
	spread := newWorld(t, 3, 1, 2)
	spread.zones = map[cluster.NodeID]cluster.Zone{"n1": "a", "n2": "a", "n3": "b"}
	for _, w := range []*world{grown, spread} {
		w.says("n3", behind)
		amend := w.amend["n3"]
		w.amend["n3"] = func(r *cluster.NodeReport) {
			r.Full = len(r.Replicas) > 0
			amend(r)
		}
		require.Contains(t, w.run(3*steady), AbortMove)
		require.NotContains(t, w.run(5*steady), BeginMove)
		clear(w.amend)
		require.Contains(t, w.run(avoidFor*steady), FinishMove)
	}
}

func TestReplicasThatAreOutOfUseAreDroppedFirst(t *testing.T) {
	for name, spoil := range map[string]func(*world, cluster.NodeID){
		"down":                  func(w *world, n cluster.NodeID) { w.down[n] = true },
		"failing":               func(w *world, n cluster.NodeID) { w.says(n, failing) },
		"behind on a full disk": func(w *world, n cluster.NodeID) { w.fullAnd(n, behind) },
	} {
		w := newWorld(t, 5, 1, 5)
		spoil(w, "n3")
		spoil(w, "n5")
		w.setReplicas(3)
		w.run(2 * steady)
		require.Equal(t, names("n1", "n2", "n4"), w.first().nodes(), name)
	}
}

func TestDrainingMemberGivesUpTheSurplusReplica(t *testing.T) {
	w := newWorld(t, 5, 1, 4)
	w.setReplicas(3)
	w.must(Command{Kind: DrainMember, Node: "n1"})
	require.NotContains(t, w.run(steady), Register, "nothing is copied")
	require.Equal(t, names("n2", "n3", "n4"), w.first().nodes())
}
