package queue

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
