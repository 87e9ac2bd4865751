package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// readBytes is about the most that one read gives.
	readBytes = 256 << 10
	// roomRecheck is how often a reader asks again for room on the way to a subscriber.
	roomRecheck = 250 * time.Millisecond
	// complaintInterval is how often a reader logs that it cannot send a message.
	complaintInterval = time.Minute
)

// reader is the source of a consumer that is kept only in memory. It serves turns in order, on
// a goroutine of its own. It implements source.
type reader struct {
	host     *Host
	consumer *consumer
	created  time.Time
	wake     wake.Signal

	// busy has a token while messages are read and sent, and guards the next three.
	busy   chan struct{}
	cursor *engine.Reader
	// at is the latest message that was read, and lastRead when.
	at       position
	lastRead time.Time

	// The Host's lock guards the rest.
	turns []*turn
	// lastUsed is when it last had a turn or a subscriber.
	lastUsed time.Time
	stopped  bool
	// configBytes is its share of the Host's readerBytes.
	configBytes int
}

func (r *reader) begin(t *turn) {
	r.turns = append(r.turns, t)
	r.wake.Raise()
}

func (r *reader) withdraw(*turn) { r.wake.Raise() }

func (r *reader) touch() {
	r.lastUsed = time.Now()
	r.wake.Raise()
}

func (r *reader) stop() {
	r.stopped = true
	r.wake.Raise()
}

func (s *stream) stopReaders() {
	for _, c := range s.consumers {
		if c.reader != nil {
			c.reader.stop()
		}
	}
}

func (s *stream) abandonReaders() {
	for _, c := range s.consumers {
		if c.reader != nil {
			c.reader.abandon()
		}
	}
}

// hold takes the token of busy, and reports whether ctx lasted.
func (r *reader) hold(ctx context.Context) bool {
	select {
	case r.busy <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *reader) release() { <-r.busy }

// readerWait is what a reader waits for, besides a change of its turns. Any of it may be zero.
type readerWait struct {
	until  time.Time
	signal <-chan struct{}
}

func (r *reader) run(ctx context.Context) {
	defer func() {
		r.busy <- struct{}{}
		defer r.release()
		r.cursor.Close()
	}()
	timer, complaints := time.NewTimer(0), rate.Sometimes{Interval: complaintInterval}
	defer timer.Stop()
	for ctx.Err() == nil {
		state, ended := r.look()
		if ended {
			return
		}
		wait, err := r.step(ctx, state)
		if errors.Is(err, refusal.TooLarge) {
			complaints.Do(func() {
				r.host.service.config.Logger.Error("a message cannot be delivered", "queue", r.consumer.streamName, "error", err)
			})
		}
		if wait == nil {
			continue
		}
		if timer.Stop(); !wait.until.IsZero() {
			timer.Reset(time.Until(wait.until))
		}
		select {
		case <-r.wake:
		case <-wait.signal:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// readerState is what a reader's goroutine has to do.
type readerState struct {
	// first is the turn to serve, or nil if there is none or the consumer is paused.
	first *turn
	// overdue has the turns whose deadlines have passed.
	overdue []*turn
	// next is when to look again, or zero.
	next time.Time
}

// look finishes the turns that are withdrawn, and removes the consumer once it has gone unused.
func (r *reader) look() (state readerState, ended bool) {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	for _, t := range slices.Clone(r.turns) {
		if t.withdrawn {
			r.finish(t, nil)
		}
	}
	c, now := r.consumer, time.Now()
	if len(r.turns) > 0 || c.pusher != nil && c.pusher.bound {
		r.lastUsed = now
	} else if state.next = r.lastUsed.Add(consumerconf.IdleLimit(c.config)); !r.stopped && !now.Before(state.next) {
		c.remove()
	}
	if until := consumerconf.PausedUntil(c.config); now.Before(until) {
		state.next = earlier(state.next, until)
	} else if len(r.turns) > 0 {
		state.first = r.turns[0]
	}
	for _, t := range r.turns {
		if t.deadline <= queue.At(now) {
			state.overdue = append(state.overdue, t)
		} else if t.deadline != queue.Never {
			state.next = earlier(state.next, t.deadline.Time())
		}
	}
	return state, r.stopped
}

// finish is called under the Host's lock.
func (r *reader) finish(t *turn, err error) {
	r.turns, r.lastUsed = slices.DeleteFunc(r.turns, func(other *turn) bool { return other == t }), time.Now()
	t.to.finish(t, err)
}

// step serves the first turn, or else ends those that are overdue. It returns nil if there is
// no need to wait before the next.
func (r *reader) step(ctx context.Context, state readerState) (*readerWait, error) {
	t, wait := state.first, &readerWait{until: state.next}
	var room <-chan struct{}
	if t != nil {
		room = r.host.service.config.Leaf.Reserve(t.to.subject, min(t.maxBytes, readBytes))
	}
	var sent int
	var err error
	switch {
	case room != nil:
		wait.signal, wait.until = room, earlier(wait.until, time.Now().Add(roomRecheck))
	case t != nil:
		sent, wait.signal, err = r.send(ctx, t, len(state.overdue) > 0)
	}
	if sent == 0 && err == nil && len(state.overdue) == 0 {
		return wait, nil
	}
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	switch {
	case errors.Is(err, refusal.Limit) && !r.stopped:
		r.abandon()
	case sent > 0 || err != nil:
		r.finish(t, err)
	case room != nil:
		return r.endExpired(state.overdue, wait), nil
	default:
		for _, t := range state.overdue {
			r.finish(t, nil)
		}
	}
	return nil, err
}

// endExpired is for while there is no room on the way. A turn that does not wait is left, since it
// would be told that there are no messages.
func (r *reader) endExpired(overdue []*turn, wait *readerWait) *readerWait {
	for _, t := range overdue {
		if t.deadline != immediately {
			r.finish(t, nil)
		}
	}
	return wait
}

// abandon removes a reader that cannot go on, so that its client makes another.
func (r *reader) abandon() {
	if p := r.consumer.pusher; p != nil {
		if _, listed := p.waiter(); listed {
			r.host.service.post(p.subject, heartbeat(beyondAll, ""))
		}
	}
	r.consumer.remove()
}

// send gives a turn one read's worth, and returns the channel that says when there is more. If the
// caller is going to answer that there is nothing, that is first confirmed by a barrier.
func (r *reader) send(ctx context.Context, t *turn, confirmNone bool) (sent int, more <-chan struct{}, err error) {
	if !r.hold(ctx) {
		return 0, nil, engine.ErrMoved
	}
	defer r.release()
	if sent, err = r.read(t); sent == 0 && err == nil && confirmNone {
		if err = r.cursor.Barrier(ctx); err == nil {
			sent, err = r.read(t)
		}
	}
	return sent, r.cursor.Ready(), err
}

func (r *reader) read(t *turn) (sent int, err error) {
	w := t.write()
	var addErr error
	taken, readErr := r.cursor.Read(t.maxMessages, func(seq queue.Seq, pending uint64, m *queue.Message) bool {
		if w.bytes >= t.maxBytes {
			return false
		}
		next := position{r.at.number + 1, seq}
		if addErr = w.add(label{next, 1, m.Time, pending}, m); addErr == nil {
			r.at = next
		}
		return addErr == nil
	})
	if taken > 0 {
		r.lastRead = time.Now()
	}
	sent, flushErr := w.flush()
	if flushErr != nil {
		// They are lost as if on the way, and a heartbeat must show the gap.
		r.host.mu.Lock()
		r.consumer.last = r.at
		r.host.mu.Unlock()
	}
	return sent, cmp.Or(flushErr, addErr, readErr)
}
