package ledgerstate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func at(index cluster.Index) func(*cluster.ReplicaReport) {
	return func(r *cluster.ReplicaReport) { r.Last = cluster.Position{Lease: 1, Index: index} }
}

func TestDeadPrimaryIsReplacedByTheLongestLogThatMayLead(t *testing.T) {
	stories := map[string]struct {
		n3    func(*world)
		named cluster.NodeID
	}{
		"whole":    {func(*world) {}, "n3"},
		"down":     {func(w *world) { w.down["n3"] = true }, "n2"},
		"lost":     {func(w *world) { w.says("n3", func(r *cluster.ReplicaReport) { at(9)(r); r.Lost = true }) }, "n2"},
		"failed":   {func(w *world) { w.says("n3", func(r *cluster.ReplicaReport) { at(9)(r); failing(r) }) }, "n2"},
		"stranger": {func(w *world) { w.says("n3", func(r *cluster.ReplicaReport) { at(9)(r); r.Store++ }) }, "n2"},
		"stopping": {func(w *world) {
			w.amend["n3"] = func(r *cluster.NodeReport) { at(9)(&r.Replicas[0]); r.Stopping = true }
		}, "n2"},
		"full": {func(w *world) { w.amend["n3"] = func(r *cluster.NodeReport) { at(9)(&r.Replicas[0]); r.Full = true } }, "n2"},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 3, 1, 3)
			w.says("n2", at(5))
			w.says("n3", at(9))
			story.n3(w)
			w.down["n1"] = true
			require.Len(t, w.step(), 1)
			require.Equal(t, story.named, w.first().Primary)
		})
	}
}

func TestDeadNodesPartitionsAreSpreadBetweenEqualLogs(t *testing.T) {
	w := newWorld(t, 3, 6, 3)
	w.down["n1"] = true
	w.step()
	require.Equal(t, map[cluster.NodeID]int{"n2": 3, "n3": 3}, w.load().primaries)
}

func TestReportsOfAnEarlierRunAndOfAnUnheardNodeChangeNothing(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	w.says("n2", func(r *cluster.ReplicaReport) { r.Store++ })
	nodes := w.observation()
	nodes[0].Alive, nodes[0].Unheard = false, true
	nodes[1].Run++
	for range 20 {
		w.now += time.Second
		require.Empty(t, w.planner.Plan(w.State, nodes, w.now))
	}
}

func TestStalledPrimariesAreTriedInTurnWithBackOff(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	for _, node := range w.Names() {
		w.says(node, stalled)
	}
	require.Empty(t, w.run(patience))
	var named []cluster.NodeID
	var times []time.Duration
	for w.now < 2*time.Minute {
		for _, c := range w.step() {
			named, times = append(named, c.Node), append(times, w.now)
		}
	}
	require.Equal(t, names("n2", "n3", "n1", "n2", "n3", "n1"), named[:6])
	require.Equal(t, 8*patience, times[len(times)-1]-times[len(times)-2])
}

func TestPrimaryWithNoMajorityToBeHadIsLeftAlone(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	w.says("n1", stalled)
	w.down["n2"], w.down["n3"] = true, true
	require.Empty(t, w.run(time.Minute))
}

func TestOnlyReplicaThatHasResignedGetsANewLease(t *testing.T) {
	w := newWorld(t, 1, 1, 1)
	lease := w.first().Lease
	w.says("n1", func(r *cluster.ReplicaReport) { r.Resigned = r.Lease == lease })
	require.Equal(t, []Kind{Name}, w.run(time.Minute))
	require.Equal(t, lease+1, w.first().Lease)
}

func TestHandOverAlwaysEndsWithANewLease(t *testing.T) {
	w := newWorld(t, 3, 1, 3)
	w.says("n1", func(r *cluster.ReplicaReport) { r.State = cluster.PrimaryActive })
	w.must(w.on(Command{Kind: Transfer, Node: "n3"}))
	require.Empty(t, w.run(patience), "it waits for the primary to go passive")
	w.down["n2"], w.down["n3"] = true, true
	require.Equal(t, []Kind{Name}, w.run(time.Second))
	require.EqualValues(t, "n1", w.first().Primary)
	require.Empty(t, w.first().Successor)
}

func TestStoppingOrFullPrimaryHandsOver(t *testing.T) {
	for _, amend := range []func(*cluster.NodeReport){
		func(r *cluster.NodeReport) { r.Stopping = true },
		func(r *cluster.NodeReport) { r.Full = true },
	} {
		w := newWorld(t, 3, 1, 3)
		w.amend["n1"] = amend
		w.says("n2", func(r *cluster.ReplicaReport) { r.CaughtUp = false })
		require.Equal(t, []Kind{Transfer, Name}, w.run(time.Minute))
		require.EqualValues(t, "n3", w.first().Primary)
	}
}

func TestRecoveryWaitsForEverySurvivorAndNamesTheLongestLog(t *testing.T) {
	w := newWorld(t, 5, 1, 5)
	before := w.first().Lease
	losses, err := w.Recover("n1", names("n4"), 0)
	require.NoError(t, err)
	require.Equal(t, Losses{Gone: names("n2", "n3", "n5"), AtRisk: []cluster.PartitionID{0}}, losses)
	require.Equal(t, names("n1"), w.Voters())
	require.GreaterOrEqual(t, w.first().Lease, before+recoveryGap)

	w.must(Command{Kind: Start, Node: "n1", Run: 2, Starts: 1})
	require.Empty(t, w.run(time.Minute))
	w.must(Command{Kind: Join, Node: "n4", Incarnation: 99, Rewound: true})
	w.must(Command{Kind: Start, Node: "n4", Run: 2, Starts: 1})
	w.says("n4", at(9))
	w.step()
	require.EqualValues(t, "n4", w.first().Primary)
}
