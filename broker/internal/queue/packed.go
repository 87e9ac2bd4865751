package queue

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"weak"
)

// Even the summaries of cold chunks add up, so a table can pack a page into about a twentieth of the
// memory. That is no part of the replicated state, and only the table can tell.

const (
	// leastPacked is how many values a page must have to be worth packing.
	leastPacked = chunkSpan / 2
	// packStride is how many pages of each table one record packs.
	packStride = 4
)

// packedValues is a page's values, encoded.
type packedValues[Value any] struct {
	// data is as a checkpoint has it, and decode sets all of the values from it, in order.
	data   []byte
	decode func(values []Value)

	mu sync.Mutex
	// decoded lasts while anything points into it, so a value does not seem to move.
	decoded weak.Pointer[[chunkSpan]Value]
	// shares is what Occupancy has found out about a page of chunks.
	shares atomic.Pointer[[]extentShare]
}

// pageFormat is how a page's values are encoded. read uses only the page's numbers.
type pageFormat[Value any] struct {
	write func(e *encoder, values []Value)
	read  func(d *decoder, of *page[Value], values []Value)
}

// all returns the page's values, for reading.
func (p *page[Value]) all() []Value {
	if p.packed == nil {
		return p.values
	}
	return p.packed.unpack(p.present.count())
}

func (p *packedValues[Value]) unpack(count int) []Value {
	p.mu.Lock()
	defer p.mu.Unlock()
	values := p.decoded.Value()
	if values == nil {
		values = new([chunkSpan]Value)
		p.decode(values[:count])
		p.decoded = weak.Make(values)
	}
	return values[:count]
}

// packPages packs up to limit pages that have at least so many values, and whose bounds pass a test.
func packPages[Value any, Pointer bounded[Value]](t *table[Value], least, limit int, format pageFormat[Value], test func(*bounds) bool) {
	for i := 0; i < len(t.pages) && limit > 0; i++ {
		p := t.pages[i]
		if len(p.values) < least || !test(pageBounds[Value, Pointer](p)) {
			continue
		}
		t.ownPages()
		t.pages[i] = packedCopy(p, format)
		limit--
	}
}

func packedCopy[Value any](p *page[Value], format pageFormat[Value]) *page[Value] {
	var e encoder
	format.write(&e, p.values)
	c := &page[Value]{first: p.first, present: p.present, bounds: p.bounds, boundsKnown: true}
	c.packed = &packedValues[Value]{data: slices.Clone(e), decode: func(values []Value) {
		d := decoderOf(c.packed.data)
		format.read(&d, c, values)
		if err := d.finish(); err != nil {
			panic(err)
		}
	}}
	return c
}

// pack leaves all pointers to the queue's chunks invalid.
func (q *queue) pack(least, limit int) {
	packPages(&q.backlog.chunks, least, limit, chunkPages(q.log), func(b *bounds) bool { return !b.hot && !b.scheduled })
	packPages(&q.retained.chunks, least, limit, retainedPages(), func(*bounds) bool { return true })
}

// packAll is for a queue that has just been restored.
func (q *queue) packAll() { q.pack(leastPacked, math.MaxInt) }
