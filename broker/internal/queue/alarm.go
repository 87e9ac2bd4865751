package queue

import "container/heap"

// alarm is a time at which the primary must look at a queue or at a dispatcher.
type alarm struct {
	at Instant
	// place counts from 1 in the heap, and is zero while the alarm is not set.
	place      int
	queue      *queue
	dispatcher *dispatcher
}

// alarms is a heap with the earliest first. Whatever has nothing to wait for is
// not in it, so idle queues cost no time.
type alarms []*alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at < h[j].at }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(a any) {
	*h = append(*h, a.(*alarm))
	a.(*alarm).place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], a.place = nil, 0
	*h = (*h)[:last]
	return a
}

// set makes a ring at the given time, which may be Never.
func (h *alarms) set(a *alarm, at Instant) {
	a.at = at
	switch {
	case a.place == 0 && at != Never:
		heap.Push(h, a)
	case a.place != 0 && at != Never:
		heap.Fix(h, a.place-1)
	case a.place != 0:
		heap.Remove(h, a.place-1)
	}
}

func (h alarms) next() Instant {
	if len(h) == 0 {
		return Never
	}
	return h[0].at
}

// dueItem is a message, and when it is due.
type dueItem struct {
	at  Instant
	seq Seq
}

func (t dueItem) before(u dueItem) bool { return t.at < u.at || t.at == u.at && t.seq < u.seq }

// dueHeap has the earliest first. It is on every delivery's path, where container/heap
// would allocate for each item.
type dueHeap []dueItem

func (l *dueHeap) len() int       { return len(*l) }
func (l *dueHeap) first() dueItem { return (*l)[0] }

func (l *dueHeap) push(t dueItem) {
	h := append(*l, t)
	for i := len(h) - 1; i > 0 && h[i].before(h[(i-1)/2]); i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*l = h
}

func (l *dueHeap) pop() Seq {
	h := *l
	first, last := h[0], len(h)-1
	h[0], h = h[last], h[:last]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < last && h[child+1].before(h[child]) {
			child++
		}
		if child >= last || !h[child].before(h[i]) {
			break
		}
		h[i], h[child], i = h[child], h[i], child
	}
	if last == 0 && cap(h) > 2*chunkSpan {
		h = nil
	}
	*l = h
	return first.seq
}
