package delivery

import (
	"errors"
	"time"
)

// turnRetry is how long a recipient waits after a turn that has failed.
const turnRetry = 50 * time.Millisecond

// demand is what a recipient wants: its pulls, or all that a push consumer may send. Its methods
// are called under the Host's lock, but for checkInterest.
type demand interface {
	// tend does what is due, and returns when to call it again, or zero.
	tend(now time.Time) time.Time
	// ask returns the next turn, or nil if nothing is wanted now.
	ask() *turn
	// count takes what a turn has sent from what is wanted.
	count(t *turn, err error, now time.Time)
	// heartbeat returns how long the recipient may hear nothing, or zero for no limit, and the
	// flow control request that it has yet to answer.
	heartbeat() (period time.Duration, unanswered string)
	// waiter reports whether the next primary would have to tell the recipient.
	waiter() (waiter, bool)
	// checkInterest looks whether the subject has a subscriber. The caller holds no lock.
	checkInterest()
}

// recipient is a subject that one consumer sends to. The Host's lock guards it, but for the
// fields that never change.
type recipient struct {
	// These never change.
	host     *Host
	consumer *consumer
	subject  string
	demand   demand
	unwatch  func()

	// turn is the one that is being served, or nil.
	turn *turn
	// sending is set while deliveries are written, which a heartbeat must not pass.
	sending bool
	closed  bool
	// lastSent is when it was last sent a delivery or a heartbeat, and retryAt the earliest for the next turn.
	lastSent, retryAt time.Time
	// The timer rings at alarm, unless that is zero.
	timer *time.Timer
	alarm time.Time
}

// open starts a recipient that is part of a demand. The group is its NATS queue group, or empty.
func (r *recipient) open(c *consumer, subject, group string, d demand) {
	r.host, r.consumer, r.subject, r.demand, r.lastSent = c.host, c, subject, d, time.Now()
	r.unwatch = r.host.service.config.Leaf.Watch(subject, group, d.checkInterest)
	r.host.recipients[r] = struct{}{}
}

// stop ends the recipient's own activity, and leaves its turn to be sent.
func (r *recipient) stop() {
	r.unwatch()
	if r.timer != nil {
		r.timer.Stop()
	}
	delete(r.host.recipients, r)
}

func (r *recipient) close() {
	r.closed = true
	r.withdraw()
	r.stop()
}

// withdraw has the present turn, if there is one, send no more.
func (r *recipient) withdraw() {
	if t := r.turn; t != nil && !t.withdrawn {
		t.withdrawn = true
		r.consumer.source.withdraw(t)
	}
}

// advance does whatever is due. It follows every change.
func (r *recipient) advance() {
	if r.closed || r.host.closed {
		return
	}
	now := time.Now()
	next := r.demand.tend(now)
	if r.closed {
		return
	}
	period, unanswered := r.demand.heartbeat()
	switch {
	case r.turn != nil:
	case now.Before(r.retryAt):
		next = earlier(next, r.retryAt)
	default:
		r.begin(period > 0)
	}
	if period > 0 {
		if now.Sub(r.lastSent) >= period {
			r.beat(unanswered, now)
		}
		next = earlier(next, r.lastSent.Add(period))
	}
	r.ringBy(next, now)
}

func (r *recipient) begin(hasHeartbeats bool) {
	t, c := r.demand.ask(), r.consumer
	if t == nil {
		return
	}
	t.to, t.headersOnly = r, c.config.HeadersOnly
	if hasHeartbeats && !c.lastKnown {
		t.deadline, t.probe = immediately, true
	}
	r.turn = t
	c.source.begin(t)
}

func (r *recipient) beat(unanswered string, now time.Time) {
	r.lastSent = now
	if !r.sending && r.consumer.lastKnown {
		r.host.service.post(r.subject, heartbeat(r.consumer.last, unanswered))
	}
}

// finish ends the present turn.
func (r *recipient) finish(t *turn, err error) {
	r.turn = nil
	if t.serving {
		r.consumer.serving--
	}
	if r.closed {
		return
	}
	now := time.Now()
	if err != nil && !errors.Is(err, errNoRoomInPull) && !errors.Is(err, errWithdrawn) {
		r.retryAt = now.Add(turnRetry)
	}
	r.demand.count(t, err, now)
	r.advance()
}

// ringBy makes sure that advance is called no later than at, unless that is zero.
func (r *recipient) ringBy(at, now time.Time) {
	if at.IsZero() || !r.alarm.IsZero() && !at.Before(r.alarm) {
		return
	}
	if r.alarm = at; r.timer != nil {
		r.timer.Reset(at.Sub(now))
		return
	}
	r.timer = time.AfterFunc(at.Sub(now), func() {
		r.host.mu.Lock()
		defer r.host.mu.Unlock()
		r.alarm = time.Time{}
		r.advance()
	})
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
