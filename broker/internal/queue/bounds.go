package queue

import (
	"math"

	"github.com/holdfast/holdfast/cluster"
)

const noFrame cluster.Index = math.MaxUint64

// bounds sums up some messages, so that a search can pass over all of them at once.
type bounds struct {
	// oldest is the lowest frame.
	oldest cluster.Index
	// earliest and latest are the lowest and the highest time.
	earliest, latest millis
	// mortal is the lowest time of a message that max_age applies to, and expires the first end
	// of a message's own age limit.
	mortal, expires millis
	// priorities has a bit for each that some message has.
	priorities uint16
	scheduled  bool
	// hot is set if a chunk may be made cold. A chunk's own bounds leave it out.
	hot bool
}

// noBounds covers no message.
var noBounds = bounds{oldest: noFrame, earliest: maxMillis, mortal: maxMillis, expires: maxMillis}

func (b *bounds) cover(e *entry) {
	b.oldest, b.earliest, b.latest = min(b.oldest, e.Frame), min(b.earliest, e.time), max(b.latest, e.time)
	b.priorities |= 1 << e.priority
	b.scheduled = b.scheduled || e.scheduled
	if e.ttl != maxMillis {
		b.mortal = min(b.mortal, e.time)
	}
	if e.ttl != 0 {
		b.expires = min(b.expires, e.time+e.ttl)
	}
}

// restsOn reports whether the bounds may be narrower without one of their messages.
func (b *bounds) restsOn(e *entry) bool {
	return e.Frame == b.oldest || e.time == b.earliest || e.time == b.latest || e.time == b.mortal ||
		e.ttl != 0 || e.scheduled || b.priorities != 1<<e.priority
}

func (b *bounds) widen(other *bounds) {
	b.oldest, b.earliest, b.latest = min(b.oldest, other.oldest), min(b.earliest, other.earliest), max(b.latest, other.latest)
	b.mortal, b.expires = min(b.mortal, other.mortal), min(b.expires, other.expires)
	b.priorities |= other.priorities
	b.scheduled = b.scheduled || other.scheduled
	b.hot = b.hot || other.hot
}

// bounded is a pointer to a table's value that stands for some messages.
type bounded[Value any] interface {
	*Value
	messageBounds() bounds
}

func (c *chunk) messageBounds() bounds {
	b := c.bounds
	b.hot = c.mayCool()
	return b
}

// pageBounds looks at a page's values only if they have changed. It is not for snapshots.
func pageBounds[Value any, Pointer bounded[Value]](p *page[Value]) *bounds {
	if !p.boundsKnown {
		p.bounds, p.boundsKnown = noBounds, true
		for i := range p.values {
			one := Pointer(&p.values[i]).messageBounds()
			p.bounds.widen(&one)
		}
	}
	return &p.bounds
}

func tableBounds[Value any, Pointer bounded[Value]](t *table[Value]) bounds {
	all := noBounds
	for _, p := range t.pages {
		all.widen(pageBounds[Value, Pointer](p))
	}
	return all
}

// nextWith returns, for reading, the first value from n on whose bounds pass a test, or nil. The
// test must also pass any wider bounds.
func nextWith[Value any, Pointer bounded[Value]](t *table[Value], n chunkNumber, test func(*bounds) bool) (chunkNumber, *Value) {
	first, _ := t.search(n)
	one := new(bounds)
	for _, p := range t.pages[first:] {
		if !test(pageBounds[Value, Pointer](p)) {
			continue
		}
		values := p.all()
		for slot := range p.present.and(slotsFrom(0, Seq(max(n, p.first)-p.first))).slots() {
			value := &values[p.present.rank(slot)]
			if *one = Pointer(value).messageBounds(); test(one) {
				return p.first + chunkNumber(slot), value
			}
		}
	}
	return 0, nil
}
