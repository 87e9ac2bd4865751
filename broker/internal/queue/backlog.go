package queue

import (
	"cmp"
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
	// oldest is the lowest frame of a live message.
	oldest cluster.Index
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
	chunks []chunk // by rising number
	// last is the newest chunk's final entry, which the next is encoded against.
	last entry
	next Seq

	messages int64
	bytes    int64
	// stored is how much of the log the messages' records take.
	stored int64
}

// search returns the place of the first chunk whose number is at least n.
func (b *backlog) search(n chunkNumber) (int, bool) {
	if len(b.chunks) == 0 {
		return 0, false
	}
	if guess := n - b.chunks[0].number; guess < chunkNumber(len(b.chunks)) && b.chunks[guess].number == n {
		return int(guess), true
	}
	return slices.BinarySearchFunc(b.chunks, n, func(c chunk, n chunkNumber) int { return cmp.Compare(c.number, n) })
}

// chunk returns chunk n, or nil. It is valid until the backlog changes.
func (b *backlog) chunk(n chunkNumber) *chunk {
	if i, found := b.search(n); found {
		return &b.chunks[i]
	}
	return nil
}

// from returns the chunks that may hold seq or later messages.
func (b *backlog) from(seq Seq) []chunk {
	i, _ := b.search(seq.chunk())
	return b.chunks[i:]
}

// add keeps a message at seq, which is at least b.next.
func (b *backlog) add(seq Seq, e entry) {
	e.slot = seq.slot()
	n := len(b.chunks)
	if n == 0 || b.chunks[n-1].number != seq.chunk() {
		if n > 0 {
			b.chunks[n-1].data = slices.Clone(b.chunks[n-1].data) // gives back the room to grow
		}
		b.chunks = append(b.chunks, chunk{number: seq.chunk(), oldest: noFrame})
		b.last = entry{}
	}
	c := &b.chunks[len(b.chunks)-1]
	(*encoder)(&c.data).entry(&b.last, &e)
	c.live.set(e.slot)
	c.encoded++
	c.include(&e)
	b.last, b.next = e, seq+1
	b.count(&e, 1)
}

func (c *chunk) include(live *entry) {
	c.oldest = min(c.oldest, live.Frame)
	c.conditional = c.conditional || live.key != 0 || live.delay != 0
}

func (b *backlog) count(e *entry, sign int64) {
	b.messages += sign
	b.bytes += sign * int64(e.size)
	b.stored += sign * e.stored()
}

// remove lets go of some live messages of c.
func (b *backlog) remove(c *chunk, slots bitmap, u *unpacker) {
	entries := u.unpack(c)
	heldOldest := false
	for slot := range slots.slots() {
		b.count(&entries[slot], -1)
		heldOldest = heldOldest || entries[slot].Frame == c.oldest
	}
	c.live = c.live.without(slots)
	switch live := c.live.count(); {
	case live == 0:
		b.discard(c.number)
	case c.encoded >= 16 && live*8 <= int(c.encoded):
		b.repack(c, u) // so that a few live messages do not keep all of the chunk's entries
	case heldOldest:
		was := c.oldest
		c.oldest = noFrame
		for slot := range c.live.slots() {
			c.oldest = min(c.oldest, entries[slot].Frame)
			if c.oldest == was {
				break
			}
		}
	}
}

// repack encodes c's live entries afresh from u, which holds c.
func (b *backlog) repack(c *chunk, u *unpacker) {
	live := c.live.count()
	data := make(encoder, 0, len(c.data)*live/int(c.encoded)+32)
	c.oldest, c.conditional, c.encoded = noFrame, false, uint16(live)
	last := &entry{}
	for slot := range c.live.slots() {
		e := &u.entries[slot]
		data.entry(last, e)
		c.include(e)
		last = e
	}
	c.data = data
	u.data, u.last = c.data, *last
	if c == &b.chunks[len(b.chunks)-1] {
		b.last = *last
	}
}

// discard takes out a chunk by moving whichever side of it is shorter. A chunk
// that becomes the newest this way is never added to, as seqs only rise.
func (b *backlog) discard(n chunkNumber) {
	i, _ := b.search(n)
	if i < len(b.chunks)/2 {
		copy(b.chunks[1:], b.chunks[:i])
		b.chunks[0] = chunk{}
		b.chunks = b.chunks[1:]
	} else {
		b.chunks = slices.Delete(b.chunks, i, i+1)
	}
	if len(b.chunks) <= cap(b.chunks)/4 && cap(b.chunks) > 4 {
		b.chunks = append([]chunk(nil), b.chunks...)
	}
}

// oldestFrame returns the lowest frame that holds a kept message, or noFrame.
func (b *backlog) oldestFrame() cluster.Index {
	oldest := noFrame
	for i := range b.chunks {
		oldest = min(oldest, b.chunks[i].oldest)
	}
	return oldest
}

// first returns the entry of the lowest of some live slots of c.
func (c *chunk) first(slots bitmap) (first entry) {
	for e := range c.entries(slots) {
		return *e
	}
	return first
}
