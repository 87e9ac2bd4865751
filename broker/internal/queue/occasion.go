package queue

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// firingRetry is how long a firing waits after the queue's limits have refused it. It is applied
// with the records, so changing it changes the meaning of a log.
const firingRetry = 5 * time.Second

// Occasion is the part of a put's Terms that concerns schedules and markers. A firing or a marker is an
// ordinary put that names what it is for, and is stored only if that is still owed. The same record
// ends the debt, so each is stored once however many primaries try.
type Occasion struct {
	kind occasionKind
	// name is a named schedule's, or the subject of the one that is cancelled.
	name string
	// A schedule that is a message is known by its seq, and a named one by when it was made.
	seq     Seq
	created Instant
	// due is the firing, and next is the one after it, or Never.
	due, next Instant
}

type occasionKind byte

const (
	occasionDeclined occasionKind = iota
	occasionCancel
	occasionFiring
	occasionNamedFiring
	occasionMarker
)

// DeclinedPut stands in a batch for a put that the primary has refused. It uses up the put's number.
func DeclinedPut() Message { return Message{Terms: Terms{Occasion: &Occasion{kind: occasionDeclined}}} }

// Cancelling is the Occasion of a put that also removes the schedule on a subject, if there is one.
func Cancelling(subject []byte) *Occasion {
	return &Occasion{kind: occasionCancel, name: string(subject)}
}

func (e *encoder) occasion(o *Occasion) {
	e.byte(byte(o.kind))
	e.text(o.name)
	e.seq(o.seq)
	for _, at := range [...]Instant{o.created, o.due, o.next} {
		e.number(uint64(max(at, 0)))
	}
}

func (d *decoder) occasion() *Occasion {
	return &Occasion{
		kind: occasionKind(d.UpTo(uint64(occasionMarker))), name: d.text(), seq: d.seq(),
		created: d.instant(), due: d.instant(), next: d.instant(),
	}
}

// put is store, with all that a put does to the queue's schedules and markers.
func (s *State) put(q *queue, id MessageID, m *Message, at Location) Result {
	o := m.Occasion
	switch {
	case o == nil && q.timers == nil && len(m.Schedule) == 0:
		return s.store(q, id, m, at)
	case s.level == cluster.Level1:
		return s.store(q, id, m, at) // which refuses it
	case o == nil:
		return s.storeOver(q, id, m, at)
	case o.kind == occasionDeclined:
		return Result{Outcome: Declined}
	case o.kind == occasionCancel:
		return s.storeCancelling(q, id, m, at)
	case o.kind == occasionMarker:
		return s.storeMarker(q, m, at)
	case o.kind == occasionNamedFiring:
		return s.storeNamedFiring(q, m, at)
	}
	return s.storeFiring(q, m, at)
}

// storeOver stores a message that ends the schedule on its subject, if there is one.
func (s *State) storeOver(q *queue, id MessageID, m *Message, at Location) Result {
	var earlier Seq
	if q.timers.scheduleCount() > 0 {
		earlier = q.lastOnSubject(m.Subject)
	}
	if len(m.Schedule) > 0 && q.timers.scheduleCount() >= s.agenda.maxSchedules() && !q.timers.isSchedule(earlier) {
		return Result{Outcome: TooManySchedules}
	}
	result := s.store(q, id, m, at)
	if result.Outcome == Done && q.timers.isSchedule(earlier) {
		q.timers.schedules.remove(earlier)
		c := q.backlog.chunk(earlier.chunk())
		q.release(c, q.groups.unowed(c, only(earlier.slot()), nil))
		q.rearm()
	}
	return result
}

func (s *State) storeCancelling(q *queue, id MessageID, m *Message, at Location) Result {
	last := q.lastOnSubject([]byte(m.Occasion.name))
	if last != 0 && !q.entryAt(last).scheduled {
		return Result{Outcome: NotSchedule}
	}
	result := s.storeOver(q, id, m, at)
	if result.Outcome == Done {
		q.evictIfKept(last)
	}
	return result
}

func (s *State) storeFiring(q *queue, m *Message, at Location) Result {
	o := m.Occasion
	if !q.timers.isSchedule(o.seq) || q.timers.schedules.dueOf(o.seq) != o.due {
		return Result{Outcome: NotOwed}
	}
	result := s.store(q, MessageID{}, m, at)
	switch {
	case result.Outcome.Refused():
		q.timers.schedules.set(o.seq, max(m.Time, o.due).Add(firingRetry))
		return result // the queue's other firings rest too
	case !q.timers.isSchedule(o.seq): // it was dropped to make room
	case o.next == Never:
		q.evictOne(o.seq)
	default:
		q.timers.schedules.set(o.seq, o.next)
	}
	q.rearm()
	return result
}

func (s *State) storeNamedFiring(q *queue, m *Message, at Location) Result {
	o := m.Occasion
	n := q.timers.named(o.name)
	if n == nil || n.Created != o.created || n.Next != o.due {
		return Result{Outcome: NotOwed}
	}
	result, moved := s.store(q, MessageID{}, m, at), *n
	if result.Outcome.Refused() {
		moved.Next = max(m.Time, o.due).Add(firingRetry)
		q.setNamed(&moved)
		return result
	}
	moved.Next = o.next
	q.setNamed(&moved)
	q.rearm()
	return result
}

// storeMarker settles the oldest marker that is owed. None is stored if the subject has a
// message again, or if the queue's limits refuse it.
func (s *State) storeMarker(q *queue, m *Message, at Location) Result {
	if q.timers == nil || len(q.timers.markers) == 0 || q.timers.markers[0] != string(m.Subject) {
		return Result{Outcome: NotOwed}
	}
	if q.timers.markers = q.timers.markers[1:]; len(q.timers.markers) == 0 {
		q.timers.markers = nil
	}
	defer q.rearm()
	if q.lastOnSubject(m.Subject) != 0 {
		return Result{Outcome: NotOwed}
	}
	return s.store(q, MessageID{}, m, at)
}

// lastOnSubject returns the last kept message on a subject, or zero.
func (q *queue) lastOnSubject(subject []byte) Seq {
	if id, found := q.findSubject(subject); found {
		return q.lastOf(id)
	}
	return 0
}

// entryAt is for a kept message. The result is valid until another is looked up.
func (q *queue) entryAt(seq Seq) *entry {
	return &q.unpacker.unpack(q.backlog.chunk(seq.chunk()))[seq.slot()]
}

func (q *queue) evictIfKept(seq Seq) {
	if c := q.backlog.chunk(seq.chunk()); c != nil && c.live.has(seq.slot()) {
		q.evictOne(seq)
	}
}
