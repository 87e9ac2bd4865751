package queue

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// MaxPatterns is how many patterns one request may choose subjects by.
	MaxPatterns = 1024
	// MaxPatternBytes is how long each may be.
	MaxPatternBytes = 4 << 10
	// fewSubjects is how many have their chunks looked up. For more, it costs less to go through all chunks.
	fewSubjects = 16
)

var errIndexing = refusal.Busy.Errorf("the subjects of the queue's messages are not known yet; they are read once, when the feature level has risen to 2")

func (q *queue) knowsSubjects() bool { return q.level > cluster.Level1 && !q.indexing() }

// CheckPatterns refuses those that are not NATS's. They may name any subject that can be stored.
func CheckPatterns(patterns []string) error {
	if len(patterns) > MaxPatterns {
		return refusal.Limit.Errorf("%d subjects are named, and the limit is %d; use wildcards, or ask for fewer at once", len(patterns), MaxPatterns)
	}
	for _, pattern := range patterns {
		if why := patternFault(pattern); why != "" {
			return refusal.BadRequest.Errorf("subject pattern %.300q %s", pattern, why)
		}
	}
	return nil
}

func patternFault(pattern string) string {
	switch {
	case len(pattern) > MaxPatternBytes:
		return "is longer than any subject can be"
	case strings.ContainsAny(pattern, " \t\r\n\f"):
		return "has white space"
	case pattern == "" || pattern[0] == '.' || pattern[len(pattern)-1] == '.' || strings.Contains(pattern, ".."):
		return "has an empty token"
	case strings.HasPrefix(pattern, ">.") || strings.Contains(pattern, ".>."):
		return "has > before its end"
	}
	return ""
}

// IsLiteral reports whether a pattern is well formed and has no wildcard.
func IsLiteral(pattern string) bool {
	for token := range strings.SplitSeq(pattern, ".") {
		if token == "*" || token == ">" {
			return false
		}
	}
	return patternFault(pattern) == ""
}

// matchesAll reports whether some patterns leave no message out.
func matchesAll(patterns []string) bool { return len(patterns) == 0 || slices.Contains(patterns, ">") }

// Snapshot is a queue's messages as they were at one moment, with those chosen whose subjects
// match some patterns. One goroutine can use it while the State goes on changing.
type Snapshot struct {
	q        *queue
	patterns []string
	// all is set if every message is known to be chosen. Otherwise, once known is set, chosen has
	// the subjects that are, by rising ID.
	all, known bool
	chosen     []subjectID
	// Until then, each subject is matched when it is first met.
	filter   filter
	verdicts []verdict
	// decoded counts the chunks that have been looked into.
	decoded int
}

type verdict uint8

const (
	undecided verdict = iota
	matched
	unmatched
)

// Snapshot takes one. With no patterns, all messages are chosen.
func (s *State) Snapshot(queue ID, patterns []string) (*Snapshot, error) {
	q := s.queues[queue]
	switch {
	case q == nil:
		return nil, ErrNoQueue
	case len(patterns) > 0 && !q.knowsSubjects():
		return nil, errIndexing
	}
	snapshot := &Snapshot{q: q.view(), patterns: patterns, all: matchesAll(patterns)}
	if snapshot.all || slices.ContainsFunc(patterns, func(pattern string) bool { return !IsLiteral(pattern) }) {
		return snapshot, nil
	}
	// Only the queue itself can find a subject by its name.
	for _, name := range patterns {
		if id, found := q.findSubject([]byte(name)); found {
			snapshot.chosen = append(snapshot.chosen, id)
		}
	}
	slices.Sort(snapshot.chosen)
	snapshot.chosen, snapshot.known = slices.Compact(snapshot.chosen), true
	return snapshot, nil
}

// End returns the seq that the queue's next message was to have.
func (s *Snapshot) End() Seq { return s.q.backlog.next }

func (s *Snapshot) chooses(id subjectID) bool {
	if s.known {
		_, found := slices.BinarySearch(s.chosen, id)
		return found
	}
	if s.filter.list == nil {
		s.filter = newFilter(s.patterns)
	}
	if missing := int(id) + 1 - len(s.verdicts); missing > 0 {
		s.verdicts = append(s.verdicts, make([]verdict, missing)...)
	}
	if s.verdicts[id] == undecided {
		s.verdicts[id] = unmatched
		if s.filter.matches(s.q.subjectName(id)) {
			s.verdicts[id] = matched
		}
	}
	return s.verdicts[id] == matched
}

// subjects yields the chosen ones.
func (s *Snapshot) subjects(yield func(subjectID) bool) {
	if s.known {
		slices.Values(s.chosen)(yield)
		return
	}
	for id := range s.q.eachSubject {
		if (s.all || s.chooses(id)) && !yield(id) {
			return
		}
	}
}

// survey matches all subjects. That pays if the chosen ones turn out to be few, or to be all.
func (s *Snapshot) survey() {
	chosen := slices.Collect(s.subjects)
	s.all = len(chosen) == s.q.backlog.subjects.named.len()+int(min(s.q.countOf(ownSubject), 1))
	if len(chosen) <= fewSubjects {
		s.chosen, s.known = chosen, true
	}
}

// next returns the first chunk from n on that may have a chosen message, or nil.
func (s *Snapshot) next(n chunkNumber) *chunk {
	if s.all || !s.known || len(s.chosen) > fewSubjects {
		return s.q.backlog.chunks.next(n)
	}
	first := maxSeq.chunk()
	for _, id := range s.chosen {
		switch u := s.q.backlog.subjects.get(id); {
		case u.chunks != nil:
			if next, found := u.chunks.next(n); found {
				first = min(first, next)
			}
		case u.first.chunk() >= n:
			first = min(first, u.first.chunk())
		case u.last.chunk() >= n:
			first = min(first, u.last.chunk())
		}
	}
	return s.q.backlog.chunk(first)
}

// among returns those of some live messages of c that are chosen.
func (s *Snapshot) among(c *chunk, slots bitmap) (chosen bitmap) {
	if s.all || slots.empty() {
		return slots
	}
	for e := range c.entries(slots) {
		if s.chooses(e.subject) {
			chosen.set(e.slot)
		}
	}
	s.decoded++
	if !s.known && s.decoded == 1+4*s.q.backlog.subjects.named.len()/chunkSpan {
		s.survey() // it has now cost more than that would
	}
	return chosen
}

// from yields the chosen messages from a seq on, by chunk.
func (s *Snapshot) from(seq Seq) iter.Seq2[*chunk, bitmap] {
	return func(yield func(*chunk, bitmap) bool) {
		for c := s.next(seq.chunk()); c != nil; c = s.next(c.number + 1) {
			if slots := s.among(c, c.live.and(slotsFrom(c.number, seq))); !slots.empty() && !yield(c, slots) {
				return
			}
		}
	}
}

// Count counts the chosen messages from a seq on.
func (s *Snapshot) Count(from Seq) (count uint64) {
	switch {
	case s.all:
		return uint64(s.q.backlog.countFrom(from))
	case from <= s.q.backlog.firstSeq():
		for id := range s.subjects {
			count += uint64(s.q.countOf(id))
		}
		return count
	}
	for _, slots := range s.from(from) {
		count += uint64(slots.count())
	}
	return count
}

// SubjectCount is how many messages a subject has.
type SubjectCount struct {
	Subject  string `json:"subject"`
	Messages uint64 `json:"messages"`
}

// Counts returns, in order, the chosen subjects that come after a name, and how many are chosen in all.
func (s *Snapshot) Counts(after string) (counts []SubjectCount, chosen int) {
	for id := range s.subjects {
		chosen++
		if name := s.q.subjectName(id); name > after {
			counts = append(counts, SubjectCount{name, uint64(s.q.countOf(id))})
		}
	}
	slices.SortFunc(counts, func(a, b SubjectCount) int { return cmp.Compare(a.Subject, b.Subject) })
	return counts, chosen
}

// Oldest yields the chosen messages in order, but for the last few, and for those from a seq on
// unless that is zero.
func (s *Snapshot) Oldest(before Seq, but uint64) iter.Seq[Seq] {
	return func(yield func(Seq) bool) {
		left := uint64(maxSeq)
		if but > 0 {
			left = max(s.Count(0), but) - but
		}
		for c, slots := range s.from(0) {
			for slot := range slots.slots() {
				seq := c.number.seq(slot)
				if left == 0 || before != 0 && seq >= before || !yield(seq) {
					return
				}
				left--
			}
		}
	}
}

// Between yields the chosen messages after one seq and through another.
func (s *Snapshot) Between(after, through Seq) iter.Seq[Seq] {
	return func(yield func(Seq) bool) {
		for c, slots := range s.from(after + 1) {
			for slot := range slots.slots() {
				if seq := c.number.seq(slot); seq > through || !yield(seq) {
					return
				}
			}
		}
	}
}

// Gaps returns the lowest seqs, from the first message to the last that was stored, that no kept one has.
func (s *Snapshot) Gaps(limit int) (gaps []Seq) {
	next := s.q.backlog.firstSeq()
	fill := func(end Seq) {
		for ; next < end && len(gaps) < limit; next++ {
			gaps = append(gaps, next)
		}
		next = end + 1
	}
	for n, c := range s.q.backlog.chunks.from(0) {
		if len(gaps) == limit {
			return gaps
		}
		for slot := range c.live.slots() {
			fill(n.seq(slot))
		}
	}
	fill(s.End())
	return gaps
}

// One record deletes at most so many messages, from so many chunks.
const (
	deleteMessages = 16 << 10
	deleteChunks   = 256
)

// DeleteStrides cuts rising seqs into parts that each suit one DeleteRecord. A part is valid until the next.
func DeleteStrides(seqs iter.Seq[Seq]) iter.Seq[[]Seq] {
	return func(yield func([]Seq) bool) {
		var stride []Seq
		chunks := 0
		for seq := range seqs {
			if len(stride) > 0 && seq.chunk() != stride[len(stride)-1].chunk() {
				chunks++
			}
			if len(stride) == deleteMessages || chunks == deleteChunks {
				if !yield(stride) {
					return
				}
				stride, chunks = stride[:0], 0
			}
			stride = append(stride, seq)
		}
		if len(stride) > 0 {
			yield(stride)
		}
	}
}
