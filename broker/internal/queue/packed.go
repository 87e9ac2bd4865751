package queue

import (
	"math"
	"slices"
	"sync"
	"weak"
)

// Even the summaries of cold chunks add up, so a table can pack a page into about a tenth of the
// memory. That is no part of the replicated state, and only the table can tell.

const (
	// leastPacked is how many values a page must have to be worth packing.
	leastPacked = chunkSpan / 2
	// packStride is how many pages of each table one record packs.
	packStride = 4
)

// packedValues is a page's values, encoded.
type packedValues[Value any] struct {
	// decode sets all of the values, in order.
	decode func(values []Value)

	mu sync.Mutex
	// decoded lasts while anything points into it, so a value does not seem to move.
	decoded weak.Pointer[[chunkSpan]Value]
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

// each is from(0) for a pass over a whole table, which leaves no garbage. A value is valid until the next.
func (t *table[Value]) each(yield func(chunkNumber, *Value) bool) {
	var scratch []Value
	for _, p := range t.pages {
		values := p.values
		if p.packed != nil {
			if scratch == nil {
				scratch = make([]Value, chunkSpan)
			}
			values = scratch[:p.present.count()]
			p.packed.decode(values)
		}
		for slot := range p.present.slots() {
			if !yield(p.first+chunkNumber(slot), &values[0]) {
				return
			}
			values = values[1:]
		}
	}
}

// packPages packs up to limit pages that have at least so many values. encode returns the function
// that decodes a page, or nil if it cannot be packed.
func packPages[Value any, Pointer bounded[Value]](t *table[Value], least, limit int, encode func(*page[Value]) func([]Value)) {
	for i := 0; i < len(t.pages) && limit > 0; i++ {
		p := t.pages[i]
		if len(p.values) < least {
			continue
		}
		bounds := *pageBounds[Value, Pointer](p)
		if decode := encode(p); decode != nil {
			t.ownPages()
			t.pages[i] = &page[Value]{first: p.first, present: p.present, packed: &packedValues[Value]{decode: decode}, bounds: bounds, boundsKnown: true}
			limit--
		}
	}
}

// pack leaves all pointers to the queue's chunks invalid.
func (q *queue) pack(least, limit int) {
	log := q.log
	packPages(&q.backlog.chunks, least, limit, func(p *page[chunk]) func([]chunk) {
		if p.bounds.hot || p.bounds.scheduled {
			return nil
		}
		return packChunks(p, log)
	})
	packPages(&q.retained.chunks, least, limit, packRetained)
}

// packAll is for a queue that has just been restored.
func (q *queue) packAll() { q.pack(leastPacked, math.MaxInt) }

func packChunks(p *page[chunk], log IndexLog) func([]chunk) {
	var e encoder
	last := new(chunk)
	for i := range p.values {
		c := &p.values[i]
		e.number(uint64(c.number - last.number))
		e.bitmap(c.live)
		e.summary(last, c)
		last = c
	}
	data := slices.Clone(e)
	return func(chunks []chunk) {
		d, last := decoderOf(data), new(chunk)
		for i := range chunks {
			chunks[i] = chunk{number: last.number + chunkNumber(d.Uvarint()), live: d.bitmap()}
			d.summary(log, last, &chunks[i])
			last = &chunks[i]
		}
		if err := d.finish(); err != nil {
			panic(err)
		}
	}
}

func packRetained(p *page[retainedChunk]) func([]retainedChunk) {
	var e encoder
	var last millis
	for _, r := range p.values {
		e.bitmap(r.slots)
		e.signed(int64(r.earliest - last))
		last = r.earliest
	}
	data := slices.Clone(e)
	return func(chunks []retainedChunk) {
		d, last := decoderOf(data), millis(0)
		for i := range chunks {
			chunks[i] = retainedChunk{d.bitmap(), last + millis(d.Varint())}
			last = chunks[i].earliest
		}
	}
}
