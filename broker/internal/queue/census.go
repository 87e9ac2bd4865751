package queue

import "slices"

const (
	// floorStride is how many chunks one Census moves a group's floor past.
	floorStride = 256
	// quickCensus is the most messages that a Census may look at and still be quick.
	quickCensus = 16 << 10
)

// Tally counts one group's messages.
type Tally struct {
	// Pending counts those that are neither confirmed nor dead. It is the sum of the next four.
	Pending                           int64
	InFlight, Ready, Delayed, Blocked int64
	Dead                              int64
	// Oldest is the earliest that a pending message which is not delayed came due, or Never.
	Oldest Instant
}

// Census counts a queue's messages as they were at one moment. Most counts are kept as they
// change, and it only copies them. Whether a pending message is delayed or blocked depends on
// the time and on the others, so Count looks at those that have a key, a delay or a back-off.
// It does that in a snapshot, while the State goes on changing.
type Census struct {
	summary    Summary
	tallies    []Tally
	activities []Activity
	chunks     table[chunk]
	// conditional counts the messages that have a key or a delay.
	conditional int64
	// unfinished has the groups whose tallies Count has to finish.
	unfinished []groupCensus
}

type groupCensus struct {
	*group
	tally *Tally
	// mayWait is false if no pending message can be delayed or blocked, and the first is the oldest.
	mayWait bool
}

// Census begins to count a queue's messages.
func (s *State) Census(queue ID) (*Census, bool) {
	summary, found := s.Summary(queue)
	if !found {
		return nil, false
	}
	q := s.queues[queue]
	c := &Census{summary: summary, tallies: make([]Tally, len(q.groups.all)), activities: make([]Activity, len(q.groups.all))}
	for i, g := range q.groups.all {
		tally := &c.tallies[i]
		*tally = Tally{Pending: g.pendingCount(), Dead: g.deadCount, Oldest: Never}
		if g.dispatcher != nil {
			tally.InFlight, c.activities[i] = int64(len(g.dispatcher.flights)), g.dispatcher.activity.load()
		}
		if tally.Pending == 0 {
			g.floor = q.backlog.next
			continue
		}
		tally.Oldest = g.raiseFloor(&q.backlog.chunks, floorStride)
		stampedAhead := tally.Oldest != Never && tally.Oldest > q.backlog.last.time.instant().Add(clockSlack)
		if mayWait := q.backlog.conditional > 0 || g.returnedCount > 0 || stampedAhead; mayWait || tally.Oldest == Never {
			c.unfinished = append(c.unfinished, groupCensus{g.snapshot(), tally, mayWait})
		}
	}
	if len(c.unfinished) > 0 {
		c.chunks, c.conditional = q.backlog.chunks.snapshot(), q.backlog.conditional
	}
	return c, true
}

// raiseFloor moves the floor toward the first pending message, past at most limit chunks.
// It returns when that message was put, or Never if it has not got there.
func (g *group) raiseFloor(chunks *table[chunk], limit int) Instant {
	for n, c := range chunks.from(max(g.floor, g.start).chunk()) {
		g.floor = max(g.floor, n.seq(0))
		if slots := g.pending(c); !slots.empty() {
			return c.first(slots).time.instant()
		}
		limit--
		if limit == 0 {
			break
		}
	}
	return Never
}

// Summary returns what is known without counting.
func (c *Census) Summary() Summary { return c.summary }

// Activities has one for each of the queue's Groups.
func (c *Census) Activities() []Activity { return c.activities }

// Quick reports whether Count has little or nothing to look at.
func (c *Census) Quick() bool { return len(c.unfinished) == 0 || c.summary.Messages <= quickCensus }

// Count returns the queue's Summary, and a Tally for each of its Groups. It uses the census up.
func (c *Census) Count(now Instant) (Summary, []Tally) {
	for _, g := range c.unfinished {
		if g.mayWait {
			g.tally.Oldest = Never
		} else {
			g.tally.Oldest = g.raiseFloor(&c.chunks, c.chunks.len())
		}
	}
	waiting := slices.DeleteFunc(c.unfinished, func(g groupCensus) bool { return !g.mayWait })
	for some := range slices.Chunk(waiting, groupsAtOnce) {
		c.countWaits(some, now)
	}
	for i := range c.tallies {
		// InFlight is the primary's count, which may be a record ahead of the log's.
		t := &c.tallies[i]
		t.Delayed = min(t.Delayed, t.Pending-t.InFlight)
		t.Blocked = min(t.Blocked, t.Pending-t.InFlight-t.Delayed)
		t.Ready = t.Pending - t.InFlight - t.Delayed - t.Blocked
	}
	return c.summary, c.tallies
}

// groupSet has a bit for each of up to groupsAtOnce groups.
type groupSet uint64

const groupsAtOnce = 64

// waitCounter is one pass over the chunks for some groups, which share the work on each key.
type waitCounter struct {
	// held has, for each key, the groups in which a pending message has had it so far.
	held heldKeys
	// pending and behind are for one chunk, by slot: the groups in which the message is
	// pending, and in which an earlier one has its key.
	pending, behind [chunkSpan]groupSet
	unpacker        unpacker
}

// countWaits counts the pending messages that cannot be delivered now. One that is both
// blocked and delayed counts as delayed.
func (c *Census) countWaits(groups []groupCensus, now Instant) {
	w, pending := &waitCounter{held: heldKeys{most: c.conditional}}, make([]bitmap, len(groups))
	floor := maxSeq
	for _, g := range groups {
		floor = min(floor, g.floor)
	}
	for n, chunk := range c.chunks.from(floor.chunk()) {
		var early bitmap
		for i, g := range groups {
			pending[i] = g.pending(chunk)
		}
		if chunk.conditional {
			early = w.lookAt(chunk, pending, now)
		}
		for i, g := range groups {
			delayed, waiting := early, pending[i]
			m := g.delivered.get(n)
			if m != nil {
				delayed, waiting = delayed.or(m.backingOff(now)), waiting.without(m.flying())
			}
			g.tally.Delayed += int64(waiting.and(delayed).count())
			if due := pending[i].without(delayed.and(waiting)); chunk.earliest.instant() < g.tally.Oldest && !due.empty() {
				g.tally.Oldest = min(g.tally.Oldest, firstDue(w.unpacker.unpack(chunk), m, due))
			}
			if chunk.conditional {
				for slot := range waiting.without(delayed).slots() {
					g.tally.Blocked += int64(w.behind[slot] >> i & 1)
				}
			}
		}
	}
}

// lookAt fills in behind for a chunk's pending messages, and returns those whose delays have not passed.
func (w *waitCounter) lookAt(c *chunk, pending []bitmap, now Instant) (early bitmap) {
	var all bitmap
	for _, slots := range pending {
		all = all.or(slots)
	}
	if all.empty() {
		return early
	}
	clear(w.pending[:])
	for i, slots := range pending {
		for slot := range slots.slots() {
			w.pending[slot] |= 1 << i
		}
	}
	entries := w.unpacker.unpack(c)
	for slot := range all.slots() {
		e := &entries[slot]
		if e.due() > now {
			early.set(slot)
		}
		w.behind[slot] = 0
		if e.key != 0 {
			w.behind[slot] = w.held.add(e.key, w.pending[slot])
		}
	}
	return early
}

// firstDue returns the earliest end of a delay or a back-off among some of a chunk's messages.
// One that had neither was due at its put. m may be nil.
func firstDue(entries *[chunkSpan]entry, m *delivered, slots bitmap) Instant {
	first := Never
	for slot := range slots.slots() {
		due := (entries[slot].time + entries[slot].delay).instant()
		if m != nil && m.returned.has(slot) {
			due = max(due, m.note(slot).time)
		}
		first = min(first, due)
	}
	return first
}

// backingOff returns the messages whose back-offs have not passed.
func (m *delivered) backingOff(now Instant) (slots bitmap) {
	for slot := range m.returned.slots() {
		if m.note(slot).time > now {
			slots.set(slot)
		}
	}
	return slots
}
