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
type dueHeap struct {
	// front has the first listPage items, and rest the others, a page at a time.
	front []dueItem
	rest  []*[listPage]dueItem
	count int
}

func (h *dueHeap) len() int       { return h.count }
func (h *dueHeap) first() dueItem { return h.front[0] }

func (h *dueHeap) at(i int) *dueItem {
	if i < len(h.front) {
		return &h.front[i]
	}
	return &h.rest[i/listPage-1][i%listPage]
}

func (h *dueHeap) push(t dueItem) {
	i := h.count
	switch {
	case i < listPage:
		h.front = append(h.front, t)
	case i/listPage > len(h.rest):
		h.rest = append(h.rest, new([listPage]dueItem))
	}
	h.count++
	for ; i > 0 && t.before(*h.at((i - 1) / 2)); i = (i - 1) / 2 {
		*h.at(i) = *h.at((i - 1) / 2)
	}
	*h.at(i) = t
}

func (h *dueHeap) pop() Seq {
	h.count--
	first, last, i := h.front[0], *h.at(h.count), 0
	for child := 1; child < h.count; child = 2*i + 1 {
		earlier := h.at(child)
		if child+1 < h.count && h.at(child+1).before(*earlier) {
			child++
			earlier = h.at(child)
		}
		if !earlier.before(last) {
			break
		}
		*h.at(i), i = *earlier, child
	}
	*h.at(i) = last
	h.front = h.front[:min(h.count, listPage)]
	switch {
	case h.count == 0 && cap(h.front) > 2*chunkSpan:
		*h = dueHeap{}
	case len(h.rest) > h.count/listPage+1: // one page is kept to spare
		h.rest = deleteAt(h.rest, len(h.rest)-1)
	}
	return first.seq
}
