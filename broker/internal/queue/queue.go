package queue

import (
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// queue is one queue's replicated state.
type queue struct {
	// Definition has no Groups.
	Definition
	*common
	id        ID
	backlog   backlog
	groups    groups
	window    window
	producers producers
	retained  retained
	timers    *timers
	// taken has the messages that some group has confirmed, in a queue that keeps unmatched ones.
	taken table[bitmap]
	// lastID and lastTime are those of the put that was stored last.
	lastID   MessageID
	lastTime Instant
	// unindexed has the messages from feature level 1 whose subjects are yet to be read.
	unindexed stretch
	sweepState
	// removedNames has the nameBit of each group that has been removed since level 2 began.
	removedNames uint64
	copy         CopyPhase
	// imported counts the items of a backup that have been applied, and whole is
	// set by the last of them.
	imported uint64
	whole    bool

	// The rest is not part of the replicated state.

	// alarm rings on the primary when something may have grown too old.
	alarm alarm
	// expired counts the messages that have expired under the present Primary.
	expired int64
	// fetches is the queue's part of the Primary's.
	fetches int
	readers *readers
}

// definition returns the whole Definition.
func (q *queue) definition() Definition {
	def := q.Definition
	def.Groups = slices.Grow(def.Groups, len(q.groups.all))
	for _, g := range q.groups.all {
		def.Groups = append(def.Groups, g.GroupDefinition)
	}
	return def
}

// purge removes every message, without looking at any.
func (q *queue) purge() {
	q.subjectBytes -= q.backlog.subjects.bytes
	q.backlog, q.retained, q.taken = backlog{next: q.backlog.next}, retained{}, table[bitmap]{}
	q.sweepState, q.groups.listers = sweepState{}, nil
	if q.indexing() {
		q.unindexed = stretch{}
		q.primary.watch(q, 0) // groups may have been waiting to be narrowed
	}
	for _, g := range q.groups.all {
		g.numbering.purged(q.backlog.next)
		g.forgetAll()
	}
	q.readers.purged()
	q.timers.purged()
}

// add keeps a new message, and reports whether any group owes it.
func (q *queue) add(seq Seq, m *Message, at Location) (owed bool) {
	e := entry{
		Location: at,
		time:     roundUp(m.Time),
		delay:    roundUp(m.Delay),
		key:      m.Key,
		size:     uint32(m.size()),
		extras:   extras{ttl: roundUp(m.TTL), surcharge: m.Surcharge, priority: m.Priority, marker: m.Marker, scheduled: len(m.Schedule) > 0},
	}
	if q.level > cluster.Level1 {
		if c := q.backlog.chunk(seq.chunk()); c != nil {
			q.beforeChanging(c)
		}
		e.subject = q.intern(m.Subject)
	}
	q.backlog.add(seq, &e)
	q.lastTime = m.Time
	if e.scheduled {
		q.addSchedule(seq, m)
	}
	return q.announce(seq, e.subject)
}

// announce tells the readers and the groups of a new message, and reports whether any group owes it.
func (q *queue) announce(seq Seq, subject subjectID) (owed bool) {
	q.readers.added(q, seq, subject)
	return q.offer(seq, subject)
}

// intern returns the ID for a subject that a message is about to be included in.
func (q *queue) intern(subject []byte) subjectID {
	if q.isOwn(subject) {
		return ownSubject
	}
	before := q.backlog.subjects.bytes
	id := q.backlog.subjects.intern(subject)
	q.subjectBytes += q.backlog.subjects.bytes - before
	return id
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
	n := c.number
	q.settle(g, c, slots)
	g.reach(n, slots)
	if q.KeepUnmatched {
		addSlots(&q.taken, n, slots)
	}
	gone := q.release(c, q.groups.unowed(c, slots, g))
	if kept := slots.without(gone); !kept.empty() && g.listedTo < maxSeq {
		addSlots(&g.done, n, kept.and(slotsFrom(n, g.listedTo)))
		q.raiseStart(g)
	}
	return slots.count()
}

// startStride is how many chunks one confirm moves a group's start past.
const startStride = 16

// raiseStart lets a group forget what it has confirmed before the first message that it owes.
func (q *queue) raiseStart(g *group) {
	if q.level == cluster.Level1 {
		return
	}
	if g.owedCount == 0 {
		g.start, g.done = max(g.start, q.backlog.next), table[bitmap]{}
		return
	}
	for range startStride {
		c := q.backlog.chunks.next(g.start.chunk())
		if c == nil || !g.owed(c).empty() {
			return
		}
		g.start = max(g.start, min((c.number+1).seq(0), q.backlog.next))
		g.done.delete(c.number)
	}
}

// settle does the accounts for messages that g is about to stop owing.
func (q *queue) settle(g *group, c *chunk, slots bitmap) {
	g.erase(c.number, slots)
	g.owedCount -= int64(slots.count())
	if g.listed.len() > 0 {
		q.groups.unlist(g, c.number, slots)
	}
	if d := g.dispatcher; d != nil {
		if !d.tracks(c) {
			slots = bitmap{} // spares a look at each
		}
		d.settled(c, slots)
	}
}

// evict removes live messages whoever owes them.
func (q *queue) evict(c *chunk, slots bitmap) {
	if !slots.without(q.retained.in(c.number)).empty() {
		q.settleAll(c, slots)
	}
	q.remove(c, slots)
}

// settleAll is settle for each group that owes any of the messages.
func (q *queue) settleAll(c *chunk, slots bitmap) {
	settle := func(g *group) {
		if owed := slots.and(g.owed(c)); !owed.empty() {
			q.settle(g, c, owed)
		}
	}
	for _, g := range q.groups.broad {
		settle(g)
	}
	// A group that leaves the listers gives its place to the last, which has had its turn.
	for _, g := range slices.Backward(q.groups.listers[c.number]) {
		if g.listedTo == maxSeq {
			settle(g)
		}
	}
}

// evictOne removes a kept message whoever owes it.
func (q *queue) evictOne(seq Seq) { q.evict(q.backlog.chunk(seq.chunk()), only(seq.slot())) }

// remove lets go of messages that nobody owes. It leaves c invalid.
func (q *queue) remove(c *chunk, slots bitmap) {
	if slots.empty() {
		return
	}
	c = q.beforeChanging(c)
	q.readers.removing(q, c, slots)
	q.retained.remove(c.number, slots)
	if c.scheduled {
		q.timers.removing(c.number, slots)
	}
	if slots == c.live {
		for _, g := range q.groups.broad {
			g.done.delete(c.number)
		}
		q.taken.delete(c.number)
		q.groups.setListers(c.number, nil)
	}
	before := q.backlog.subjects.bytes
	q.backlog.remove(c, slots, &q.unpacker)
	q.subjectBytes -= before - q.backlog.subjects.bytes
}

// annotate records a delivery, a return or a death of those messages that are pending.
func (q *queue) annotate(g *group, c *chunk, slots bitmap, with note) {
	slots = slots.and(g.pending(c))
	g.annotate(c.number, slots, with)
	g.reach(c.number, slots)
	if with.phase >= dead && g.dispatcher != nil {
		g.dispatcher.activity.deaths += int64(slots.count())
		g.dispatcher.settled(c, slots)
	}
}

// snapshot returns a copy of the replicated state. It can be read, but not applied to.
func (q *queue) snapshot() *queue {
	c := q.view()
	c.window, c.producers, c.taken = q.window.snapshot(), q.producers.clone(), q.taken.snapshot()
	c.lastID, c.lastTime, c.imported, c.whole = q.lastID, q.lastTime, q.imported, q.whole
	c.timers = q.timers.snapshot()
	c.sweepState, c.rollups, c.removedNames = q.sweepState, slices.Clone(q.rollups), q.removedNames
	c.copy = q.copy
	for _, g := range q.groups.all {
		c.groups.all = append(c.groups.all, g.snapshot())
	}
	return c
}
