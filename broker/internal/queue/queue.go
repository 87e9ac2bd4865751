package queue

import "slices"

// queue is one queue's replicated state.
type queue struct {
	Definition
	id        ID
	backlog   backlog
	groups    []*group
	window    window
	producers producers
	// imported counts the items of a backup that have been applied, and whole is
	// set by the last of them.
	imported uint64
	whole    bool
	// sweepFrom is where the sweep goes on, or zero if there is none.
	sweepFrom Seq

	// The rest is not part of the replicated state.

	unpacker *unpacker
	// alarm rings on the primary when something may have grown too old.
	alarm alarm
	// expired counts the messages that have expired under the present Primary.
	expired int64
}

func (q *queue) group(id GroupID) *group {
	for _, g := range q.groups {
		if g.ID == id {
			return g
		}
	}
	return nil
}

func (q *queue) groupNamed(name string) *group {
	for _, g := range q.groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// redefine takes on a newer definition, and returns the groups that it removes.
// What only they owed is left to a sweep.
func (q *queue) redefine(def Definition) (removed []*group) {
	groups := make([]*group, len(def.Groups))
	for i, gd := range def.Groups {
		g := q.group(gd.ID)
		switch {
		case g != nil:
		case gd.FromNow:
			g = &group{start: q.backlog.next}
		default:
			g = &group{owedCount: q.backlog.messages}
		}
		g.GroupDefinition = gd
		groups[i] = g
	}
	for _, g := range q.groups {
		if !slices.Contains(groups, g) {
			removed = append(removed, g)
		}
	}
	if len(removed) > 0 || len(q.groups) == 0 {
		q.sweepFrom = 1
	}
	q.Definition, q.groups = def, groups
	return removed
}

// purge removes every message, without looking at any.
func (q *queue) purge() {
	q.backlog, q.sweepFrom = backlog{next: q.backlog.next}, 0
	for _, g := range q.groups {
		*g = group{GroupDefinition: g.GroupDefinition, start: g.start, dispatcher: g.dispatcher}
		if d := g.dispatcher; d != nil {
			d.flights, d.tries, d.holdings = nil, nil, nil
			d.rewind()
		}
	}
}

// add keeps a new message, which every group then owes.
func (q *queue) add(seq Seq, m *Message, at Location) {
	q.backlog.add(seq, entry{
		Location: at,
		time:     roundUp(m.Time),
		delay:    roundUp(m.Delay),
		key:      m.Key,
		size:     uint32(m.size()),
	})
	for _, g := range q.groups {
		g.owedCount++
		if d := g.dispatcher; d != nil && len(d.waiting) > 0 {
			d.markDue()
		}
	}
}

// refusal says why the queue's limits leave no room for a message, or Done.
func (q *queue) refusal(m *Message) Outcome {
	switch {
	case q.MaxMessages > 0 && q.backlog.messages >= q.MaxMessages:
		return TooManyMessages
	case q.MaxBytes > 0 && q.backlog.bytes+int64(m.size()) > q.MaxBytes:
		return TooManyBytes
	}
	return Done
}

// confirm ends what a group owes of some messages, and returns how many it owed.
func (q *queue) confirm(g *group, c *chunk, slots bitmap) int {
	slots = slots.and(g.owed(c))
	if slots.empty() {
		return 0
	}
	if d := g.dispatcher; d != nil {
		d.activity.confirms += int64(slots.count())
	}
	q.settle(g, c, slots)
	free := q.unowed(c, slots, g)
	if kept := slots.without(free); !kept.empty() {
		done := g.done.edit(c.number)
		*done = done.or(kept)
	}
	q.remove(c, free)
	return slots.count()
}

// unowed returns those of some messages that no group, one aside, still owes.
func (q *queue) unowed(c *chunk, slots bitmap, aside *group) bitmap {
	for _, g := range q.groups {
		if g != aside && !slots.empty() {
			slots = slots.without(g.owed(c))
		}
	}
	return slots
}

// settle does the accounts for messages that g is about to stop owing.
func (q *queue) settle(g *group, c *chunk, slots bitmap) {
	g.erase(c.number, slots)
	g.owedCount -= int64(slots.count())
	if d := g.dispatcher; d != nil {
		if !d.tracks(c) {
			slots = bitmap{} // spares a look at each
		}
		d.settled(c, slots)
	}
}

// evict removes messages whoever owes them.
func (q *queue) evict(c *chunk, slots bitmap) {
	for _, g := range q.groups {
		if owed := slots.and(g.owed(c)); !owed.empty() {
			q.settle(g, c, owed)
		}
	}
	q.remove(c, slots)
}

// remove lets go of messages that nobody owes. It leaves c invalid.
func (q *queue) remove(c *chunk, slots bitmap) {
	if slots.empty() {
		return
	}
	if slots == c.live {
		for _, g := range q.groups {
			g.done.delete(c.number)
		}
	}
	q.backlog.remove(c, slots, q.unpacker)
}

// annotate records a delivery, a return or a death of those messages that are pending.
func (q *queue) annotate(g *group, c *chunk, slots bitmap, with note) {
	slots = slots.and(g.pending(c))
	g.annotate(c.number, slots, with)
	if with.phase >= dead && g.dispatcher != nil {
		g.dispatcher.activity.deaths += int64(slots.count())
		g.dispatcher.settled(c, slots)
	}
}

// snapshot returns a copy of the replicated state. It can be read, but not applied to.
func (q *queue) snapshot() *queue {
	c := &queue{
		Definition: q.Definition,
		id:         q.id,
		backlog:    q.backlog.snapshot(),
		window:     q.window.snapshot(),
		producers:  q.producers.clone(),
		imported:   q.imported,
		whole:      q.whole,
		sweepFrom:  q.sweepFrom,
	}
	for _, g := range q.groups {
		c.groups = append(c.groups, g.snapshot())
	}
	return c
}
