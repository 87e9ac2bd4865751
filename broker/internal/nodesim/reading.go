package nodesim

import (
	"cmp"
	"context"
	"errors"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Each way to read says which messages a range of seqs has, so each is noted, and judged, as a peek.

// maxEmptyReads is how often in a row a reader may count messages as pending, and then give none.
const maxEmptyReads = 100

func (p *peek) patterns() []string {
	if p.subject == "" {
		return nil
	}
	return []string{p.subject}
}

func (p *peek) chooses(msg *message) bool {
	return msg.seq >= p.from && (p.next == 0 || msg.seq < p.next) &&
		(p.subject == "" || p.subject == msg.put.subject) && (p.key == "" || p.key == msg.put.key)
}

func sightingsOf(list []engine.Message) (seen []sighting) {
	for _, m := range list {
		seen = append(seen, sightingOf(m.Seq, m.Body))
	}
	return seen
}

// browse looks at the queue in all the ways that leave nothing behind.
func (u user) browse() {
	d := u.dice
	var last queue.Seq
	for u.rest(150 * ms) {
		p, err := u.w.anyProcess(d)
		if err != nil {
			continue
		}
		look := &peek{subject: pick(d, "", pick(d, u.plan.subjects...)), from: last - min(last, queue.Seq(d.IntN(10)))}
		switch draw := d.IntN(10); {
		case draw < 6:
			u.get(p, look, pick(d, engine.GetSeq, engine.GetLast, engine.GetLast, engine.GetNext))
		case draw < 7:
			u.replay(p, look)
		case draw < 8:
			look.key = pick(d, "", "k1")
			u.list(p, look, 10)
		case draw < 9:
			u.countSubjects(p)
		default:
			u.askProgress(&u.plan.groups[d.IntN(len(u.plan.groups))])
		}
		for _, s := range look.seen {
			last = max(last, s.seq)
		}
	}
}

// get asks a node's engine, or else any node that believes itself the primary.
func (u user) get(p *process, look *peek, kind engine.GetKind) {
	switch kind {
	case engine.GetSeq:
		look.how, look.subject, look.next = "get", "", look.from+1
	case engine.GetLast:
		look.how, look.from = "get last", 0
	default:
		look.how = "get next"
	}
	asked := engine.Get{Kind: kind, Seq: look.from, Subjects: look.patterns()}
	var err error
	if to, nobody := u.anyTarget(u.dice); nobody == nil && u.dice.chance(70) {
		begin(u.history, &u.history.peeks, look, to.process.node.name)
		look.seen, err = to.get(asked)
	} else {
		begin(u.history, &u.history.peeks, look, p.node.name)
		var found engine.Found
		found, err = call(p, func(ctx context.Context, e *engine.Engine) (engine.Found, error) {
			return e.Get(ctx, u.plan.name, asked)
		})
		look.seen = sightingsOf(found.List)
	}
	switch {
	case len(look.seen) == 0:
	case kind == engine.GetLast:
		look.from = look.seen[0].seq
	case kind == engine.GetNext:
		look.next = look.seen[0].seq + 1
	}
	u.w.trace.count("messages got", len(look.seen))
	_ = u.history.end(look, err)
}

func (to target) get(asked engine.Get) ([]sighting, error) {
	var seen []sighting
	r := newReply(to.process)
	to.primary.Get(to.queue, asked, func(found engine.Found, err error) {
		seen = sightingsOf(found.List)
		r.give(err)
	})
	if err := r.wait("a get"); err != nil {
		return nil, err
	}
	return seen, nil
}

func (u user) replay(p *process, look *peek) {
	look.how = "replay"
	asked := engine.Replay{From: engine.Point{Seq: look.from}, Subjects: look.patterns(), Limit: 20, MaxBytes: inFlight, Wait: pick(u.dice, 0, 500*ms)}
	begin(u.history, &u.history.peeks, look, p.node.name)
	page, err := call(p, func(ctx context.Context, e *engine.Engine) (engine.Messages, error) {
		return e.Replay(ctx, u.plan.name, asked)
	})
	if look.seen = sightingsOf(page.List); !page.AtEnd {
		look.next = page.Next
	}
	u.w.trace.count("messages replayed", len(look.seen))
	_ = u.history.end(look, err)
}

func (u user) countSubjects(p *process) {
	i := begin(u.history, &u.history.infos, &info{}, p.node.name)
	contents, err := call(p, func(ctx context.Context, e *engine.Engine) (engine.Contents, error) {
		return e.Contents(ctx, u.plan.name, engine.ContentsRequest{Subjects: []string{">"}})
	})
	i.Size, i.LastSeq, i.bySubject = contents.Size, contents.LastSeq, map[string]uint64{}
	for _, count := range contents.Counts {
		i.bySubject[count.Subject] = count.Messages
	}
	_ = u.history.end(i, err)
}

func (u user) askProgress(g *groupPlan) {
	to, err := u.anyTarget(u.dice)
	if err != nil {
		return
	}
	asked, confirmed := begin(u.history, &u.history.reports, &report{group: g}, to.process.node.name), newReply(to.process)
	to.primary.AfterBarrier(confirmed.give)
	if err = confirmed.wait(asked); err == nil {
		var list []queue.Progress
		list, err = call(to.process, func(ctx context.Context, _ *engine.Engine) ([]queue.Progress, error) {
			return to.primary.Progress(ctx, to.queue.ID, g.name)
		})
		if err == nil {
			asked.Progress = list[0]
		}
	}
	_ = u.history.end(asked, err)
}

// watch keeps a reader open. When that ends with its primary, the next goes on from where it was.
func (u user) watch() {
	next := peek{how: "read", subject: pick(u.dice, "", pick(u.dice, u.plan.subjects...)), inSteps: true}
	for u.rest(300 * ms) {
		to, err := u.anyTarget(u.dice)
		if err != nil {
			continue
		}
		reader, err := call(to.process, func(ctx context.Context, _ *engine.Engine) (*engine.Reader, error) {
			return to.primary.OpenReader(ctx, to.queue, engine.ReaderSpec{Subjects: next.patterns(), From: engine.Point{Seq: next.from}})
		})
		if err != nil {
			continue
		}
		u.w.trace.count("readers opened", 1)
		for u.rest(500*ms) && u.dice.chance(95) {
			look := begin(u.history, &u.history.peeks, new(next), to.process.node.name)
			look.seen, err = u.readAll(to.process, reader)
			for _, s := range look.seen {
				next.from = s.seq + 1
			}
			if u.history.end(look, err) != nil && !errors.Is(err, refusal.Damaged) {
				break
			}
		}
		reader.Close()
	}
}

// readAll goes by the reader's count, so one that is too low shows as a missing message.
func (u user) readAll(p *process, reader *engine.Reader) ([]sighting, error) {
	return call(p, func(ctx context.Context, _ *engine.Engine) (seen []sighting, err error) {
		err = reader.Barrier(ctx)
		for empty := 0; err == nil; empty++ {
			pending, ended := reader.Pending()
			if pending == 0 || ended != nil {
				return seen, ended
			}
			if empty == maxEmptyReads {
				u.w.violate("a reader of %s counts %d messages as pending, and gives none", u.plan.name, pending)
			}
			_, err = reader.Read(pick(u.dice, 1, 100), func(seq queue.Seq, _ uint64, m *queue.Message) bool {
				seen, empty = append(seen, sightingOf(seq, m.Body)), 0
				return true
			})
			err = cmp.Or(err, ctx.Err())
		}
		return seen, err
	})
}
