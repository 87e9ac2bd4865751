package nodesim

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// parked is a delay that only a release ends within a run.
const parked = 24 * time.Hour

// extras is what odd seeds have beside their plain queues: one queue with features, and a timetable.
// It has dice of its own, so it changes neither a seed's cluster nor its faults.
type extras struct {
	dice  dice
	queue queuePlan
}

// features are those of a queue that has subjects. Each that removes messages excuses some
// losses, so a queue has only a few of them.
type features struct {
	subjects                   []string
	retain                     time.Duration
	maxMessages, maxPerSubject int64
	whenFull                   queueconf.WhenFull
	// These say what its users do.
	prioritised, mortal, rolledUp, deleted, sought bool
}

func (f *features) rich() bool { return len(f.subjects) > 0 }

func drawExtras(seed uint64) *extras {
	if seed%2 == 0 {
		return nil
	}
	d := newDice(^seed)
	q := drawQueue(d, "rich", 0)
	q.purged = false
	q.features = features{
		subjects: []string{"rich.a", "rich.b", "rich.c", "rich.d"},
		retain:   pick(d, 0, 5*time.Second, queueconf.Forever, queueconf.Forever),
		whenFull: pick(d, queueconf.DropConfirmed, queueconf.DropOldest), maxMessages: pick[int64](d, 0, 0, 40), maxPerSubject: pick[int64](d, 0, 0, 0, 1, 5),
		prioritised: d.chance(50), mortal: d.chance(40), rolledUp: d.chance(25), deleted: d.chance(50),
	}
	q.sought = q.retain != 0 && d.chance(50)
	for i := range q.groups {
		g := &q.groups[i]
		g.filters, g.rate, g.numbered = pick(d, nil, q.subjects[:1], q.subjects[1:3]), pick[int64](d, 0, 0, 20), pick[percent](d, 0, 50, 100)
		g.holdsKeys = q.keyed && d.chance(60)
	}
	return &extras{d, q}
}

func (f *features) addTo(settings *queueconf.Settings) {
	if f.rich() {
		settings.Subjects, settings.Retain, settings.WhenFull = &f.subjects, new(queueconf.Retention(f.retain)), &f.whenFull
		settings.MaxMessages, settings.MaxPerSubject = &f.maxMessages, &f.maxPerSubject
	}
}

func (g *groupPlan) matches(p *put) bool {
	return len(g.filters) == 0 || slices.Contains(g.filters, p.subject)
}

// rateWait is how long a fetch must wait to be sure that the rate allows a delivery.
func (g *groupPlan) rateWait() time.Duration {
	if g.rate == 0 {
		return 0
	}
	return 2 * time.Second / time.Duration(g.rate)
}

func (u user) enrich(p *put) {
	d := u.dice
	p.subject, p.rollup = pick(d, u.plan.subjects...), u.plan.rolledUp && d.chance(10)
	if u.plan.prioritised {
		p.priority = pick[queue.Priority](d, 0, 0, 1, queue.MaxPriority)
	}
	switch {
	case p.delay > 0 && d.chance(30):
		p.delay = parked
	case p.delay == 0 && u.plan.mortal && d.chance(30):
		p.ttl = d.between(100*ms, 5*time.Second)
	}
}

// produceExpecting puts after what it last heard of, as a client that compares and sets does.
func (u user) produceExpecting() {
	var last queue.Seq
	lastOn := map[string]queue.Seq{}
	for u.rest(300 * ms) {
		p := &put{subject: pick(u.dice, u.plan.subjects...)}
		ofSubject := u.dice.chance(60)
		for range 2 {
			to, err := u.anyTarget(u.dice)
			if err != nil {
				break
			}
			if p = (&put{subject: p.subject, lastSeq: new(last)}); ofSubject {
				p.lastSeq, p.subjectSeq = nil, new(lastOn[p.subject])
			}
			switch err := u.put(to, p); {
			case err == nil:
				last, lastOn[p.subject] = p.stored.Seq, p.stored.Seq
				u.w.trace.count("expectations met", 1)
			case p.stored.Refused == queue.WrongLastSeq:
				last = p.stored.Seq
				u.w.trace.count("expectations refused", 1)
			case p.stored.Refused == queue.WrongSubjectSeq:
				lastOn[p.subject] = p.stored.Seq
				u.w.trace.count("expectations refused", 1)
			}
		}
	}
}

// edit deletes, purges up to, releases and seeks to messages that it has seen.
func (u user) edit() {
	d := u.dice
	var from queue.Seq
	for u.rest(time.Second) {
		p, err := u.w.anyProcess(d)
		if err != nil {
			continue
		}
		look := u.peek(p, nil, from, 20)
		if from = look.next; len(look.seen) == 0 {
			continue
		}
		some := []queue.Seq{pick(d, look.seen...).seq, pick(d, look.seen...).seq}
		switch draw := d.IntN(3); {
		case draw == 0 && u.plan.deleted && d.chance(30):
			u.sendEdit(p, &edit{kind: subjectPurge, seqs: some[:1], subject: pick(d, u.plan.subjects...)})
		case draw == 0 && u.plan.deleted:
			u.sendEdit(p, &edit{kind: deletion, seqs: some})
		case draw == 1 && u.plan.sought:
			u.sendEdit(p, &edit{kind: seek, seqs: some[:1], group: &u.plan.groups[d.IntN(len(u.plan.groups))]})
		case u.plan.delayed:
			u.sendEdit(p, &edit{kind: release, seqs: some})
		}
	}
}

func (c *client) sendEdit(p *process, sent *edit) {
	h, name := c.history, c.history.plan.name
	begin(h, &h.edits, sent, p.node.name)
	count, err := call(p, func(ctx context.Context, e *engine.Engine) (uint64, error) {
		switch sent.kind {
		case deletion:
			return e.DeleteMessages(ctx, name, sent.seqs)
		case subjectPurge:
			return e.PurgeSome(ctx, name, engine.Purge{Subjects: []string{sent.subject}, Before: sent.seqs[0]})
		case release:
			return e.Release(ctx, name, sent.seqs)
		}
		_, err := e.Seek(ctx, name, sent.group.name, engine.Point{Seq: sent.seqs[0]})
		return 1, err
	})
	if h.end(sent, err) == nil {
		counted := map[editKind]string{deletion: "messages deleted", subjectPurge: "messages purged by subject", release: "messages released", seek: "seeks"}
		c.w.trace.count(counted[sent.kind], int(count))
	}
}

// drainRich reports whether the queue owes nothing, and keeps only what it is to keep for good. It
// releases what is parked, but nothing twice: a release that was lost leaves the queue undrained.
// Nothing else may be using the queue.
func (c *client) drainRich(p *process, i *info) (drained bool) {
	h := c.history
	released := map[queue.Seq]bool{}
	for _, e := range h.edits {
		for _, seq := range e.seqs {
			released[seq] = released[seq] || e.kind == release && e.outcome == done
		}
	}
	drained = h.plan.retain == queueconf.Forever || i.Messages == 0
	for _, g := range i.Groups {
		drained = drained && g.Ready+g.Delayed+g.InFlight+g.Blocked+g.Dead == 0
	}
	look := c.peek(p, nil, 0, 10_000)
	var waiting []queue.Seq
	for _, s := range look.seen {
		index := slices.IndexFunc(h.puts, func(p *put) bool { return p.label == s.label })
		if index < 0 {
			continue // the model says what is wrong
		}
		if h.puts[index].delay == parked && !released[s.seq] {
			waiting = append(waiting, s.seq)
		}
		drained = drained && h.puts[index].ttl == 0
	}
	if len(waiting) > 0 {
		c.sendEdit(p, &edit{kind: release, seqs: waiting})
	}
	return drained && look.outcome == done
}
