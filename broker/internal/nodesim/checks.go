package nodesim

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// checks are the promises that a queue's history must keep, beyond those that newModel needs.
var checks = []func(*model) error{
	(*model).nothingIsLost,
	(*model).seqsFollowPuts,
	(*model).idsAreStoredOnce,
	(*model).settledIsNotDelivered,
	(*model).deadIsNotDelivered,
	(*model).deliveriesKeepTheirLimit,
	(*model).delaysAreKept,
	(*model).keysKeepTheirOrder,
	(*model).infosAreCurrent,
	(*model).peeksAreCurrent,
	(*model).filtersAreKept,
	(*model).evictedIsNotDelivered,
	(*model).limitsAreKept,
	(*model).expectationsAreMet,
	(*model).seeksAreObeyed,
	(*model).prioritiesAreKept,
	(*model).subjectCountsAreCurrent,
	(*model).ratesAreKept,
	(*model).numbersRise,
	(*model).reportsAreCurrent,
}

// check returns the first promise that the history breaks. No request may be in progress.
func (h *history) check(skew time.Duration) error {
	m, err := newModel(h, skew)
	for i := 0; err == nil && i < len(checks); i++ {
		err = checks[i](m)
	}
	if err != nil {
		return fmt.Errorf("queue %s: %w", h.plan.name, err)
	}
	return nil
}

// eachProgress returns the first complaint, with the story of its message.
func (m *model) eachProgress(check func(*message, *groupPlan, *progress) error) error {
	for _, msg := range m.messages {
		for g, p := range msg.groups {
			if err := check(msg, g, p); err != nil {
				return fmt.Errorf("%w%s", err, m.story(msg))
			}
		}
	}
	return nil
}

func (m *model) nothingIsLost() error {
	if m.emptied == nil {
		return nil
	}
	for seq := queue.Seq(1); seq <= m.emptied.LastSeq && len(m.purges) == 0 && !m.plan.rich(); seq++ {
		if m.bySeq[seq] == nil {
			return fmt.Errorf("lost: the queue is empty, and nobody has seen seq %d", seq)
		}
	}
	return m.eachProgress(func(msg *message, g *groupPlan, p *progress) error {
		if msg.stored.surelyBefore(&m.emptied.request) && !p.settled.possiblyBefore(&m.emptied.request) {
			return fmt.Errorf("lost: the queue is empty, and %s never confirmed seq %d", g.name, msg.seq)
		}
		return nil
	})
}

// seqsFollowPuts checks that a put which began after another was stored has a higher seq.
func (m *model) seqsFollowPuts() error {
	var latest *message
	for _, msg := range m.messages {
		if latest != nil && msg.stored.surelyBefore(&latest.put.request) {
			return fmt.Errorf("out of order: seq %d was stored before seq %d was put%s%s", msg.seq, latest.seq, m.story(msg), m.story(latest))
		}
		if latest == nil || msg.put.began > latest.put.began {
			latest = msg
		}
	}
	return nil
}

func (m *model) idsAreStoredOnce() error {
	seqs, tried := map[string]queue.Seq{}, map[string]bool{}
	for _, msg := range m.messages {
		if id := msg.put.id; id != "" && seqs[id] != 0 {
			return fmt.Errorf("an ID is stored twice%s%s", m.story(m.bySeq[seqs[id]]), m.story(msg))
		}
		seqs[msg.put.id] = msg.seq
	}
	for _, p := range m.puts {
		// A put whose outcome is unknown may have been stored, and then purged unseen.
		unseen := seqs[p.id] == 0 && m.bySeq[p.stored.Seq] == nil && tried[p.id]
		if p.stored.Duplicate && (p.id == "" || seqs[p.id] != p.stored.Seq && !unseen) {
			return fmt.Errorf("a false duplicate: %v", p)
		}
		tried[p.id] = tried[p.id] || p.outcome == unknown
	}
	return nil
}

func (m *model) settledIsNotDelivered() error {
	return m.eachProgress(func(msg *message, _ *groupPlan, p *progress) error {
		for _, f := range p.fetches {
			if p.settled.surelyBefore(&f.request) && !p.possiblyRewound(&f.request) {
				return fmt.Errorf("delivered after its confirm or purge was acknowledged: seq %d, to %v", msg.seq, f)
			}
		}
		return nil
	})
}

func (m *model) deadIsNotDelivered() error {
	return m.eachProgress(func(msg *message, _ *groupPlan, p *progress) error {
		for _, term := range p.terms {
			for _, f := range p.fetches {
				between := func(retry *fate) bool { return retry.ended > term.began && retry.began < f.ended }
				if term.ended < f.began && !slices.ContainsFunc(p.retries, between) && !p.possiblyRewound(&f.request) {
					return fmt.Errorf("delivered while dead: seq %d, to %v", msg.seq, f)
				}
			}
		}
		return nil
	})
}

// deliveriesKeepTheirLimit allows for excused timeouts: two at first, one after each failure but
// the last, and two after each delivery that is given back.
func (m *model) deliveriesKeepTheirLimit() error {
	return m.eachProgress(func(msg *message, g *groupPlan, p *progress) error {
		lives, limit := 1+len(p.retries)+len(p.rewinds), g.maxDeliveries
		if limit > 0 && (p.failures > lives*limit+p.givenBack || len(p.fetches) > lives*(2*limit+min(limit-1, 1))+3*p.givenBack) {
			return fmt.Errorf("delivered too often: seq %d, to %s, whose limit is %d", msg.seq, g.name, g.maxDeliveries)
		}
		return nil
	})
}

func (m *model) delaysAreKept() error {
	return m.eachProgress(func(msg *message, _ *groupPlan, p *progress) error {
		for _, f := range p.fetches {
			if f.endedAt.Sub(msg.put.beganAt) < msg.put.delay-m.skew && !anyPossiblyBefore(msg.releases, &f.request) {
				return fmt.Errorf("delivered early: seq %d, to %v", msg.seq, f)
			}
		}
		return nil
	})
}

// keysKeepTheirOrder leaves out groups with a limit on deliveries, where a message can die unseen,
// unless it then holds its key.
func (m *model) keysKeepTheirOrder() error {
	previous, last := map[*message]*message{}, map[string]*message{}
	for _, msg := range m.messages {
		if key := msg.put.key; key != "" {
			previous[msg], last[key] = last[key], msg
		}
	}
	return m.eachProgress(func(msg *message, g *groupPlan, p *progress) error {
		before := previous[msg]
		if before == nil || g.maxDeliveries > 0 && !g.holdsKeys {
			return nil
		}
		freed := before.groups[g].settled
		for _, term := range before.groups[g].terms {
			if !g.holdsKeys {
				freed.include(&term.request)
			}
		}
		for _, f := range p.fetches {
			if !freed.possiblyBefore(&f.request) {
				return fmt.Errorf("delivered ahead of its key: seq %d, to %v%s", msg.seq, f, m.story(before))
			}
		}
		return nil
	})
}

func (msg *message) surelyKeptDuring(r *request) bool {
	return msg.stored.surelyBefore(r) && !msg.removed().possiblyBefore(r)
}

func (m *model) infosAreCurrent() error {
	for _, i := range m.infos {
		if i.outcome != done {
			continue
		}
		// Each seq up to the last is a message, though a client may never hear of it.
		least, most := uint64(0), uint64(i.LastSeq)
		for _, msg := range m.messages {
			switch {
			case msg.seq > i.LastSeq && msg.stored.surelyBefore(&i.request):
				return fmt.Errorf("a stale read: %v%s", i, m.story(msg))
			case msg.seq > i.LastSeq:
			case !msg.stored.possiblyBefore(&i.request):
				return fmt.Errorf("invented: %v%s", i, m.story(msg))
			case msg.removed().surelyBefore(&i.request):
				most--
			case !msg.removed().possiblyBefore(&i.request):
				least++
			}
		}
		if i.Messages < least || i.Messages > most {
			return fmt.Errorf("a stale read: the queue held from %d to %d messages: %v", least, most, i)
		}
	}
	return nil
}

func (m *model) peeksAreCurrent() error {
	for _, p := range m.peeks {
		listed := map[queue.Seq]bool{}
		for i, s := range p.seen {
			listed[s.seq] = true
			msg := m.bySeq[s.seq]
			if !p.chooses(msg) || i > 0 && s.seq <= p.seen[i-1].seq {
				return fmt.Errorf("seq %d was not asked for, or is out of order: %v%s", s.seq, p, m.story(msg))
			}
			in := msg.groups[p.deadIn]
			if msg.removed().surelyBefore(&p.request) || in != nil && in.settled.surelyBefore(&p.request) && !in.possiblyRewound(&p.request) {
				return fmt.Errorf("a stale read: seq %d was gone: %v%s", s.seq, p, m.story(msg))
			}
		}
		if p.outcome != done || p.deadIn != nil {
			continue
		}
		for _, msg := range m.messages {
			if p.chooses(msg) && !listed[msg.seq] && msg.surelyKeptDuring(&p.request) {
				return fmt.Errorf("a stale read: seq %d is missing: %v%s", msg.seq, p, m.story(msg))
			}
		}
	}
	return nil
}
