package queue

import (
	"cmp"
	"time"
)

const (
	// dueStride is how many of a queue's messages fire in one turn, and how many markers it puts.
	dueStride = 256
	// dueRetry is how long a queue waits for its next turn, if nothing of the last was stored.
	dueRetry = time.Second
)

// agenda knows when each of a State's queues next has something to put. It is derived.
type agenda struct {
	alarms alarms
	// namedBytes is the Size of all named schedules.
	namedBytes int
	// changed may be nil.
	changed func()
	// scheduleLimit, if not zero, stands in for MaxSchedules in tests.
	scheduleLimit int
}

func (a *agenda) maxSchedules() int { return cmp.Or(a.scheduleLimit, MaxSchedules) }

// rearm sets the queue's alarm by its timers.
func (q *queue) rearm() {
	t := q.timers
	if t == nil {
		return
	}
	at := Never
	switch {
	case q.Restoring || q.Sealed || q.copy == Copying:
	case len(t.markers) > 0:
		at = 0
	default:
		if len(t.schedules.items) > 0 {
			at = t.schedules.items[0].at
		}
		for _, n := range t.byName {
			at = min(at, n.Next)
		}
	}
	q.agenda.alarms.set(&t.alarm, at)
	if t.alarm.place == 1 && q.agenda.changed != nil {
		q.agenda.changed()
	}
	if t.len() == 0 {
		q.timers = nil
	}
}

// disarm is for a queue that has been dropped.
func (q *queue) disarm() {
	if t := q.timers; t != nil {
		q.agenda.alarms.set(&t.alarm, Never)
		for _, n := range t.byName {
			q.agenda.namedBytes -= n.Size()
		}
	}
}

// Due is a message that a queue is to put of its own accord: a firing, or a marker.
type Due struct {
	Queue     ID
	QueueName string
	// At is when a firing was due.
	At Instant
	// Schedule is the message that fires, if its Seq is not zero.
	Schedule Ref
	// Named, if not nil, is the schedule that fires.
	Named *NamedSchedule
	// With neither of those, Subject is owed a marker that lasts for MarkerTTL.
	Subject   string
	MarkerTTL time.Duration
}

// Occasion returns what the message's Terms must have. For a firing, next is the one after it, or Never.
func (d *Due) Occasion(next Instant) *Occasion {
	switch {
	case d.Schedule.Seq != 0:
		return &Occasion{kind: occasionFiring, seq: d.Schedule.Seq, due: d.At, next: next}
	case d.Named != nil:
		return &Occasion{kind: occasionNamedFiring, name: d.Named.Name, created: d.Named.Created, due: d.At, next: next}
	}
	return &Occasion{kind: occasionMarker}
}

// WatchAgenda has changed called, during Apply, when TakeDue may have an earlier time to give. It
// must not block.
func (s *State) WatchAgenda(changed func()) { s.agenda.changed = changed }

// TakeDue returns a turn's worth of what is due, to be put in that order, and when to ask again. What is
// not stored is given again later.
func (s *State) TakeDue(now Instant) (due []Due, next Instant) {
	alarms := &s.agenda.alarms
	for turns := 0; turns < dueStride && len(due) < dueStride && alarms.next() <= now; turns++ {
		q, before := (*alarms)[0].queue, len(due)
		if due = q.appendDue(due, now); len(due) == before {
			q.rearm()
		} else {
			alarms.set(&q.timers.alarm, now.Add(dueRetry))
		}
	}
	return due, alarms.next()
}

func (q *queue) appendDue(due []Due, now Instant) []Due {
	t := q.timers
	for _, subject := range t.markers[:min(len(t.markers), dueStride)] {
		// A marker that is owed is put even if the queue has stopped having them.
		due = append(due, Due{Queue: q.id, QueueName: q.Name, Subject: subject, MarkerTTL: cmp.Or(q.MarkerTTL, time.Second)})
	}
	for _, n := range t.byName {
		if n.Next <= now {
			due = append(due, Due{Queue: q.id, QueueName: q.Name, At: n.Next, Named: n})
		}
	}
	for _, item := range t.schedules.due(now, dueStride) {
		due = append(due, Due{Queue: q.id, QueueName: q.Name, At: item.at, Schedule: Ref{q.entryAt(item.seq).Location, q.id, item.seq}})
	}
	return due
}
