package queue

// When every copy of an index record is damaged, an operator's recovery gives it up. Its messages
// can then no longer be found. Each has a placeholder for an entry, which names the index record as
// its place, so it is abandoned like any message whose own record was given up.

// placeholders encodes entries for a cold chunk's live messages. They expire when its first would have.
func (c *chunk) placeholders() []byte {
	var data encoder
	var last entry
	for slot := range c.live.slots() {
		e := entry{Location: Location{Address: c.cold.address}, time: c.earliest, slot: slot}
		if c.expires != maxMillis {
			e.ttl = max(c.expires-c.earliest, 1)
		}
		data.entry(&last, &e)
		last = e
	}
	return data
}

// mayHaveSubject is true of a placeholder, whose subject is not known.
func (c *chunk) mayHaveSubject(e *entry, id subjectID) bool {
	return e.subject == id || c.isPlaceholder(e)
}

func (c *chunk) isPlaceholder(e *entry) bool { return c.cold != nil && e.Address == c.cold.address }

// beforeChanging comes before a change to a chunk, and returns the chunk. If its index record was
// given up, nothing says what its messages counted for, so the whole backlog is counted again.
func (q *queue) beforeChanging(c *chunk) *chunk {
	if c.cold == nil || !c.isPlaceholder(&q.unpacker.unpack(c)[c.live.first()]) {
		return c
	}
	n, before := c.number, q.backlog.subjects.bytes
	q.backlog.recount()
	q.subjectBytes -= before - q.backlog.subjects.bytes
	return q.backlog.chunk(n)
}

// recount makes the chunks that were given up hot, with their placeholders, and reads all the others.
func (b *backlog) recount() {
	b.messages, b.bytes, b.stored, b.conditional, b.urgent = 0, 0, 0, 0, 0
	var named []subjectID
	for id := range b.subjects.named.from(0) {
		named = append(named, subjectID(id))
	}
	for _, id := range named {
		*b.subjects.edit(id) = subject{name: b.subjects.get(id).name}
	}
	b.subjects.own = subject{}
	for c := range b.from(0) {
		if c.cold != nil && c.isPlaceholder(new(c.first(c.live))) {
			c = b.chunks.edit(c.number)
			c.data, c.cold, c.encoded = c.placeholders(), nil, uint16(c.live.count())
			c.summarize()
		}
		for e := range c.entries(c.live) {
			b.count(e, 1)
			b.subjects.include(e.subject, c.number.seq(e.slot), true)
		}
		if c.number == b.next.chunk() && c.cold == nil {
			b.last = c.lastEntry()
		}
	}
	for _, id := range named {
		if b.subjects.get(id).count == 0 {
			b.subjects.free(id)
		}
	}
}
