package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// nodePutBytes bounds the puts that a node has taken and not yet answered. The next is
	// refused as busy. One partition can have half of it, and one queue a quarter.
	nodePutBytes = 160 << 20
	// putOverhead is about what a put or a batch in flight takes beyond its record.
	putOverhead = 256
	// roomPatience is how long PutWhenRoom waits for a partition that answers no put.
	roomPatience = 500 * time.Millisecond
	// maxNodeFetches bounds the unanswered fetches of all of a node's partitions.
	maxNodeFetches = 2 * queue.MaxPartitionFetches
	// maxLargeReads is how many turns of more than smallTurn a node reads and sends at
	// once. The next waits.
	maxLargeReads = 64
)

var (
	errOverShare = refusal.Busy.Errorf(
		"the queue has its whole share of the puts that this node may hold in flight; slow down and try again")
	errNodeFetches = refusal.Limit.Errorf(
		"too many fetches are waiting: the limit is %d for a node; use fewer, with larger batches", maxNodeFetches)
)

// budget is the memory that all of a node's primaries share.
type budget struct {
	// putLimit and fetchLimit are the constants, except in tests.
	putLimit   int64
	fetchLimit int

	putBytes, fetches atomic.Int64
	largeReads        chan struct{}
	uses              queueUses
}

func newBudget() *budget {
	return &budget{putLimit: nodePutBytes, fetchLimit: maxNodeFetches, largeReads: make(chan struct{}, maxLargeReads), uses: queueUses{began: time.Now()}}
}

// putShare is one partition's puts in flight. A partition may hold no more than it leaves
// free in the node, and a queue no more than it leaves free for its partition. So however
// hard some are pushed, there is room for one that holds little.
type putShare struct {
	node  *budget
	freed wake.Signal

	mu      sync.Mutex
	held    int64
	byQueue map[queue.ID]int64
	// stalled is set from when a wait for room has timed out until a put is answered.
	stalled bool
}

func newPutShare(node *budget) *putShare {
	return &putShare{node: node, freed: wake.New(), byQueue: map[queue.ID]int64{}}
}

// fits is called with the lock held.
func (s *putShare) fits(id queue.ID, size int64) bool {
	// Large puts stop short of the end, and leave that to small ones.
	const largestMargin = 1 << 20
	room := (s.node.putLimit - s.node.putBytes.Load() - s.held) / 2
	return s.byQueue[id]+size+min(size, largestMargin) <= room || s.held == 0 && room > 0
}

// take counts a put, if it fits.
func (s *putShare) take(id queue.ID, size int64) bool {
	taken, _ := s.try(id, size)
	return taken
}

// try is take, and also says whether waiting may help a put that does not fit.
func (s *putShare) try(id queue.ID, size int64) (taken, worthWaiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.fits(id, size) {
		// A queue that holds nothing would be waiting for other queues, which may never pause.
		return false, !s.stalled && s.byQueue[id] > 0
	}
	s.held += size
	s.byQueue[id] += size
	s.node.putBytes.Add(size)
	return true, false
}

func (s *putShare) release(id queue.ID, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left := s.byQueue[id] - size; left > 0 {
		s.byQueue[id] = left
	} else {
		delete(s.byQueue, id)
	}
	s.held -= size
	s.node.putBytes.Add(-size)
	s.stalled = false
	s.freed.Raise()
}

// awaitTake is take, but waits for room as long as that seems to be of use.
func (s *putShare) awaitTake(ctx context.Context, id queue.ID, size int64) bool {
	for {
		if taken, worthWaiting := s.try(id, size); !worthWaiting {
			return taken
		}
		select {
		case <-s.freed:
		case <-time.After(roomPatience):
			s.mu.Lock()
			s.stalled = true
			s.mu.Unlock()
		case <-ctx.Done():
			return false
		}
	}
}

// fetchShare is one partition's part of the node's count of unanswered fetches. It is
// guarded by the partition's lock.
type fetchShare struct {
	node    *budget
	counted int
}

func (s *fetchShare) set(count int) {
	if count != s.counted {
		s.node.fetches.Add(int64(count - s.counted))
		s.counted = count
	}
}

// admit refuses a fetch if the node has too many, unless its queue has few.
func (s *fetchShare) admit(decisions *queue.Primary, id queue.ID) error {
	s.set(decisions.Fetches())
	if decisions.OverLimit(id, int(s.node.fetches.Load()), s.node.fetchLimit) {
		return errNodeFetches
	}
	return nil
}

// uncountFetches is for when the Primary has ended.
func (p *partition) uncountFetches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fetches.set(0)
}
