package queue

import (
	"cmp"
	"iter"
	"slices"
)

// table holds a value for each of some chunk numbers, in order. It is cut into pages of 256
// numbers, so no change moves more than one page and the list of pages, which has a pointer
// for each 65,536 sequence numbers. A snapshot copies nothing: the table copies a page when
// it next changes it. The zero value is empty.
//
// A pointer to a value is valid until the table changes.
type table[Value any] struct {
	pages []*page[Value] // by rising number, and none is empty
	count int
	// generation counts the snapshots. What was made in an earlier one is shared with them.
	generation, pagesGeneration generation
}

type generation uint64

type page[Value any] struct {
	// first is the lowest number that the page has a slot for.
	first      chunkNumber
	generation generation
	present    bitmap
	values     []Value // in the order of present
	// packed, unless it is nil, has them instead. Such a page is never changed.
	packed *packedValues[Value]
	// bounds covers all the values while boundsKnown, which any change clears. Snapshots read neither.
	bounds      bounds
	boundsKnown bool
}

func (n chunkNumber) pageStart() chunkNumber { return n - n%chunkSpan }
func (n chunkNumber) pageSlot() uint8        { return uint8(n % chunkSpan) }

func (t *table[Value]) len() int { return t.count }

// snapshot returns a copy that may be read, but not changed, while t goes on changing.
func (t *table[Value]) snapshot() table[Value] {
	t.generation++
	return *t
}

// search returns the place of n's page, or else of the first page after it.
func (t *table[Value]) search(n chunkNumber) (int, bool) {
	if len(t.pages) == 0 {
		return 0, false
	}
	first := n.pageStart()
	if guess := (first - t.pages[0].first) / chunkSpan; guess < chunkNumber(len(t.pages)) && t.pages[guess].first == first {
		return int(guess), true
	}
	return slices.BinarySearchFunc(t.pages, first, func(p *page[Value], first chunkNumber) int { return cmp.Compare(p.first, first) })
}

// get returns n's value for reading, or nil.
func (t *table[Value]) get(n chunkNumber) *Value {
	i, found := t.search(n)
	if !found || !t.pages[i].present.has(n.pageSlot()) {
		return nil
	}
	return &t.pages[i].all()[t.pages[i].present.rank(n.pageSlot())]
}

// from yields, for reading, the values whose numbers are at least n.
func (t *table[Value]) from(n chunkNumber) iter.Seq2[chunkNumber, *Value] {
	return func(yield func(chunkNumber, *Value) bool) {
		i, _ := t.search(n)
		for _, p := range t.pages[i:] {
			wanted := p.present
			if n > p.first {
				wanted = wanted.and(slotsFrom(0, Seq(n-p.first)))
			}
			if wanted.empty() {
				continue
			}
			values := p.all()
			place := len(values) - wanted.count()
			for slot := range wanted.slots() {
				if !yield(p.first+chunkNumber(slot), &values[place]) {
					return
				}
				place++
			}
		}
	}
}

// nextNumber returns the first number from n on that has a value.
func (t *table[Value]) nextNumber(n chunkNumber) (chunkNumber, bool) {
	for number := range t.from(n) {
		return number, true
	}
	return 0, false
}

// nextUnused returns the first number from n on that has no value.
func (t *table[Value]) nextUnused(n chunkNumber) chunkNumber {
	for i, found := t.search(n); found; found = i < len(t.pages) && t.pages[i].first == n {
		p := t.pages[i]
		for slot := range slotsFrom(0, Seq(n-p.first)).without(p.present).slots() {
			return p.first + chunkNumber(slot)
		}
		n, i = p.first+chunkSpan, i+1
	}
	return n
}

// next returns, for reading, the first value whose number is at least n, or nil.
func (t *table[Value]) next(n chunkNumber) *Value {
	for _, value := range t.from(n) {
		return value
	}
	return nil
}

// edit returns n's value for changing. If there is none, it adds a zero one.
func (t *table[Value]) edit(n chunkNumber) *Value {
	i, found := t.search(n)
	if !found {
		t.ownPages()
		t.pages = slices.Insert(t.pages, i, &page[Value]{first: n.pageStart(), generation: t.generation})
	}
	p := t.ownPage(i)
	place := p.present.rank(n.pageSlot())
	if !p.present.has(n.pageSlot()) {
		if count := len(p.values); count == cap(p.values) && count >= chunkSpan/4 {
			// Growing by itself, it would take room for more than a page can have.
			p.values = append(make([]Value, 0, min(2*count, chunkSpan)), p.values...)
		}
		var zero Value
		p.values = slices.Insert(p.values, place, zero)
		p.present.set(n.pageSlot())
		t.count++
	}
	return &p.values[place]
}

// delete takes out n's value, if it has one.
func (t *table[Value]) delete(n chunkNumber) {
	i, found := t.search(n)
	if !found || !t.pages[i].present.has(n.pageSlot()) {
		return
	}
	t.count--
	if t.pages[i].present.count() == 1 {
		t.ownPages()
		t.pages = deleteAt(t.pages, i)
		return
	}
	p := t.ownPage(i)
	p.values = deleteAt(p.values, p.present.rank(n.pageSlot()))
	p.present = p.present.without(only(n.pageSlot()))
}

// deleteFrom takes out the values whose numbers are at least n.
func (t *table[Value]) deleteFrom(n chunkNumber) {
	for ; n.pageSlot() != 0; n++ {
		t.delete(n)
	}
	i, _ := t.search(n)
	for _, p := range t.pages[i:] {
		t.count -= p.present.count()
	}
	t.ownPages()
	t.pages = slices.Delete(t.pages, i, len(t.pages))
}

func (t *table[Value]) ownPages() {
	if t.pagesGeneration != t.generation {
		t.pages, t.pagesGeneration = slices.Clone(t.pages), t.generation
	}
}

// ownPage returns the page at a place, ready to be changed.
func (t *table[Value]) ownPage(i int) *page[Value] {
	if p := t.pages[i]; p.generation != t.generation || p.packed != nil {
		t.ownPages()
		t.pages[i] = &page[Value]{first: p.first, generation: t.generation, present: p.present, values: slices.Clone(p.all())}
	}
	t.pages[i].boundsKnown = false
	return t.pages[i]
}

// deleteAt takes out an item by moving whichever side of it is shorter, and gives back room
// that is mostly unused.
func deleteAt[Item any](items []Item, i int) []Item {
	if i < len(items)/2 {
		copy(items[1:], items[:i])
		clear(items[:1])
		items = items[1:]
	} else {
		items = slices.Delete(items, i, i+1)
	}
	if len(items) <= cap(items)/4 && cap(items) > 4 {
		return append([]Item(nil), items...)
	}
	return items
}
