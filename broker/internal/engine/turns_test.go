package engine_test

import (
	"iter"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// slowConsumer has room for as many turns as it is given.
type slowConsumer struct {
	mu    sync.Mutex
	turns int
	more  chan struct{}
	// got has the messages of all its fetches, and ends how each ended.
	got  []queue.Seq
	ends chan error
}

func newSlowConsumer(turns int) *slowConsumer {
	return &slowConsumer{turns: turns, ends: make(chan error, 8)}
}

func (c *slowConsumer) fetch(u user, batch int) {
	var requests engine.Requests
	requests.Fetch(engine.Group{Queue: u.queue, Name: names.DefaultGroup}, queue.Fetch{Batch: batch, MaxBytes: 8 << 20, Sink: c})
	u.primary.Submit(&requests)
}

func (c *slowConsumer) allow(turns int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.turns = turns
	close(c.more)
	c.more = nil
}

// awaitHeld returns what has come, once the next has been refused room.
func (c *slowConsumer) awaitHeld(t *testing.T) (got []queue.Seq) {
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		got = c.got
		return c.more != nil
	}, patience, time.Millisecond)
	return got
}

func (c *slowConsumer) Reserve(int) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turns > 0 {
		c.turns--
		return nil
	}
	if c.more == nil {
		c.more = make(chan struct{})
	}
	return c.more
}

func (c *slowConsumer) DeliverPart(_ *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, _ error) {
	for d := range messages {
		c.mu.Lock()
		c.got = append(c.got, d.Seq)
		c.mu.Unlock()
		sent++
	}
	return sent, nil
}

func (c *slowConsumer) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (int, error) {
	sent, err := c.DeliverPart(batch, messages)
	if sent > 0 {
		c.ends <- nil
	}
	return sent, err
}

func (c *slowConsumer) Empty(*queue.DeliveryBatch) { c.ends <- nil }
func (c *slowConsumer) Fail(err error)             { c.ends <- err }

// wholeTurn is a body that takes a turn of its own.
func wholeTurn(start string) string { return start + strings.Repeat(".", 256<<10) }

func TestAConsumerWithNoRoomHoldsUpNoOtherAndKeepsItsOrder(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put(wholeTurn("a"), wholeTurn("b"), wholeTurn("c"), "small", "another's")
	slow := newSlowConsumer(1)
	slow.fetch(u, 3)
	slow.fetch(u, 1)
	require.Equal(t, []queue.Seq{1}, slow.awaitHeld(t))
	require.Equal(t, []string{"another's"}, u.fetch(1).bodies)
	require.Eventually(t, func() bool { return u.primary.Senders() == 0 }, patience, time.Millisecond)

	slow.allow(100)
	require.NoError(t, await(w, slow.ends))
	require.NoError(t, await(w, slow.ends))
	require.Equal(t, []queue.Seq{1, 2, 3, 4}, slow.got)
}

func TestWhatHasNoRoomForAnAckWaitGoesToAnotherUncounted(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{AckWait: new(duration.Duration(10 * time.Millisecond))}})
	u.put("a")
	slow := newSlowConsumer(0)
	slow.fetch(u, 1)
	require.ErrorIs(t, await(w, slow.ends), refusal.Busy)
	require.Equal(t, uint32(1), u.fetch(1).deliveries[0].Count)
}

func TestAHeldBatchIsStillSentWhenThePrimaryHandsOver(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put(wholeTurn("a"), wholeTurn("b"), wholeTurn("c"))
	u.primary.SetDrainPatience(patience)
	slow := newSlowConsumer(1)
	slow.fetch(u, 3)
	slow.awaitHeld(t)

	w.transfer()
	require.NoError(t, await(w, slow.ends))
	require.Equal(t, []queue.Seq{1, 2, 3}, slow.got)
}

func TestAFetchEndsOnceIfALaterTurnCannotBeRead(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put(wholeTurn("a"), wholeTurn("damaged"), wholeTurn("c"))
	w.rot(w.primary(), "damaged")
	consumer := newSlowConsumer(100)
	consumer.fetch(u, 3)
	require.NoError(t, await(w, consumer.ends))
	require.Equal(t, []queue.Seq{1}, consumer.got)

	next := await(w, u.startFetch(1, time.Hour, nil))
	require.Equal(t, queue.Seq(2), next.deliveries[0].Seq)
	require.Equal(t, uint32(1), next.deliveries[0].Count)
	require.Empty(t, consumer.ends)
}

func TestAQueueWithFewFetchesIsServedThoughTheNodeHasItsLimit(t *testing.T) {
	const limit = 40
	w := start(t, storagemgr.Tuning{})
	crowded, quiet := w.create("crowded", queueconf.Settings{}), w.create("quiet", queueconf.Settings{})
	crowded.primary.SetNodeFetchLimit(limit)
	for range limit {
		require.Empty(t, crowded.startFetch(1, time.Hour, nil))
	}
	require.ErrorIs(t, await(w, crowded.startFetch(1, time.Hour, nil)).err, refusal.Limit)
	quiet.put("a")
	require.Equal(t, []string{"a"}, quiet.fetch(1).bodies)

	w.transfer()
	require.Eventually(t, func() bool { return crowded.primary.NodeFetches() == 0 }, patience, time.Millisecond)
}
