package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// maxSenders is how many of a partition's groups have deliveries read and sent at once.
// Further groups wait their turn.
const maxSenders = 32

// deliverer reads the messages of delivery batches from the log, and gives them to their
// sinks. A group's batches go in order, and a slow read or sink holds up no other group's.
// How many batches can wait is bounded by the limits on unanswered fetches.
type deliverer struct {
	partition *partition
	routines  *routines
	counters  *counters
	gaveUp    atomic.Bool

	mu sync.Mutex
	// waiting has an entry for each group that has a batch waiting or being sent.
	waiting map[groupKey][]*queue.DeliveryBatch
	// turns has the groups that wait for a sender.
	turns   []groupKey
	senders int
}

type groupKey struct {
	queue queue.ID
	group queue.GroupID
}

func newDeliverer(partition *partition, routines *routines, counters *counters) *deliverer {
	return &deliverer{partition: partition, routines: routines, counters: counters, waiting: map[groupKey][]*queue.DeliveryBatch{}}
}

// add never blocks.
func (d *deliverer) add(batch *queue.DeliveryBatch) {
	key := groupKey{batch.Queue, batch.Group}
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier, busy := d.waiting[key]
	switch {
	case busy:
	case d.senders == maxSenders:
		d.turns = append(d.turns, key)
	case d.routines.start(func(context.Context) { d.sendAll(key) }):
		d.senders++
	default:
		batch.Sink.Fail(ErrMoved)
		return
	}
	d.waiting[key] = append(earlier, batch)
}

// giveUp fails every batch that has not been begun.
func (d *deliverer) giveUp() { d.gaveUp.Store(true) }

// sendAll is a sender. It starts with one group, and ends when no group waits.
func (d *deliverer) sendAll(key groupKey) {
	var refs []queue.Ref
	for more := true; more; key, more = d.nextTurn(key) {
		refs = d.send(d.take(key), refs[:0])
	}
}

func (d *deliverer) take(key groupKey) *queue.DeliveryBatch {
	d.mu.Lock()
	defer d.mu.Unlock()
	batches := d.waiting[key]
	first := batches[0]
	batches[0], d.waiting[key] = nil, batches[1:]
	return first
}

// nextTurn ends one group's turn, and returns the next to have one.
func (d *deliverer) nextTurn(last groupKey) (next groupKey, found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.waiting[last]) == 0 {
		delete(d.waiting, last)
	} else {
		d.turns = append(d.turns, last)
	}
	if len(d.turns) == 0 {
		d.senders--
		return groupKey{}, false
	}
	next, d.turns = d.turns[0], d.turns[1:]
	return next, true
}

// send answers one fetch. It uses refs as scratch space, and returns it.
func (d *deliverer) send(batch *queue.DeliveryBatch, refs []queue.Ref) []queue.Ref {
	switch {
	case d.gaveUp.Load():
		d.fail(batch, 0, ErrMoved)
	case batch.Err != nil:
		d.fail(batch, 0, groupError(batch.Err, batch.QueueName, batch.GroupName))
	case len(batch.Deliveries) == 0:
		batch.Sink.Empty(batch)
		_ = d.finish(batch, nil)
	default:
		refs = slices.Grow(refs, len(batch.Deliveries))
		for i := range batch.Deliveries {
			refs = append(refs, queue.Ref{Location: batch.Deliveries[i].Location, Queue: batch.Queue, Seq: batch.Deliveries[i].Seq})
		}
		d.deliver(batch, refs)
	}
	return refs
}

func (d *deliverer) deliver(batch *queue.DeliveryBatch, refs []queue.Ref) {
	var readErr error
	sent, sinkErr := batch.Sink.Deliver(batch, func(yield func(*queue.Delivery, *queue.Message) bool) {
		_, readErr = d.partition.Read(refs, func(i int, m *queue.Message) error {
			if !yield(&batch.Deliveries[i], m) {
				return errEnough
			}
			return nil
		})
	})
	d.counters.noteDeliveries(batch.Deliveries[:sent])
	switch {
	case errors.Is(sinkErr, refusal.TooLarge):
		// The message stays in flight, as if it had been lost on the way, so that those
		// behind it can pass.
		d.partition.log.Error("a message cannot be delivered", "queue", batch.QueueName, "seq", batch.Deliveries[sent].Seq, "error", sinkErr)
		d.fail(batch, sent+1, sinkErr)
	case sinkErr != nil:
		d.fail(batch, sent, sinkErr)
	case readErr != nil:
		// If some messages were sent, the fetch has ended. Otherwise it waits again.
		ended := d.finish(batch, func(decisions *queue.Primary, now queue.Instant) { decisions.Unreadable(batch, sent, now) })
		if ended != nil && sent == 0 {
			batch.Sink.Fail(ended)
		}
	default:
		_ = d.finish(batch, nil)
	}
}

// fail takes back, uncounted, the deliveries from the given index on, and ends the fetch.
func (d *deliverer) fail(batch *queue.DeliveryBatch, from int, why error) {
	_ = d.finish(batch, func(decisions *queue.Primary, now queue.Instant) { decisions.Recall(batch, from, now) })
	batch.Sink.Fail(why)
}

// finish tells the primary that a batch has been dealt with, after takeBack if there is
// one. If the Primary has ended, the deadlines that are in the log hold.
func (d *deliverer) finish(batch *queue.DeliveryBatch, takeBack func(*queue.Primary, queue.Instant)) error {
	return d.partition.decide(func(decisions *queue.Primary) {
		now := d.partition.now()
		if takeBack != nil {
			takeBack(decisions, now)
		}
		decisions.Sent(batch, now)
	})
}
