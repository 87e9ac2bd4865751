package queue

import (
	"bytes"
	"math"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// Restoring reads no index record. So a checkpoint has a summary of each cold chunk in place of its
// entries, and has what would otherwise be worked out from those: the queue's totals, and where each
// subject's messages are.

// The flags that each chunk of a page starts with.
const (
	// chunkGaps says that the live slots follow. Otherwise all are live.
	chunkGaps byte = 1 << iota
	// chunkHot says that the entries follow. Otherwise a summary does, which the other flags are for.
	chunkHot
	// summaryRecord says that an address follows. Otherwise it is that of the page's last cold chunk.
	summaryRecord
	// summaryRare says that the fields follow which are the same for most chunks.
	summaryRare
	summaryConditional
	summaryExtended

	chunkFlagsKnown = 1<<iota - 1
)

// chunkPages reads a hot chunk without working out what follows from its entries.
func chunkPages(log IndexLog) pageFormat[chunk] {
	return pageFormat[chunk]{(*encoder).chunks, func(d *decoder, of *page[chunk], chunks []chunk) {
		lastCold := new(chunk)
		for slot := range of.present.slots() {
			c, flags := &chunks[0], d.Byte()
			d.Require(flags <= chunkFlagsKnown)
			*c, chunks = chunk{number: of.first + chunkNumber(slot), live: d.slotsUnlessAll(flags&chunkGaps == 0)}, chunks[1:]
			if flags&chunkHot != 0 {
				c.data = bytes.Clone(d.Field())
				continue
			}
			d.summary(log, flags, lastCold, c)
			lastCold = c
		}
	}}
}

func (e *encoder) chunks(chunks []chunk) {
	lastCold := new(chunk)
	for i := range chunks {
		c := &chunks[i]
		flags := flagIf(c.live != allSlots(), chunkGaps) | c.summaryFlags(lastCold)
		e.byte(flags)
		e.slotsUnlessAll(c.live)
		if c.cold == nil {
			e.bytes(c.data)
			continue
		}
		e.summary(flags, lastCold, c)
		lastCold = c
	}
}

// retainedPages gives each chunk a number: twice the step in its time, and one more if its slots follow.
func retainedPages() pageFormat[retainedChunk] {
	write := func(e *encoder, chunks []retainedChunk) {
		var last millis
		for _, r := range chunks {
			e.signed(int64(r.earliest-last)<<1 | int64(flagIf(r.slots != allSlots(), 1)))
			e.slotsUnlessAll(r.slots)
			last = r.earliest
		}
	}
	return pageFormat[retainedChunk]{write, func(d *decoder, _ *page[retainedChunk], chunks []retainedChunk) {
		var last millis
		for i := range chunks {
			step := d.Varint()
			last += millis(step >> 1)
			d.Require(last >= 0 && last <= maxMillis)
			chunks[i] = retainedChunk{d.slotsUnlessAll(step&1 == 0), last}
		}
	}}
}

func (e *encoder) slotsUnlessAll(slots bitmap) {
	if slots != allSlots() {
		e.bitmap(slots)
	}
}

func (d *decoder) slotsUnlessAll(all bool) bitmap {
	if all {
		return allSlots()
	}
	return d.bitmap()
}

func (c *chunk) summaryFlags(last *chunk) byte {
	if c.cold == nil {
		return chunkHot
	}
	return flagIf(last.cold == nil || last.cold.address != c.cold.address, summaryRecord) |
		flagIf(c.mortal != c.earliest || c.expires != maxMillis || c.priorities != 1 || c.encoded != chunkSpan, summaryRare) |
		flagIf(c.conditional, summaryConditional) |
		flagIf(c.extended, summaryExtended)
}

// summary writes a cold chunk against the one before, or against the zero chunk.
func (e *encoder) summary(flags byte, last, c *chunk) {
	if flags&summaryRecord != 0 {
		e.number(uint64(c.cold.address.Frame))
		e.number(uint64(c.cold.address.Offset))
		e.number(uint64(c.cold.address.Length))
	}
	e.signed(int64(c.oldest - last.oldest))
	e.signed(int64(c.earliest - last.earliest))
	e.number(uint64(c.latest - c.earliest))
	if flags&summaryRare != 0 {
		e.number(uint64(c.mortal))
		e.number(uint64(c.expires))
		e.number(uint64(c.priorities))
		e.number(uint64(c.encoded))
	}
}

func (d *decoder) summary(log IndexLog, flags byte, last, c *chunk) {
	c.cold, c.conditional, c.extended = last.cold, flags&summaryConditional != 0, flags&summaryExtended != 0
	if flags&summaryRecord != 0 {
		c.cold = &indexRecord{storagemgr.Address{Frame: cluster.Index(d.Uvarint()), Offset: d.tally(), Length: d.tally()}, log}
	}
	c.oldest, c.earliest = last.oldest+cluster.Index(d.Varint()), last.earliest+millis(d.Varint())
	c.latest = c.earliest + d.millis()
	c.mortal, c.expires, c.priorities, c.encoded = c.earliest, maxMillis, 1, chunkSpan
	if flags&summaryRare != 0 {
		c.mortal, c.expires, c.priorities, c.encoded = d.millis(), d.millis(), uint16(d.UpTo(math.MaxUint16)), uint16(d.UpTo(chunkSpan))
	}
	d.Require(c.cold != nil && c.oldest <= c.cold.address.Frame && c.earliest >= 0 && c.earliest <= c.latest && c.latest <= maxMillis)
	d.Require(c.live.count() <= int(c.encoded))
}

func (d *decoder) millis() millis { return millis(d.UpTo(uint64(maxMillis))) }
func (d *decoder) total() int64   { return int64(d.UpTo(math.MaxInt64)) }

// coldTotals writes what a queue with cold chunks needs besides its named subjects.
func (e *encoder) coldTotals(b *backlog) {
	for _, total := range []int64{b.bytes, b.stored, b.conditional, b.urgent} {
		e.number(uint64(total))
	}
	// The own subject's form depends on whether a copy has been restored, so it is given one form.
	own := subject{count: b.subjects.own.count, chunks: b.subjects.own.chunkSet()}
	e.places(&own)
}

func (d *decoder) coldTotals(b *backlog) {
	b.bytes, b.stored, b.conditional, b.urgent = d.total(), d.total(), d.total(), d.total()
	b.subjects.own = d.places()
}

// chunkSet returns, for reading, the chunks that have the subject's messages.
func (u *subject) chunkSet() *chunkSet {
	if u.chunks != nil {
		return u.chunks
	}
	return new(chunkSet).with(u.first.chunk(), 0).with(u.last.chunk(), 0)
}

// places writes all of a subject but its name.
func (e *encoder) places(u *subject) {
	e.number(uint64(u.count))
	if u.count == 0 {
		return
	}
	e.seq(u.last)
	if u.chunks == nil {
		e.count(0)
		e.seq(u.last - u.first)
		return
	}
	e.count(len(u.chunks.words))
	var from chunkNumber
	for _, w := range u.chunks.words {
		e.number(uint64(w.first-from) / 64)
		e.number(w.bits)
		from = w.first + 64
	}
}

func (d *decoder) places() (u subject) {
	if u.count = d.total(); u.count == 0 {
		return u
	}
	u.last = d.seq()
	words := d.Count()
	if words == 0 {
		u.first = u.last - Seq(d.UpTo(uint64(u.last)))
		d.Require(u.count <= 2)
		return u
	}
	u.chunks = &chunkSet{words: make([]chunkWord, words)}
	var from chunkNumber
	for i := range u.chunks.words {
		w := chunkWord{from + 64*chunkNumber(d.UpTo(uint64(maxSeq.chunk())/64)), d.Uvarint()}
		d.Require(w.bits != 0 && w.first <= maxSeq.chunk())
		u.chunks.words[i], from = w, w.first+64
	}
	return u
}

// agrees reports whether a subject is one form of what has been worked out from the entries, which may be nil.
func (u *subject) agrees(derived *subject) bool {
	switch {
	case derived == nil || u.count != derived.count:
		return false
	case u.chunks == nil:
		return u.first == derived.first && u.last == derived.last
	}
	return (u.last == 0 || u.last == derived.last) && slices.Equal(u.chunks.words, derived.chunkSet().words)
}
