package queue

import "slices"

// A group with a new filter first owes every message, so none can be lost meanwhile. The sweep
// then narrows that, oldest first, to those that match and those that it has already been sent.
// Nothing from narrowFrom on is delivered.

// beginNarrowing starts from the group's oldest message, if it has anything to be narrowed by.
func (g *group) beginNarrowing() {
	g.narrowFrom = 0
	if len(g.Filters) > 0 || g.lastOnlyTo > g.start {
		g.narrowFrom = max(g.start, 1)
	}
}

// narrow goes on until it ends or the allowance does.
func (q *queue) narrow(g *group, a *allowance) {
	if g.dispatcher != nil {
		g.dispatcher.markDue()
	}
	f := newFilter(g.Filters)
	a.spend(1)
	first := true
	for c := range q.backlog.from(g.narrowFrom) {
		n := c.number
		if !a.left() && !first {
			g.narrowFrom = n.seq(0)
			g.listedTo = max(g.listedTo, g.narrowFrom)
			return
		}
		first = false
		q.backlog.chunks.next(n + readAheadChunks).readAhead()
		owed := g.owed(c)
		kept := q.wanted(g, f, c, owed, a)
		if m := g.delivered.get(n); m != nil {
			kept = kept.or(m.sent).or(m.noted)
		}
		if kept != owed {
			q.settle(g, c, owed.without(kept))
		}
		if !kept.empty() && g.strayLister {
			q.groups.prune(n)
		}
		q.groups.list(g, n, kept)
		g.done.delete(n)
		g.listedTo = max(g.listedTo, min((n+1).seq(0), q.backlog.next))
		if !q.release(c, q.groups.unowed(c, owed.without(kept), g)).empty() {
			a.spend(removalCost)
		}
	}
	q.groups.change(g, func() {
		g.narrowFrom, g.lastOnlyTo = 0, 0
		if len(g.Filters) > 0 {
			g.listedTo, g.done = maxSeq, table[bitmap]{}
		}
	})
}

// wanted returns those of some messages that the group is for.
func (q *queue) wanted(g *group, f filter, c *chunk, slots bitmap, a *allowance) bitmap {
	a.spend(1 + len(f.patterns)/patternsPerCost)
	inChunk := func(name string) bool {
		id, found := q.findSubject([]byte(name))
		return found && q.backlog.subjects.get(id).inChunk(c.number)
	}
	if slots.empty() || f.literal() && !slices.ContainsFunc(f.patterns, inChunk) {
		return bitmap{}
	}
	a.spend(decodingCost)
	slots = q.slotsMatching(f, c, slots)
	if g.lastOnlyTo <= c.number.seq(0) {
		return slots
	}
	for e := range c.entries(slots.without(slotsFrom(c.number, g.lastOnlyTo))) {
		if !q.isLast(e.subject, c.number.seq(e.slot)) {
			slots = slots.without(only(e.slot))
		}
	}
	return slots
}
