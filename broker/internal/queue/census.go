package queue

import (
	"math"
	"slices"
)

const (
	// floorStride is how many chunks one Census moves a group's floor past, and censusStride
	// about how many for all groups together.
	floorStride  = 256
	censusStride = 16 * floorStride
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
	groupCount int
	queue      *queue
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

// GroupChoice chooses some of a queue's groups. The zero value chooses all.
type GroupChoice struct {
	// Names, if not nil, chooses those of these that exist.
	Names []string `json:"names,omitzero"`
	// After and Limit choose a page, in order of name.
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
}

// of returns the chosen groups in order of name, for reading.
func (choice GroupChoice) of(q *queue) (chosen []*group) {
	if choice.Names == nil {
		first, _ := q.groups.search(choice.After + "\x00")
		chosen = q.groups.all[first:]
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(choice.Names))) {
		if g := q.groupNamed(name); g != nil && name > choice.After {
			chosen = append(chosen, g)
		}
	}
	if choice.Limit > 0 {
		return chosen[:min(len(chosen), choice.Limit)]
	}
	return chosen
}

// Census begins to count a queue's messages.
func (s *State) Census(queue ID) (*Census, bool) { return s.CensusOf(queue, GroupChoice{}) }

// CensusOf is Census for some of the groups, and costs by those. Its Summary has no others.
func (s *State) CensusOf(queue ID, choice GroupChoice) (*Census, bool) {
	summary, found := s.Extent(queue)
	if !found {
		return nil, false
	}
	q := s.queues[queue]
	groups, stride := choice.of(q), censusStride
	c := &Census{summary: summary, tallies: make([]Tally, len(groups)), activities: make([]Activity, len(groups)), groupCount: len(q.groups.all)}
	c.summary.Groups = slices.Grow(c.summary.Groups, len(groups))
	for i, g := range groups {
		c.summary.Groups = append(c.summary.Groups, g.GroupDefinition)
		tally := &c.tallies[i]
		*tally = Tally{Pending: g.pendingCount(), Dead: g.deadCount, Oldest: Never}
		if g.dispatcher != nil {
			tally.InFlight, c.activities[i] = int64(len(g.dispatcher.flights)), g.dispatcher.activity.load()
		}
		if tally.Pending == 0 {
			g.floor = q.backlog.next
			continue
		}
		first, passed := g.raiseFloor(q, min(max(stride, 1), floorStride))
		stride -= passed
		var stamp Instant
		switch {
		case first == nil:
		case first.cached() == nil:
			tally.Oldest = first.timeOf(g.floor)
			stamp = tally.Oldest
		default: // Count reads the time
			stamp = first.latest.instant()
		}
		stampedAhead := stamp > q.backlog.last.time.instant().Add(clockSlack)
		if mayWait := q.backlog.conditional > 0 || g.returnedCount > 0 || stampedAhead; mayWait || tally.Oldest == Never {
			c.unfinished = append(c.unfinished, groupCensus{g.snapshot(), tally, mayWait})
		}
	}
	if len(c.unfinished) > 0 {
		c.queue, c.conditional = q.chunksOnly(), q.backlog.conditional
	}
	return c, true
}

// chunksOnly returns a snapshot of the chunks, in a queue that has nothing else.
func (q *queue) chunksOnly() *queue {
	return &queue{backlog: backlog{chunks: q.backlog.chunks.snapshot()}}
}

// raiseFloor moves the floor toward the first pending message, past at most limit chunks.
// It returns that message's chunk, or nil if it has not got there, and how many it has passed.
func (g *group) raiseFloor(q *queue, limit int) (first *chunk, passed int) {
	for c := g.nextChunk(q, g.floor.chunk()); c != nil && passed < limit; c = g.nextChunk(q, c.number+1) {
		if slots := g.pending(c); !slots.empty() {
			g.floor = c.number.seq(slots.first())
			return c, passed
		}
		g.floor = max(g.floor, c.number.seq(0))
		if passed++; passed == limit {
			g.floor = min((c.number + 1).seq(0), max(q.backlog.next, g.floor))
		}
	}
	return nil, passed
}

// timeOf returns when a live message was put, or Never if c is nil.
func (c *chunk) timeOf(seq Seq) Instant {
	if c == nil {
		return Never
	}
	return c.first(only(seq.slot())).time.instant()
}

// Summary returns what is known without counting.
func (c *Census) Summary() Summary { return c.summary }

// Activities has one for each of the queue's Groups.
func (c *Census) Activities() []Activity { return c.activities }

// Quick reports whether Count has little or nothing to look at.
func (c *Census) Quick() bool {
	passes := (len(c.unfinished) + groupsAtOnce - 1) / groupsAtOnce
	return int64(passes)*c.summary.Messages <= quickCensus
}

// GroupCount counts all of the queue's groups, chosen or not.
func (c *Census) GroupCount() int { return c.groupCount }

// Count returns the queue's Summary, and a Tally for each of its Groups. It uses the census up.
func (c *Census) Count(now Instant) (Summary, []Tally) {
	for _, g := range c.unfinished {
		if g.mayWait {
			g.tally.Oldest = Never
		} else {
			first, _ := g.raiseFloor(c.queue, math.MaxInt)
			g.tally.Oldest = first.timeOf(g.floor)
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
	w := &waitCounter{held: heldKeys{most: c.conditional}}
	pending, holders, next := make([]bitmap, len(groups)), make([]bitmap, len(groups)), make([]*chunk, len(groups))
	for i, g := range groups {
		from := g.floor.chunk()
		if delivered, found := g.delivered.nextNumber(0); found && g.HoldOnDead {
			from = min(from, delivered)
		}
		next[i] = g.nextChunk(c.queue, from)
	}
	for chunk := earliestOf(next); chunk != nil; chunk = earliestOf(next) {
		var early bitmap
		n := chunk.number
		for i, g := range groups {
			pending[i], holders[i] = bitmap{}, bitmap{}
			if next[i] == chunk {
				pending[i], holders[i], next[i] = g.pending(chunk), g.keyHolders(chunk), g.nextChunk(c.queue, n+1)
			}
		}
		if chunk.conditional {
			early = w.lookAt(chunk, holders, now)
		}
		for i, g := range groups {
			if pending[i].empty() {
				continue
			}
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

// earliestOf returns the chunk with the lowest number, or nil if all are nil.
func earliestOf(chunks []*chunk) (earliest *chunk) {
	for _, c := range chunks {
		if c != nil && (earliest == nil || c.number < earliest.number) {
			earliest = c
		}
	}
	return earliest
}

// lookAt fills in behind for the groups' keyHolders in a chunk, and returns those whose delays have not passed.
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
