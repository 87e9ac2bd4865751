package queue

import "maps"

// phase is what has become of a message since its latest delivery to one group.
type phase byte

const (
	inFlight phase = iota
	returned
	dead
)

// note is the log's account of one message's deliveries to one group.
type note struct {
	phase phase
	count uint32
	// time is the deadline of a message in flight, the end of a returned one's
	// back-off, or a dead one's time of death.
	time   Instant
	reason string
}

// delivered says which of a chunk's messages a group has been sent and still owes.
type delivered struct {
	// sent holds those in flight for the first time, which is nearly all of them.
	// They have no notes, and share the latest of their deadlines.
	sent     bitmap
	deadline Instant
	// noted holds those with a note, and dead those whose note says so.
	noted bitmap
	dead  bitmap
}

// group is one group's progress. It owes every kept message from start on that
// is not in done. Its maps are nil while empty.
type group struct {
	GroupDefinition
	start Seq
	// done holds what this group has confirmed and another has not.
	done      map[chunkNumber]bitmap
	delivered map[chunkNumber]delivered
	notes     map[Seq]note

	owedCount int64 // the dead too
	deadCount int64

	// The rest is not part of the replicated state.

	// floor is a seq below which nothing is pending.
	floor      Seq
	dispatcher *dispatcher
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
	if g.done != nil {
		owed = owed.without(g.done[c.number])
	}
	return owed
}

// pending returns the messages of c that the group owes and that are not dead.
func (g *group) pending(c *chunk) bitmap {
	if g.deadCount == 0 {
		return g.owed(c)
	}
	return g.owed(c).without(g.delivered[c.number].dead)
}

// note returns the note of a message, which is zero if it has none.
func (g *group) note(seq Seq) note { return g.notes[seq] }

// erase forgets the deliveries and deaths of some messages.
func (g *group) erase(n chunkNumber, slots bitmap) {
	m, found := g.delivered[n]
	if !found {
		return
	}
	for slot := range m.noted.and(slots).slots() {
		deleteKey(&g.notes, n.seq(slot))
	}
	g.deadCount -= int64(m.dead.and(slots).count())
	m.sent, m.noted, m.dead = m.sent.without(slots), m.noted.without(slots), m.dead.without(slots)
	if m.sent.empty() {
		m.deadline = 0
	}
	if m.sent.empty() && m.noted.empty() {
		deleteKey(&g.delivered, n)
	} else {
		g.delivered[n] = m
	}
}

// annotate replaces what is known of some pending messages. A note of a message
// that was never delivered, and waits for nothing, is no note.
func (g *group) annotate(n chunkNumber, slots bitmap, with note) {
	g.erase(n, slots)
	if slots.empty() || with.phase == returned && with.count == 0 {
		return
	}
	m := g.delivered[n]
	if with.phase == inFlight && with.count == 1 {
		m.sent, m.deadline = m.sent.or(slots), max(m.deadline, with.time)
	} else {
		m.noted = m.noted.or(slots)
		for slot := range slots.slots() {
			setKey(&g.notes, n.seq(slot), with)
		}
	}
	if with.phase == dead {
		m.dead = m.dead.or(slots)
		g.deadCount += int64(slots.count())
	}
	setKey(&g.delivered, n, m)
}

// clone returns a copy of the replicated state that shares nothing changeable.
func (g *group) clone() *group {
	c := *g
	c.done, c.delivered, c.notes = maps.Clone(g.done), maps.Clone(g.delivered), maps.Clone(g.notes)
	c.dispatcher = nil
	return &c
}

func (e *encoder) note(n note) {
	e.byte(byte(n.phase))
	e.number(uint64(n.count))
	e.number(uint64(n.time))
	if n.phase == dead {
		e.text(n.reason)
	}
}

func (d *decoder) note() note {
	n := note{phase: phase(d.Byte()), count: d.tally(), time: d.instant()}
	d.Require(n.phase <= dead)
	if n.phase == dead {
		n.reason = d.text()
	}
	return n
}
