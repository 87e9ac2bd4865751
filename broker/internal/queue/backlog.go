package queue

import (
	"iter"
	"math"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

const noFrame cluster.Index = math.MaxUint64

// chunk holds the entries of one stretch of sequence numbers. A copy of a chunk
// stays true for ever, because data is only ever appended to or replaced.
type chunk struct {
	number chunkNumber
	data   []byte
	// live holds the messages that are still kept. It is never empty.
	live bitmap
	// oldest is the lowest frame of a live message, and earliest the lowest time.
	oldest   cluster.Index
	earliest millis
	// encoded counts the entries in data, live or not.
	encoded uint16
	// conditional is set if any entry has a key or a delay.
	conditional bool
}

// entries yields the wanted entries in order. Each is valid until the next.
func (c *chunk) entries(wanted bitmap) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		var e entry
		for d := decoderOf(c.data); d.More(); {
			d.entry(&e)
			if wanted.has(e.slot) && !yield(&e) {
				return
			}
		}
	}
}

// unpacker keeps the chunk that was last looked into decoded, since work on a
// queue stays in one chunk for a while. It goes on from where it stopped when
// the chunk has grown.
type unpacker struct {
	// data is the part of a chunk's data that has been decoded.
	data    []byte
	last    entry
	entries [chunkSpan]entry
}

// unpack returns c's entries by slot, valid until the next call.
func (u *unpacker) unpack(c *chunk) *[chunkSpan]entry {
	if len(u.data) == 0 || &u.data[0] != &c.data[0] || len(u.data) > len(c.data) {
		u.data, u.last = nil, entry{}
	}
	for d := decoderOf(c.data[len(u.data):]); d.More(); {
		d.entry(&u.last)
		u.entries[u.last.slot] = u.last
	}
	u.data = c.data
	return &u.entries
}

// backlog is one queue's kept messages.
type backlog struct {
	chunks table[chunk]
	// last is the newest chunk's final entry, which the next is encoded against.
	last entry
	next Seq

	messages int64
	bytes    int64
	// stored is how much of the log the messages' records take.
	stored int64
	// conditional counts the messages that have a key or a delay.
	conditional int64
}

// chunk returns chunk n for reading, or nil. It is valid until the backlog changes.
func (b *backlog) chunk(n chunkNumber) *chunk { return b.chunks.get(n) }

// from yields the chunks that may hold seq or later messages. Messages may be removed meanwhile.
func (b *backlog) from(seq Seq) iter.Seq[*chunk] {
	return func(yield func(*chunk) bool) {
		for c := b.chunks.next(seq.chunk()); c != nil; {
			n := c.number
			if !yield(c) {
				return
			}
			c = b.chunks.next(n + 1)
		}
	}
}

// add keeps a message at seq, which is at least b.next.
func (b *backlog) add(seq Seq, e entry) {
	e.slot = seq.slot()
	c := b.chunks.edit(seq.chunk())
	if c.encoded == 0 {
		*c, b.last = chunk{number: seq.chunk(), oldest: noFrame, earliest: maxMillis}, entry{}
		if previous := (b.next - 1).chunk(); previous != c.number && b.chunk(previous) != nil {
			full := b.chunks.edit(previous)
			full.data = slices.Clone(full.data) // gives back the room to grow
		}
	}
	(*encoder)(&c.data).entry(&b.last, &e)
	c.live.set(e.slot)
	c.encoded++
	c.include(&e)
	b.last, b.next = e, seq+1
	b.count(&e, 1)
}

func (c *chunk) include(live *entry) {
	c.oldest, c.earliest = min(c.oldest, live.Frame), min(c.earliest, live.time)
	c.conditional = c.conditional || live.key != 0 || live.delay != 0
}

func (b *backlog) count(e *entry, sign int64) {
	b.messages += sign
	b.bytes += sign * int64(e.size)
	b.stored += sign * e.stored()
	if e.key != 0 || e.delay != 0 {
		b.conditional += sign
	}
}

// remove lets go of some live messages of c.
func (b *backlog) remove(c *chunk, slots bitmap, u *unpacker) {
	entries := u.unpack(c)
	heldLowest := false
	for slot := range slots.slots() {
		b.count(&entries[slot], -1)
		heldLowest = heldLowest || entries[slot].Frame == c.oldest || entries[slot].time == c.earliest
	}
	if slots == c.live {
		b.chunks.delete(c.number)
		return
	}
	c = b.chunks.edit(c.number)
	c.live = c.live.without(slots)
	switch live := c.live.count(); {
	case c.encoded >= 16 && live*8 <= int(c.encoded):
		b.repack(c.number, u) // so that a few live messages do not keep all of the chunk's entries
	case heldLowest:
		oldest, earliest := c.oldest, c.earliest
		c.oldest, c.earliest = noFrame, maxMillis
		for slot := range c.live.slots() {
			c.oldest, c.earliest = min(c.oldest, entries[slot].Frame), min(c.earliest, entries[slot].time)
			if c.oldest == oldest && c.earliest == earliest {
				break
			}
		}
	}
}

// repack encodes chunk n's live entries afresh from u, which holds that chunk.
func (b *backlog) repack(n chunkNumber, u *unpacker) {
	c := b.chunks.edit(n)
	live := c.live.count()
	data := make(encoder, 0, len(c.data)*live/int(c.encoded)+32)
	c.oldest, c.earliest, c.conditional, c.encoded = noFrame, maxMillis, false, uint16(live)
	last := &entry{}
	for slot := range c.live.slots() {
		e := &u.entries[slot]
		data.entry(last, e)
		c.include(e)
		last = e
	}
	c.data = data
	u.data, u.last = c.data, *last
	if n == b.next.chunk() {
		b.last = *last
	}
}

// oldestFrame returns the lowest frame that holds a kept message, or noFrame.
func (b *backlog) oldestFrame() cluster.Index {
	oldest := noFrame
	for _, p := range b.chunks.pages {
		oldest = min(oldest, noted(p).oldest)
	}
	return oldest
}

// earliest returns the lowest time of a kept message, or maxMillis.
func (b *backlog) earliest() millis {
	earliest := maxMillis
	for _, p := range b.chunks.pages {
		earliest = min(earliest, noted(p).earliest)
	}
	return earliest
}

// nextWith returns the first chunk from n on whose earliest time is old, or nil.
func (b *backlog) nextWith(n chunkNumber, isOld func(millis) bool) *chunk {
	first, _ := b.chunks.search(n)
	for _, p := range b.chunks.pages[first:] {
		if !isOld(noted(p).earliest) {
			continue
		}
		for i := range p.values {
			if c := &p.values[i]; c.number >= n && isOld(c.earliest) {
				return c
			}
		}
	}
	return nil
}

// noted returns a page with its notes right. It looks at the chunks only if they have changed.
func noted(p *page[chunk]) *page[chunk] {
	if p.oldest == 0 {
		p.oldest, p.earliest = noFrame, maxMillis
		for i := range p.values {
			p.oldest, p.earliest = min(p.oldest, p.values[i].oldest), min(p.earliest, p.values[i].earliest)
		}
	}
	return p
}

// snapshot returns a copy for reading.
func (b *backlog) snapshot() backlog {
	c := *b
	c.chunks = b.chunks.snapshot()
	return c
}

// first returns the entry of the lowest of some live slots of c.
func (c *chunk) first(slots bitmap) (first entry) {
	for e := range c.entries(slots) {
		return *e
	}
	return first
}
