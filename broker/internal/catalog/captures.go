package catalog

import (
	"iter"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/pagedmap"
)

// capture is one of a queue's subjects.
type capture struct{ key, queue, pattern string }

// newCapture gives a key that starts with the pattern, and is longer.
func newCapture(queue, pattern string) *capture {
	return &capture{pattern + " " + queue, queue, pattern}
}

// Key implements pagedmap.Item.
func (c *capture) Key() string { return c.key }

// captures has all queues' subjects in order, so those that start alike are together.
// A copy is unaffected by changes to the original.
type captures struct{ sorted pagedmap.Map[*capture] }

func capturesOf(queues []*Listing) captures {
	var all []*capture
	for _, q := range queues {
		for _, pattern := range q.Subjects {
			all = append(all, newCapture(q.Name, pattern))
		}
	}
	slices.SortFunc(all, func(a, b *capture) int { return strings.Compare(a.key, b.key) })
	return captures{pagedmap.Of(slices.CompactFunc(all, func(a, b *capture) bool { return a.key == b.key }))}
}

// replace takes two listings of one name, either of which may be nil.
func (cs *captures) replace(old, now *Listing) {
	if old != nil && now != nil && slices.Equal(old.Subjects, now.Subjects) {
		return
	}
	if old != nil {
		for _, pattern := range old.Subjects {
			cs.sorted.Set(newCapture(old.Name, pattern).key, nil)
		}
	}
	if now != nil {
		for _, pattern := range now.Subjects {
			c := newCapture(now.Name, pattern)
			cs.sorted.Set(c.key, c)
		}
	}
}

// overlapping yields those that overlap a pattern. Each starts with some of the pattern's tokens, and
// then has a wildcard, or else starts with all of its tokens up to the first wildcard.
func (cs *captures) overlapping(pattern string) iter.Seq[*capture] {
	return func(yield func(*capture) bool) {
		among := func(start string) bool {
			for c := range cs.sorted.After(start) {
				if !strings.HasPrefix(c.key, start) {
					break
				}
				if names.Overlap(c.pattern, pattern) && !yield(c) {
					return false
				}
			}
			return true
		}
		for at := 0; cs.anyStartsWith(pattern[:at]); {
			start := pattern[:at]
			token, _, more := strings.Cut(pattern[at:], ".")
			if token == "*" || token == ">" {
				among(start)
				return
			}
			if !among(start+"*") || !among(start+">") {
				return
			}
			if !more {
				among(pattern + " ")
				return
			}
			at += len(token) + 1
		}
	}
}

func (cs *captures) anyStartsWith(start string) bool {
	for c := range cs.sorted.After(start) {
		return strings.HasPrefix(c.key, start)
	}
	return false
}
