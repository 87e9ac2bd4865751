package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// maxSenders is how many of a partition's groups have deliveries read and sent at once.
	// Further groups wait their turn.
	maxSenders = 32
	// holdRecheck is how often a held batch is tried again if its sink says nothing.
	holdRecheck = 250 * time.Millisecond
)

var errNotTaken = refusal.Busy.Errorf(
	"for a whole ack_wait there was no room on the way to this consumer, so the rest of its batch was taken back; read faster, or fetch less at once")

// deliverer reads the messages of delivery batches from the log, and gives them to their
// sinks, a turn at a time. A group's batches go in order, and a slow read or sink holds up no
// other group's. A batch whose sink has no room is held: it takes no sender and no buffer,
// and the group's other consumers pass it. How many batches can wait is bounded by the limits
// on unanswered fetches.
type deliverer struct {
	partition *partition
	routines  *routines
	counters  *counters
	budget    *budget
	gaveUp    atomic.Bool

	mu sync.Mutex
	// lines has each group that has a batch waiting or being sent.
	lines    map[groupKey]*line
	rotation rotation
	// holding has the lines that wait for each channel, in the order in which they began to.
	holding map[<-chan struct{}][]*line
	senders int
}

func newDeliverer(partition *partition, routines *routines, counters *counters, budget *budget) *deliverer {
	return &deliverer{
		partition: partition, routines: routines, counters: counters, budget: budget,
		lines: map[groupKey]*line{}, rotation: rotation{lines: map[queue.ID][]*line{}}, holding: map[<-chan struct{}][]*line{},
	}
}

// add never blocks.
func (d *deliverer) add(batch *queue.DeliveryBatch) {
	key := groupKey{batch.Queue, batch.Group}
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.lines[key]
	if l == nil {
		l = &line{key: key}
	}
	switch {
	case l.active:
	case d.senders == maxSenders:
		d.rotation.add(l)
	case !d.startSender(l):
		batch.Sink.Fail(ErrMoved)
		return
	}
	l.active, l.ready, d.lines[key] = true, append(l.ready, outgoing{batch: batch}), l
}

// startSender is called with the lock held.
func (d *deliverer) startSender(first *line) bool {
	started := d.routines.start(func(context.Context) { d.sendAll(first) })
	if started {
		d.senders++
	}
	return started
}

// giveUp fails every batch that is not being sent.
func (d *deliverer) giveUp() { d.gaveUp.Store(true) }

// sendAll is a sender. It starts with one line, or with the next if that is nil, and ends
// when no line waits.
func (d *deliverer) sendAll(first *line) {
	var refs []queue.Ref
	for l, t := d.beginTurn(first); l != nil; l, t = d.beginTurn(nil) {
		refs = slices.Grow(refs[:0], t.end-t.sent)
		d.endTurn(l, d.send(t, refs))
	}
}

// beginTurn finds a sender its next turn, trying l first. If there is none the sender must end.
func (d *deliverer) beginTurn(l *line) (*line, turn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if l == nil {
		l = d.rotation.next()
	}
	for ; l != nil; l = d.rotation.next() {
		if t, found := d.firstWithRoom(l); found {
			return l, t
		}
		d.rest(l)
	}
	d.senders--
	return nil, turn{}
}

// endTurn puts back what is left of a batch, if anything is.
func (d *deliverer) endTurn(l *line, left outgoing) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if left.batch != nil {
		l.ready = slices.Insert(l.ready, 0, left)
	}
	if len(l.ready) > 0 {
		d.rotation.add(l)
	} else {
		d.rest(l)
	}
}

// rest is for a line with nothing ready. The caller holds the lock.
func (d *deliverer) rest(l *line) {
	l.active = false
	if len(l.held) == 0 {
		delete(d.lines, l.key)
	}
}

// firstWithRoom takes a turn from the first of a line's batches that can have one, and holds
// those before it. The caller holds the lock.
func (d *deliverer) firstWithRoom(l *line) (t turn, found bool) {
	for len(l.ready) > 0 {
		t = l.ready[0].nextTurn()
		wait := d.reserve(l, t)
		if wait == nil && l.waitIsOver() {
			l.unhold() // the room may be that which an older batch waits for
			continue
		}
		l.ready[0], l.ready = outgoing{}, l.ready[1:]
		switch {
		case wait == nil:
			return t, true
		case t.heldSince.IsZero():
			t.heldSince = time.Now()
		case time.Since(t.heldSince) > max(t.batch.AckWait, holdRecheck):
			t.err = errNotTaken
			return t, true
		}
		if !d.hold(l, t.outgoing, wait) {
			return t, true
		}
	}
	return turn{}, false
}

// reserve returns nil if a turn may be sent now. A Primary that has ended waits for no room,
// because what it does not send comes again only after its ack_wait.
func (d *deliverer) reserve(l *line, t turn) <-chan struct{} {
	sink, paced := t.batch.Sink.(queue.PacedSink)
	switch {
	case !paced || t.bytes == 0 || t.batch.Err != nil || d.routines.ctx.Err() != nil:
		return nil
	case len(l.held) > 0:
		// A small batch must not fit past a large one for the same consumer.
		return sink.Reserve(max(t.bytes, turnBytes))
	}
	return sink.Reserve(t.bytes)
}

// hold sets a batch aside until wait is closed. It fails if the Primary has ended. The caller
// holds the lock.
func (d *deliverer) hold(l *line, o outgoing, wait <-chan struct{}) bool {
	if d.holding[wait] == nil && !d.routines.start(func(ctx context.Context) { d.resumeAfter(ctx, wait) }) {
		return false
	}
	if !slices.Contains(l.waits, wait) {
		l.waits, d.holding[wait] = append(l.waits, wait), append(d.holding[wait], l)
	}
	l.held = append(l.held, o)
	return true
}

// holds reports whether any batch of a group waits for room.
func (d *deliverer) holds(key groupKey) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lines[key] != nil && len(d.lines[key].held) > 0
}

func (d *deliverer) resumeAfter(ctx context.Context, wait <-chan struct{}) {
	select {
	case <-wait:
	case <-time.After(holdRecheck):
	case <-ctx.Done():
	}
	if d.resume(wait) {
		d.sendAll(nil)
	}
}

// resume gives turns to the lines that wait for a channel. It reports whether the caller has
// become a sender, as it must when no goroutine can be started any more.
func (d *deliverer) resume(wait <-chan struct{}) (sending bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.holding[wait] {
		l.unhold()
		if !l.active && len(l.ready) > 0 {
			l.active = true
			d.rotation.add(l)
		}
	}
	delete(d.holding, wait)
	if d.senders == maxSenders {
		return false
	}
	d.senders++
	for range min(d.rotation.count-1, maxSenders-d.senders) {
		d.startSender(nil)
	}
	return true
}

// send does one turn, and returns what is left of its batch. It uses refs as scratch space.
func (d *deliverer) send(t turn, refs []queue.Ref) (left outgoing) {
	switch batch := t.batch; {
	case d.gaveUp.Load():
		d.fail(batch, t.sent, ErrMoved)
	case t.err != nil:
		d.fail(batch, t.sent, t.err)
	case batch.Err != nil:
		d.fail(batch, 0, groupError(batch.Err, batch.QueueName, batch.GroupName))
	case len(batch.Deliveries) == 0:
		batch.Sink.Empty(batch)
		_ = d.finish(batch, nil)
	default:
		for i := t.sent; i < t.end; i++ {
			refs = append(refs, queue.Ref{Location: batch.Deliveries[i].Location, Queue: batch.Queue, Seq: batch.Deliveries[i].Seq})
		}
		return d.deliver(t, refs)
	}
	return outgoing{}
}

func (d *deliverer) deliver(t turn, refs []queue.Ref) (left outgoing) {
	if t.bytes > smallTurn {
		select {
		case d.budget.largeReads <- struct{}{}:
			defer func() { <-d.budget.largeReads }()
		case <-d.routines.ctx.Done():
		}
	}
	batch, part, last := t.batch, t.batch.Deliveries[t.sent:t.end], t.end == len(t.batch.Deliveries)
	deliver := batch.Sink.Deliver
	if !last {
		deliver = batch.Sink.(queue.PacedSink).DeliverPart
	}
	var readErr error
	count, sinkErr := deliver(batch, func(yield func(*queue.Delivery, *queue.Message) bool) {
		_, readErr = d.partition.Read(refs, func(i int, m *queue.Message) error {
			if !yield(&part[i], m) {
				return errEnough
			}
			return nil
		})
	})
	d.counters.noteDeliveries(batch, part[:count])
	switch sent := t.sent + count; {
	case errors.Is(sinkErr, refusal.TooLarge):
		d.partition.log.Error("a message cannot be delivered", "queue", batch.QueueName, "seq", batch.Deliveries[sent].Seq, "error", sinkErr)
		_ = d.finish(batch, func(decisions *queue.Primary, now queue.Instant) { decisions.Undeliverable(batch, sent, now) })
		batch.Sink.Fail(sinkErr)
	case sinkErr != nil:
		d.fail(batch, sent, sinkErr)
	case readErr != nil:
		// If some messages were sent, the fetch ends. Otherwise it waits again.
		ended := d.finish(batch, func(decisions *queue.Primary, now queue.Instant) { decisions.Unreadable(batch, sent, now) })
		if sent == 0 && ended != nil {
			batch.Sink.Fail(ended)
		} else if sent > 0 && (count == 0 || !last) {
			batch.Sink.Empty(batch)
		}
	case last:
		_ = d.finish(batch, nil)
	default:
		return outgoing{batch: batch, sent: sent}
	}
	return outgoing{}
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
