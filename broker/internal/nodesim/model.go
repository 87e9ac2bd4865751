package nodesim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// model is what a history proves of its queue. Requests overlap and some have no known outcome,
// so it has no one state at a time. It has, for each change to a message, the span in which that
// took place.
//
// Which ready message goes to which fetch, and exactly when, is left to the queue package's tests.
type model struct {
	*history
	// skew is how far apart the nodes' clocks have been.
	skew time.Duration
	// messages has those that a client has been told of, in order of seq.
	messages []*message
	bySeq    map[queue.Seq]*message
}

// span bounds when a change took place: not before from, and surely by by. Either may be never.
type span struct{ from, by moment }

var unchanged = span{never, never}

// include notes a request that may have made the change, and did if it was done.
func (s *span) include(r *request) {
	if r.outcome != refused {
		s.from, s.by = min(s.from, r.began), min(s.by, r.ended)
	}
}

// surelyBefore and possiblyBefore say whether a request can have missed the change, or seen it.
func (s span) surelyBefore(r *request) bool   { return s.by < r.began }
func (s span) possiblyBefore(r *request) bool { return s.from < r.ended }

type message struct {
	seq    queue.Seq
	put    *put
	stored span
	groups map[*groupPlan]*progress
	// evicted is its removal whoever owed it.
	evicted span
	// retained is set if it is kept when no group owes it. It then stays until lapses at least.
	retained bool
	lapses   moment
	releases []*edit
}

// progress is one group's dealings with one message.
type progress struct {
	// settled is its confirm, discard or eviction. A seek may undo it.
	settled span
	fetches []*fetch
	terms   []*confirm
	retries []*fate
	// rewinds are the seeks that may have made the group owe the message afresh.
	rewinds []*edit
	// failures counts the counted naks that took effect, and givenBack the uncounted answers that may have.
	failures, givenBack int
}

// removed is when the message left the queue.
func (m *message) removed() (removed span) {
	for _, p := range m.groups {
		removed = span{max(removed.from, p.settled.from), max(removed.by, p.settled.by)}
	}
	if m.retained {
		return span{min(m.evicted.from, max(removed.from, m.lapses)), m.evicted.by}
	}
	return removed
}

// newModel fails if the history does not even agree on which messages there are.
func newModel(h *history, skew time.Duration) (*model, error) {
	m := &model{history: h, skew: skew, bySeq: map[queue.Seq]*message{}}
	if err := m.findMessages(); err != nil {
		return nil, err
	}
	for _, seq := range slices.Sorted(maps.Keys(m.bySeq)) {
		m.messages = append(m.messages, m.bySeq[seq])
	}
	m.followGroups()
	m.followPurges()
	m.followFeatures()
	return m, nil
}

func (m *model) findMessages() error {
	puts, seqs := map[label]*put{}, map[*put]queue.Seq{}
	note := func(s sighting, by interface{ base() *request }) error {
		p := puts[s.label]
		switch known := m.bySeq[s.seq]; {
		case p == nil || p.size != s.size || p.began > by.base().ended:
			return fmt.Errorf("invented: nobody had put seq %d of %v", s.seq, by)
		case p.outcome == refused || p.stored.Duplicate:
			return fmt.Errorf("stored, though its put was told otherwise: seq %d\n\t%v\n\t%v", s.seq, p, by)
		case known != nil && known.put != p:
			return fmt.Errorf("seq %d is used twice:\n\t%v\n\t%v\n\t%v", s.seq, known.put, p, by)
		case known == nil && seqs[p] != 0:
			return fmt.Errorf("stored twice, as seq %d and %d:\n\t%v\n\t%v", seqs[p], s.seq, p, by)
		case known == nil:
			seqs[p], m.bySeq[s.seq] = s.seq, m.newMessage(s.seq, p)
		}
		stored := &m.bySeq[s.seq].stored
		stored.by = min(stored.by, by.base().ended)
		return nil
	}
	var first error
	noteAll := func(by interface{ base() *request }, seen ...sighting) {
		for i := 0; i < len(seen) && first == nil; i++ {
			first = note(seen[i], by)
		}
	}
	for _, p := range m.puts {
		puts[p.label] = p
		if p.outcome == done && !p.stored.Duplicate {
			noteAll(p, sighting{p.stored.Seq, p.label, p.size})
		}
	}
	for _, f := range m.fetches {
		noteAll(f, f.seen...)
	}
	for _, p := range m.peeks {
		noteAll(p, p.seen...)
	}
	return first
}

func (m *model) newMessage(seq queue.Seq, p *put) *message {
	msg := &message{seq: seq, put: p, stored: span{p.began, never}, evicted: unchanged, groups: map[*groupPlan]*progress{}}
	for i := range m.plan.groups {
		msg.groups[&m.plan.groups[i]] = &progress{settled: unchanged}
	}
	return msg
}

func (m *model) followGroups() {
	for _, f := range m.fetches {
		for _, s := range f.seen {
			p := m.bySeq[s.seq].groups[f.group]
			p.fetches = append(p.fetches, f)
		}
	}
	for _, c := range m.confirms {
		switch p := m.bySeq[c.seq].groups[c.group]; {
		case c.action == queue.ActionAck:
			p.settled.include(&c.request)
		case c.action == queue.ActionTerm && c.outcome != refused:
			p.terms = append(p.terms, c)
		case c.action == queue.ActionRelease || c.uncounted:
			p.givenBack++
		case c.action == queue.ActionNak && c.outcome == done:
			p.failures++
		}
	}
	for _, f := range m.fates {
		for _, msg := range m.messages {
			switch p := msg.groups[f.group]; {
			case f.outcome == refused || len(f.seqs) > 0 && !slices.Contains(f.seqs, msg.seq):
			case f.fate == queue.Retry:
				p.retries = append(p.retries, f)
			default:
				// It did nothing if the message was no longer dead.
				p.settled.from = min(p.settled.from, f.began)
			}
		}
	}
}

func (m *model) followPurges() {
	for _, purge := range m.purges {
		for _, msg := range m.messages {
			for _, p := range msg.groups {
				switch {
				case msg.stored.surelyBefore(&purge.request):
					p.settled.include(&purge.request)
				case msg.stored.possiblyBefore(&purge.request) && purge.outcome != refused:
					p.settled.from = min(p.settled.from, purge.began)
				}
			}
		}
	}
}

// story lists the requests that may have touched a message.
func (m *model) story(msg *message) string {
	told := map[moment]fmt.Stringer{msg.put.began: msg.put}
	for _, p := range msg.groups {
		for _, f := range p.fetches {
			told[f.began] = f
		}
	}
	for _, c := range m.confirms {
		if c.seq == msg.seq {
			told[c.began] = c
		}
	}
	for _, f := range m.fates {
		if len(f.seqs) == 0 || slices.Contains(f.seqs, msg.seq) {
			told[f.began] = f
		}
	}
	for _, p := range m.purges {
		told[p.began] = p
	}
	for _, e := range m.edits {
		if e.kind == seek || e.subject == msg.put.subject || slices.Contains(e.seqs, msg.seq) {
			told[e.began] = e
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n    the story of seq %d:", msg.seq)
	for _, at := range slices.Sorted(maps.Keys(told)) {
		fmt.Fprintf(&text, "\n\t%v", told[at])
	}
	return text.String()
}
