package queue

import (
	"slices"
	"time"
)

// Export gives out one queue of a Capture, item by item.
type Export struct {
	Definition
	Messages, Bytes int64

	queue *queue
	// next is the first chunk that has not been listed.
	next    chunkNumber
	ordinal uint64
	ahead   []Piece
	// timers has those that have not been listed.
	timers []timer
	// begun and ended say which of the first and the last items have been listed.
	begun, ended bool
}

// Exports returns an Export of each queue, less those that are being restored.
// It uses the capture up.
func (c *Capture) Exports() (exports []*Export) {
	for _, q := range c.queues {
		if !q.Restoring {
			exports = append(exports, &Export{Definition: q.definition(), Messages: q.backlog.messages, Bytes: q.backlog.bytes, queue: q})
		}
	}
	return exports
}

// Piece is an item, less the message that it may need from the log.
type Piece struct {
	// Ref is zero unless the item is a message.
	Ref
	// Size is what the message counts toward the Export's Bytes, or else a bound on the item's size.
	Size int
	item item
	// delay is the message's, which a release may have shortened since its put.
	delay time.Duration
}

// Append appends the item. A message's Piece needs the message at its Location.
func (p *Piece) Append(buffer []byte, m Message) []byte {
	e, it := encoder(buffer), p.item
	it.message, it.message.Delay = m, min(m.Delay, p.delay)
	e.item(&it)
	return e
}

// Ahead returns some of the next pieces, or none after the last.
func (x *Export) Ahead() []Piece {
	if len(x.ahead) > 0 || x.ended {
		return x.ahead
	}
	q := x.queue
	if !x.begun {
		x.begin()
	}
	switch c := q.backlog.chunks.next(x.next); {
	case c != nil:
		x.chunk(c)
		x.next = c.number + 1
	case q.window.len() > 0:
		ids := q.window.take(idsPerItem)
		x.add(Piece{Size: len(ids) * 36, item: item{kind: itemIDs, ids: ids}})
	case len(x.timers) > 0:
		some := x.timers[:min(len(x.timers), chunkSpan)]
		for _, t := range some {
			x.add(Piece{Size: t.size(), item: item{kind: itemTimer, timer: t}})
		}
		x.timers = x.timers[len(some):]
	default:
		x.end()
	}
	return x.ahead
}

// Advance passes the first n of the pieces that Ahead returned.
func (x *Export) Advance(n int) { x.ahead = x.ahead[n:] }

func (x *Export) add(p Piece) {
	x.ordinal++
	p.item.ordinal = x.ordinal
	x.ahead = append(x.ahead, p)
}

// begin lists the positions that feature level 1 could not say by what the groups have confirmed,
// and how far their numbered deliveries have got.
func (x *Export) begin() {
	x.begun, x.timers = true, slices.Collect(x.queue.timers.all)
	x.queue.groups.index()
	for _, g := range x.queue.groups.all {
		if x.hasPosition(g) {
			x.add(Piece{Size: len(g.Name) + 80, item: item{kind: itemPosition, group: g.Name, position: g.position}})
		}
		if g.numbering != nil && g.numbering.Number > 0 {
			x.add(Piece{Size: len(g.Name) + 90, item: item{kind: itemTotals, group: g.Name, totals: g.numbering.totals}})
		}
	}
}

func (x *Export) end() {
	q := x.queue
	for _, r := range q.rollups {
		x.add(Piece{Size: len(r.subject) + 24, item: item{kind: itemRollup, seq: r.before, subject: r.subject}})
	}
	if q.copy != NoCopy {
		x.add(Piece{item: item{kind: itemCopy, copy: q.copy}})
	}
	x.add(Piece{item: item{kind: itemEnd, seq: q.backlog.next}})
	x.ended = true
}

func (x *Export) hasPosition(g *group) bool {
	return x.Retain != 0 || x.KeepUnmatched || g.listedTo != 0 || g.narrowFrom != 0 || g.start > x.queue.backlog.next
}

// chunk lists a chunk's messages, and then each group's part in them.
func (x *Export) chunk(c *chunk) {
	q, n := x.queue, c.number
	x.ahead = slices.Grow(x.ahead, c.live.count())
	for e := range c.entries(c.live) {
		seq := n.seq(e.slot)
		x.add(Piece{Ref: Ref{e.Location, q.id, seq}, Size: int(e.charge()), item: item{kind: itemMessage, seq: seq}, delay: time.Duration(e.delay.instant())})
	}
	if q.KeepUnmatched {
		x.slots(itemTaken, "", n, slotsIn(&q.taken, n).or(q.retained.in(n)).and(c.live))
	}
	for _, g := range q.groups.listers[n] {
		x.slots(itemListed, g.Name, n, slotsIn(&g.listed, n))
		if g.listedTo == maxSeq {
			x.notes(g, c)
		}
	}
	for _, g := range q.groups.broad {
		done := c.live.without(g.owed(c))
		if x.hasPosition(g) {
			done = done.and(slotsFrom(n, max(g.start, g.listedTo)))
		}
		x.slots(itemDone, g.Name, n, done)
		x.notes(g, c)
	}
}

func (x *Export) slots(kind itemKind, group string, n chunkNumber, slots bitmap) {
	if !slots.empty() {
		x.add(Piece{Size: len(group) + 40, item: item{kind: kind, group: group, seq: n.seq(0), slots: slots}})
	}
}

// notes lists what a group has been sent of a chunk. A delivery in flight cannot be confirmed in
// another cluster, so it counts as returned.
func (x *Export) notes(g *group, c *chunk) {
	m := g.delivered.get(c.number)
	if m == nil {
		return
	}
	sent := m.sent.or(m.noted)
	// The narrowing that is still to come keeps these only if they have a delivery that counts.
	var unmatched bitmap
	if g.narrowFrom != 0 && c.number >= g.narrowFrom.chunk() {
		unmatched = sent.without(x.queue.slotsMatching(newFilter(g.Filters), c, sent))
	}
	for slot := range sent.slots() {
		n := m.note(slot)
		if n.phase == inFlight {
			// The delivery that the backup cuts short does not count.
			n = note{phase: returned, charges: n.undone()}
		}
		if unmatched.has(slot) && n.own() == 0 {
			n.charges = charges{count: 1}
		}
		x.add(Piece{Size: len(g.Name) + len(n.reason), item: item{kind: itemNote, group: g.Name, seq: c.number.seq(slot), note: n}})
	}
}
