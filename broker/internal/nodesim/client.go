package nodesim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// callTimeout is how long a client gives an admin request.
const callTimeout = 5 * time.Second

var (
	errNobodyListens = errors.New("no node listens for the queue")
	errNoAnswer      = errors.New("no answer")
)

// client makes one queue's requests as a front end would, and notes them in its history.
// It is safe for concurrent use.
type client struct {
	w       *world
	history *history
	// dice is what those of its goroutines are forked from.
	dice   dice
	labels atomic.Uint64
}

// target is a node that believes itself the queue's primary.
type target struct {
	route
	process *process
}

// targets may include deposed primaries.
func (w *world) targets(name string) (all []target) {
	for _, p := range w.processes() {
		if r, found := p.front.find(name); found {
			all = append(all, target{r, p})
		}
	}
	return all
}

func (c *client) anyTarget(d dice) (target, error) { return c.w.anyTargetOf(c.history.plan.name, d) }

func (w *world) anyTargetOf(name string, d dice) (target, error) {
	all := w.targets(name)
	if len(all) == 0 {
		return target{}, errNobodyListens
	}
	if len(all) > 1 {
		w.trace.count("requests with two primaries", 1)
	}
	return pick(d, all...), nil
}

// reply carries one answer out of a process, unless that has died.
type reply struct {
	process *process
	given   atomic.Bool
	answer  chan error
}

func newReply(p *process) *reply { return &reply{process: p, answer: make(chan error, 1)} }

func (r *reply) give(err error) {
	switch {
	case r.process.alive.Err() != nil:
	case r.given.Swap(true):
		r.process.node.w.violate("%s answered a request twice, the second time with %v", r.process.node.name, err)
	default:
		r.answer <- err
	}
}

// wait requires a live process to answer in the end.
func (r *reply) wait(to any) error {
	timer := time.NewTimer(recoveryLimit)
	defer timer.Stop()
	select {
	case err := <-r.answer:
		return err
	case <-r.process.alive.Done():
	case <-timer.C:
		r.process.node.w.violate("%s never answered: %v", r.process.node.name, to)
	}
	return errNoAnswer
}

// beginPut labels a put and notes it.
func (c *client) beginPut(to target, p *put) engine.Put {
	p.label = label(c.labels.Add(1))
	begin(c.history, &c.history.puts, p, to.process.node.name)
	sent := engine.Put{
		ID: []byte(p.id), Key: []byte(p.key), Delay: p.delay, Body: p.label.body(p.size),
		Subject: []byte(p.subject), Priority: p.priority, TTL: p.ttl,
	}
	if p.rollup || p.lastSeq != nil || p.subjectSeq != nil {
		sent.Options = &engine.PutOptions{Terms: queue.Terms{LastSeq: p.lastSeq, SubjectSeq: p.subjectSeq}}
	}
	if p.rollup {
		sent.Options.Rollup = queue.RollupSubject
	}
	return sent
}

// put sends all the puts, and then waits for their answers. It returns the last error.
func (c *client) put(to target, puts ...*put) (last error) {
	replies, stored := make([]*reply, len(puts)), make([]engine.Stored, len(puts))
	for i, p := range puts {
		replies[i] = newReply(to.process)
		to.primary.Put(to.queue, new(c.beginPut(to, p)), func(s engine.Stored, err error) {
			stored[i] = s
			replies[i].give(err)
		})
	}
	for i, p := range puts {
		err := replies[i].wait(p)
		if !errors.Is(err, errNoAnswer) {
			p.stored = stored[i]
		}
		if err != nil {
			last = err
		}
		_ = c.history.end(p, err)
	}
	return last
}

// sendBatch makes one try, and notes nothing.
func (to target) sendBatch(heading queue.PutBatch, puts []engine.Put) ([]queue.Run, error) {
	var runs []queue.Run
	r := newReply(to.process)
	to.primary.PutBatch(to.queue, heading, puts, func(stored engine.StoredBatch, err error) {
		runs = slices.Clone(stored.Runs)
		r.give(err)
	})
	if err := r.wait("a batch"); err != nil {
		return nil, err
	}
	return runs, nil
}

// putBatch repeats a batch, as the Go client does, until it knows the outcome or ctx ends.
func (c *client) putBatch(ctx context.Context, d dice, to target, heading queue.PutBatch, puts []*put) error {
	var sent []engine.Put
	for _, p := range puts {
		sent = append(sent, c.beginPut(to, p))
	}
	runs, err := to.sendBatch(heading, sent)
	for outcomeOf(err) == unknown && sleep(ctx, 200*ms) {
		next, nobody := c.anyTarget(d)
		if nobody != nil {
			continue
		}
		c.w.trace.count("batches repeated", 1)
		// A refusal of the repeat says nothing of the first try.
		switch again, againErr := next.sendBatch(heading, sent); {
		case againErr == nil:
			runs, err = again, nil
		case errors.Is(againErr, refusal.OutOfOrder):
			c.w.violate("a repeated batch of %s is out of order: %w", c.history.plan.name, againErr)
		}
	}
	for _, run := range runs {
		for i, p := range puts[:run.Count] {
			if run.Outcome.Refused() {
				_ = c.history.end(p, run.Outcome.Reason().Errorf("refused in its batch"))
				continue
			}
			p.stored = engine.Stored{Seq: run.Seq + queue.Seq(i), Duplicate: run.Outcome == queue.Duplicate}
			_ = c.history.end(p, nil)
		}
		puts = puts[run.Count:]
	}
	for _, p := range puts {
		_ = c.history.end(p, err)
	}
	return err
}

// sink takes the answer to one fetch.
type sink struct {
	*reply
	got fetch
}

// Deliver implements queue.Sink.
func (s *sink) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (int, error) {
	s.got.groupID = batch.Group
	for d, m := range messages {
		s.got.deliveries, s.got.seen = append(s.got.deliveries, *d), append(s.got.seen, sightingOf(d.Seq, m.Body))
		s.got.stamps = append(s.got.stamps, batch.Stamp(m.Time))
	}
	if len(s.got.seen) > 0 {
		s.give(nil)
	}
	return len(s.got.seen), nil
}

// Empty implements queue.Sink.
func (s *sink) Empty(*queue.DeliveryBatch) { s.give(nil) }

// Fail implements queue.Sink.
func (s *sink) Fail(err error) { s.give(err) }

// consumer is who fetches. The zero value is one of which the front end knows nothing.
type consumer struct {
	id                   queue.ConsumerID
	prefetches, numbered bool
}

// reasonFor is the reason that consumers give, if they give one.
func reasonFor(seq queue.Seq) string { return fmt.Sprintf("failure of %d.", seq) }

func (c *client) fetch(from target, g *groupPlan, by consumer, batch int, wait time.Duration) *fetch {
	n, s := from.process.node, &sink{reply: newReply(from.process)}
	f := begin(c.history, &c.history.fetches, &fetch{group: g, primary: from.primary, numbered: by.numbered}, n.name)
	var requests engine.Requests
	requests.Fetch(engine.Group{Queue: from.queue, Name: g.name}, queue.Fetch{
		Batch: batch, MaxBytes: inFlight, Consumer: by.id, Prefetches: by.prefetches, Numbered: by.numbered, Deadline: queue.At(n.now().Add(wait)), Sink: s,
	})
	from.primary.Submit(&requests)
	err := s.wait(f)
	if err == nil {
		f.groupID, f.deliveries, f.stamps, f.seen = s.got.groupID, s.got.deliveries, s.got.stamps, s.got.seen
		c.w.trace.count("deliveries", len(f.seen))
		for kind, is := range map[string]bool{"deliveries with numbers": by.numbered, "deliveries at a rate": g.rate > 0} {
			if is {
				c.w.trace.count(kind, len(f.seen))
			}
		}
	}
	_ = c.history.end(f, err)
	return f
}

// confirm answers a fetch's deliveries together. An action of zero leaves one unanswered.
// Unless awaited is set it asks for no replies, so the outcomes are unknown.
func (c *client) confirm(to target, f *fetch, awaited bool, decide func(queue.Seq) queue.Confirm) {
	var requests engine.Requests
	var waits []func()
	for i, d := range f.deliveries {
		said := decide(d.Seq)
		said.Seq, said.Attempt = d.Seq, d.Attempt
		sent := &confirm{group: f.group, seq: d.Seq, action: said.Action, uncounted: said.Uncounted}
		if sent.action == 0 {
			continue
		}
		begin(c.history, &c.history.confirms, sent, to.process.node.name)
		var answer func(error)
		if awaited {
			r := newReply(to.process)
			answer, waits = r.give, append(waits, func() { _ = c.history.end(sent, r.wait(sent)) })
		} else {
			_ = c.history.end(sent, errNoAnswer)
		}
		if f.numbered {
			requests.ConfirmReceipt(engine.Group{Queue: to.queue, Name: f.group.name}, said, queue.Receipt{Count: d.Count, Number: d.Number, Stamp: f.stamps[i]}, answer)
		} else {
			requests.Confirm(engine.Group{Queue: to.queue, Name: f.group.name, ID: f.groupID}, said, answer)
		}
	}
	to.primary.Submit(&requests)
	for _, wait := range waits {
		wait()
	}
}

// call makes an admin request of any node's engine.
func call[Answer any](p *process, ask func(context.Context, *engine.Engine) (Answer, error)) (Answer, error) {
	ctx, cancel := context.WithTimeout(p.alive, callTimeout)
	defer cancel()
	answer, err := ask(ctx, p.engine)
	if p.alive.Err() != nil {
		return *new(Answer), errNoAnswer
	}
	return answer, err
}

func (c *client) info(p *process) (*info, error) {
	h := c.history
	i := begin(h, &h.infos, &info{}, p.node.name)
	answer, err := call(p, func(ctx context.Context, e *engine.Engine) (engine.Info, error) { return e.Info(ctx, h.plan.name) })
	i.Info = answer
	return i, h.end(i, err)
}

func (c *client) peek(p *process, deadIn *groupPlan, from queue.Seq, limit int) *peek {
	return c.list(p, &peek{deadIn: deadIn, from: from}, limit)
}

func (c *client) list(p *process, look *peek, limit int) *peek {
	h, deadIn, filter := c.history, look.deadIn, queue.Filter{From: look.from, Subjects: look.patterns(), Key: look.key, Limit: limit}
	if deadIn != nil {
		filter.Group, filter.Dead = deadIn.name, true
	}
	look.how = "peek"
	begin(h, &h.peeks, look, p.node.name)
	answer, err := call(p, func(ctx context.Context, e *engine.Engine) (engine.Messages, error) {
		return e.Read(ctx, h.plan.name, filter, inFlight)
	})
	look.next, look.seen = answer.Next, sightingsOf(answer.List)
	for _, m := range answer.List {
		given := strings.HasPrefix(m.Reason, reasonFor(m.Seq))
		if deadIn != nil && !given && !slices.Contains([]string{queue.ReasonTerminated, queue.ReasonTimedOut, queue.ReasonRefused}, m.Reason) {
			c.w.violate("seq %d of %s is dead for the reason %q", m.Seq, h.plan.name, m.Reason)
		}
	}
	_ = h.end(look, err)
	return look
}

func (c *client) purge(p *process) {
	h := c.history
	sent := begin(h, &h.purges, &purge{}, p.node.name)
	count, err := call(p, func(ctx context.Context, e *engine.Engine) (uint64, error) { return e.Purge(ctx, h.plan.name) })
	c.w.trace.count("messages purged", int(count))
	_ = h.end(sent, err)
}

func (c *client) decideFate(p *process, sent *fate) {
	h := c.history
	begin(h, &h.fates, sent, p.node.name)
	count, err := call(p, func(ctx context.Context, e *engine.Engine) (uint64, error) {
		return e.DecideFate(ctx, h.plan.name, sent.group.name, sent.fate, sent.seqs)
	})
	c.w.trace.count("dead messages retried or discarded", int(count))
	_ = h.end(sent, err)
}
