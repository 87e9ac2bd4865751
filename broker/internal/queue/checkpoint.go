package queue

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// A checkpoint is its magic, its version, and then blocks. Each block is its
// length and its bytes, so neither side holds more than one at a time:
//
//	catalog revision, number of queues, feature level
//	for each queue:
//	    id, definition, next seq, imported, whole, the start of each group
//	    the queue's lists
//	    for each group, its lists
//
// A list is a block with its tag and its length, and then blocks of items. An empty
// list is left out, and a block with the tag zero follows the last. So a later level
// adds state as a list with a new tag, or as a field at the end of a heading, and
// every earlier checkpoint is still in this format.
//
// A state at level 1 is written as version 1, which has no feature level and no tags:
// every list is there, in the order of the tags. Equal states give equal bytes.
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
)

// A group's lists.
const (
	listDone listTag = iota + 1
	listDelivered
)

// Capture is a State as it was at one moment. It is safe to use while the State
// goes on changing.
type Capture struct {
	level   cluster.Level
	catalog Revision
	queues  []*queue
}

// Capture copies the state, sharing the encoded entries and the remembered IDs.
func (s *State) Capture() *Capture {
	c := &Capture{level: s.level, catalog: s.catalog, queues: make([]*queue, 0, len(s.queues))}
	for _, q := range s.queues {
		c.queues = append(c.queues, q.clone())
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

func writeList[Item any](w *blockWriter, tag listTag, items []Item, write func(e *encoder, items []Item)) {
	if w.level > cluster.Level1 {
		if len(items) == 0 {
			return
		}
		w.block.byte(byte(tag))
	}
	w.block.count(len(items))
	w.endBlock()
	for some := range slices.Chunk(items, blockItems) {
		write(&w.block, some)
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
	w.block.definition(w.level, &q.Definition)
	w.block.number(uint64(q.backlog.next))
	w.block.number(q.imported)
	w.block.flag(q.whole)
	for _, g := range q.groups {
		w.block.number(uint64(g.start))
	}
	w.endBlock()

	writeList(w, listChunks, q.backlog.chunks, func(e *encoder, chunks []chunk) {
		for i := range chunks {
			e.number(uint64(chunks[i].number))
			e.bitmap(chunks[i].live)
			e.bytes(chunks[i].data)
		}
	})
	writeList(w, listIDs, q.window.recent, (*encoder).remembered)
	ids := slices.SortedFunc(maps.Keys(q.producers.known), func(a, b ProducerID) int { return bytes.Compare(a[:], b[:]) })
	writeList(w, listProducers, ids, func(e *encoder, ids []ProducerID) {
		for _, id := range ids {
			e.producer(w.level, id, q.producers.known[id])
		}
	})
	w.endLists()
	for _, g := range q.groups {
		w.group(g)
	}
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
	writeList(w, listDone, slices.Sorted(maps.Keys(g.done)), func(e *encoder, numbers []chunkNumber) {
		for _, n := range numbers {
			e.number(uint64(n))
			e.bitmap(g.done[n])
		}
	})
	writeList(w, listDelivered, slices.Sorted(maps.Keys(g.delivered)), func(e *encoder, numbers []chunkNumber) {
		for _, n := range numbers {
			m := g.delivered[n]
			e.number(uint64(n))
			e.bitmap(m.sent)
			e.number(uint64(m.deadline))
			e.bitmap(m.noted)
			for slot := range m.noted.slots() {
				e.note(g.notes[n.seq(slot)])
			}
		}
	})
	w.endLists()
}
