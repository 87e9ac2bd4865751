package queue

import (
	"bytes"
	"slices"
	"strings"
)

// The limits on named schedules, which are held whole in memory. They are applied with the
// records, so changing one changes the meaning of a log.
const (
	// MaxNamedSchedules is how many a queue may have.
	MaxNamedSchedules = 1000
	// MaxNamedBytes is how much those of all a partition's queues may take.
	MaxNamedBytes = 64 << 20
	namedOverhead = 200
)

// NamedSchedule is a schedule that is no message, so no group gets it and no limit or purge removes
// it. One that the State holds never changes.
type NamedSchedule struct {
	Name string `json:"name"`
	// Spec and TimeZone say when it fires. They are opaque here.
	Spec     string `json:"spec"`
	TimeZone string `json:"time_zone,omitempty"`
	// Subject, Headers and Body are those of each message that it fires.
	Subject string `json:"subject,omitempty"`
	Headers []byte `json:"headers,omitempty"`
	Body    []byte `json:"body,omitempty"`
	// Created is when it was added, and Next when it fires next.
	Created Instant `json:"created"`
	Next    Instant `json:"next"`
}

// Size is what the schedule counts toward MaxNamedBytes.
func (n *NamedSchedule) Size() int {
	return namedOverhead + len(n.Name) + len(n.Spec) + len(n.TimeZone) + len(n.Subject) + len(n.Headers) + len(n.Body)
}

func (n *NamedSchedule) sameAs(other *NamedSchedule) bool {
	return n.Spec == other.Spec && n.TimeZone == other.TimeZone && n.Subject == other.Subject &&
		bytes.Equal(n.Headers, other.Headers) && bytes.Equal(n.Body, other.Body)
}

func (e *encoder) namedSchedule(n *NamedSchedule) {
	for _, text := range [...]string{n.Name, n.Spec, n.TimeZone, n.Subject} {
		e.text(text)
	}
	e.bytes(n.Headers)
	e.bytes(n.Body)
	e.number(uint64(max(n.Created, 0)))
	e.number(uint64(max(n.Next, 0)))
}

func (d *decoder) namedSchedule() *NamedSchedule {
	return &NamedSchedule{
		Name: d.text(), Spec: d.text(), TimeZone: d.text(), Subject: d.text(), Headers: bytes.Clone(d.Field()), Body: bytes.Clone(d.Field()),
		Created: d.instant(), Next: d.instant(),
	}
}

// ScheduleRecord adds a named schedule, in place of any with its name. If that one says the same it
// stays, so that to add a schedule again does not put its next firing off. The result is then a Duplicate.
func ScheduleRecord(queue ID, n *NamedSchedule) []byte {
	e := beginRecord(nil, recordSchedule, queue)
	e.namedSchedule(n)
	return e
}

func (s *State) applySchedule(d *decoder) Result {
	q, n := s.queues[ID(d.Uvarint())], d.namedSchedule()
	if outcome := q.editable(); d.Failed || outcome != Done {
		return Result{Outcome: outcome}
	}
	if old := q.timers.named(n.Name); old != nil && old.sameAs(n) {
		return Result{Outcome: Duplicate}
	}
	if !q.hasRoomForNamed(n) {
		return Result{Outcome: TooManySchedules}
	}
	q.setNamed(n)
	q.rearm()
	return Result{}
}

// UnscheduleRecord removes a named schedule. Its result counts those that there were.
func UnscheduleRecord(queue ID, name string) []byte {
	e := beginRecord(nil, recordUnschedule, queue)
	e.text(name)
	return e
}

func (s *State) applyUnschedule(d *decoder) Result {
	q, name := s.queues[ID(d.Uvarint())], d.text()
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	i, found := q.timers.placeOfNamed(name)
	if !found {
		return Result{}
	}
	q.agenda.namedBytes -= q.timers.byName[i].Size()
	q.timers.byName = slices.Delete(q.timers.byName, i, i+1)
	q.rearm()
	return Result{Number: 1}
}

func (t *timers) placeOfNamed(name string) (int, bool) {
	if t == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(t.byName, name, func(n *NamedSchedule, name string) int { return strings.Compare(n.Name, name) })
}

// named returns the schedule with a name, or nil.
func (t *timers) named(name string) *NamedSchedule {
	if i, found := t.placeOfNamed(name); found {
		return t.byName[i]
	}
	return nil
}

func (q *queue) hasRoomForNamed(n *NamedSchedule) bool {
	if old := q.timers.named(n.Name); old != nil {
		return q.agenda.namedBytes+n.Size()-old.Size() <= MaxNamedBytes
	}
	return (q.timers == nil || len(q.timers.byName) < MaxNamedSchedules) && q.agenda.namedBytes+n.Size() <= MaxNamedBytes
}

func (q *queue) setNamed(n *NamedSchedule) {
	t := q.needTimers()
	q.agenda.namedBytes += n.Size()
	if i, found := t.placeOfNamed(n.Name); found {
		q.agenda.namedBytes -= t.byName[i].Size()
		t.byName[i] = n
	} else {
		t.byName = slices.Insert(t.byName, i, n)
	}
}

// NamedSchedules returns a queue's, in order of name. They must not be changed.
func (s *State) NamedSchedules(id ID) []*NamedSchedule {
	if q := s.queues[id]; q != nil && q.timers != nil {
		return slices.Clone(q.timers.byName)
	}
	return nil
}
