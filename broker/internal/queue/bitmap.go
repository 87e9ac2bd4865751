package queue

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

// chunkSpan is how many consecutive sequence numbers share a chunk.
const chunkSpan = 256

// chunkNumber names a stretch of chunkSpan sequence numbers.
type chunkNumber uint64

func (s Seq) chunk() chunkNumber      { return chunkNumber(s / chunkSpan) }
func (s Seq) slot() uint8             { return uint8(s % chunkSpan) }
func (n chunkNumber) seq(s uint8) Seq { return Seq(n)*chunkSpan + Seq(s) }

// bitmap is a set of the slots of one chunk.
type bitmap [chunkSpan / 64]uint64

func only(slot uint8) (b bitmap) {
	b.set(slot)
	return b
}

func allSlots() bitmap { return bitmap{math.MaxUint64, math.MaxUint64, math.MaxUint64, math.MaxUint64} }

// slotsFrom returns the slots of chunk n whose sequence numbers are at least seq.
func slotsFrom(n chunkNumber, seq Seq) (b bitmap) {
	for word := range b {
		switch first := n.seq(uint8(word * 64)); {
		case seq <= first:
			b[word] = ^uint64(0)
		case seq < first+64:
			b[word] = ^uint64(0) << (seq - first)
		}
	}
	return b
}

func (b *bitmap) set(slot uint8)     { b[slot/64] |= 1 << (slot % 64) }
func (b bitmap) has(slot uint8) bool { return b[slot/64]&(1<<(slot%64)) != 0 }
func (b bitmap) empty() bool         { return b[0]|b[1]|b[2]|b[3] == 0 }

func (b bitmap) and(c bitmap) bitmap {
	return bitmap{b[0] & c[0], b[1] & c[1], b[2] & c[2], b[3] & c[3]}
}

func (b bitmap) or(c bitmap) bitmap {
	return bitmap{b[0] | c[0], b[1] | c[1], b[2] | c[2], b[3] | c[3]}
}

func (b bitmap) without(c bitmap) bitmap {
	return bitmap{b[0] &^ c[0], b[1] &^ c[1], b[2] &^ c[2], b[3] &^ c[3]}
}

func (b bitmap) count() int {
	return bits.OnesCount64(b[0]) + bits.OnesCount64(b[1]) + bits.OnesCount64(b[2]) + bits.OnesCount64(b[3])
}

// first and last return the lowest and the highest member of a set that is not empty.
func (b bitmap) first() uint8 {
	word := slices.IndexFunc(b[:], func(word uint64) bool { return word != 0 })
	return uint8(word*64 + bits.TrailingZeros64(b[word]))
}

func (b bitmap) last() uint8 {
	word := len(b) - 1
	for b[word] == 0 {
		word--
	}
	return uint8(word*64 + bits.Len64(b[word]) - 1)
}

// rank counts the members below slot.
func (b *bitmap) rank(slot uint8) int {
	rank := bits.OnesCount64(b[slot/64] & (1<<(slot%64) - 1))
	for _, word := range b[:slot/64] {
		rank += bits.OnesCount64(word)
	}
	return rank
}

// slots yields the members in rising order.
func (b bitmap) slots() iter.Seq[uint8] {
	return func(yield func(uint8) bool) {
		for i, word := range b {
			for ; word != 0; word &= word - 1 {
				if !yield(uint8(i*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// slotsIn returns chunk n's part of a set of messages.
func slotsIn(t *table[bitmap], n chunkNumber) bitmap {
	if slots := t.get(n); slots != nil {
		return *slots
	}
	return bitmap{}
}

// addSlots adds to a set of messages.
func addSlots(t *table[bitmap], n chunkNumber, slots bitmap) {
	if !slots.empty() {
		all := t.edit(n)
		*all = all.or(slots)
	}
}

func (e *encoder) bitmap(b bitmap) {
	for _, word := range b {
		e.number(^word) // most are full
	}
}

func (d *decoder) bitmap() (b bitmap) {
	for word := range b {
		b[word] = ^d.Uvarint()
	}
	return b
}

// seqs writes rising sequence numbers as runs: the gap before each and its
// length, and then a run of no length. A run stays within one chunk.
func (e *encoder) seqs(rising []Seq) {
	var end Seq
	for len(rising) > 0 {
		first, length := rising[0], 1
		for length < len(rising) && rising[length] == first+Seq(length) && rising[length].slot() != 0 {
			length++
		}
		e.count(length)
		e.number(uint64(first - end))
		end, rising = first+Seq(length), rising[length:]
	}
	e.count(0)
}

// selection is some of one chunk's messages.
type selection struct {
	number chunkNumber
	slots  bitmap
}

// seqs reads what encoder.seqs wrote, and appends one selection for each chunk.
func (d *decoder) seqs(into []selection) []selection {
	var end Seq
	for {
		length := Seq(d.UpTo(chunkSpan))
		if length == 0 {
			return into
		}
		first := end + d.seq()
		end = first + length
		number := first.chunk()
		d.Require(end <= maxSeq && (end-1).chunk() == number)
		slots := slotsFrom(number, first).without(slotsFrom(number, end))
		if last := len(into) - 1; last >= 0 && into[last].number == number {
			into[last].slots = into[last].slots.or(slots)
		} else {
			into = append(into, selection{number, slots})
		}
	}
}
