package queue

// expireWithMarkers removes expired messages one by one, and notes each that was its subject's last.
func (q *queue) expireWithMarkers(c *chunk, old bitmap) {
	n := c.number
	for slot := range old.slots() {
		e := q.unpacker.unpack(q.backlog.chunk(n))[slot]
		name, last := q.subjectName(e.subject), q.countOf(e.subject) == 1
		q.evictOne(n.seq(slot))
		if last && !e.marker {
			q.subjectExpired(name, &e)
		}
	}
}

// subjectExpired hears that a subject's last message has expired.
func (*queue) subjectExpired(string, *entry) {}
