package nodesim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	timetableName = "timetable"
	// The two schedules that repeat: one has a name, and one is a message.
	namedSchedule, messageSchedule = "named", "t.repeating"
	repeatSpec                     = "@every 2s"
)

// timetable is a stream that keeps all that it puts of its own accord, so that one read at the end
// judges every firing and marker. One goroutine uses it at a time.
type timetable struct {
	w    *world
	dice dice
	// debts has, by subject, the outcome of each put for which the stream owes one firing or one marker.
	debts map[string]outcome
}

func (t *timetable) start() {
	t.debts = map[string]outcome{}
	settings := queueconf.Settings{Subjects: &[]string{"t.>"}, Limits: queueconf.Limits{Retain: new(queueconf.Retention(queueconf.Forever))}}
	stream := queueconf.Stream{Config: []byte("{}"), StreamRules: queueconf.StreamRules{MarkerTTL: parked}}
	t.w.await("a new cluster does not take schedules", func() error {
		err := t.ask(func(ctx context.Context, e *engine.Engine) error {
			_, err := e.CreateStream(ctx, timetableName, settings, stream, func(*queue.Spec) error { return nil })
			if err == nil {
				_, err = e.AddSchedule(ctx, timetableName, engine.Schedule{Name: namedSchedule, Spec: repeatSpec, Subject: "t.out"})
			}
			return err
		})
		if err != nil {
			return err
		}
		return t.put(schedulePut(messageSchedule, repeatSpec))
	})
}

func (t *timetable) ask(request func(context.Context, *engine.Engine) error) error {
	p, err := t.w.anyProcess(t.dice)
	if err == nil {
		_, err = call(p, func(ctx context.Context, e *engine.Engine) (struct{}, error) { return struct{}{}, request(ctx, e) })
	}
	return err
}

func schedulePut(subject, spec string) *engine.Put {
	timing, err := schedule.Parse(spec, "")
	if err != nil {
		panic(err) // the simulator wrote it
	}
	return &engine.Put{
		ID: []byte(subject), Subject: []byte(subject), Headers: wire.Headers{}.Add(wire.HeaderSchedule, spec).Add(wire.HeaderScheduleTarget, "t.out"),
		Options: &engine.PutOptions{Timing: timing, Terms: queue.Terms{Rollup: queue.RollupSubject}},
	}
}

func (t *timetable) put(sent *engine.Put) error {
	to, err := t.w.anyTargetOf(timetableName, t.dice)
	if err != nil {
		return err
	}
	r := newReply(to.process)
	to.primary.Put(to.queue, sent, func(_ engine.Stored, err error) { r.give(err) })
	err = r.wait("a put to the timetable")
	t.w.trace.note("%s put %s at %s: %v", timetableName, string(sent.Subject), to.process.node.name, err)
	return err
}

// use puts schedules that fire once, and messages that expire.
func (t *timetable) use(ctx context.Context) {
	for d := t.dice; sleep(ctx, d.between(0, time.Second)); {
		subject, wait := fmt.Sprint("t.", len(t.debts)), d.between(ms, 3*time.Second)
		sent := &engine.Put{Subject: []byte(subject), TTL: wait}
		if d.chance(50) {
			sent = schedulePut(subject, "@at "+time.Now().Add(wait).Format(time.RFC3339Nano))
		}
		if err := t.put(sent); !errors.Is(err, errNobodyListens) {
			t.debts[subject] = outcomeOf(err)
		}
	}
}

// conclude waits until every debt is paid, and both schedules have fired again. It then deletes the stream.
func (t *timetable) conclude() {
	since := queue.At(time.Now())
	var paid payments
	t.w.await("the timetable has stopped", func() error {
		messages, err := t.readAll()
		if err != nil {
			return err
		}
		if paid, err = paymentsIn(messages, t.w.clocks.spread()); err == nil {
			err = paid.exceed(t.debts)
		}
		if err != nil {
			t.w.violate("%s: %w", timetableName, err)
			return nil
		}
		return paid.lack(t.debts, since)
	})
	t.w.trace.count("firings", paid.firings)
	t.w.trace.count("markers", paid.markers)
	t.w.await("the timetable cannot be deleted", func() error {
		return t.ask(func(ctx context.Context, e *engine.Engine) error {
			if d, err := e.Current(ctx); err != nil || d.Get(timetableName) == nil {
				return err
			}
			return e.Delete(ctx, timetableName)
		})
	})
}

func (t *timetable) readAll() (all []engine.Message, err error) {
	for from := queue.Seq(1); from != 0 && err == nil; {
		err = t.ask(func(ctx context.Context, e *engine.Engine) error {
			page, err := e.Read(ctx, timetableName, queue.Filter{From: from, Limit: 1000}, inFlight)
			all, from = append(all, page.List...), page.Next
			return err
		})
	}
	return all, err
}

// payments is the firings and markers that a stream holds.
type payments struct {
	firings, markers int
	// last has when each schedule last fired, and when each subject had its marker.
	last map[string]queue.Instant
}

// paymentsIn fails if anything was stored twice. Each firing says when the next is due, so a repeat comes too early.
// That time is yet to come, so missed firings are not made up for one by one.
func paymentsIn(messages []engine.Message, skew time.Duration) (payments, error) {
	p, due := payments{last: map[string]queue.Instant{}}, map[string]queue.Instant{}
	for _, m := range messages {
		header, cause, next := wire.Headers(m.Headers).Map(), string(m.Subject), queue.Never
		switch {
		case m.Marker:
			p.markers++
		case header[wire.HeaderScheduler] != nil:
			p.firings, cause = p.firings+1, header[wire.HeaderScheduler][0]
			if at, err := time.Parse(time.RFC3339Nano, header[wire.HeaderScheduleNext][0]); err == nil {
				next = queue.At(at)
			}
		default:
			continue
		}
		if was, again := due[cause]; again && (next <= was || m.Time.Add(skew) < was) {
			return p, fmt.Errorf("seq %d, of %v, is a second firing or marker for %s, which was next due at %v", m.Seq, m.Time.Time(), cause, was.Time())
		}
		if next.Add(skew) <= m.Time {
			return p, fmt.Errorf("seq %d, of %v, does not stand for all the firings that %s had missed: the next is due at %v", m.Seq, m.Time.Time(), cause, next.Time())
		}
		due[cause], p.last[cause] = next, m.Time
	}
	return p, nil
}

func (p *payments) exceed(debts map[string]outcome) error {
	for cause := range p.last {
		if owed := debts[cause]; owed != done && owed != unknown && cause != namedSchedule && cause != messageSchedule {
			return fmt.Errorf("invented: a firing or marker for %s, whose put was %q", cause, owed)
		}
	}
	return nil
}

func (p *payments) lack(debts map[string]outcome, since queue.Instant) error {
	for subject, owed := range debts {
		if _, paid := p.last[subject]; owed == done && !paid {
			return fmt.Errorf("there is no firing or marker for %s", subject)
		}
	}
	if min(p.last[namedSchedule], p.last[messageSchedule]) < since {
		return errors.New("a schedule has not fired since the faults")
	}
	return nil
}
