package csl

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

// The times below are simulated, so they measure only the waits that the ledger chooses.

func (r *rig) awaitReplaced(victim cluster.NodeID) time.Duration {
	r.t.Helper()
	return r.await(string(victim)+" to be replaced", func() bool {
		for _, name := range r.others(victim) {
			if primaries(r.nodes[name].view())[victim] > 0 {
				return false
			}
		}
		return true
	})
}

func TestPrimaryIsReplacedWithoutWaitingForRaftsTimeout(t *testing.T) {
	faults := map[string]struct {
		inflict func(*rig, cluster.NodeID)
		limit   time.Duration
	}{
		"killed":  {func(r *rig, n cluster.NodeID) { r.kill(n) }, 120 * time.Millisecond},
		"silent":  {func(r *rig, n cluster.NodeID) { r.network.Isolate(n) }, 950 * time.Millisecond},
		"stopped": {(*rig).stop, 10 * time.Millisecond},
	}
	for name, fault := range faults {
		for role, choose := range map[string]func(*rig) cluster.NodeID{"leader": (*rig).leader, "follower": (*rig).follower} {
			t.Run(name+" "+role, func(t *testing.T) {
				simulate(t, 3, func(t *testing.T, r *rig) {
					r.found()
					victim, began := choose(r), time.Now()
					require.Positive(t, primaries(r.any().view())[victim])
					fault.inflict(r, victim)
					r.awaitReplaced(victim)
					r.create(r.others(victim)[0], "orders")
					require.LessOrEqual(t, time.Since(began), fault.limit)
					require.True(t, r.nodes[r.others(victim)[0]].view().Connected)
				})
			})
		}
	}
}

func TestLeaderRestartsTooQuicklyToBeMissed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader := r.leader()
		r.kill(leader)
		r.start(leader)
		require.Less(t, r.await("it to start", func() bool { return r.nodes[leader].view().Started }), 300*time.Millisecond)
	})
}

func TestIdleClusterChangesNothingAndSendsOnlyHeartbeats(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		before := r.any().Status()
		unchanged := func() bool { return r.any().Status().Applied == before.Applied }
		r.holds("nothing changes", 5*time.Second, unchanged)
		for _, n := range r.nodes {
			n.intercept(func(op vfs.Op) error {
				t.Errorf("%s of %s", op.Kind, op.Path)
				return nil
			})
			n.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
				if p.Topic == cluster.TopicDiscovery || len(p.Payload) > 64 {
					t.Errorf("%d bytes on topic %d", len(p.Payload), p.Topic)
				}
				return memnet.Pass
			})
		}
		require.NoError(t, r.any().Barrier(r.ctx()))
		r.holds("nothing changes", 35*time.Second, unchanged)
		for _, n := range r.nodes {
			n.hook.Store(nil)
		}
	})
}

func TestCutOffNodeSaysSoAndDisturbsNobodyOnItsReturn(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		victim, term := r.follower(), r.any().Status().Term
		r.network.Isolate(victim)
		r.awaitWaiting(victim, `waiting for 2 of the ledger's 3 voters: n\d is not answering, n\d is not answering`)
		require.False(t, r.nodes[victim].view().Connected)
		require.ErrorIs(t, r.nodes[victim].Barrier(r.within(time.Second)), ErrUnavailable)
		r.network.Heal()
		r.settle()
		require.Equal(t, term, r.any().Status().Term)
	})
}

func TestOutageOfTheWholeNetworkChangesNoLease(t *testing.T) {
	for _, outage := range []time.Duration{time.Second, 10 * time.Second} {
		simulate(t, 3, func(_ *testing.T, r *rig) {
			r.found()
			before, late := r.any().view().Partitions, r.follower()
			unchanged := func() bool {
				return sameView(cluster.View{Partitions: before}, cluster.View{Partitions: r.any().view().Partitions})
			}
			for _, name := range r.names() {
				r.network.Isolate(name)
			}
			r.holds("in the outage", outage, unchanged)
			r.network.Heal()
			r.network.Isolate(late)
			r.holds("while one node is still reconnecting", 400*time.Millisecond, unchanged)
			r.network.Heal()
			r.holds("afterwards", 5*time.Second, unchanged)
			r.settle()
		})
	}
}

func TestLeaderWhoseDiskStallsIsReplaced(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader, follower, thaw := r.leader(), r.follower(), make(chan struct{})
		r.nodes[leader].intercept(func(vfs.Op) error { <-thaw; return nil })
		r.create(follower, "orders")
		require.NotEqual(t, leader, r.nodes[follower].Status().Leader)
		close(thaw)
		r.settle()
		r.requireQueues("orders")
	})
}

func TestLeaderWhoseHeartbeatsAloneAreLostIsStillFollowed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader, follower := r.leader(), r.follower()
		r.nodes[follower].filter.Incoming(dropTopic(cluster.TopicHeartbeat))
		r.await("the leader to seem dead", func() bool { return !r.nodes[follower].member(leader).Alive })
		r.create(follower, "orders")
		require.Equal(t, leader, r.nodes[follower].Status().Leader)
	})
}

func TestStalledPrimaryIsReplacedByTheLongestLog(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		primary := r.any().view().Partitions[0].Primary
		longest := r.others(primary)[1]
		r.nodes[longest].mimic.set(func(m *mimic) {
			m.amend = func(report *cluster.ReplicaReport) { report.Last = cluster.Position{Lease: 1, Index: 9} }
		})
		r.nodes[primary].mimic.set(func(m *mimic) {
			m.amend = func(report *cluster.ReplicaReport) { report.Stalled = report.Partition == 0 && report.State.Primary() }
		})
		r.await("a new primary", func() bool { return r.any().view().Partitions[0].Primary != primary })
		require.Equal(t, longest, r.any().view().Partitions[0].Primary)
	})
}

func TestPrimariesSpreadAgainOnceTheClusterIsSteady(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.stop("n2")
		r.start("n2")
		waited := r.await("n2 to lead again", func() bool { return primaries(r.any().view())["n2"] > 0 })
		require.GreaterOrEqual(t, waited, 30*time.Second)
	})
}

func TestPrimariesSpreadAtOnceWhenTheWholeClusterRestarts(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.stop("n1")
		r.kill("n2", "n3")
		r.found()
		require.Len(t, primaries(r.any().view()), 3)
	})
}
