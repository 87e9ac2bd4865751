package queue

// Definition returns a queue's definition, as far as the log has it.
func (s *State) Definition(queue ID) (Definition, bool) {
	if q := s.queues[queue]; q != nil {
		return q.Definition, true
	}
	return Definition{}, false
}

// Revisions returns the revision of each queue's definition.
func (s *State) Revisions() map[ID]Revision {
	revisions := make(map[ID]Revision, len(s.queues))
	for id, q := range s.queues {
		revisions[id] = q.Revision
	}
	return revisions
}

// Summary is what can be said of a queue without looking through its messages.
type Summary struct {
	Definition
	Messages, Bytes int64
	LastSeq         Seq
	// Whole is set once the last item of a backup has been imported.
	Whole bool
	// Sweeping is set while messages that only a removed group owed are still being removed.
	Sweeping bool
	// Expired counts the messages that have expired under the present Primary.
	Expired int64
}

// Summary describes a queue.
func (s *State) Summary(queue ID) (Summary, bool) {
	q := s.queues[queue]
	if q == nil {
		return Summary{}, false
	}
	return Summary{
		Definition: q.Definition, Messages: q.backlog.messages, Bytes: q.backlog.bytes,
		LastSeq: q.backlog.next - 1, Whole: q.whole, Sweeping: q.sweepFrom != 0, Expired: q.expired,
	}, true
}

// Listed is a message in a list.
type Listed struct {
	Ref
	// Size counts the body and the headers.
	Size int
	// Count is how often it has been delivered to the group, and Reason why it is dead, or last failed.
	Count  uint32
	Reason string
}

// Filter chooses the messages of a list.
type Filter struct {
	// Group is empty for all kept messages, or else narrows them to its pending ones.
	Group string `json:"group,omitempty"`
	// Dead lists the group's dead messages instead.
	Dead  bool `json:"dead,omitempty"`
	From  Seq  `json:"from,omitempty"`
	Limit int  `json:"limit"`
}

// Search is a queue as it was at one moment, and what to look for in it. It is safe to use
// while the State goes on changing.
type Search struct {
	queue  ID
	filter Filter
	chunks table[chunk]
	group  *group
}

// Search begins to list a queue's messages. Many may lie between those that the filter chooses.
func (s *State) Search(queue ID, filter Filter) (*Search, error) {
	q := s.queues[queue]
	if q == nil {
		return nil, ErrNoQueue
	}
	g := &group{} // owes everything
	if filter.Group != "" {
		g = q.groupNamed(filter.Group)
		if g == nil {
			return nil, ErrNoGroup
		}
	}
	return &Search{queue, filter, q.backlog.chunks.snapshot(), g.snapshot()}, nil
}

// List returns the chosen messages in order.
func (s *Search) List() (list []Listed) {
	g, filter := s.group, s.filter
	for n, c := range s.chunks.from(filter.From.chunk()) {
		if len(list) >= filter.Limit {
			break
		}
		slots := g.pending(c)
		if filter.Dead {
			slots = g.dead(n)
		}
		slots = slots.and(slotsFrom(n, filter.From))
		if slots.empty() {
			continue
		}
		m := g.delivered.get(n)
		for e := range c.entries(slots) {
			account := m.note(e.slot)
			list = append(list, Listed{Ref{e.Location, s.queue, n.seq(e.slot)}, int(e.size), account.count, account.reason})
		}
	}
	return list[:min(len(list), filter.Limit)]
}
