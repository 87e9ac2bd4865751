package engine

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/bubble"
)

func (p *Primary) SetNodeFetchLimit(limit int) {
	_ = p.partition.decide(func(*queue.Primary) { p.partition.fetches.node.fetchLimit = limit })
}

func (p *Primary) NodeFetches() int64 { return p.partition.fetches.node.fetches.Load() }

// fill takes puts of a size for a queue until one is refused.
func fill(s *putShare, id queue.ID, size int64) (taken int64) {
	for s.take(id, size) {
		taken += size
	}
	return taken
}

func TestFloodedQueuesAndPartitionsLeaveRoomForAQuietOne(t *testing.T) {
	const large, small, quiet = 1 << 20, 1 << 10, 1000
	node := newBudget()
	first := newPutShare(node)
	require.InDelta(t, nodePutBytes/4, fill(first, 0, large), 2*large)
	shares := []*putShare{first, newPutShare(node), newPutShare(node), newPutShare(node)}
	for _, s := range shares {
		for id := range queue.ID(100) {
			fill(s, id, large)
		}
		require.LessOrEqual(t, s.held, int64(nodePutBytes/2))
		require.True(t, s.take(quiet, small))
	}
	require.Less(t, node.putBytes.Load(), int64(nodePutBytes))

	for _, s := range shares {
		for id, held := range s.byQueue {
			s.release(id, held)
		}
		require.Empty(t, s.byQueue)
	}
	require.Zero(t, node.putBytes.Load())
	require.True(t, first.take(0, nodePutBytes/2), "a put larger than a queue's share passes alone")
}

func TestAPutWaitsForRoomOnlyWhilePutsAreAnswered(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const size = 1 << 20
		s := newPutShare(newBudget())
		waited := func(wantTaken bool) time.Duration {
			began := time.Now()
			require.Equal(t, wantTaken, s.awaitTake(t.Context(), 0, size))
			return time.Since(began)
		}
		fill(s, 0, size)
		time.AfterFunc(roomPatience/2, func() { s.release(0, size) })
		require.Equal(t, roomPatience/2, waited(true))

		require.Equal(t, roomPatience, waited(false))
		require.Zero(t, waited(false), "a partition that is stuck costs one wait")
	})
}

func TestAnotherPartitionDoesNotTakeTheRoomThatAPutWaitedFor(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const size, puts = 256 << 10, 30_000
		node := newBudget()
		var refused atomic.Int64
		var senders sync.WaitGroup
		for range 4 {
			s := newPutShare(node)
			senders.Go(func() {
				for range puts {
					if !s.awaitTake(t.Context(), 0, size) {
						refused.Add(1)
						continue
					}
					time.AfterFunc(time.Millisecond, func() { s.release(0, size) })
				}
			})
		}
		senders.Wait()
		require.Zero(t, refused.Load())
	})
}

func TestAQueueGetsNoMoreTurnsForHavingManyGroups(t *testing.T) {
	r := rotation{lines: map[queue.ID][]*line{}}
	for _, key := range []groupKey{{1, 1}, {1, 2}, {1, 3}, {2, 1}, {3, 1}, {2, 2}} {
		r.add(&line{key: key})
	}
	var order []groupKey
	for l := r.next(); l != nil; l = r.next() {
		order = append(order, l.key)
	}
	require.Equal(t, []groupKey{{1, 1}, {2, 1}, {3, 1}, {1, 2}, {2, 2}, {1, 3}}, order)
}
