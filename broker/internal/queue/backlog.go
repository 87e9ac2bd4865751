package queue

import (
	"iter"
	"slices"
)

// chunk holds the entries of one stretch of sequence numbers. A copy of a chunk
// stays true for ever, because data is only ever appended to or replaced.
type chunk struct {
	number chunkNumber
	// data has the entries, unless cold says where they are.
	data []byte
	cold *indexRecord
	// live holds the messages that are still kept. It is never empty.
	live bitmap
	// bounds covers the live messages.
	bounds
	// encoded counts the entries, live or not.
	encoded uint16
	// conditional is set if any entry has a key or a delay.
	conditional bool
	// extended is set if any entry may have extras.
	extended bool
}

// entries yields the wanted entries in order. Each is valid until the next.
func (c *chunk) entries(wanted bitmap) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		var e entry
		for d := decoderOf(c.encoding()); d.More(); {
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
	// cold and number say which chunk that is, if it is a cold one.
	cold   *indexRecord
	number chunkNumber
}

// holds reports whether u has decoded c, or the start of it.
func (u *unpacker) holds(c *chunk) bool {
	if c.cold != nil {
		return c.cold == u.cold && c.number == u.number
	}
	return u.began(c.data)
}

func (u *unpacker) began(data []byte) bool {
	return len(u.data) > 0 && &u.data[0] == &data[0] && len(u.data) <= len(data)
}

// unpack returns c's entries by slot, valid until the next call.
func (u *unpacker) unpack(c *chunk) *[chunkSpan]entry {
	if c.cold != nil && u.holds(c) {
		return &u.entries
	}
	data := c.encoding()
	if !u.began(data) {
		u.data, u.last = nil, entry{}
	}
	for d := decoderOf(data[len(u.data):]); d.More(); {
		d.entry(&u.last)
		u.entries[u.last.slot] = u.last
	}
	u.data, u.cold, u.number = data, c.cold, c.number
	return &u.entries
}

// backlog is one queue's kept messages.
type backlog struct {
	chunks   table[chunk]
	subjects subjects
	// last is the newest chunk's final entry, which the next is encoded against.
	last entry
	next Seq

	messages int64
	bytes    int64
	// stored is how much of the log the messages' records take.
	stored int64
	// conditional counts the messages that have a key or a delay.
	conditional int64
	// urgent counts those that have a priority.
	urgent int64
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
func (b *backlog) add(seq Seq, e *entry) {
	c := b.chunks.edit(seq.chunk())
	if c.cold != nil {
		b.warm(c)
	}
	if c.encoded == 0 {
		*c, b.last = chunk{number: seq.chunk(), bounds: noBounds}, entry{}
		if previous := (b.next - 1).chunk(); previous != c.number && b.chunk(previous) != nil {
			full := b.chunks.edit(previous)
			full.data = slices.Clone(full.data) // gives back the room to grow
		}
	}
	b.append(c, seq, e)
}

// append is add, given the message's chunk, which is hot and ready to be changed.
func (b *backlog) append(c *chunk, seq Seq, e *entry) {
	e.slot = seq.slot()
	(*encoder)(&c.data).entry(&b.last, e)
	c.live.set(e.slot)
	c.encoded++
	c.include(e)
	b.last, b.next = *e, seq+1
	b.count(e, 1)
	b.subjects.include(e.subject, seq, true)
}

func (c *chunk) include(live *entry) {
	c.cover(live)
	c.conditional = c.conditional || live.key != 0 || live.delay != 0
	c.extended = c.extended || live.extended
}

func (b *backlog) count(e *entry, sign int64) {
	b.messages += sign
	b.bytes += sign * e.charge()
	b.stored += sign * e.stored()
	if e.key != 0 || e.delay != 0 {
		b.conditional += sign
	}
	if e.priority > 0 {
		b.urgent += sign
	}
}

// remove lets go of some live messages of c.
func (b *backlog) remove(c *chunk, slots bitmap, u *unpacker) {
	if c.extended && slots.count() == 1 && !u.holds(c) && b.removeInner(c, slots) {
		return
	}
	entries, heldBound := u.unpack(c), false
	for slot := range slots.slots() {
		e := &entries[slot]
		b.count(e, -1)
		heldBound = heldBound || c.restsOn(e)
	}
	b.subjects.excludeAll(c, slots, entries)
	if slots == c.live {
		b.chunks.next(c.number + readAheadChunks).readAhead()
		b.chunks.delete(c.number)
		return
	}
	c = b.chunks.edit(c.number)
	c.live = c.live.without(slots)
	switch {
	case c.mostlyDead(c.live.count()):
		b.repack(c.number, u)
	case heldBound:
		before := c.bounds
		c.bounds = noBounds
		c.cover(&entries[c.live.last()])
		for slot := range c.live.slots() {
			if c.bounds == before {
				break
			}
			c.cover(&entries[slot])
		}
	}
}

// removeInner removes one message, unless that needs the other entries of its chunk. A put that
// replaces a key's value removes one from anywhere in the queue, and this decodes only half as much.
func (b *backlog) removeInner(c *chunk, slot bitmap) (removed bool) {
	if slot == c.live || c.mostlyDead(c.live.count()-1) {
		return false
	}
	e := c.first(slot)
	if c.restsOn(&e) || b.subjects.get(e.subject).chunks != nil {
		return false
	}
	b.count(&e, -1)
	b.subjects.exclude(e.subject, c.number, slot, false)
	c = b.chunks.edit(c.number)
	c.live = c.live.without(slot)
	return true
}

// mostlyDead reports whether so few live messages are not worth keeping all of the chunk's entries for.
func (c *chunk) mostlyDead(live int) bool { return c.encoded >= 16 && live*8 <= int(c.encoded) }

// repack encodes chunk n's live entries afresh from u, which holds that chunk.
func (b *backlog) repack(n chunkNumber, u *unpacker) {
	c := b.chunks.edit(n)
	live := c.live.count()
	data := make(encoder, 0, len(u.data)*live/int(c.encoded)+32)
	c.bounds, c.conditional, c.extended, c.encoded = noBounds, false, false, uint16(live)
	last := &entry{}
	for slot := range c.live.slots() {
		e := &u.entries[slot]
		data.entry(last, e)
		c.include(e)
		last = e
	}
	c.data, c.cold = data, nil
	u.data, u.cold, u.last = c.data, nil, *last
	if n == b.next.chunk() {
		b.last = *last
	}
}

// bounds covers all the kept messages.
func (b *backlog) bounds() bounds { return tableBounds(&b.chunks) }

// nextWith returns the first chunk from n on whose bounds pass a test, or nil. The test must also
// pass any wider bounds. It is not for snapshots.
func (b *backlog) nextWith(n chunkNumber, test func(*bounds) bool) *chunk {
	_, c := nextWith(&b.chunks, n, test)
	return c
}

// firstSeq returns that of the oldest kept message, or else the next.
func (b *backlog) firstSeq() Seq {
	if c := b.chunks.next(0); c != nil {
		return c.number.seq(c.live.first())
	}
	return b.next
}

// countFrom counts the kept messages from seq on.
func (b *backlog) countFrom(seq Seq) (count int64) {
	if seq <= b.firstSeq() {
		return b.messages
	}
	for n, c := range b.chunks.from(seq.chunk()) {
		count += int64(c.live.and(slotsFrom(n, seq)).count())
	}
	return count
}

// snapshot returns a copy for reading.
func (b *backlog) snapshot() backlog {
	c := *b
	c.chunks, c.subjects = b.chunks.snapshot(), b.subjects.snapshot()
	return c
}

// first returns the entry of the lowest of some live slots of c.
func (c *chunk) first(slots bitmap) (e entry) {
	wanted := slots.first()
	for d := decoderOf(c.encoding()); d.More(); {
		if d.entry(&e); e.slot == wanted {
			return e
		}
	}
	return entry{}
}
