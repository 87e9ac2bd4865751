package csl

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
)

// awaitAwayFrom waits until every node has the same ledger, whose leader and primaries are none
// of ends, and returns it.
func (r *rig) awaitAwayFrom(ends ...cluster.NodeID) (first Status) {
	r.t.Helper()
	r.await("the leader and the primaries to move", func() bool {
		first = r.any().Status()
		for _, n := range r.nodes {
			if status := n.Status(); n.view().Waiting != "" || status.Applied != first.Applied || status.Leader != first.Leader {
				return false
			}
		}
		return first.Leader != "" && !slices.Contains(ends, first.Leader) &&
			!slices.ContainsFunc(first.Partitions, func(p PartitionStatus) bool { return slices.Contains(ends, p.Primary) })
	})
	return first
}

func TestEveryNodeKeepsTheLedgerThroughAnyOneCutLink(t *testing.T) {
	// The leader is node 0.
	for name, blocked := range map[string][][2]int{
		"the leader and a follower": {{0, 1}, {1, 0}},
		"the leader to a follower":  {{0, 1}},
		"a follower to the leader":  {{1, 0}},
		"two followers":             {{1, 2}, {2, 1}},
		"a follower to another":     {{1, 2}},
	} {
		for _, size := range []int{3, 5} {
			t.Run(fmt.Sprintf("%s of %d nodes", name, size), func(t *testing.T) {
				t.Parallel()
				simulate(t, size, func(t *testing.T, r *rig) {
					r.found()
					nodes := append([]cluster.NodeID{r.leader()}, r.others(r.leader())...)
					term, began := r.any().Status().Term, time.Now()
					for _, link := range blocked {
						r.network.Block(nodes[link[0]], nodes[link[1]])
					}
					ends := []cluster.NodeID{nodes[blocked[0][0]], nodes[blocked[0][1]]}
					moved := r.awaitAwayFrom(ends...)
					require.Less(t, time.Since(began), 4*time.Second, "in simulated time, and before a node gives the ledger up")
					require.LessOrEqual(t, moved.Term, term+1)

					unchanged := func() bool { return r.any().Status().Applied == moved.Applied && r.any().Status().Term == moved.Term }
					r.holds("while the link is cut", 5*time.Second, unchanged)
					for _, end := range ends {
						require.NoError(t, r.nodes[end].Barrier(r.within(time.Second)))
					}
					r.network.Heal()
					r.holds("once it is mended", time.Second, unchanged)
					r.settle()
				})
			})
		}
	}
}

func TestANodeStartsThoughItsLinkWithTheLeaderIsCut(t *testing.T) {
	for name, prepare := range map[string]func(*rig, cluster.NodeID){
		"with its folder": func(*rig, cluster.NodeID) {},
		"with none":       (*rig).wipe,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(_ *testing.T, r *rig) {
				r.found()
				leader, follower := r.leader(), r.follower()
				r.kill(follower)
				prepare(r, follower)
				r.network.Split([]cluster.NodeID{leader}, []cluster.NodeID{follower})
				r.start(follower)
				r.awaitAwayFrom(leader, follower)
			})
		})
	}
}

func TestALeaderThatCannotHandOverStillMakesChanges(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader, follower := r.leader(), r.follower()
		r.nodes[leader].filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			if raftType(p) == raftpb.MsgTimeoutNow {
				return memnet.Hold
			}
			return memnet.Pass
		})
		r.network.Split([]cluster.NodeID{leader}, []cluster.NodeID{follower})
		r.await("it to try", func() bool { return len(r.nodes[leader].filter.Held(nil)) > 0 })
		r.create(leader, "orders")
		require.Equal(t, leader, r.nodes[leader].Status().Leader)

		r.nodes[leader].filter.Outgoing(nil)
		r.awaitAwayFrom(leader, follower)
	})
}
