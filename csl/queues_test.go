package csl

import (
	"bytes"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

func TestQueueIsCreatedUpdatedDeletedAndMadeAgain(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n, ctx := r.nodes[r.follower()], r.ctx()
		empty, changed := n.Catalog()
		first, err := n.CreateQueue(ctx, "orders", []byte("a"), empty.Revision())
		require.NoError(t, err)
		<-changed
		again, err := n.CreateQueue(ctx, "orders", []byte("b"), 0)
		require.ErrorIs(t, err, ErrQueueExists)
		require.Equal(t, first, again)
		_, err = n.CreateQueue(ctx, "late", nil, empty.Revision())
		require.ErrorIs(t, err, ErrConflict)

		first.Settings = []byte("c")
		updated, err := n.UpdateQueue(ctx, first, 0)
		require.NoError(t, err)
		require.Equal(t, first.ID, updated.ID)
		_, err = n.UpdateQueue(ctx, first, 0)
		require.ErrorIs(t, err, ErrConflict)
		kept, _ := n.Catalog()

		require.NoError(t, n.DeleteQueue(ctx, first))
		second, err := n.CreateQueue(ctx, "orders", nil, 0)
		require.NoError(t, err)
		require.Greater(t, second.ID, first.ID)
		require.ErrorIs(t, n.DeleteQueue(ctx, first), ErrNotFound)
		old, _ := kept.Get("orders")
		require.Equal(t, updated, old)
		now, _ := n.Catalog()
		changes := 0
		for q, exists := range now.Changes(kept) {
			require.True(t, exists)
			require.Equal(t, second, q)
			changes++
		}
		require.Equal(t, 1, changes)

		for _, name := range []string{"", "\xff", strings.Repeat("q", 257)} {
			_, err = n.CreateQueue(ctx, name, nil, 0)
			require.ErrorIs(t, err, ErrRefused)
		}
		_, err = n.CreateQueue(ctx, "big", make([]byte, 256<<10+1), 0)
		require.ErrorIs(t, err, ErrRefused)
		require.NoError(t, n.Close(ctx))
		require.ErrorIs(t, n.Barrier(ctx), ErrClosed)
		require.False(t, n.view().Connected)
	})
}

func TestConcurrentCreationsShareSyncs(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n, ctx := r.nodes[r.follower()], r.ctx()
		var syncs atomic.Int32
		n.intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync {
				syncs.Add(1)
				<-time.After(time.Millisecond)
			}
			return nil
		})
		var creators sync.WaitGroup
		for _, name := range numbered("q", 3000) {
			creators.Go(func() {
				_, err := n.CreateQueue(ctx, name, nil, 0)
				assert.NoError(t, err)
			})
		}
		creators.Wait()
		require.Less(t, syncs.Load(), int32(20))
		catalog, _ := n.Catalog()
		counts := map[cluster.PartitionID]int{}
		for q := range catalog.All() {
			counts[q.Partition]++
		}
		require.Equal(t, map[cluster.PartitionID]int{0: 750, 1: 750, 2: 750, 3: 750}, counts)
	})
}

func TestRepeatedProposalIsAppliedOnce(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n, leader := r.nodes[r.follower()], r.nodes[r.leader()]
		var mu sync.Mutex
		var sent []memnet.Packet
		n.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			mu.Lock()
			defer mu.Unlock()
			if p.Topic == cluster.TopicLedger && bytes.Contains(p.Payload, []byte("orders")) {
				sent = append(sent, p)
				if len(sent) == 1 {
					return memnet.Drop
				}
			}
			return memnet.Pass
		})
		q, err := n.CreateQueue(r.ctx(), "orders", nil, 0)
		require.NoError(t, err)
		require.NoError(t, leader.DeleteQueue(r.ctx(), q))
		require.Len(t, sent, 2)
		leader.filter.Inject(sent...)
		r.create(leader.name, "invoices")
		r.requireQueues("invoices")
	})
}

func TestBarrierWaitsForWhatAnotherNodeDid(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n := r.nodes[r.follower()]
		n.filter.Incoming(func(p memnet.Packet) memnet.Verdict {
			if bytes.Contains(p.Payload, []byte("orders")) {
				return memnet.Drop
			}
			return memnet.Pass
		})
		r.create(r.leader(), "orders")
		require.ErrorIs(t, n.Barrier(r.within(time.Second)), ErrUnavailable)
		n.filter.Incoming(nil)
		r.requireQueues("orders")
	})
}

// Replayed state would name old primaries, and a queue that has since been made again.
func TestSnapshotThenReplayShowsNothingOutdated(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Tuning.CompactAfter = 16 }
		r.found()
		r.create("n1", append(numbered("q", 16), "orders")...)
		r.settle()
		require.NotEqual(t, nodeDir+"/ledger/log-00000002", logFile(r.nodes["n3"].disk).Path, "it has compacted")
		r.kill("n3")
		r.settle()
		catalog, _ := r.any().Catalog()
		old, _ := catalog.Get("orders")
		require.NoError(t, r.any().DeleteQueue(r.ctx(), old))
		current, err := r.any().CreateQueue(r.ctx(), "orders", nil, 0)
		require.NoError(t, err)
		r.powerCut("n1", "n2")

		r.start("n3")
		n3 := r.nodes["n3"]
		r.holds("n3 shows nothing", 5*time.Second, func() bool {
			return !n3.view().Started && len(n3.view().Partitions) == 0 && len(n3.queues()) == 0
		})
		_, changed := n3.Catalog()
		r.start("n2")
		<-changed
		catalog, _ = n3.Catalog()
		first, _ := catalog.Get("orders")
		require.Equal(t, current.ID, first.ID)
	})
}

func TestLogIsCompactedAndALaggardGetsALargeSnapshotEvenIfOneIsLost(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Tuning.CompactAfter = 8 }
		r.found()
		laggard, leader := r.nodes[r.follower()], r.nodes[r.leader()]
		r.kill(laggard.name)
		queues := numbered("q", 12)
		for _, name := range queues {
			_, err := leader.CreateQueue(r.ctx(), name, make([]byte, 128<<10), 0)
			require.NoError(t, err)
		}
		sizes := map[int32]int{}
		var sent atomic.Int32
		leader.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			if p.Topic != cluster.TopicLedgerBulk {
				return memnet.Pass
			}
			sizes[sent.Add(1)] = len(p.Payload)
			if sent.Load() == 1 {
				return memnet.Drop
			}
			return memnet.Pass
		})
		r.start(laggard.name)
		r.settle()
		r.requireQueues(queues...)
		require.EqualValues(t, 2, sent.Load())
		for size := range maps.Values(sizes) {
			require.Greater(t, size, 1<<20)
		}
		require.Len(t, leader.disk.Files(), 2)
	})
}
