package queue

import "slices"

// delivered says which of a chunk's messages a group has been sent and still owes.
type delivered struct {
	// sent holds those in flight for the first time, which is nearly all of them.
	// They have no notes, and share the latest of their deadlines.
	sent     bitmap
	deadline Instant
	// noted holds those with a note. Of these, dead and returned hold the ones in those phases.
	noted, dead, returned bitmap
	// notes is in the order of noted. It is shared with snapshots unless its generation is the table's.
	notes      []note
	generation generation
}

// flying returns the messages that are in flight.
func (m *delivered) flying() bitmap { return m.sent.or(m.noted.without(m.dead.or(m.returned))) }

// note returns the account of a message, which is zero if there is none. m may be nil.
func (m *delivered) note(slot uint8) note {
	switch {
	case m == nil:
	case m.sent.has(slot):
		return firstDelivery(m.deadline)
	case m.noted.has(slot):
		return m.notes[m.noted.rank(slot)]
	}
	return note{}
}

// ownNotes makes the notes safe to change.
func (m *delivered) ownNotes(present generation) {
	if m.generation != present {
		m.notes, m.generation = slices.Clone(m.notes), present
	}
}

// group is one group's progress. Of the kept messages from start on, it owes those before listedTo
// that are in listed, and the later ones that are not in done. So a group with no filter keeps
// nothing for a message that it has not touched, and one with a filter nothing for one that it
// does not match.
type group struct {
	GroupDefinition
	position
	debts
	// numbering may be nil.
	numbering *numbering

	// The rest is not part of the replicated state.

	dispatcher *dispatcher
	// strayLister is set if the group may be among the listers of chunks that it lists nothing of.
	strayLister bool
}

// position is where a group stands in its queue. Feature level 1 has only start.
type position struct {
	start Seq
	// listedTo is maxSeq for a group with filters, once it has been narrowed.
	listedTo Seq
	// reached is above every message that the group has been sent or has confirmed.
	reached Seq
	// narrowFrom, if not zero, is where the group's narrowing goes on. That keeps, of the messages
	// before lastOnlyTo, only each subject's last.
	narrowFrom, lastOnlyTo Seq
	// seeks counts the group's seeks.
	seeks uint64
}

// debts is a group's account of single messages.
type debts struct {
	// done holds what this group has confirmed, and the queue keeps.
	done, listed table[bitmap]
	delivered    table[delivered]

	owedCount     int64 // the dead too
	deadCount     int64
	returnedCount int64
	// deliveredCount counts the messages in delivered.
	deliveredCount int64

	// floor is a seq below which nothing is pending. It is not part of the replicated state.
	floor Seq
}

// setKey sets a key in a map that may be nil.
func setKey[Key comparable, Value any](m *map[Key]Value, key Key, value Value) {
	if *m == nil {
		*m = map[Key]Value{}
	}
	(*m)[key] = value
}

// deleteKey deletes a key, and frees the map with its last one: maps never shrink.
func deleteKey[Key comparable, Value any](m *map[Key]Value, key Key) {
	delete(*m, key)
	if len(*m) == 0 {
		*m = nil
	}
}

// owed returns the messages of c that the group has yet to confirm.
func (g *group) owed(c *chunk) bitmap {
	owed := c.live
	if g.start > c.number.seq(0) {
		owed = owed.and(slotsFrom(c.number, g.start))
	}
	if g.listedTo > c.number.seq(0) {
		owed = owed.and(slotsFrom(c.number, g.listedTo).or(slotsIn(&g.listed, c.number)))
	}
	if g.done.len() == 0 {
		return owed
	}
	if done := g.done.get(c.number); done != nil {
		owed = owed.without(*done)
	}
	return owed
}

// nextChunk returns the first chunk from n on in which the group may owe something, or nil.
func (g *group) nextChunk(q *queue, n chunkNumber) *chunk {
	n = max(n, g.start.chunk())
	if n < g.listedTo.chunk() {
		listed, found := g.listed.nextNumber(n)
		n = g.listedTo.chunk()
		if found {
			n = listed
		}
	}
	return q.backlog.chunks.next(n)
}

// reach notes that the group has been sent, or has confirmed, some messages.
func (g *group) reach(n chunkNumber, slots bitmap) {
	if !slots.empty() {
		g.reached = max(g.reached, n.seq(slots.last())+1)
	}
}

// forgetAll drops the group's account of every message, and the primary's.
func (g *group) forgetAll() {
	g.debts = debts{}
	if g.dispatcher != nil {
		g.dispatcher.restart()
	}
}

// dead returns the dead messages of chunk n.
func (g *group) dead(n chunkNumber) bitmap {
	if m := g.delivered.get(n); m != nil {
		return m.dead
	}
	return bitmap{}
}

// pending returns the messages of c that the group owes and that are not dead.
func (g *group) pending(c *chunk) bitmap {
	if g.deadCount == 0 {
		return g.owed(c)
	}
	return g.owed(c).without(g.dead(c.number))
}

func (g *group) pendingCount() int64 { return g.owedCount - g.deadCount }

func (g *group) hasNote(seq Seq) bool {
	m := g.delivered.get(seq.chunk())
	return m != nil && m.noted.has(seq.slot())
}

// note returns the note of a message, which is zero if it has none.
func (g *group) note(seq Seq) note {
	if g.hasNote(seq) {
		return g.delivered.get(seq.chunk()).note(seq.slot())
	}
	return note{}
}

// erase forgets the deliveries and deaths of some messages.
func (g *group) erase(n chunkNumber, slots bitmap) {
	m := g.delivered.get(n)
	if m == nil || m.sent.or(m.noted).and(slots).empty() {
		return
	}
	g.deliveredCount -= int64(m.sent.or(m.noted).and(slots).count())
	g.deadCount -= int64(m.dead.and(slots).count())
	g.returnedCount -= int64(m.returned.and(slots).count())
	if m.sent.or(m.noted).without(slots).empty() {
		g.delivered.delete(n)
		return
	}
	m = g.delivered.edit(n)
	for slot := range m.noted.and(slots).slots() {
		m.ownNotes(g.delivered.generation)
		m.notes, m.noted = deleteAt(m.notes, m.noted.rank(slot)), m.noted.without(only(slot))
	}
	m.sent, m.dead, m.returned = m.sent.without(slots), m.dead.without(slots), m.returned.without(slots)
	if m.sent.empty() {
		m.deadline = 0
	}
}

// annotate replaces what is known of some pending messages, but for their last reasons.
func (g *group) annotate(n chunkNumber, slots bitmap, with note) {
	if m := g.delivered.get(n); m != nil {
		for slot := range m.noted.and(slots).slots() {
			if earlier := g.note(n.seq(slot)).reason; earlier != "" {
				g.replaceNotes(n, only(slot), with.after(earlier))
				slots = slots.without(only(slot))
			}
		}
	}
	g.replaceNotes(n, slots, with.after(""))
}

// replaceNotes keeps no note of a message that was never delivered, and waits for nothing.
func (g *group) replaceNotes(n chunkNumber, slots bitmap, with note) {
	g.erase(n, slots)
	if slots.empty() || with == (note{phase: returned}) {
		return
	}
	g.deliveredCount += int64(slots.count())
	m := g.delivered.edit(n)
	if with == firstDelivery(with.time) {
		m.sent, m.deadline = m.sent.or(slots), max(m.deadline, with.time)
		return
	}
	m.ownNotes(g.delivered.generation)
	m.notes = slices.Grow(m.notes, slots.count())
	for slot := range slots.slots() {
		m.notes = slices.Insert(m.notes, m.noted.rank(slot), with)
		m.noted.set(slot)
	}
	switch with.phase {
	case dead:
		m.dead = m.dead.or(slots)
		g.deadCount += int64(slots.count())
	case returned:
		m.returned = m.returned.or(slots)
		g.returnedCount += int64(slots.count())
	default:
	}
}

// snapshot returns a copy of the replicated state, for reading.
func (g *group) snapshot() *group {
	c := *g
	c.done, c.listed, c.delivered, c.dispatcher = g.done.snapshot(), g.listed.snapshot(), g.delivered.snapshot(), nil
	c.numbering = g.numbering.snapshot()
	return &c
}
