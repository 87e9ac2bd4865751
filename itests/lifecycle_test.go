package itests

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// The stories of single replicas (drops, snapshots and failures) are in package
// storagemgr, where a test can reach each step.

func member(n cluster.NodeID) string { return fmt.Sprintf(`{"node":%q}`, n) }

func TestMembershipChangesGoOneAtATimeAndUnsafeOnesAreRefused(t *testing.T) {
	t.Parallel()
	c := Start(t, 5, Partitions(3))
	queues := c.QueuePerPartition("")
	for _, queue := range queues {
		c.Fill(queue, "kept", 20, 100)
	}
	cutOff, rest := c.Nodes[3:], c.Nodes[:3]
	users := c.Via(rest[0].URL())
	awaitAlive := func(want int) {
		Eventually(t, func() error {
			alive := 0
			for _, n := range rest {
				for _, peer := range n.Parts().Ledger.Peers() {
					if peer.Alive {
						alive++
					}
				}
			}
			return Unless(alive == want*len(rest), "the nodes see %d live members between them", alive)
		})
	}
	refusal := func(op wire.Op, request string) (err error) {
		Eventually(t, func() error {
			err = users.Admin(op, request, nil)
			require.Error(t, err, "%s %s was taken", op, request)
			refused, ok := errors.AsType[*wire.Error](err)
			return Unless(ok && refused.Status < 500, "no clear answer: %v", err)
		})
		return err
	}

	// Three of five are left. Without one of those, the ledger would have no majority.
	c.Isolate(cutOff...)
	awaitAlive(3)
	require.ErrorContains(t, refusal(wire.OpMemberRemove, member(rest[2].Name)), "majority")
	c.Mend()
	awaitAlive(5)
	c.AwaitAvailable(c.Nodes...)

	// The first removal cannot finish while no copy can be made.
	for _, n := range c.Nodes {
		n.OnReceive(when(is[planMessage], memnet.Drop))
	}
	first, second := c.Nodes[4], c.Nodes[3]
	users.MustAdmin(wire.OpMemberRemove, member(first.Name), nil)
	require.ErrorContains(t, refusal(wire.OpMemberRemove, member(second.Name)), string(first.Name))
	for _, n := range c.Nodes {
		n.OnReceive(nil)
	}

	for i, n := range []*Node{first, second} {
		if i > 0 {
			users.MustAdmin(wire.OpMemberRemove, member(n.Name), nil)
		}
		Eventually(t, func() error {
			view := rest[0].View()
			return Unless(!slices.Contains(view.Members, n.Name), "%s is still a member: %+v", n.Name, view)
		})
		require.Empty(t, n.storeFolders())
		c.Kill(n)
	}
	c.Audit()
}

func TestAClusterGrowsToFiveAndHasItsFirstThreeNodesReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	p := StartProcesses(t, 3)
	queues := p.QueuePerPartition(`{"ack_wait":"1s"}`)
	consumed := p.Load(Work{Queues: queues[1:], Consume: true, Writers: 1, Pace: 5 * time.Millisecond})
	kept := p.Load(Work{Queues: queues[:1], Writers: 1, Size: 2000, Pace: 5 * time.Millisecond})
	founders := slices.Clone(p.Nodes)
	held := func(n *procs.Node) (ids []string) {
		for _, partition := range p.Status().Partitions {
			if slices.ContainsFunc(partition.Replicas, func(r wire.ReplicaStatus) bool { return r.Node == string(n.Name) }) {
				ids = append(ids, fmt.Sprint(partition.ID))
			}
		}
		return ids
	}
	awaitFolders := func(n *procs.Node, want []string) {
		Eventually(t, func() error {
			names, err := vfs.OS().List(filepath.Join(n.Dir, "partitions"))
			return errors.Join(err, Unless(slices.Equal(names, want), "%s has the folders %q, and should have %q", n.Name, names, want))
		})
	}
	join := func() *procs.Node {
		n, err := p.Add()
		require.NoError(t, err)
		p.MustAdmin(wire.OpMemberAdd, member(n.Name), nil)
		p.Start(n)
		p.AwaitAvailable(n)
		return n
	}

	newcomers := []*procs.Node{join(), join()}
	p.MustAdmin(wire.OpPartitionRebalance, "", nil)
	for _, n := range newcomers {
		Eventually(t, func() error { return Unless(len(held(n)) >= 2, "%s holds %q", n.Name, held(n)) })
	}

	for _, old := range founders {
		newcomers = append(newcomers, join())
		p.MustAdmin(wire.OpMemberDrain, member(old.Name), nil)
		awaitFolders(old, nil)
		p.MustAdmin(wire.OpMemberRemove, member(old.Name), nil)
		Eventually(t, func() error { return Unless(!old.Running(), "%s runs on after its removal", old.Name) })
		consumed.Advance(20)
		kept.Advance(20)
	}
	consumed.Stop()
	kept.Stop()

	p.Audit()
	require.Len(t, p.Status().Nodes, 5)
	for _, n := range newcomers {
		Eventually(t, func() error {
			names, err := vfs.OS().List(filepath.Join(n.Dir, "partitions"))
			return errors.Join(err, Unless(slices.Equal(names, held(n)), "%s has the folders %q", n.Name, names))
		})
	}
}

func TestAPartitionIsAddedAndAMoveAbortedOnline(t *testing.T) {
	t.Parallel()
	c := Start(t, 4)
	c.CreateQueue("orders", "")
	load := c.Load(Work{Queues: []string{"orders"}, Writers: 1})
	from := c.Replicas("orders")[0]
	to := c.Except(append(c.Replicas("orders"), c.Primary("orders"))...)[0]

	to.OnReceive(when(is[planMessage], memnet.Drop))
	c.startMove(0, from, to)
	awaitReplica(to, 0, inState(cluster.ReplicaHealing))
	require.NoError(t, to.Ready(), "a learner withdrew its node's availability")
	c.MustAdmin(wire.OpPartitionAbort, `{"partition":0}`, nil)
	c.awaitDropped(0, to)
	require.True(t, c.holds(from, 0))
	to.OnReceive(nil)

	c.MustAdmin(wire.OpPartitionAdd, "{}", nil)
	require.Equal(t, uint32(1), c.CreateQueue("refunds", "").Partition)
	c.Put("refunds", "on the new partition")
	load.Advance(10)
	load.Stop()
	c.Audit()
}
