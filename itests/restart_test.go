package itests

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestNoNodeIsAvailableUntilEveryPrimaryIsActive(t *testing.T) {
	t.Parallel()
	// With five nodes, two hold no replica of the late partition. Only its primary's
	// advisory can tell them that it is not ready.
	c := Start(t, 5, Partitions(3))
	queues := c.QueuePerPartition("")
	for _, queue := range queues {
		c.Put(queue, "before")
	}
	c.Stop(c.Nodes...)

	const late = cluster.PartitionID(2)
	for _, n := range c.Nodes {
		n.OnSend(when(func(p memnet.Packet) bool {
			return is[logStatusMessage](p) && partitionOf(p) == late
		}, memnet.Drop))
	}
	c.Start(c.Nodes...)
	c.Put(queues[0], "active partitions serve meanwhile")
	c.Put(queues[1], "active partitions serve meanwhile")
	for _, n := range c.Nodes {
		Eventually(t, func() error {
			why := n.Ready()
			require.Error(t, why, "%s is available while a primary is not active", n.Name)
			require.Error(t, n.Parts().Manager.Available(), "the storage manager must not rely on the broker's own check")
			text := why.Error()
			onlyLate := strings.Contains(text, "partition 2") && !strings.Contains(text, "partition 0") && !strings.Contains(text, "partition 1")
			return Unless(onlyLate && !strings.Contains(text, "ledger"), "%s waits for more than the late primary: %v", n.Name, why)
		})
	}

	var users []*Users
	for _, n := range c.Nodes {
		users = append(users, c.Via(n.URL()))
	}
	for _, n := range c.Nodes {
		n.OnSend(nil)
	}
	putAsSoonAsAvailable(t, c, users, queues)
	c.Audit()
}

// putAsSoonAsAvailable puts once to each queue through each node, the moment that node
// is available.
func putAsSoonAsAvailable(t *testing.T, c *Cluster, users []*Users, queues []string) {
	results := make(chan error, len(c.Nodes))
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	for i, n := range c.Nodes {
		go func() {
			poll := time.NewTicker(time.Millisecond)
			defer poll.Stop()
			err := n.Ready()
			for ; err != nil && ctx.Err() == nil; err = n.Ready() {
				<-poll.C
			}
			for _, queue := range queues {
				err = errors.Join(err, users[i].TryPut(queue, fmt.Sprint("through ", n.Name, " at ", c.history.now())))
			}
			results <- err
		}()
	}
	for range c.Nodes {
		require.NoError(t, <-results)
	}
}

func TestEverySizeOfClusterGetsItsMessagesBackAfterRestarts(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint(size, " nodes"), func(t *testing.T) {
			c := Start(t, size, Partitions(2))
			queues := c.QueuePerPartition(`{"groups":["a","b"]}`)
			for round, end := range []func(...*Node){c.Stop, c.Kill} {
				for _, queue := range queues {
					c.Fill(queue, fmt.Sprint("round ", round), 100, 1000)
					require.NoError(t, c.Confirm(c.Take(queue, "a", 30)...))
				}
				end(c.Nodes...)
				c.Start(c.Nodes...)
				var users []*Users
				for _, n := range c.Nodes {
					users = append(users, c.Via(n.URL()))
				}
				putAsSoonAsAvailable(t, c, users, queues)
			}
			c.Audit()
		})
	}
}

func TestARollingRestartHandsOverAndKeepsTheOthersAvailable(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(3))
	queues := c.QueuePerPartition(`{"ack_wait":"1s"}`)
	load := c.Load(Work{Queues: queues, Consume: true, Writers: 1})
	for _, n := range c.Nodes {
		c.Stop(n)
		for id := range queues {
			require.NotEqual(t, n.Name, c.Assignment(cluster.PartitionID(id)).Primary, "it stopped without handing over")
		}
		for _, other := range c.Except(n) {
			require.NoError(t, other.Ready())
		}
		load.Advance(10)
		c.RestartAll()
	}
	load.Stop()
	c.Audit()
}

func TestAReplicaThatMissedMostOfTheLogFetchesItBeforeItIsActive(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("orders", "")
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	behind, whole := replicas[0], replicas[1]
	c.Kill(behind)
	c.Fill("orders", "missed", 500, 2000)
	c.Kill(primary, whole)

	// The ledger prefers the longest log, so that replica is kept from opening until
	// the other has been named.
	whole.OnDisk(failStore(whole, 0, vfs.OpList))
	c.Start(behind, whole)
	awaitReplica(behind, 0, inState(cluster.PrimaryGathering))
	require.Error(t, behind.Ready())
	whole.OnDisk(nil)

	require.Equal(t, uint64(501), c.Put("orders", "after"))
	require.Greater(t, behind.Replica(0).CaughtUpBytes, uint64(500*2000))
	c.RestartAll()
	c.Audit()
}

func TestARetriedPutWhoseAcknowledgementWasLostIsStoredOnce(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("orders", "")
	c.Put("orders", "first")
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	users := c.Via(replicas[0].URL())

	// The put reaches every disk, and the primary dies before it hears so.
	primary.OnReceive(when(is[receiptMessage], memnet.Drop))
	before := primary.Replica(0).Last.Index
	unanswered := users.PutAsync("orders", "second")
	for _, n := range replicas {
		awaitReplica(n, 0, func(s storagemgr.ReplicaStats) bool { return s.Last.Index > before })
	}
	require.True(t, unanswered.Pending())
	c.Kill(primary)
	primary.OnReceive(nil)

	require.Equal(t, uint64(3), users.Put("orders", "third"))
	retry := users.PutAsync("orders", "second")
	require.NoError(t, retry.Wait())
	require.True(t, retry.Duplicate)
	require.Equal(t, uint64(2), retry.Seq)
	require.Equal(t, []string{"first", "second", "third"}, users.Drain("orders", "default"))
	c.RestartAll()
	c.Audit()
}

func TestReplayingTheLedgerTakesNoRoleAndDeletesNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 4, Partitions(2), Configure(func(config *broker.Config) { config.LedgerTuning.CompactAfter = 16 }))
	for i := range 40 {
		c.CreateQueue(fmt.Sprint("filler", i), "") // enough entries for a snapshot
	}
	c.CreateQueue("orders", "")
	c.Put("orders", "of the first queue")
	id := c.PartitionOf("orders")

	// The replayed past will say that this node has no replica, and that there is no queue.
	holder := c.Replicas("orders")[0]
	spare := c.Except(append(c.Replicas("orders"), c.Primary("orders"))...)[0]
	c.move(id, holder, spare)
	c.move(id, spare, holder)
	c.transfer(id, holder)
	c.MustAdmin(wire.OpQueueDelete, "", nil, "orders")
	c.CreateQueue("orders", "")
	c.Put("orders", "of the second queue")

	c.Kill(c.Nodes...)
	leases := make(map[string]bool)
	logged := len(c.Log())
	var removals atomic.Int64
	for _, n := range c.Nodes {
		n.OnDisk(func(op vfs.Op) error {
			if op.Kind == vfs.OpRename && strings.HasSuffix(op.Path, ".dropped") || strings.Contains(op.Path, ".unknown-") {
				removals.Add(1)
			}
			return nil
		})
	}
	c.RestartAll()

	require.Zero(t, removals.Load())
	leading := regexp.MustCompile(`partition=\d+ lease=\d+ from=\w+ to=PrimaryGathering`)
	for _, found := range leading.FindAllStringIndex(c.Log(), -1) {
		lease, _, _ := strings.Cut(c.Log()[found[0]:found[1]], " from=")
		require.False(t, found[0] >= logged && leases[lease], "%s was led in before the restart, and again after it", lease)
		leases[lease] = true
	}
	require.NotEmpty(t, leases)
	require.Equal(t, []string{"of the second queue"}, c.Drain("orders", "default"))
	c.Audit()
}

func TestStockJetStreamPublishLosesNothingWhenThePrimaryIsKilled(t *testing.T) {
	t.Parallel()
	p := StartProcesses(t, 3)
	p.CreateQueue("orders", "")
	js, err := jetstream.New(p.Conn)
	require.NoError(t, err)

	ctx, stop := context.WithTimeout(t.Context(), 3*Patience)
	defer stop()
	var acked atomic.Int64
	var publishers sync.WaitGroup
	for publisher := range 8 {
		publishers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				body := Body(fmt.Sprint(publisher, "-", i), 1024)
				p.history.sending("orders", body)
				once, cancel := context.WithTimeout(ctx, attempt)
				ack, err := js.Publish(once, "hf.put.orders", []byte(body), jetstream.WithExpectStream("orders"))
				cancel()
				if err == nil {
					p.history.acknowledged("orders", body, ack.Sequence)
					acked.Add(1)
				}
			}
		})
	}
	advance := func() {
		target := acked.Load() + 500
		Eventually(t, func() error { return Unless(acked.Load() >= target, "puts have stopped") })
	}

	advance()
	victim := p.Primary("orders")
	victim.Kill()
	advance()
	p.Start(victim)
	p.AwaitAvailable(victim)
	advance()
	stop()
	publishers.Wait()

	// With another node gone, the one that healed is needed for every commit.
	p.AwaitHealthy()
	other := p.Except(victim)[0]
	require.NoError(t, other.Stop())
	p.AuditQueues()
}
