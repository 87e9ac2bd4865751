package queue

import (
	"container/heap"
	"encoding/binary"
)

// MaxSchedules is how many of a queue's messages may be schedules. It is applied with the
// records, so changing it changes the meaning of a log.
const MaxSchedules = 250_000

// ScheduleFrom returns the Schedule of a message that first fires at a given time. What it fires,
// and when it does so again, is for the primary to read in its headers.
func ScheduleFrom(first Instant) []byte { return binary.AppendUvarint(nil, uint64(max(first, 0))) }

func firstFiring(schedule []byte) Instant {
	d := decoderOf(schedule)
	return d.instant()
}

// schedules has the next firing of each message that is a schedule, in a heap with the earliest first.
type schedules struct {
	items []dueItem
	// places is nil in a snapshot.
	places map[Seq]int
}

func (h *schedules) Len() int           { return len(h.items) }
func (h *schedules) Less(i, j int) bool { return h.items[i].before(h.items[j]) }

func (h *schedules) Swap(i, j int) {
	h.items[i], h.items[j] = h.items[j], h.items[i]
	h.places[h.items[i].seq], h.places[h.items[j].seq] = i, j
}

func (h *schedules) Push(item any) {
	setKey(&h.places, item.(dueItem).seq, len(h.items))
	h.items = append(h.items, item.(dueItem))
}

func (h *schedules) Pop() any {
	last := h.items[len(h.items)-1]
	h.items = h.items[:len(h.items)-1]
	if delete(h.places, last.seq); len(h.items) == 0 {
		*h = schedules{}
	}
	return last
}

func (h *schedules) dueOf(seq Seq) Instant { return h.items[h.places[seq]].at }

func (h *schedules) set(seq Seq, due Instant) {
	place, found := h.places[seq]
	if !found {
		heap.Push(h, dueItem{due, seq})
		return
	}
	h.items[place].at = due
	heap.Fix(h, place)
}

func (h *schedules) remove(seq Seq) {
	if place, found := h.places[seq]; found {
		heap.Remove(h, place)
	}
}

// due returns some that are due, the earliest first.
func (h *schedules) due(now Instant, limit int) (due []dueItem) {
	for len(due) < limit && len(h.items) > 0 && h.items[0].at <= now {
		due = append(due, heap.Pop(h).(dueItem))
	}
	for _, item := range due {
		heap.Push(h, item)
	}
	return due
}

// addSchedule is for a message that has just been added.
func (q *queue) addSchedule(seq Seq, m *Message) {
	// A backup says which of its messages are still schedules, and when they are due.
	if !q.Restoring {
		q.needTimers().schedules.set(seq, firstFiring(m.Schedule))
		q.rearm()
	}
}

func (t *timers) scheduleCount() int {
	if t == nil {
		return 0
	}
	return len(t.schedules.items)
}

func (t *timers) isSchedule(seq Seq) bool {
	if t == nil {
		return false
	}
	_, found := t.schedules.places[seq]
	return found
}

// schedulesAmong returns those of some messages of chunk n that are schedules. A queue keeps them
// when no group owes them, whatever it retains.
func (t *timers) schedulesAmong(n chunkNumber, slots bitmap) (found bitmap) {
	if t.scheduleCount() == 0 {
		return found
	}
	for slot := range slots.slots() {
		if t.isSchedule(n.seq(slot)) {
			found.set(slot)
		}
	}
	return found
}

// removing ends the schedules among some messages. The queue's alarm may then be early, which is harmless.
func (t *timers) removing(n chunkNumber, slots bitmap) {
	if t.scheduleCount() == 0 {
		return
	}
	for slot := range slots.slots() {
		t.schedules.remove(n.seq(slot))
	}
}
