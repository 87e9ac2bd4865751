package engine

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Put is a message to be stored. Its slices need stay valid only during the call.
type Put struct {
	// ID, if not empty, lets a repeat be recognised.
	ID []byte
	// Key, if not empty, keeps the message behind earlier ones with the same.
	Key   []byte
	Delay time.Duration
	// Subject is empty for the queue's own. Headers are opaque.
	Subject, Headers, Body []byte
	// Time, if not zero, is when a message that is copied from elsewhere was put there. A batch has one time for all.
	Time queue.Instant
	// Refusal, if not nil, is why the front end does not take the put. It is refused in its turn.
	Refusal error

	// The rest needs feature level 2. Priority, TTL, Surcharge and Marker are as in a queue.Message.

	Priority  queue.Priority
	Marker    bool
	Surcharge uint32
	TTL       time.Duration
	// Options may be nil.
	Options *PutOptions
}

// PutOptions is what few puts have.
type PutOptions struct {
	// At, if not zero, is when the message is due, in place of a Delay.
	At time.Time
	// Timing, if not nil, makes the message a schedule. Its headers say what that fires.
	Timing *schedule.Timing
	queue.Terms
}

// fill sets m to what is stored for a put that is made at a given time.
func (p *Put) fill(m *queue.Message, at queue.Instant) {
	*m = queue.Message{
		Time: at, Key: queue.KeyOf(p.Key), Delay: p.Delay, Subject: p.Subject, Headers: p.Headers, Body: p.Body,
		Priority: p.Priority, TTL: p.TTL, Surcharge: p.Surcharge, Marker: p.Marker,
	}
	o := p.Options
	if o == nil {
		return
	}
	m.Terms = o.Terms
	if !o.At.IsZero() {
		m.Delay = max(o.At.Sub(at.Time()), 0)
	}
	if o.Timing != nil {
		m.Schedule = queue.ScheduleFrom(o.Timing.First(at))
	}
}

// size is about what the put takes in a record.
func (p *Put) size() int64 {
	const fixed = 32
	return int64(fixed + len(p.Subject) + len(p.Headers) + len(p.Body))
}

// level2Feature names something that the put uses and feature level 1 lacks, or returns "".
func (p *Put) level2Feature() string {
	switch {
	case p.Priority != 0:
		return "a priority"
	case p.TTL != 0:
		return "a TTL"
	case p.Surcharge != 0 || p.Marker:
		return "a stream's message"
	case p.Options == nil:
		return ""
	case !p.Options.At.IsZero():
		return "a due time"
	case p.Options.Timing != nil || p.Options.Occasion != nil:
		return "a schedule"
	case p.Options.Rollup != queue.RollupNone:
		return "a roll-up"
	}
	return "an expectation"
}

// Level returns the feature level that the partition's log is known to have reached. A record
// that is appended after the call is applied at that level or a higher one.
func (p *Primary) Level() cluster.Level {
	if !p.raised.Load() {
		// After the Primary has ended, whatever is refused for its level is answered with ErrMoved.
		_ = p.partition.Inspect(func(state *queue.State) { p.raised.Store(state.Level() > cluster.Level1) })
	}
	if p.raised.Load() {
		return cluster.Level2
	}
	return cluster.Level1
}

// checkBatchLevel refuses a whole batch at feature level 1, where one of its puts cannot be declined alone.
func (p *Primary) checkBatchLevel(puts []Put, at queue.Instant) error {
	var m queue.Message
	for i := 0; i < len(puts) && !p.raised.Load(); i++ {
		if err := p.prepare(&puts[i], at, &m); err != nil && p.Level() == cluster.Level1 {
			return err
		}
	}
	return nil
}

// prepare sets m to a put's message, or says why there is none.
func (p *Primary) prepare(put *Put, at queue.Instant, m *queue.Message) error {
	if put.Refusal != nil {
		return put.Refusal
	}
	if feature := put.level2Feature(); feature != "" && p.Level() == cluster.Level1 {
		return refusal.BadHeader.Errorf("%s needs a feature level above 1; see holdfast status", feature)
	}
	switch put.fill(m, at); {
	case m.Delay > duration.Max:
		return refusal.BadHeader.Errorf("the message would be due in more than 100 years; give an earlier time")
	case m.TTL > 0 && m.Delay >= m.TTL:
		return refusal.BadHeader.Errorf("the message would reach its TTL before it is due; shorten the delay, or raise the TTL")
	}
	return nil
}
