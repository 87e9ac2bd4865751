// Package pagedmap is a sorted map whose copies are cheap and independent, and in which
// the differences between two copies are found without looking at much else.
package pagedmap

import (
	"cmp"
	"iter"
	"slices"
)

// pageSize keeps a change cheap: it copies one page and the list of pages.
const pageSize = 128

// Item is a pointer to something that has a name, and that never changes.
type Item interface {
	comparable
	Key() string
}

// Map holds items in order of key. The zero Map is empty. A copy is unaffected by
// changes to the original.
type Map[T Item] struct {
	// No page is empty.
	pages  [][]T
	length int
}

// Of returns a Map that keeps the slice. The items' keys must be in rising order.
func Of[T Item](sorted []T) Map[T] {
	return Map[T]{pages: slices.Collect(slices.Chunk(sorted, pageSize)), length: len(sorted)}
}

// Len counts the items.
func (m Map[T]) Len() int { return m.length }

// Get returns the item with the key, or nil.
func (m Map[T]) Get(key string) (item T) {
	if page, i, found := m.find(key); found {
		item = m.pages[page][i]
	}
	return item
}

// After yields the items whose keys come after the given one.
func (m Map[T]) After(key string) iter.Seq[T] {
	return func(yield func(T) bool) {
		first, skip, found := m.find(key)
		if found {
			skip++
		}
		for _, page := range m.pages[first:] {
			for _, item := range page[skip:] {
				if !yield(item) {
					return
				}
			}
			skip = 0
		}
	}
}

func (m Map[T]) find(key string) (page, i int, found bool) {
	if len(m.pages) == 0 {
		return 0, 0, false
	}
	page, _ = slices.BinarySearchFunc(m.pages[:len(m.pages)-1], key, func(p []T, key string) int {
		return cmp.Compare(p[len(p)-1].Key(), key)
	})
	i, found = slices.BinarySearchFunc(m.pages[page], key, func(item T, key string) int { return cmp.Compare(item.Key(), key) })
	return page, i, found
}

// Set makes item the one with the key, or with nil removes that one.
func (m *Map[T]) Set(key string, item T) {
	var none T
	page, i, exists := m.find(key)
	m.pages = slices.Clone(m.pages)
	if len(m.pages) == 0 {
		m.pages = append(m.pages, nil)
	}
	items := slices.Clone(m.pages[page])
	if exists {
		items, m.length = slices.Delete(items, i, i+1), m.length-1
	}
	if item != none {
		items, m.length = slices.Insert(items, i, item), m.length+1
	}
	switch {
	case len(items) == 0:
		m.pages = slices.Delete(m.pages, page, page+1)
	case len(items) > pageSize:
		m.pages = slices.Replace(m.pages, page, page+1, items[:pageSize/2], items[pageSize/2:])
	default:
		m.pages[page] = items
	}
}

// Changes yields, in order of key, each item of since with the other that has taken its place.
// The first is nil for a key that is new, and the second for one that is gone. It skips the pages
// that the two maps share.
func (m Map[T]) Changes(since Map[T]) iter.Seq2[T, T] {
	return func(yield func(was, now T) bool) {
		var none T
		before, after := cursor[T]{pages: since.pages}, cursor[T]{pages: m.pages}
		for more := true; more; {
			switch was, now := before.peek(), after.peek(); {
			case was == none && now == none:
				return
			case was == now && &before.page[0] == &after.page[0] && len(before.page) == len(after.page):
				before.page, after.page = nil, nil
			case now == none || was != none && was.Key() < now.Key():
				more, before.page = yield(was, none), before.page[1:]
			case was == none || now.Key() < was.Key():
				more, after.page = yield(none, now), after.page[1:]
			default:
				more = was == now || yield(was, now)
				before.page, after.page = before.page[1:], after.page[1:]
			}
		}
	}
}

// cursor is the rest of a Map: what is left of one page, and the pages after it.
type cursor[T Item] struct {
	page  []T
	pages [][]T
}

func (c *cursor[T]) peek() (item T) {
	if len(c.page) == 0 {
		if len(c.pages) == 0 {
			return item
		}
		c.page, c.pages = c.pages[0], c.pages[1:]
	}
	return c.page[0]
}
