package queue

import "slices"

// These find single messages, by seq, subject or time. A Listed whose Seq is zero stands for none.
// The State's do not wait for the disk; see Uncached.

// At looks a message up by its seq.
func (s *State) At(queue ID, seq Seq) (Listed, error) {
	q := s.queues[queue]
	if q == nil {
		return Listed{}, ErrNoQueue
	}
	c := q.backlog.chunk(seq.chunk())
	if c == nil || !c.live.has(seq.slot()) {
		return Listed{}, nil
	}
	if err := c.cached(); err != nil {
		return Listed{}, err
	}
	return q.listed(c.number, &s.unpacker.unpack(c)[seq.slot()]), nil
}

// LastOn looks up a subject's last message.
func (s *State) LastOn(queue ID, subject string) (Listed, error) {
	q := s.queues[queue]
	switch {
	case q == nil:
		return Listed{}, ErrNoQueue
	case !q.knowsSubjects():
		return Listed{}, errIndexing
	}
	id, found := q.findSubject([]byte(subject))
	if !found {
		return Listed{}, nil
	}
	if err := q.backlog.chunk(q.backlog.subjects.get(id).lastChunk()).cached(); err != nil {
		return Listed{}, err
	}
	return q.at(q.lastOf(id)), nil
}

func (q *queue) listed(n chunkNumber, e *entry) Listed {
	return Listed{Ref: Ref{e.Location, q.id, n.seq(e.slot)}, Size: int(e.size)}
}

// at takes the seq of a kept message, or zero.
func (q *queue) at(seq Seq) Listed {
	if seq == 0 {
		return Listed{}
	}
	e := q.backlog.chunk(seq.chunk()).first(only(seq.slot()))
	return q.listed(seq.chunk(), &e)
}

// First returns the first chosen messages from a seq on.
func (s *Snapshot) First(from Seq, limit int) (list []Listed) {
	for c, slots := range s.from(from) {
		for e := range c.entries(slots) {
			list = append(list, s.q.listed(c.number, e))
			if len(list) >= limit {
				return list
			}
		}
	}
	return list
}

// FirstFrom returns the seq of the first chosen message from one on, or else the End.
func (s *Snapshot) FirstFrom(seq Seq) Seq {
	for c, slots := range s.from(seq) {
		return c.number.seq(slots.first())
	}
	return s.End()
}

// Last returns the last chosen message.
func (s *Snapshot) Last() Listed {
	var last Seq
	if pages := s.q.backlog.chunks.pages; s.all && len(pages) > 0 {
		chunks := pages[len(pages)-1].all()
		c := &chunks[len(chunks)-1]
		return s.q.at(c.number.seq(c.live.last()))
	}
	for id := range s.subjects {
		last = max(last, s.q.lastOf(id))
	}
	return s.q.at(last)
}

// LastOfEach returns, in order, each chosen subject's last message through a seq. It fails if
// there are more than limit.
func (s *Snapshot) LastOfEach(through Seq, limit int) (list []Listed, fits bool) {
	var lasts []Seq
	for id := range s.subjects {
		if last := s.q.lastThrough(id, through); last != 0 {
			lasts = append(lasts, last)
		}
		if len(lasts) > limit {
			return nil, false
		}
	}
	slices.Sort(lasts)
	for _, seq := range lasts {
		list = append(list, s.q.at(seq))
	}
	return list, true
}

// lastThrough returns a subject's last message through a seq, or zero.
func (q *queue) lastThrough(id subjectID, through Seq) Seq {
	switch last, u := q.lastOf(id), q.backlog.subjects.get(id); {
	case last <= through:
		return last
	case u.chunks == nil && u.first <= through:
		return u.first
	case u.chunks != nil:
		for n, found := u.chunks.previous(through.chunk()); found; n, found = u.chunks.previous(n - 1) {
			if slots := q.backlog.chunk(n).slotsOf(id).without(slotsFrom(n, through+1)); !slots.empty() {
				return n.seq(slots.last())
			}
			if n == 0 {
				break
			}
		}
	}
	return 0
}

// previous returns the last member up to n.
func (s *chunkSet) previous(n chunkNumber) (chunkNumber, bool) {
	i, found := s.search(n)
	if found {
		i++
	}
	for _, w := range slices.Backward(s.words[:i]) {
		if n-w.first < 64 {
			w.bits &= ^uint64(0) >> (63 - (n - w.first))
		}
		if w.bits != 0 {
			return w.first + chunkNumber(bitmap{w.bits}.last()), true
		}
	}
	return 0, false
}

// Since looks for the first message from a seq on that was put at a given time or later. Memory has
// only milliseconds, so that is the first of the doubtful ones whose record says so. If none
// does it is sure, or if that is zero the search must go on after them. The patterns play no part.
func (s *Snapshot) Since(at Instant, from Seq) (doubtful []Ref, sure Seq) {
	same := roundUp(at)
	for n, c := range s.q.backlog.chunks.from(from.chunk()) {
		if c.latest < same {
			continue
		}
		for e := range c.entries(c.live.and(slotsFrom(n, from))) {
			switch {
			case e.time > same:
				return doubtful, n.seq(e.slot)
			case e.time == same:
				doubtful = append(doubtful, s.q.listed(n, e).Ref)
			}
		}
		if len(doubtful) > 0 {
			return doubtful, 0
		}
	}
	return nil, s.End()
}
