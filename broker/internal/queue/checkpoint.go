package queue

import (
	"bytes"
	"cmp"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// A checkpoint is its magic, its version, and then blocks. Each block is its
// length and its bytes, so neither side holds more than one at a time:
//
//	catalog revision, number of queues, feature level
//	for each queue:
//	    id, definition, next seq, imported, whole, the position of each group,
//	        last ID:16, last time, what is not indexed, where the sweep goes on, removed names, copy phase
//	    the queue's lists
//	    for each group, its lists
//
// A queue's lists are its chunks, remembered IDs, producers, subjects, retained messages, messages
// that a group has taken, unfinished roll-ups, timers, and totals if any chunk is cold. A group's are what
// it has confirmed, lists and has been sent, and the totals and numbers of its numbered deliveries.
//
// A list is a block with its tag and its length, and then blocks of items; those of chunks and of retained
// messages are pages. An empty list is left out, and a block with the tag zero follows the last. So a later level
// adds state as a list with a new tag, or as a field at the end of a heading, and
// every earlier checkpoint is still in this format.
//
// A state at level 1 is written as version 1, which has no feature level and no tags:
// each of that level's lists is there, in the order of the tags. A position is then only a start, and
// nothing follows those. Chunks are listed one by one. Equal states give equal bytes.
const (
	checkpointMagic   = "hfqueues"
	checkpointVersion = 2

	// blockItems is how many items of a list share a block.
	blockItems = 1024
)

type listTag byte

const endOfLists listTag = 0

// A queue's lists.
const (
	listChunks listTag = iota + 1
	listIDs
	listProducers
	listSubjects
	listRetained
	listTaken
	listRollups
	listTimers
	listColdTotals
)

// A group's lists.
const (
	listDone listTag = iota + 1
	listListed
	listDelivered
	listTotals
	listNumbers
)

// The lists that feature level 1 has.
var (
	level1QueueLists = []listTag{listChunks, listIDs, listProducers}
	level1GroupLists = []listTag{listDone, listDelivered}
)

// Capture is a State as it was at one moment. It is safe to use while the State
// goes on changing.
type Capture struct {
	level   cluster.Level
	catalog Revision
	queues  []*queue
}

// Capture shares the messages, the groups' progress and the remembered IDs with the state.
func (s *State) Capture() *Capture {
	c := &Capture{level: s.level, catalog: s.catalog, queues: make([]*queue, 0, len(s.queues))}
	for _, q := range s.queues {
		c.queues = append(c.queues, q.snapshot())
	}
	slices.SortFunc(c.queues, func(a, b *queue) int { return cmp.Compare(a.id, b.id) })
	return c
}

// blockWriter gathers blocks into large writes, and keeps the first error.
type blockWriter struct {
	to      io.Writer
	level   cluster.Level
	block   encoder
	pending encoder
	written int64
	err     error
}

func (w *blockWriter) endBlock() {
	w.pending.bytes(w.block)
	w.block = w.block[:0]
	if len(w.pending) >= 256<<10 {
		w.flush()
	}
}

func (w *blockWriter) flush() {
	if w.err == nil {
		var n int
		n, w.err = w.to.Write(w.pending)
		w.written += int64(n)
	}
	w.pending = w.pending[:0]
}

func (w *blockWriter) endLists() {
	if w.level > cluster.Level1 {
		w.block.byte(byte(endOfLists))
		w.endBlock()
	}
}

func (w *blockWriter) beginList(tag listTag, count int) {
	if w.level > cluster.Level1 {
		if count == 0 {
			return
		}
		w.block.byte(byte(tag))
	}
	w.block.count(count)
	w.endBlock()
}

func writeList[Item any](w *blockWriter, tag listTag, count int, items iter.Seq[Item], write func(e *encoder, items []Item)) {
	w.beginList(tag, count)
	if count == 0 {
		return
	}
	some := make([]Item, 0, min(count, blockItems))
	for item := range items {
		some, count = append(some, item), count-1
		if len(some) == blockItems || count == 0 {
			write(&w.block, some)
			w.endBlock()
			some = some[:0]
		}
	}
}

// writeTable writes a list in which each item starts with its chunk's number.
func writeTable[Value any](w *blockWriter, tag listTag, t *table[Value], write func(e *encoder, value *Value)) {
	type item struct {
		number chunkNumber
		value  Value
	}
	items := func(yield func(item) bool) {
		for n, value := range t.from(0) {
			if !yield(item{n, *value}) {
				return
			}
		}
	}
	writeList(w, tag, t.len(), items, func(e *encoder, items []item) {
		for i := range items {
			e.number(uint64(items[i].number))
			write(e, &items[i].value)
		}
	})
}

// writePages writes a list with a block for each of a table's pages: its first number, which numbers
// it has, and their values. A page that has not changed since it was packed is only copied.
func writePages[Value any](w *blockWriter, tag listTag, t *table[Value], format pageFormat[Value]) {
	w.beginList(tag, t.len())
	for _, p := range t.pages {
		w.block.number(uint64(p.first))
		w.block.bitmap(p.present)
		if p.packed != nil {
			w.block.raw(p.packed.data)
		} else {
			format.write(&w.block, p.values)
		}
		w.endBlock()
	}
}

// WriteTo writes the capture as a checkpoint.
func (c *Capture) WriteTo(to io.Writer) (int64, error) {
	w := &blockWriter{to: to, level: c.level, pending: encoder(checkpointMagic)}
	w.block.number(uint64(c.catalog))
	w.block.count(len(c.queues))
	if c.level == cluster.Level1 {
		w.pending.byte(level1Checkpoint)
	} else {
		w.pending.byte(checkpointVersion)
		w.block.number(uint64(c.level))
	}
	w.endBlock()
	for _, q := range c.queues {
		if w.err == nil {
			w.queue(q)
		}
	}
	w.flush()
	return w.written, w.err
}

func (w *blockWriter) queue(q *queue) {
	w.block.number(uint64(q.id))
	w.block.definition(w.level, new(q.definition()))
	w.block.number(uint64(q.backlog.next))
	w.block.number(q.imported)
	w.block.flag(q.whole)
	for _, g := range q.groups.all {
		w.block.position(w.level, &g.position)
	}
	if w.level > cluster.Level1 {
		w.block.raw(q.lastID[:])
		w.block.number(uint64(q.lastTime))
		w.block.seq(q.unindexed.from)
		w.block.seq(q.unindexed.to)
		w.block.seq(q.sweepFrom)
		w.block.number(uint64(q.trimFrom))
		w.block.number(q.removedNames)
		w.block.number(uint64(q.copy))
	}
	w.endBlock()

	if w.level > cluster.Level1 {
		writePages(w, listChunks, &q.backlog.chunks, chunkPages(nil))
	} else {
		writeTable(w, listChunks, &q.backlog.chunks, (*encoder).level1Chunk)
	}
	writeList(w, listIDs, q.window.len(), q.window.all(), (*encoder).remembered)
	ids := slices.SortedFunc(maps.Keys(q.producers.known), func(a, b ProducerID) int { return bytes.Compare(a[:], b[:]) })
	writeList(w, listProducers, len(ids), slices.Values(ids), func(e *encoder, ids []ProducerID) {
		for _, id := range ids {
			e.producer(w.level, id, q.producers.known[id])
		}
	})
	if w.level > cluster.Level1 {
		w.level2Lists(q)
	}
	if q.backlog.anyCold() {
		writeList(w, listColdTotals, 1, slices.Values([]*backlog{&q.backlog}), func(e *encoder, one []*backlog) { e.coldTotals(one[0]) })
	}
	w.endLists()
	for _, g := range q.groups.all {
		w.group(g)
	}
}

func (w *blockWriter) level2Lists(q *queue) {
	writeTable(w, listSubjects, &q.backlog.subjects.named, func(e *encoder, s *subject) {
		e.text(s.name)
		e.places(s)
	})
	writePages(w, listRetained, &q.retained.chunks, retainedPages())
	writeSlots(w, listTaken, &q.taken)
	writeList(w, listRollups, len(q.rollups), slices.Values(q.rollups), func(e *encoder, rollups []rollup) {
		for _, r := range rollups {
			e.text(r.subject)
			e.seq(r.before)
		}
	})
	writeList(w, listTimers, q.timers.len(), q.timers.all, (*encoder).timers)
}

func writeSlots(w *blockWriter, tag listTag, t *table[bitmap]) {
	writeTable(w, tag, t, func(e *encoder, slots *bitmap) { e.bitmap(*slots) })
}

func (e *encoder) position(level cluster.Level, p *position) {
	e.seq(p.start)
	if level == cluster.Level1 {
		return
	}
	e.seq(p.listedTo)
	e.seq(p.reached)
	e.seq(p.narrowFrom)
	e.seq(p.lastOnlyTo)
	e.number(p.seeks)
}

func (e *encoder) producer(level cluster.Level, id ProducerID, p producer) {
	e.raw(id[:])
	e.number(p.next)
	e.flag(p.refused)
	e.number(uint64(p.heard))
	e.count(len(p.recent))
	for _, past := range p.recent {
		e.number(past.first)
		if level == cluster.Level1 {
			e.level1Runs(past.runs)
		} else {
			e.runs(past.runs)
		}
	}
}

func (w *blockWriter) group(g *group) {
	writeSlots(w, listDone, &g.done)
	if w.level > cluster.Level1 {
		writeSlots(w, listListed, &g.listed)
	}
	writeTable(w, listDelivered, &g.delivered, func(e *encoder, m *delivered) {
		e.bitmap(m.sent)
		e.number(uint64(m.deadline))
		e.bitmap(m.noted)
		for _, n := range m.notes {
			e.wholeNote(n)
		}
	})
	w.numbering(g.numbering)
	w.endLists()
}
