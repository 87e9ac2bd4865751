package queue

// maxOwedMarkers is how many markers a queue may owe before its expiry waits for them. It is
// applied with the records, so changing it changes the meaning of a log.
const maxOwedMarkers = 100_000

func (t *timers) owesManyMarkers() bool { return t != nil && len(t.markers) >= maxOwedMarkers }

// expireWithMarkers removes expired messages. The queue then owes a marker to each subject that has
// lost its last, unless that was a marker itself.
func (q *queue) expireWithMarkers(c *chunk, old bitmap) {
	entries, going := q.unpacker.unpack(c), map[subjectID]int64{}
	for slot := range old.slots() {
		e := &entries[slot]
		going[e.subject]++
		if going[e.subject] == q.countOf(e.subject) && !e.marker && q.copy != Copying {
			t := q.needTimers()
			t.markers = append(t.markers, q.subjectName(e.subject))
		}
	}
	q.evict(c, old)
	q.rearm()
}
