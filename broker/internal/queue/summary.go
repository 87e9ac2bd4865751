package queue

// Definition returns a queue's definition, as far as the log has it. It costs by the groups.
func (s *State) Definition(queue ID) (Definition, bool) {
	if q := s.queues[queue]; q != nil {
		return q.definition(), true
	}
	return Definition{}, false
}

// GroupNamed returns the definition of one group.
func (s *State) GroupNamed(queue ID, name string) (GroupDefinition, error) {
	q := s.queues[queue]
	if q == nil {
		return GroupDefinition{}, ErrNoQueue
	}
	if g := q.groupNamed(name); g != nil {
		return g.GroupDefinition, nil
	}
	return GroupDefinition{}, ErrNoGroup
}

// Revisions returns the revision of each queue's definition.
func (s *State) Revisions() map[ID]Revision {
	revisions := make(map[ID]Revision, len(s.queues))
	for id, q := range s.queues {
		revisions[id] = q.Revision
	}
	return revisions
}

// Revision returns that of a queue's definition, if there is such a queue.
func (s *State) Revision(id ID) (_ Revision, exists bool) {
	if q := s.queues[id]; q != nil {
		return q.Revision, true
	}
	return 0, false
}

// Summary is what can be said of a queue without looking through its messages.
type Summary struct {
	Definition
	Messages, Bytes int64
	// Retained counts the messages that no group owes, and that are kept for replay.
	Retained int64
	// Subjects counts those that kept messages have.
	Subjects int64
	// FirstSeq is the oldest kept message's, or else one more than LastSeq, the last that was given out.
	FirstSeq, LastSeq Seq
	// FirstTime is that message's, rounded up to a millisecond, and LastTime that of the last that
	// was stored. Each is zero if it is not known. In a cold chunk the earliest time stands for the first.
	FirstTime, LastTime Instant
	// Whole is set once the last item of a backup has been imported.
	Whole bool
	// Sweeping is set while a change to the queue is still being applied to its messages.
	Sweeping bool
	// Indexing is set while the subjects of messages from feature level 1 are still being read.
	Indexing bool
	// Expired counts the messages that have expired under the present Primary.
	Expired int64
}

// Summary describes a queue. It costs by the groups.
func (s *State) Summary(queue ID) (Summary, bool) {
	summary, found := s.Extent(queue)
	summary.Definition, _ = s.Definition(queue)
	return summary, found
}

// Extent is Summary without the Groups.
func (s *State) Extent(queue ID) (Summary, bool) {
	q := s.queues[queue]
	if q == nil {
		return Summary{}, false
	}
	b := &q.backlog
	summary := Summary{
		Definition: q.Definition, Messages: b.messages, Bytes: b.bytes, Retained: q.retained.count,
		Subjects: int64(b.subjects.named.len()) + min(b.subjects.own.count, 1),
		FirstSeq: b.firstSeq(), LastSeq: b.next - 1, LastTime: q.lastTime,
		Whole: q.whole, Sweeping: q.sweeping(), Indexing: q.indexing(), Expired: q.expired,
	}
	if c := b.chunks.next(0); c != nil {
		summary.FirstTime = c.earliest.instant()
		if c.cold == nil {
			summary.FirstTime = c.first(c.live).time.instant()
		}
		if summary.LastTime == 0 {
			summary.LastTime = b.last.time.instant()
		}
	}
	return summary, true
}
