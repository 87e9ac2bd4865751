package ledgerstate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func bothWays(a, b cluster.NodeID) []cutLink { return []cutLink{{from: a, to: b}, {from: b, to: a}} }

func notServing(r *cluster.NodeReport) { r.NotServing = "NATS is down" }

func firstRelease(r *cluster.NodeReport) { r.Silent, r.ListsSilent = nil, false }

func TestASilentMemberIsCutOffOnlyIfAnotherSaysThatItHearsIt(t *testing.T) {
	hearsAllBut := func(node cluster.NodeID, silent ...cluster.NodeID) cluster.Peer {
		return cluster.Peer{Node: node, Alive: true, Report: cluster.NodeReport{ListsSilent: true, Silent: silent}}
	}
	a, c := hearsAllBut("a", "c"), hearsAllBut("c", "b")
	c.Alive = false
	require.Equal(t, []cutLink{{from: "c", to: "a"}}, cutsShownBy([]cluster.Peer{a, hearsAllBut("b", "stranger"), c}))
	require.Empty(t, cutsShownBy([]cluster.Peer{a, hearsAllBut("b", "c"), c}), "nobody hears c")
	require.Empty(t, cutsShownBy([]cluster.Peer{a, {Node: "b", Alive: true}, c}), "b does not say whom it hears")
}

func TestPrimariesLeaveACutLinkOnceAndSpreadWhenItHasLongBeenMended(t *testing.T) {
	for name, cut := range map[string]func(*world){
		"both ways":                    func(w *world) { w.cut = bothWays("n1", "n2") },
		"one way":                      func(w *world) { w.cut = bothWays("n1", "n2")[:1] },
		"one end is the first release": func(w *world) { w.cut, w.amend["n1"] = bothWays("n1", "n2"), firstRelease },
		"the third is":                 func(w *world) { w.cut, w.amend["n3"] = bothWays("n1", "n2"), firstRelease },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 3, 3, 3)
			cut(w)
			require.Empty(t, w.run(patience))
			require.Equal(t, []Kind{Transfer, Transfer, Name, Name}, w.run(2*steady))
			require.Equal(t, 3, w.load().primaries["n3"])
			require.ErrorContains(t, Vet(w.State, w.observation(), w.on(Command{Kind: Transfer, Node: "n1"})), "its link with n2 is cut")
			w.must(Command{Kind: Rebalance})
			require.Equal(t, []Kind{Balanced}, w.run(time.Second))

			w.cut = nil
			require.Empty(t, w.run(steady-time.Second))
			w.run(5 * time.Second)
			require.Equal(t, map[cluster.NodeID]int{"n1": 1, "n2": 1, "n3": 1}, w.load().primaries)
		})
	}
}

func TestALinkThatKeepsFailingCountsAsCutAndARareFailureDoesNot(t *testing.T) {
	for works, want := range map[time.Duration][]Kind{time.Second: {Transfer, Name}, 5 * time.Second: nil} {
		w := newWorld(t, 3, 1, 3)
		var kinds []Kind
		for range 20 {
			w.cut = bothWays("n1", "n2")
			kinds = append(kinds, w.run(time.Second)...)
			w.cut = nil
			kinds = append(kinds, w.run(works)...)
		}
		require.Equal(t, want, kinds)
	}
}

func TestAPrimaryWithACutLinkStaysUnlessAnotherWouldServeMore(t *testing.T) {
	for name, third := range map[string]func(*world){
		"is full":         func(w *world) { w.amend["n3"] = func(r *cluster.NodeReport) { r.Full = true } },
		"does not serve":  func(w *world) { w.amend["n3"] = notServing },
		"has a cut link":  func(w *world) { w.cut = append(w.cut, bothWays("n3", "n4")...) },
		"is not up to it": func(w *world) { w.says("n3", func(r *cluster.ReplicaReport) { r.CaughtUp = false }) },
	} {
		w := newWorld(t, 5, 1, 3)
		w.cut = bothWays("n1", "n2")
		third(w)
		require.Empty(t, w.run(steady), "the third replica %s", name)
	}
}

func TestADeadPrimaryIsReplacedByOneThatServesAndThatAllReach(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"has a cut link": func(w *world) { w.cut = bothWays("n2", "n5") },
		"does not serve": func(w *world) { w.amend["n2"] = func(r *cluster.NodeReport) { notServing(r); at(9)(&r.Replicas[0]) } },
	} {
		w := newWorld(t, 5, 1, 3)
		w.says("n2", at(9))
		spoil(w)
		require.Empty(t, w.run(2*patience))
		w.down["n1"] = true
		require.Equal(t, []Kind{Name}, w.run(steady))
		require.EqualValues(t, "n3", w.first().Primary, "the longest log %s", name)
	}
}

func TestANodeThatDoesNotServeHandsOverOnlyToOneThatDoes(t *testing.T) {
	w := newWorld(t, 3, 3, 3)
	for _, node := range w.Names() {
		w.amend[node] = notServing
	}
	require.Empty(t, w.run(2*steady))
	clear(w.amend)
	w.step()

	w.amend["n1"] = notServing
	require.Empty(t, w.run(patience))
	require.Equal(t, []Kind{Transfer, Name}, w.run(2*steady))
	require.Zero(t, w.load().primaries["n1"])
	require.ErrorContains(t, Vet(w.State, w.observation(), w.on(Command{Kind: Transfer, Node: "n1"})), "cannot serve its clients (NATS is down)")
}
