package queue

import (
	"maps"
	"slices"
)

// Definition returns a queue's definition, as far as the log has it.
func (s *State) Definition(queue ID) (Definition, bool) {
	if q := s.queues[queue]; q != nil {
		return q.Definition, true
	}
	return Definition{}, false
}

// Revisions returns the revision of each queue's definition.
func (s *State) Revisions() map[ID]Revision {
	revisions := make(map[ID]Revision, len(s.queues))
	for id, q := range s.queues {
		revisions[id] = q.Revision
	}
	return revisions
}

// Summary is what can be said of a queue without looking through its messages.
type Summary struct {
	Definition
	Messages, Bytes int64
	LastSeq         Seq
	// Whole is set once the last item of a backup has been imported.
	Whole bool
	// Tallies is in the order of Groups.
	Tallies []Tally
}

// Tally counts one group's messages.
type Tally struct {
	// Pending counts those that are neither confirmed nor dead.
	Pending  int64
	InFlight int64
	Dead     int64
	// Oldest is when the first pending message was put, or Never.
	Oldest Instant
	// Only a Census fills in these three. With InFlight, they add up to Pending.
	Ready, Delayed, Blocked int64
}

// Summary describes a queue.
func (s *State) Summary(queue ID) (Summary, bool) {
	q := s.queues[queue]
	if q == nil {
		return Summary{}, false
	}
	summary := Summary{
		Definition: q.Definition, Messages: q.backlog.messages, Bytes: q.backlog.bytes,
		LastSeq: q.backlog.next - 1, Whole: q.whole, Tallies: make([]Tally, len(q.groups)),
	}
	for i, g := range q.groups {
		summary.Tallies[i] = Tally{Pending: g.owedCount - g.deadCount, Dead: g.deadCount, Oldest: q.oldestPending(g)}
		if g.dispatcher != nil {
			summary.Tallies[i].InFlight = int64(len(g.dispatcher.flights))
		}
	}
	return summary, true
}

func (q *queue) oldestPending(g *group) Instant {
	if g.owedCount == g.deadCount {
		return Never
	}
	chunks := q.backlog.from(max(g.floor, g.start))
	for i := range chunks {
		c := &chunks[i]
		if slots := g.pending(c); !slots.empty() {
			g.floor = c.number.seq(0)
			return c.first(slots).time.instant()
		}
	}
	return Never
}

// Census is a copy of a queue, from which to count why its messages wait. That
// takes a look at each one with a key or a delay, which Apply need not wait for.
type Census struct {
	summary Summary
	chunks  []chunk
	groups  []*dispatcher
}

// Census copies what is needed to count a queue's messages.
func (s *State) Census(queue ID) (*Census, bool) {
	summary, found := s.Summary(queue)
	if !found {
		return nil, false
	}
	q := s.queues[queue]
	census := &Census{summary: summary, chunks: slices.Clone(q.backlog.chunks)}
	for _, g := range q.groups {
		d := &dispatcher{group: g.clone()}
		if g.dispatcher != nil {
			d.flights, d.tries = maps.Clone(g.dispatcher.flights), maps.Clone(g.dispatcher.tries)
		}
		census.groups = append(census.groups, d)
	}
	return census, true
}

// Count returns the queue's Summary, with full tallies.
func (c *Census) Count(now Instant) Summary {
	for i, d := range c.groups {
		tally := &c.summary.Tallies[i]
		tally.Delayed, tally.Blocked = d.waits(c.chunks, now)
		tally.Ready = tally.Pending - tally.InFlight - tally.Delayed - tally.Blocked
	}
	return c.summary
}

// waits counts the pending messages that cannot be delivered now. One that is
// both blocked and delayed counts as delayed.
func (d *dispatcher) waits(chunks []chunk, now Instant) (delayed, blocked int64) {
	returned := map[chunkNumber]bool{}
	for seq := range d.tries {
		returned[seq.chunk()] = true
	}
	held := map[Key]struct{}{}
	for i := range chunks {
		c := &chunks[i]
		if !c.conditional && !returned[c.number] && d.group.delivered[c.number].noted.empty() {
			continue
		}
		for e := range c.entries(d.group.pending(c)) {
			seq := c.number.seq(e.slot)
			_, behind := held[e.key]
			if e.key != 0 {
				held[e.key] = struct{}{}
			}
			switch _, flying := d.flights[seq]; {
			case flying:
			case max(e.due(), d.history(seq).until) > now:
				delayed++
			case behind:
				blocked++
			}
		}
	}
	return delayed, blocked
}

// Listed is a message in a list.
type Listed struct {
	Ref
	// Size counts the body and the headers.
	Size int
	// Count is how often it has been delivered to the group, and Reason why it is dead.
	Count  uint32
	Reason string
}

// Filter chooses the messages of a list.
type Filter struct {
	// Group is empty for all kept messages, or else narrows them to its pending ones.
	Group string `json:"group,omitempty"`
	// Dead lists the group's dead messages instead.
	Dead  bool `json:"dead,omitempty"`
	From  Seq  `json:"from,omitempty"`
	Limit int  `json:"limit"`
}

// List returns some of a queue's messages in order.
func (s *State) List(queue ID, filter Filter) (list []Listed, err error) {
	q := s.queues[queue]
	if q == nil {
		return nil, ErrNoQueue
	}
	g := &group{} // owes everything
	if filter.Group != "" {
		g = q.groupNamed(filter.Group)
		if g == nil {
			return nil, ErrNoGroup
		}
	}
	chunks := q.backlog.from(filter.From)
	for i := 0; i < len(chunks) && len(list) < filter.Limit; i++ {
		c := &chunks[i]
		slots, m := g.pending(c), g.delivered[c.number]
		if filter.Dead {
			slots = m.dead
		}
		slots = slots.and(slotsFrom(c.number, filter.From))
		if slots.empty() {
			continue
		}
		for e := range c.entries(slots) {
			seq := c.number.seq(e.slot)
			n := g.noteOf(seq, m)
			list = append(list, Listed{Ref{e.Location, queue, seq}, int(e.size), n.count, n.reason})
		}
	}
	return list[:min(len(list), filter.Limit)], nil
}

// noteOf returns the account of a message given what was delivered of its chunk.
func (g *group) noteOf(seq Seq, m delivered) note {
	if m.sent.has(seq.slot()) {
		return note{phase: inFlight, count: 1, time: m.deadline}
	}
	return g.notes[seq]
}
