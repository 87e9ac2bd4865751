package nodesim

import (
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// followFeatures works out when a queue's features may have removed each message, and when they surely had.
func (m *model) followFeatures() {
	if !m.plan.rich() {
		return
	}
	seqs := map[*put]queue.Seq{}
	for _, msg := range m.messages {
		seqs[msg.put] = msg.seq
	}
	storing := slices.DeleteFunc(slices.Clone(m.puts), func(p *put) bool { return p.outcome == refused || p.stored.Duplicate })
	for _, msg := range m.messages {
		m.followAge(msg)
		m.followSize(msg, storing)
		m.followSubject(msg, storing, seqs)
		m.followEdits(msg)
		for g, p := range msg.groups {
			p.settled = span{min(p.settled.from, msg.evicted.from), min(p.settled.by, msg.evicted.by)}
			if !g.matches(msg.put) {
				p.settled = span{0, msg.stored.by}
			}
		}
	}
}

// followAge gives no time by which a message is surely gone, as that takes a record. The drain waits for it.
func (m *model) followAge(msg *message) {
	put := msg.put
	if put.ttl > 0 {
		msg.evicted.from = min(msg.evicted.from, m.lastBefore(put.beganAt.Add(put.ttl-m.skew)))
	}
	msg.retained, msg.lapses = m.plan.retain != 0, never
	if msg.retained && m.plan.retain != queueconf.Forever {
		msg.lapses = m.lastBefore(put.beganAt.Add(m.plan.retain - m.skew))
	}
}

// followSize is given the puts that may have stored a message, in the order in which they began. The
// queue is not over its limit with this one until as many more have been stored.
func (m *model) followSize(msg *message, storing []*put) {
	if m.plan.maxMessages == 0 {
		return
	}
	if m.plan.whenFull == queueconf.DropOldest {
		if last := int(msg.seq) + int(m.plan.maxMessages); last <= len(storing) {
			msg.evicted.from = min(msg.evicted.from, storing[last-1].began)
		}
		return
	}
	// Older ones may be owed still, so the very next put may drop it, if the queue can be full by then.
	if last := max(int(msg.seq), int(m.plan.maxMessages)) + 1; last <= len(storing) {
		msg.lapses = min(msg.lapses, storing[last-1].began)
	}
}

// followSubject is given the seqs of the puts whose messages have been seen.
func (m *model) followSubject(msg *message, storing []*put, seqs map[*put]queue.Seq) {
	later := int64(0)
	for _, p := range storing {
		seq, seen := seqs[p]
		if p.subject != msg.put.subject || seen && seq <= msg.seq {
			continue
		}
		if later++; p.rollup || later == m.plan.maxPerSubject {
			msg.evicted.from = min(msg.evicted.from, p.began)
		}
		if seen && (p.rollup || m.plan.maxPerSubject == 1) {
			msg.evicted.by = min(msg.evicted.by, m.bySeq[seq].stored.by)
		}
	}
}

func (m *model) followEdits(msg *message) {
	for _, e := range m.edits {
		switch p := msg.groups[e.group]; {
		case e.outcome == refused:
		case e.kind == seek && msg.seq < e.seqs[0]:
			p.settled.from = min(p.settled.from, e.began)
		case e.kind == seek && msg.stored.possiblyBefore(&e.request):
			p.rewinds = append(p.rewinds, e)
		case e.kind == deletion && slices.Contains(e.seqs, msg.seq), e.kind == subjectPurge && e.subject == msg.put.subject && msg.seq < e.seqs[0]:
			msg.evicted.include(&e.request)
		case e.kind == release && slices.Contains(e.seqs, msg.seq):
			msg.releases = append(msg.releases, e)
		}
	}
}

func anyPossiblyBefore(edits []*edit, r *request) bool {
	return slices.ContainsFunc(edits, func(e *edit) bool { return e.began < r.ended })
}

func (p *progress) possiblyRewound(r *request) bool { return anyPossiblyBefore(p.rewinds, r) }
