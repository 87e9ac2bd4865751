package queue

import (
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server/gsl"
)

// These look messages up by subject, in a queue or in a view of one.

// view returns a copy of the queue's messages and subjects, and of which are retained. It can be
// read while the queue goes on changing.
func (q *queue) view() *queue {
	return &queue{Definition: q.Definition, id: q.id, backlog: q.backlog.snapshot(), retained: q.retained.snapshot(), unindexed: q.unindexed}
}

func (q *queue) isOwn(subject []byte) bool {
	return len(subject) == 0 || string(subject) == q.OwnSubject
}

// findSubject reports whether a kept message has a subject. In a view it looks at all subjects.
func (q *queue) findSubject(name []byte) (subjectID, bool) {
	if q.isOwn(name) {
		return ownSubject, q.backlog.subjects.own.count > 0
	}
	return q.backlog.subjects.find(name)
}

// The next five need the ID of a kept message's subject.

func (q *queue) subjectName(id subjectID) string {
	if id == ownSubject {
		return q.OwnSubject
	}
	return q.backlog.subjects.get(id).name
}

func (q *queue) countOf(id subjectID) int64 { return q.backlog.subjects.get(id).count }

// lastOf returns a subject's last message.
func (q *queue) lastOf(id subjectID) Seq {
	u := q.backlog.subjects.get(id)
	if u.last != 0 || u.count == 0 {
		return u.last
	}
	c := q.backlog.chunk(u.chunks.last())
	return c.number.seq(c.slotsOf(id).last())
}

// isLast reports whether one of a subject's messages is its last.
func (q *queue) isLast(id subjectID, seq Seq) bool {
	if u := q.backlog.subjects.get(id); u.chunks != nil && u.chunks.last() != seq.chunk() {
		return false
	}
	return q.lastOf(id) == seq
}

// nextOf returns a subject's first message from a seq on, or zero.
func (q *queue) nextOf(id subjectID, from Seq) Seq {
	switch u := q.backlog.subjects.get(id); {
	case u.chunks != nil:
		for n, found := u.chunks.next(from.chunk()); found; n, found = u.chunks.next(n + 1) {
			c := q.backlog.chunk(n)
			for e := range c.entries(c.live.and(slotsFrom(n, from))) {
				if c.mayHaveSubject(e, id) {
					return n.seq(e.slot)
				}
			}
		}
	case u.first >= from:
		return u.first
	case u.last >= from:
		return u.last
	}
	return 0
}

// slotsOf returns the live messages that have a subject.
func (c *chunk) slotsOf(id subjectID) (slots bitmap) {
	for e := range c.entries(c.live) {
		if c.mayHaveSubject(e, id) {
			slots.set(e.slot)
		}
	}
	return slots
}

// eachSubject yields the ID and the name of each subject that a kept message has, by rising ID.
func (q *queue) eachSubject(yield func(subjectID, string) bool) {
	if q.backlog.subjects.own.count > 0 && !yield(ownSubject, q.OwnSubject) {
		return
	}
	for id, u := range q.backlog.subjects.named.from(0) {
		if !yield(subjectID(id), u.name) {
			return
		}
	}
}

// filter tells whether a subject matches one of some patterns. With none, all do.
type filter struct {
	patterns []string
	list     *gsl.SimpleSublist
}

func newFilter(patterns []string) filter {
	f := filter{patterns: patterns}
	if len(patterns) > 0 {
		f.list = gsl.NewSimpleSublist()
	}
	for _, pattern := range patterns {
		_ = f.list.Insert(pattern, struct{}{}) // a malformed one matches nothing
	}
	return f
}

func (f filter) matches(subject string) bool { return f.list == nil || f.list.HasInterest(subject) }

// literal reports whether there are patterns, and none may have a wildcard.
func (f filter) literal() bool {
	return f.list != nil && !slices.ContainsFunc(f.patterns, func(pattern string) bool { return strings.ContainsAny(pattern, "*>") })
}

// slotsMatching returns those of some live messages of c that match.
func (q *queue) slotsMatching(f filter, c *chunk, slots bitmap) (matching bitmap) {
	if f.list == nil {
		return slots
	}
	var last subjectID
	known, matches := false, false
	for e := range c.entries(slots) {
		if !known || e.subject != last {
			last, known, matches = e.subject, true, f.matches(q.subjectName(e.subject))
		}
		if matches {
			matching.set(e.slot)
		}
	}
	return matching
}

// lastMatching returns the last kept message that matches a pattern, or zero. It looks at all
// subjects, but most are ruled out by their ends, which costs far less than a match.
func (q *queue) lastMatching(pattern string) (last Seq) {
	f := newFilter([]string{pattern})
	prefix, suffix := pattern[:max(strings.IndexAny(pattern, "*>"), 0)], pattern[strings.LastIndexAny(pattern, "*>")+1:]
	// Only the subjects that end in the latest chunk are looked up, since that may read their chunk.
	var latest chunkNumber
	var ending []subjectID
	for id, name := range q.eachSubject {
		if !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, suffix) || !f.matches(name) {
			continue
		}
		switch n := q.backlog.subjects.get(id).lastChunk(); {
		case n > latest:
			latest, ending = n, append(ending[:0], id)
		case n == latest:
			ending = append(ending, id)
		}
	}
	for _, id := range ending {
		last = max(last, q.lastOf(id))
	}
	return last
}
