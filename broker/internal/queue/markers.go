package queue

// maxOwedMarkers is how many markers a queue may owe before its expiry waits for them. It is
// applied with the records, so changing it changes the meaning of a log.
const maxOwedMarkers = 100_000

func (t *timers) owesManyMarkers() bool { return t != nil && len(t.markers) >= maxOwedMarkers }

// expireWithMarkers removes expired messages one by one. The queue then owes a marker to each subject
// that has lost its last, unless that was a marker itself.
func (q *queue) expireWithMarkers(c *chunk, old bitmap) {
	n := c.number
	for slot := range old.slots() {
		e := q.entryAt(n.seq(slot))
		name, owed := q.subjectName(e.subject), q.countOf(e.subject) == 1 && !e.marker && q.copy != Copying
		q.evictOne(n.seq(slot))
		if owed {
			t := q.needTimers()
			t.markers = append(t.markers, name)
		}
	}
	q.rearm()
}
