package queue

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/internal/wire"
)

// A checkpoint is its magic, its version, and then blocks. Each block is its
// length and its bytes, so neither side holds more than one at a time:
//
//	catalog revision, number of queues
//	for each queue:
//	    id, definition, next seq, imported, whole, the start of each group
//	    the lists of chunks, IDs and producers, and for each group of done and marks
//
// Equal states give equal bytes.
const (
	checkpointMagic   = "hfqueues"
	checkpointVersion = 1

	// blockItems is how many items of a list share a block.
	blockItems = 1024
)

// Capture is a State as it was at one moment. It is safe to use while the State
// goes on changing.
type Capture struct {
	catalog Revision
	queues  []*queue
}

// Capture copies the state, sharing the encoded entries and the remembered IDs.
func (s *State) Capture() *Capture {
	c := &Capture{catalog: s.catalog, queues: make([]*queue, 0, len(s.queues))}
	for _, q := range s.queues {
		c.queues = append(c.queues, q.clone())
	}
	slices.SortFunc(c.queues, func(a, b *queue) int { return cmp.Compare(a.id, b.id) })
	return c
}

// blockWriter gathers blocks into large writes, and keeps the first error.
type blockWriter struct {
	to      io.Writer
	block   encoder
	pending encoder
	written int64
	err     error
}

func (w *blockWriter) endBlock() {
	w.pending.bytes(w.block)
	if w.block = w.block[:0]; len(w.pending) >= 256<<10 {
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

// writeList writes a list's length in one block, and its items in as many more
// as they need.
func writeList[Item any](w *blockWriter, items []Item, write func(e *encoder, items []Item)) {
	w.block.count(len(items))
	w.endBlock()
	for some := range slices.Chunk(items, blockItems) {
		write(&w.block, some)
		w.endBlock()
	}
}

// WriteTo writes the capture as a checkpoint.
func (c *Capture) WriteTo(to io.Writer) (int64, error) {
	w := &blockWriter{to: to, pending: append(encoder(checkpointMagic), checkpointVersion)}
	w.block.number(uint64(c.catalog))
	w.block.count(len(c.queues))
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
	w.block.definition(&q.Definition)
	w.block.number(uint64(q.backlog.next))
	w.block.number(q.imported)
	w.block.flag(q.whole)
	for _, g := range q.groups {
		w.block.number(uint64(g.start))
	}
	w.endBlock()

	writeList(w, q.backlog.chunks, func(e *encoder, chunks []chunk) {
		for i := range chunks {
			e.number(uint64(chunks[i].number))
			e.bitmap(chunks[i].live)
			e.bytes(chunks[i].data)
		}
	})
	writeList(w, q.window.recent, (*encoder).remembered)
	ids := slices.SortedFunc(maps.Keys(q.producers.known), func(a, b wire.ProducerID) int { return bytes.Compare(a[:], b[:]) })
	writeList(w, ids, func(e *encoder, ids []wire.ProducerID) {
		for _, id := range ids {
			e.producer(id, q.producers.known[id])
		}
	})
	for _, g := range q.groups {
		w.group(g)
	}
}

func (e *encoder) producer(id wire.ProducerID, p producer) {
	e.raw(id[:])
	e.number(p.next)
	e.flag(p.refused)
	e.number(uint64(p.heard))
	e.count(len(p.answers))
	for _, a := range p.answers {
		e.number(a.first)
		e.bytes(a.reply)
	}
}

func (w *blockWriter) group(g *group) {
	writeList(w, slices.Sorted(maps.Keys(g.done)), func(e *encoder, numbers []chunkNumber) {
		for _, n := range numbers {
			e.number(uint64(n))
			e.bitmap(g.done[n])
		}
	})
	writeList(w, slices.Sorted(maps.Keys(g.marks)), func(e *encoder, numbers []chunkNumber) {
		for _, n := range numbers {
			m := g.marks[n]
			e.number(uint64(n))
			e.bitmap(m.sent)
			e.number(uint64(m.deadline))
			e.bitmap(m.noted)
			for slot := range m.noted.slots() {
				e.note(g.notes[n.seq(slot)])
			}
		}
	})
}
