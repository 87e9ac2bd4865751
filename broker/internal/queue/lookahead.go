package queue

// lookahead finds the messages with a priority that lie ahead of the cursor, and lines up those
// alone. It has a cursor for each priority, which passes over whatever has none of that priority.
// A dispatcher has none while its queue has no priorities.
type lookahead struct {
	cursors [MaxPriority + 1]Seq
	// linedUp has the messages ahead of the dispatcher's cursor that it is to pass over.
	linedUp table[bitmap]
	keySearch
}

// rankShift leaves room in an Instant for a Priority.
const rankShift = 59

// rank orders a line: by priority, and then by when the messages came due.
func rank(priority Priority, due Instant) Instant {
	return due>>(63-rankShift) - Instant(priority)<<rankShift
}

// priority is for an item whose time is a rank.
func (t dueItem) priority() Priority { return Priority(-(t.at >> rankShift)) }

// lookFurther lines up more messages, unless the first of the fresh line is known to be the next
// that should go. It reports whether it did anything.
func (d *dispatcher) lookFurther(now Instant) bool {
	line := &d.ready[fresh]
	if d.ahead == nil {
		if d.queue.backlog.urgent == 0 {
			return line.len() == 0 && d.scan(now)
		}
		d.ahead = &lookahead{}
	}
	first := dueItem{seq: maxSeq}
	if line.len() > 0 {
		first = line.first()
	}
	if d.ahead.searching() && d.ahead.patience > 0 {
		d.searchChunk(now)
		return true
	}
	for p := MaxPriority; p > 0 && !d.ahead.searching(); p-- {
		switch from := max(d.ahead.cursors[p], d.cursor); {
		case p < first.priority(), p == first.priority() && first.seq < from:
			return false
		case from < d.horizon() && d.scanFor(p, from, now):
			return true
		}
	}
	return first.priority() == 0 && first.seq >= d.cursor && d.scan(now)
}

// scanFor moves the cursor of one priority past the next chunk that has it, if there is one.
func (d *dispatcher) scanFor(p Priority, from Seq, now Instant) bool {
	c := d.nextWith(p, from)
	if c == nil {
		return false
	}
	if next := d.group.nextChunk(d.queue, d.cursor.chunk()); next.number == c.number {
		return d.scan(now) // no earlier message can have one of its keys
	}
	d.lineUpAhead(c, p, now)
	if d.ahead.searching() {
		// A search costs by how far it goes, so a longer one is shared by more keys.
		for range min(int(c.number-d.cursor.chunk())/searchShare, searchShare) {
			if c = d.nextWith(p, d.ahead.cursors[p]); c != nil {
				d.lineUpAhead(c, p, now)
			}
		}
	}
	return true
}

// nextWith returns the first chunk from a seq on that may have a message of the priority for the
// group. If there is none, the priority's cursor has come to the end.
func (d *dispatcher) nextWith(p Priority, from Seq) *chunk {
	if c := d.nextOwed(from); c != nil {
		c = d.queue.backlog.nextWith(c.number, func(b *bounds) bool { return b.priorities&(1<<p) != 0 })
		if c != nil && c.number.seq(0) < d.horizon() {
			return c
		}
	}
	d.ahead.cursors[p] = max(from, d.horizon())
	return nil
}

// lineUpAhead lines up c's messages of one priority. Those with a key are left to a search.
func (d *dispatcher) lineUpAhead(c *chunk, p Priority, now Instant) {
	a, end := d.ahead, min((c.number+1).seq(0), d.horizon())
	slots := d.notLinedUp(c, end).and(slotsFrom(c.number, a.cursors[p]))
	a.cursors[p] = end
	d.primary.effort--
	if slots.empty() {
		return
	}
	d.primary.effort -= unpackEffort
	var found bitmap
	entries := d.unpack(c)
	for slot := range slots.slots() {
		switch e := &entries[slot]; {
		case e.priority != p:
		case e.key != 0:
			a.want(e.key, d.cursor, end, now)
		default:
			found.set(slot)
		}
	}
	addSlots(&a.linedUp, c.number, found)
	d.lineUp(c, found, now)
}

// isLinedUp reports whether the cursor, or the lookahead, has dealt with a message.
func (d *dispatcher) isLinedUp(seq Seq) bool {
	return seq < d.cursor || d.ahead != nil && slotsIn(&d.ahead.linedUp, seq.chunk()).has(seq.slot())
}

// forget is for messages that the cursor has passed, or need not. It may be called on nil.
func (a *lookahead) forget(n chunkNumber, slots bitmap) {
	if a == nil {
		return
	}
	switch linedUp := slotsIn(&a.linedUp, n); {
	case linedUp.and(slots).empty():
	case linedUp.without(slots).empty():
		a.linedUp.delete(n)
	default:
		*a.linedUp.edit(n) = linedUp.without(slots)
	}
}
