package nodesim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

func (m *model) filtersAreKept() error {
	return m.eachProgress(func(msg *message, g *groupPlan, p *progress) error {
		if len(p.fetches) > 0 && !g.matches(msg.put) {
			return fmt.Errorf("delivered against the filters %v: seq %d, to %s", g.filters, msg.seq, g.name)
		}
		return nil
	})
}

// evictedIsNotDelivered holds through seeks too. A node that doubts its clock waits out the skew once more.
func (m *model) evictedIsNotDelivered() error {
	return m.eachProgress(func(msg *message, _ *groupPlan, p *progress) error {
		for _, f := range p.fetches {
			put := msg.put
			switch {
			case msg.evicted.surelyBefore(&f.request):
				return fmt.Errorf("delivered after it was removed: seq %d, to %v", msg.seq, f)
			case put.ttl > 0 && put.outcome == done && f.beganAt.Sub(put.endedAt) > put.ttl+2*m.skew+2*ms:
				return fmt.Errorf("delivered past its TTL: seq %d, to %v", msg.seq, f)
			}
		}
		return nil
	})
}

func (m *model) limitsAreKept() error {
	for _, i := range m.infos {
		if limit := m.plan.maxMessages; limit > 0 && i.Messages > uint64(limit) {
			return fmt.Errorf("over max_messages, which is %d: %v", limit, i)
		}
	}
	for _, p := range m.peeks {
		if p.inSteps {
			continue
		}
		counts := map[string]int64{}
		for _, s := range p.seen {
			subject := m.bySeq[s.seq].put.subject
			if counts[subject]++; m.plan.maxPerSubject > 0 && counts[subject] > m.plan.maxPerSubject {
				return fmt.Errorf("over max_per_subject, which is %d, on %q: %v", m.plan.maxPerSubject, subject, p)
			}
		}
	}
	return nil
}

func (m *model) subjectCountsAreCurrent() error {
	for _, i := range m.infos {
		if i.outcome != done || i.bySubject == nil {
			continue
		}
		least, sum := map[string]uint64{}, uint64(0)
		for _, msg := range m.messages {
			if msg.seq > i.LastSeq || msg.removed().possiblyBefore(&i.request) {
				continue
			}
			if least[msg.put.subject]++; least[msg.put.subject] > i.bySubject[msg.put.subject] {
				return fmt.Errorf("a subject's count is too low: %v%s", i, m.story(msg))
			}
		}
		for _, count := range i.bySubject {
			sum += count
		}
		if sum != i.Messages {
			return fmt.Errorf("the subjects' counts do not add up: %v", i)
		}
	}
	return nil
}

// expectationsAreMet checks what a put expected if it was stored, and otherwise what it was told instead.
func (m *model) expectationsAreMet() error {
	stored := map[*put]queue.Seq{}
	for _, msg := range m.messages {
		stored[msg.put] = msg.seq
	}
	for _, p := range m.puts {
		var err error
		switch seq, found := stored[p], p.stored.Seq; {
		case seq != 0 && p.lastSeq != nil && seq != *p.lastSeq+1:
			err = fmt.Errorf("it is stored as seq %d", seq)
		case seq != 0 && p.subjectSeq != nil:
			err = m.wasLast(p, *p.subjectSeq, func(msg *message) bool { return msg.seq < seq })
		case p.stored.Refused == queue.WrongSubjectSeq && found != *p.subjectSeq:
			err = m.wasLast(p, found, func(msg *message) bool { return msg.stored.surelyBefore(&p.request) })
		case p.stored.Refused == queue.WrongLastSeq && found != *p.lastSeq:
			if i := slices.IndexFunc(m.messages, func(msg *message) bool { return msg.seq > found && msg.stored.surelyBefore(&p.request) }); i >= 0 {
				err = fmt.Errorf("seq %d was stored before", m.messages[i].seq)
			}
		case p.stored.Refused == queue.WrongSubjectSeq, p.stored.Refused == queue.WrongLastSeq:
			err = errors.New("it is refused for what it expected")
		}
		if err != nil {
			return fmt.Errorf("an expectation is misjudged: %w: %v", err, p)
		}
	}
	return nil
}

// wasLast checks that a seq, or zero for none, can have been the last on a put's subject, given which messages came before the put.
func (m *model) wasLast(p *put, last queue.Seq, cameBefore func(*message) bool) error {
	if msg := m.bySeq[last]; msg != nil && (msg.put.subject != p.subject || msg.removed().surelyBefore(&p.request)) {
		return fmt.Errorf("seq %d was not on its subject%s", last, m.story(msg))
	}
	for _, msg := range m.messages {
		if msg.seq > last && msg.put.subject == p.subject && cameBefore(msg) && !msg.removed().possiblyBefore(&p.request) {
			return fmt.Errorf("seq %d was on its subject%s", msg.seq, m.story(msg))
		}
	}
	return nil
}

func (m *model) seeksAreObeyed() error {
	for _, s := range m.edits {
		if s.kind != seek || s.outcome != done {
			continue
		}
		// The seek stands until another may have come after it.
		stands := never
		for _, other := range m.edits {
			if other != s && other.group == s.group && other.outcome != refused && other.ended > s.began {
				stands = min(stands, other.began)
			}
		}
		for _, msg := range m.messages {
			if err := m.obeys(msg, s, stands); err != nil {
				return fmt.Errorf("%w: %v%s", err, s, m.story(msg))
			}
		}
	}
	return nil
}

func (m *model) obeys(msg *message, s *edit, stands moment) error {
	fetches := msg.groups[s.group].fetches
	if msg.seq < s.seqs[0] {
		if slices.ContainsFunc(fetches, func(f *fetch) bool { return f.began > s.ended && f.ended < stands }) {
			return fmt.Errorf("delivered, though a seek skipped it: seq %d", msg.seq)
		}
		return nil
	}
	// What settles it after the seek may have been meant for a delivery from before.
	settled := slices.ContainsFunc(m.confirms, func(c *confirm) bool { return c.seq == msg.seq && c.group == s.group && c.ended > s.began })
	// It may have died of deliveries that nobody saw, and been discarded.
	settled = settled || slices.ContainsFunc(m.fates, func(f *fate) bool {
		return f.fate == queue.Discard && f.group == s.group && slices.Contains(f.seqs, msg.seq) &&
			f.ended > s.began && !m.allAnswered(s.group, s.began, f.ended)
	})
	lapsed := min(msg.evicted.from, msg.lapses)
	if m.emptied == nil || stands != never || settled || !s.group.matches(msg.put) || msg.evicted.possiblyBefore(&m.emptied.request) || lapsed < s.ended {
		return nil
	}
	if msg.stored.surelyBefore(&m.emptied.request) && !slices.ContainsFunc(fetches, func(f *fetch) bool { return f.ended > s.began }) {
		return fmt.Errorf("not delivered again after a seek: seq %d", msg.seq)
	}
	return nil
}

// prioritiesAreKept looks only at first deliveries, and at spans in which every fetch had its answer. A
// delivery that is lost or cannot be read comes again in another line.
func (m *model) prioritiesAreKept() error {
	if !m.plan.prioritised || m.plan.sought || m.damaged {
		return nil
	}
	return m.eachProgress(func(low *message, g *groupPlan, p *progress) error {
		if len(p.fetches) == 0 {
			return nil
		}
		f := slices.MinFunc(p.fetches, func(a, b *fetch) int { return int(a.ended) - int(b.ended) })
		for _, high := range m.messages {
			if high.put.priority > low.put.priority && high.surelyWaitedThrough(g, f) && m.allAnswered(g, min(low.put.began, high.put.began), f.ended) {
				return fmt.Errorf("delivered ahead of a higher priority: seq %d, to %v%s", low.seq, f, m.story(high))
			}
		}
		return nil
	})
}

// surelyWaitedThrough reports whether a message was ready for its first delivery during all of a fetch.
func (msg *message) surelyWaitedThrough(g *groupPlan, f *fetch) bool {
	p := msg.groups[g]
	return msg.put.key == "" && msg.put.delay == 0 && msg.stored.surelyBefore(&f.request) && !p.settled.possiblyBefore(&f.request) &&
		!slices.ContainsFunc(p.fetches, func(other *fetch) bool { return other.began < f.ended })
}

func (m *model) allAnswered(g *groupPlan, from, to moment) bool {
	return !slices.ContainsFunc(m.fetches, func(f *fetch) bool {
		return f.group == g && f.outcome != done && f.began < to && f.ended > from
	})
}
