package csl

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func soonSteady(c *Config) { c.Tuning.Steady = 2 * time.Second }

func (r *rig) add(name cluster.NodeID) {
	r.t.Helper()
	require.NoError(r.t, r.any().AddMember(r.ctx(), Member{Node: name, Address: "address of " + string(name)}))
	r.start(name)
	r.settle()
}

func (r *rig) remove(name cluster.NodeID) {
	r.t.Helper()
	via := r.nodes[r.others(name)[0]]
	require.NoError(r.t, via.RemoveMember(r.ctx(), name))
	r.await(string(name)+" to be removed", func() bool { return !slices.Contains(via.view().Members, name) })
	if n := r.nodes[name]; n.Ledger != nil {
		r.await(string(name)+" to stop", func() bool { return n.Err() != nil })
		require.ErrorIs(r.t, n.Err(), ErrRemoved)
		require.Empty(r.t, n.mimic.copyStores())
		r.kill(name)
	}
	r.settle()
}

// neverCatchesUp keeps moves to a node from ending.
func (r *rig) neverCatchesUp(name cluster.NodeID) {
	r.nodes[name].mimic.set(func(m *mimic) { m.amend = func(report *cluster.ReplicaReport) { report.CaughtUp = false } })
}

func TestClusterGrowsToFiveAndReplacesItsFounders(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { soonSteady(c); c.Partitions = 5 }
		r.found()
		r.create("n1", "orders")
		r.add("n4")
		r.add("n5")
		r.await("balance", func() bool {
			view := r.any().view()
			return len(primaries(view)) == 5 && replicas(view)["n4"] == 3 && replicas(view)["n5"] == 3
		})
		for old, successor := range map[cluster.NodeID]cluster.NodeID{"n1": "n6", "n2": "n7", "n3": "n8"} {
			r.settle()
			r.members = []Member{{Node: "n4"}, {Node: "n5"}}
			r.add(successor)
			r.remove(old)
		}
		r.powerCut(r.running()...)
		r.start("n4", "n5", "n6", "n7", "n8")
		r.settle()
		r.requireQueues("orders")
		for _, m := range r.any().Status().Members {
			require.True(t, m.Voter, m.Node)
		}
	})
}

func TestOneNodeGrowsToThreeAndShrinksBack(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r *rig) {
		r.found()
		r.create("n1", "orders")
		r.add("n2")
		r.add("n3")
		r.remove("n1")
		r.remove(r.leader())
		r.requireQueues("orders")
		require.ErrorContains(t, r.any().RemoveMember(r.ctx(), r.any().name), "the last member")
	})
}

func TestStrangerWaitsToBeAdded(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.start("n4")
		r.awaitWaiting("n4", "n4 is not a member .* `holdfast member add`")
		r.await("nothing to change", func() bool { return len(r.any().view().Members) == 3 })
		require.NoError(t, r.any().AddMember(r.ctx(), Member{Node: "n4"}))
		r.settle()
		require.ErrorContains(t, r.any().AddMember(r.ctx(), Member{Node: "n4"}), "already a member")
		require.ErrorIs(t, r.any().AddMember(r.ctx(), Member{Node: "n.5"}), ErrRefused)
	})
}

func TestRemovedNodeCannotReturnWithItsOldFolder(t *testing.T) {
	simulate(t, 4, func(t *testing.T, r *rig) {
		r.found()
		r.kill("n4")
		r.settle()
		r.remove("n4")
		require.NoError(t, r.any().AddMember(r.ctx(), Member{Node: "n4"}))
		r.start("n4")
		r.await("n4 to stop", func() bool { return r.nodes["n4"].Err() != nil })
		require.ErrorIs(t, r.nodes["n4"].Err(), ErrRemoved)
		r.kill("n4")
		r.wipe("n4")
		r.start("n4")
		r.settle()
	})
}

func TestNodeThatMissedTheReplacementOfAllOthersCatchesUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.kill("n3")
		r.settle()
		r.add("n4")
		r.add("n5")
		r.remove("n1")
		r.add("n6")
		r.remove("n2")
		r.create("n4", "orders")
		r.start("n3")
		r.settle()
		r.requireQueues("orders")
		require.EqualValues(t, 3, r.any().raftID("n3"))
	})
}

func TestFiveNodesChangeOneAtATimeAndNeverUnsafely(t *testing.T) {
	simulate(t, 5, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Replicas = 5 }
		r.found()
		n1 := r.nodes["n1"]
		r.network.Isolate("n4")
		r.network.Isolate("n5")
		r.settle("n1", "n2", "n3")
		err := n1.RemoveMember(r.ctx(), "n3")
		require.ErrorIs(t, err, ErrRefused)
		require.ErrorContains(t, err, "without n3 the ledger would have no majority: n4 is down, n5 is down")
		require.ErrorContains(t, n1.DrainMember(r.ctx(), "n3"), "add a member first")
		require.ErrorContains(t, n1.TransferPrimary(r.ctx(), 0, "n4"), "n4 cannot lead partition 0 now")
		require.ErrorIs(t, r.nodes["n4"].RemoveMember(r.within(5*time.Second), "n1"), ErrUnavailable)

		// With n3 behind, neither removal can end before the other is asked for.
		r.nodes["n3"].mimic.set(func(m *mimic) { m.amend = func(r *cluster.ReplicaReport) { r.Stalled = r.State.Primary() } })
		results := make(chan error)
		for via, victim := range map[cluster.NodeID]cluster.NodeID{"n1": "n4", "n2": "n5"} {
			go func() { results <- r.nodes[via].RemoveMember(t.Context(), victim) }()
		}
		first, second := <-results, <-results
		if first != nil {
			first, second = second, first
		}
		require.NoError(t, first)
		require.ErrorContains(t, second, "one change at a time")
		r.nodes["n3"].mimic.set(func(m *mimic) { m.amend = nil })
		r.await("one removal", func() bool { return len(n1.view().Members) == 4 })

		r.network.Heal()
		removed := without(r.names(), n1.view().Members...)[0]
		r.await("it to find out", func() bool { return r.nodes[removed].Err() != nil })
		r.kill(removed)
		r.settle()
	})
}

func TestDeadVotersSeatGoesToASpare(t *testing.T) {
	simulate(t, 6, func(t *testing.T, r *rig) {
		r.configure = soonSteady
		r.found()
		require.False(t, r.any().member("n6").Voter)
		r.kill("n2")
		r.await("n6 to vote", func() bool { return r.any().member("n6").Voter })
		r.start("n2")
		r.settle()
		require.False(t, r.any().member("n2").Voter)
		r.create("n2", "orders")
	})
}

func TestMoveIsWatchedAbortedAndFinished(t *testing.T) {
	simulate(t, 4, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Partitions = 1 }
		r.found()
		n := r.any()
		before := n.view().Partitions[0]
		from, to := before.Primary, cluster.NodeID("n4")
		r.neverCatchesUp(to)
		require.NoError(t, n.MoveReplica(r.ctx(), 0, from, to))
		require.Equal(t, to, n.Status().Partitions[0].MoveTo)
		require.ErrorContains(t, n.MoveReplica(r.ctx(), 0, "n2", to), "one move at a time")
		r.holds("it stays a learner", 3*time.Second, func() bool { return n.view().Partitions[0].Lease == before.Lease })
		require.NoError(t, n.AbortMove(r.ctx(), 0))
		r.await("the copy to go", func() bool { return len(n.view().Partitions[0].Retired) == 0 })
		require.Equal(t, before.Replicas, n.view().Partitions[0].Replicas)
		require.ErrorContains(t, n.AbortMove(r.ctx(), 0), "not moving")

		r.nodes[to].mimic.set(func(m *mimic) { m.amend = nil })
		r.settle()
		require.NoError(t, n.MoveReplica(r.ctx(), 0, from, to))
		r.await("the old copy to go", func() bool { return !r.nodes[from].mimic.hasStores() })
		r.settle()
		require.Equal(t, map[cluster.NodeID]int{"n2": 1, "n3": 1, "n4": 1}, replicas(n.view()))
		require.ErrorIs(t, n.MoveReplica(r.ctx(), 7, "n2", "n1"), ErrNotFound)
		require.ErrorIs(t, n.MoveReplica(r.ctx(), 0, "n2", ""), ErrRefused)
	})
}

func TestDrainIsAbortedAndThenFinished(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.add("n4")
		n := r.any()
		r.neverCatchesUp("n4")
		require.NoError(t, n.DrainMember(r.ctx(), "n2"))
		r.await("moves", func() bool { return replicas(n.view())["n4"] == 4 })
		require.NoError(t, n.KeepMember(r.ctx(), "n2"))
		require.Equal(t, map[cluster.NodeID]int{"n1": 4, "n2": 4, "n3": 4}, replicas(n.view()))
		r.nodes["n4"].mimic.set(func(m *mimic) { m.amend = nil })
		r.settle()
		require.NoError(t, n.DrainMember(r.ctx(), "n2"))
		r.await("n2 to be empty", func() bool { return !r.nodes["n2"].mimic.hasStores() })
		require.True(t, n.member("n2").Draining)
		require.True(t, n.member("n2").Voter)
	})
}

func TestOperatorsChoiceStandsUntilARebalance(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = soonSteady
		r.found()
		n := r.any()
		added, err := n.AddPartition(r.ctx())
		require.NoError(t, err)
		require.EqualValues(t, 4, added)
		for p := range added + 1 {
			r.settle()
			require.NoError(t, n.TransferPrimary(r.ctx(), p, "n2"))
		}
		r.settle()
		r.holds("n2 leads them all", 10*time.Second, func() bool { return primaries(n.view())["n2"] == 5 })
		require.NoError(t, n.Rebalance(r.ctx()))
		r.await("balance", func() bool { return !n.Status().Rebalancing })
		require.Equal(t, 2, primaries(n.view())["n2"])
	})
}
