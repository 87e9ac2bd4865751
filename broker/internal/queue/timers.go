package queue

import (
	"cmp"
	"slices"
)

// timers is what a queue is to put of its own accord. Most queues have nil, which all methods take.
type timers struct {
	schedules schedules
	byName    []*NamedSchedule
	// markers has the subjects that are owed one, the oldest first. Its items never change, so a
	// snapshot shares them.
	markers []string

	// alarm is not part of the replicated state. It is set in the agenda, on every replica.
	alarm alarm
}

func (q *queue) needTimers() *timers {
	if q.timers == nil {
		q.timers = &timers{alarm: alarm{queue: q}}
	}
	return q.timers
}

// purged leaves the named schedules.
func (t *timers) purged() {
	if t != nil {
		t.schedules, t.markers = schedules{}, nil
	}
}

func (t *timers) len() int {
	if t == nil {
		return 0
	}
	return len(t.schedules.items) + len(t.byName) + len(t.markers)
}

// snapshot returns a copy that is good only for len and all.
func (t *timers) snapshot() *timers {
	if t.len() == 0 {
		return nil
	}
	return &timers{schedules: schedules{items: slices.Clone(t.schedules.items)}, byName: slices.Clone(t.byName), markers: t.markers}
}

// timer is one of a queue's timers, as checkpoints and backups hold it.
type timer struct {
	kind     timerKind
	schedule dueItem
	named    *NamedSchedule
	marker   string
}

type timerKind byte

const (
	timerSchedule timerKind = iota
	timerNamed
	timerMarker
)

// all yields a snapshot's timers, in an order that is the same on every replica.
func (t *timers) all(yield func(timer) bool) {
	if t == nil {
		return
	}
	for _, item := range slices.SortedFunc(slices.Values(t.schedules.items), func(a, b dueItem) int { return cmp.Compare(a.seq, b.seq) }) {
		if !yield(timer{kind: timerSchedule, schedule: item}) {
			return
		}
	}
	for _, n := range t.byName {
		if !yield(timer{kind: timerNamed, named: n}) {
			return
		}
	}
	for _, subject := range t.markers {
		if !yield(timer{kind: timerMarker, marker: subject}) {
			return
		}
	}
}

// size bounds that of the encoding.
func (t *timer) size() int {
	if t.kind == timerNamed {
		return t.named.Size()
	}
	return len(t.marker) + 24
}

func (e *encoder) timers(timers []timer) {
	for i := range timers {
		e.timer(&timers[i])
	}
}

func (e *encoder) timer(t *timer) {
	e.byte(byte(t.kind))
	switch t.kind {
	case timerSchedule:
		e.seq(t.schedule.seq)
		e.number(uint64(t.schedule.at))
	case timerNamed:
		e.namedSchedule(t.named)
	case timerMarker:
		e.text(t.marker)
	}
}

func (d *decoder) timer() timer {
	t := timer{kind: timerKind(d.UpTo(uint64(timerMarker)))}
	switch t.kind {
	case timerSchedule:
		t.schedule = dueItem{seq: d.seq(), at: d.instant()}
	case timerNamed:
		t.named = d.namedSchedule()
	case timerMarker:
		t.marker = d.text()
	}
	return t
}

// addTimer takes one from a checkpoint or a backup, which has given its messages before.
func (q *queue) addTimer(t timer) Outcome {
	switch t.kind {
	case timerSchedule:
		if c := q.backlog.chunk(t.schedule.seq.chunk()); c == nil || !c.live.has(t.schedule.seq.slot()) || !q.entryAt(t.schedule.seq).scheduled {
			return OutOfOrder
		}
		if q.timers.scheduleCount() >= MaxSchedules {
			return TooManySchedules
		}
		q.needTimers().schedules.set(t.schedule.seq, t.schedule.at)
	case timerNamed:
		if !q.hasRoomForNamed(t.named) {
			return TooManySchedules
		}
		q.setNamed(t.named)
	case timerMarker:
		// One record of expiry may pass the limit by a chunk.
		if q.timers != nil && len(q.timers.markers) >= maxOwedMarkers+chunkSpan {
			return TooManySchedules
		}
		owner := q.needTimers()
		owner.markers = append(owner.markers, t.marker)
	}
	return Done
}
