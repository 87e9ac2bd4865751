package queue

import (
	"hash/maphash"
	"iter"
)

// A bucket doubles from the least size to the most, and after that splits in two.
const (
	minBucketCells = 8
	maxBucketCells = 1024
)

// idCell is zero, or else has half of an ID's hash above the low half of its ordinal. With
// both in the cell, it can be moved or dropped with no look at the ID.
type idCell uint64

// idHash chooses a bucket by its high bits, and a place there by its low ones. It is never zero.
type idHash uint32

func cellOf(hash idHash, at ordinal) idCell { return idCell(hash)<<32 | idCell(uint32(at)) }

func (c idCell) hash() idHash { return idHash(c >> 32) }

// after is how far the cell's ordinal comes after first.
func (c idCell) after(first ordinal) ordinal { return ordinal(uint32(c) - uint32(first)) }

// within is true of every cell whose ordinal is from first up to end. It is also true of one
// from 2^32 ordinals before, which then stands for an item with another ID, and does no harm.
func (c idCell) within(first, end ordinal) bool { return c.after(first) < end-first }

// idIndex finds a window's items by their IDs. It grows one bucket at a time, and has few
// pointers for the collector to follow. The zero value is empty.
type idIndex struct {
	seed maphash.Seed
	// buckets has a place for each value of a hash's top depth bits. A bucket whose own depth
	// is less has several neighbouring places.
	buckets []*idBucket
	depth   uint8
	// cells counts those of all buckets, used or not.
	cells int
}

// idBucket is open-addressed, and at most three quarters used.
type idBucket struct {
	cells []idCell
	used  int
	depth uint8
}

func (x *idIndex) hash(id MessageID) idHash {
	return idHash(maphash.Comparable(x.seed, id)) | maxBucketCells
}

func (x *idIndex) place(hash idHash) int { return int(hash >> (32 - x.depth)) }

// candidates yields the cells that may be id's.
func (x *idIndex) candidates(id MessageID) iter.Seq[*idCell] {
	return func(yield func(*idCell) bool) {
		if x.buckets == nil {
			return
		}
		hash := x.hash(id)
		cells := x.buckets[x.place(hash)].cells
		mask := len(cells) - 1
		for i := int(hash) & mask; cells[i] != 0; i = (i + 1) & mask {
			if cells[i].hash() == hash && !yield(&cells[i]) {
				return
			}
		}
	}
}

// add gives id the ordinal end. Those before first are forgotten.
func (x *idIndex) add(id MessageID, first, end ordinal) {
	if x.buckets == nil {
		x.seed = maphash.MakeSeed()
		x.buckets = []*idBucket{x.newBucket(minBucketCells, 0)}
	}
	hash := x.hash(id)
	for x.buckets[x.place(hash)].full() {
		x.makeRoom(hash, first, end)
	}
	x.buckets[x.place(hash)].insert(cellOf(hash, end))
}

func (x *idIndex) newBucket(cells int, depth uint8) *idBucket {
	x.cells += cells
	return &idBucket{cells: make([]idCell, cells), depth: depth}
}

func (b *idBucket) full() bool { return 4*b.used >= 3*len(b.cells) }

func (b *idBucket) insert(cell idCell) {
	mask := len(b.cells) - 1
	i := int(cell.hash()) & mask
	for b.cells[i] != 0 {
		i = (i + 1) & mask
	}
	b.cells[i] = cell
	b.used++
}

// makeRoom rebuilds a hash's bucket without the forgotten, and grows it if that frees too little.
func (x *idIndex) makeRoom(hash idHash, first, end ordinal) {
	var room [maxBucketCells]idCell
	b, kept := x.buckets[x.place(hash)], room[:0]
	for _, cell := range b.cells {
		if cell != 0 && cell.within(first, end) {
			kept = append(kept, cell)
		}
	}
	clear(b.cells)
	b.used = 0
	switch {
	case 2*len(kept) <= len(b.cells):
	case len(b.cells) < maxBucketCells:
		x.cells += len(b.cells)
		b.cells = make([]idCell, 2*len(b.cells))
	default:
		x.split(b, hash)
	}
	for _, cell := range kept {
		x.buckets[x.place(cell.hash())].insert(cell)
	}
}

// split gives the upper half of the places of a hash's bucket to a new one.
func (x *idIndex) split(b *idBucket, hash idHash) {
	if b.depth == x.depth {
		doubled := make([]*idBucket, 2*len(x.buckets))
		for i := range doubled {
			doubled[i] = x.buckets[i/2]
		}
		x.buckets, x.depth = doubled, x.depth+1
	}
	b.depth++
	half := 1 << (x.depth - b.depth)
	upper, sibling := x.place(hash)&^(half-1)|half, x.newBucket(maxBucketCells, b.depth)
	for i := range half {
		x.buckets[upper+i] = sibling
	}
}
