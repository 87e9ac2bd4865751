package queue

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/internal/refusal"
)

// searchStride is how many chunks one Search looks into.
const searchStride = 16 << 10

// MessageState is what a message is to one group.
type MessageState string

// The states. A message that is both delayed and blocked is delayed.
const (
	StateReady    MessageState = "ready"
	StateDelayed  MessageState = "delayed"
	StateBlocked  MessageState = "blocked"
	StateInFlight MessageState = "in_flight"
	StateDead     MessageState = "dead"
	// StateRetained is the same to all groups: none owes the message, and it is kept for replay.
	StateRetained MessageState = "retained"
)

var messageStates = []MessageState{StateReady, StateDelayed, StateBlocked, StateInFlight, StateDead, StateRetained}

// Listed is a message in a list.
type Listed struct {
	Ref
	// Size counts the body and the headers.
	Size int
	// Count is how often it has been delivered to the group, and Reason why it is dead, or last failed.
	Count  uint32
	Reason string
	// State is empty if it depends on a group, and there is none.
	State MessageState
	// Due is the end of the message's delay or back-off, or zero.
	Due Instant
}

// Filter chooses the messages of a list.
type Filter struct {
	// Group is empty for all kept messages, or else narrows them to its pending ones. With an ID, a
	// Key or Subjects, the dead ones are looked at too.
	Group string `json:"group,omitempty"`
	// Dead lists the group's dead messages instead.
	Dead  bool `json:"dead,omitempty"`
	From  Seq  `json:"from,omitempty"`
	Limit int  `json:"limit"`

	// The rest needs feature level 2.

	// Subjects are patterns, of which a message's must match one.
	Subjects []string `json:"subjects,omitempty"`
	// ID is for whoever reads the messages to compare: memory does not hold it.
	ID  string `json:"id,omitempty"`
	Key string `json:"key,omitempty"`
	// State needs a Group, unless it is StateRetained or the queue has only one.
	State MessageState `json:"state,omitempty"`
	// Scheduled chooses the messages that carry a schedule.
	Scheduled bool `json:"scheduled,omitempty"`
}

// Check refuses a filter that no queue could apply.
func (f *Filter) Check() error {
	if f.State != "" && !slices.Contains(messageStates, f.State) {
		return refusal.BadRequest.Errorf("%.40q is not a state; use one of %v", f.State, messageStates)
	}
	return CheckPatterns(f.Subjects)
}

// NeedsLevel2 names what does, or returns "".
func (f *Filter) NeedsLevel2() string {
	switch {
	case len(f.Subjects) > 0:
		return "finding messages by subject"
	case f.ID != "":
		return "finding messages by ID"
	case f.Key != "":
		return "finding messages by key"
	case f.State != "" || f.Scheduled:
		return "finding messages by state"
	}
	return ""
}

// Search is a queue as it was at one moment, and what to look for in it. It is safe to use
// while the State goes on changing.
type Search struct {
	*Snapshot
	filter Filter
	key    Key
	// group is nil if the filter has none.
	group *group
	// held has the keys that block the group's messages from chunk heldTo on, and blocked those
	// that are in the chunk before.
	held    heldKeys
	heldTo  chunkNumber
	blocked bitmap
}

// Search begins to list a queue's messages. Many may lie between those that the filter chooses.
func (s *State) Search(queue ID, filter Filter) (*Search, error) {
	snapshot, err := s.Snapshot(queue, filter.Subjects)
	if err != nil {
		return nil, err
	}
	q := s.queues[queue]
	search := &Search{Snapshot: snapshot, filter: filter, key: KeyOf([]byte(filter.Key)), held: heldKeys{most: q.backlog.conditional}}
	if filter.Dead {
		search.filter.State = cmp.Or(filter.State, StateDead)
	}
	switch {
	case filter.Group != "":
		g := q.groupNamed(filter.Group)
		if g == nil {
			return nil, ErrNoGroup
		}
		search.group = g.snapshot()
	case search.filter.State == "" || search.filter.State == StateRetained:
	case len(q.groups.all) == 1:
		search.group = q.groups.all[0].snapshot()
	default:
		return nil, refusal.BadRequest.Errorf("a message is %s in one group, and queue %q has %d; name one", search.filter.State, q.Name, len(q.groups.all))
	}
	return search, nil
}

// ListAt returns the chosen messages in order, with their states at a given time. It stops at the
// limit, or after a stride. In the second case it also says where the search goes on.
func (s *Search) ListAt(now Instant) (list []Listed, next Seq) {
	looked := 0
	for c := s.next(s.filter.From.chunk()); c != nil && len(list) < s.filter.Limit; c = s.next(c.number + 1) {
		slots := s.candidates(c).and(slotsFrom(c.number, s.filter.From))
		switch {
		case slots.empty():
			continue
		case looked == searchStride:
			return list, c.number.seq(0)
		}
		looked++
		slots = s.among(c, slots)
		if slots.empty() {
			continue
		}
		for e := range c.entries(slots) {
			if s.key != 0 && e.key != s.key || s.filter.Scheduled && !e.scheduled {
				continue
			}
			if l := s.describe(c, e, now); s.filter.State == "" || l.State == s.filter.State {
				list = append(list, l)
			}
		}
	}
	return list[:min(len(list), s.filter.Limit)], 0
}

// candidates returns the messages of c that cannot be ruled out without looking into it.
func (s *Search) candidates(c *chunk) bitmap {
	g, state := s.group, s.filter.State
	switch {
	case s.key != 0 && !c.conditional, s.filter.Scheduled && !c.scheduled, state == StateBlocked && !c.conditional:
		return bitmap{}
	case state == StateRetained:
		return s.q.retained.in(c.number)
	case g == nil:
		return c.live
	case state == StateDead:
		return g.dead(c.number)
	case state == "" && s.filter.NeedsLevel2() != "":
		return g.owed(c)
	case state == StateInFlight, state == StateDelayed && !c.conditional:
		if m := g.delivered.get(c.number); m != nil {
			return m.sent.or(m.noted)
		}
		return bitmap{}
	}
	return g.pending(c)
}

func (s *Search) describe(c *chunk, e *entry, now Instant) Listed {
	l := s.q.listed(c.number, e)
	if s.q.isRetained(l.Seq) {
		l.State = StateRetained
		return l
	}
	l.Due = e.due()
	if s.group == nil {
		return l
	}
	m := s.group.delivered.get(c.number)
	account := m.note(e.slot)
	l.Count, l.Reason = account.count, account.reason
	if account.phase == returned {
		l.Due = max(l.Due, account.time)
	}
	switch {
	case account.phase == dead:
		l.State, l.Due = StateDead, 0
	case m != nil && m.flying().has(e.slot):
		l.State, l.Due = StateInFlight, 0
	case l.Due > now:
		l.State = StateDelayed
	case e.key != 0 && s.blockedIn(c.number).has(e.slot):
		l.State = StateBlocked
	default:
		l.State = StateReady
	}
	return l
}

// blockedIn returns the messages of chunk n that an earlier one holds back. The number must not fall.
func (s *Search) blockedIn(n chunkNumber) bitmap {
	g := s.group
	if s.heldTo > n {
		return s.blocked
	}
	for c := g.nextChunk(s.q, s.heldTo); c != nil && c.number <= n; c = g.nextChunk(s.q, c.number+1) {
		holding := g.pending(c)
		if g.HoldOnDead {
			holding = g.owed(c)
		}
		s.blocked = bitmap{}
		if !c.conditional || holding.empty() {
			continue
		}
		for e := range c.entries(holding) {
			if e.key != 0 && s.held.add(e.key, 1) != 0 {
				s.blocked.set(e.slot)
			}
		}
	}
	s.heldTo = n + 1
	return s.blocked
}
