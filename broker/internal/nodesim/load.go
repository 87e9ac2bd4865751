package nodesim

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

var errAllDown = errors.New("every node is down")

func (w *world) anyProcess(d dice) (*process, error) {
	up := w.processes()
	if len(up) == 0 {
		return nil, errAllDown
	}
	return pick(d, up...), nil
}

func (w *world) createQueues() {
	d := w.dice.fork()
	for _, c := range w.clients {
		plan := c.history.plan
		w.await("a new cluster does not create a queue", func() error {
			p, err := w.anyProcess(d)
			if err == nil {
				_, err = call(p, func(ctx context.Context, e *engine.Engine) (engine.Info, error) {
					return e.Create(ctx, plan.name, plan.settings())
				})
			}
			return err
		})
	}
	if w.timetable != nil {
		w.timetable.start()
	}
}

// user is one goroutine of a queue's load.
type user struct {
	*client
	ctx  context.Context
	dice dice
	plan *queuePlan
}

// underLoad has every queue used while a step runs, and waits for the last answers.
func (w *world) underLoad(step func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	var users sync.WaitGroup
	for _, c := range w.clients {
		start := func(work func(user)) {
			u := user{c, ctx, c.dice.fork(), c.history.plan}
			users.Go(func() { work(u) })
		}
		start(user.produce)
		start(user.produceBatches)
		start(user.administer)
		if c.history.plan.rich() {
			start(user.edit)
			start(user.produceExpecting)
			start(user.browse)
			start(user.watch)
		}
		for i := range c.history.plan.groups {
			for range 2 {
				start(func(u user) { u.consume(&u.plan.groups[i]) })
			}
		}
	}
	if w.timetable != nil {
		users.Go(func() { w.timetable.use(ctx) })
	}
	step()
	cancel()
	users.Wait()
}

// rest waits about that long, and reports whether the load goes on. The more queues there
// are, the less each is used, so that all seeds cost about the same.
func (u user) rest(about time.Duration) bool {
	return sleep(u.ctx, u.dice.between(0, about*time.Duration(1+len(u.w.mix.queues)/2)))
}

func (u user) drawPuts() []*put {
	d, count, size := u.dice, 1+u.dice.IntN(4), 100
	if u.w.mix.flood && !u.plan.rich() && d.chance(30) {
		count, size = 1+d.IntN(2*inFlight/largeBody), largeBody
	}
	puts := make([]*put, count)
	for i := range puts {
		p := &put{size: size/2 + d.IntN(size/2)}
		if u.plan.keyed && size < largeBody && d.chance(50) {
			p.key = fmt.Sprint("k", d.IntN(6))
		}
		if u.plan.delayed && d.chance(20) {
			p.delay = d.upTo(3 * time.Second)
		}
		if u.plan.rich() {
			u.enrich(p)
		}
		puts[i] = p
	}
	return puts
}

// produce sends single puts. It repeats the ID of one that failed, and sometimes of one that did not.
func (u user) produce() {
	var repeats []string
	for serial := 0; u.rest(300 * ms); {
		to, err := u.anyTarget(u.dice)
		if err != nil {
			continue
		}
		puts := u.drawPuts()
		for i, p := range puts {
			if i < len(repeats) {
				p.id = repeats[i]
			} else if u.dice.chance(50) {
				serial++
				p.id = fmt.Sprint("id", serial)
			}
		}
		_ = u.put(to, puts...)
		repeats = nil
		for _, p := range puts {
			if p.id != "" && (p.outcome != done || u.dice.chance(10)) {
				repeats = append(repeats, p.id)
			}
		}
	}
}

func (u user) produceBatches() {
	var heading queue.PutBatch
	binary.BigEndian.PutUint64(heading.Producer[:], u.dice.Uint64())
	for u.rest(time.Second) {
		to, err := u.anyTarget(u.dice)
		if err != nil {
			continue
		}
		// A batch is one record, and the Go client keeps that to a fraction of what may be in flight.
		puts := u.drawPuts()
		puts = puts[:min(len(puts), 8)]
		if u.putBatch(u.ctx, u.dice, to, heading, puts) == nil {
			heading.First += uint64(len(puts))
			heading.Settled = heading.First
		}
	}
}

// consume may answer late, and to another primary than the one that it fetched from.
func (u user) consume(g *groupPlan) {
	d := u.dice
	by := consumer{queue.ConsumerID(d.Uint64()), d.chance(50), d.chance(g.numbered)}
	for u.rest(g.pause) {
		from, err := u.anyTarget(d)
		if err != nil {
			continue
		}
		f := u.fetch(from, g, by, pick(d, 1, 10, 100), pick(d, 0, 500*ms))
		if d.chance(3) {
			by.id++ // it has crashed, and is started again
			continue
		}
		if len(f.deliveries) == 0 || !sleep(u.ctx, pick(d, 0, 0, 0, d.upTo(2*g.ackWait))) {
			continue
		}
		if to, err := u.anyTarget(d); err == nil {
			u.confirm(to, f, d.chance(80), u.drawConfirm)
		}
	}
}

func (u user) drawConfirm(seq queue.Seq) queue.Confirm {
	d := u.dice
	if d.chance(85) {
		return queue.Confirm{Action: queue.ActionAck}
	}
	action := pick(d, 0, queue.ActionNak, queue.ActionNak, queue.ActionNak, queue.ActionProgress, queue.ActionTerm, queue.ActionRelease)
	return queue.Confirm{
		Action: action, Reason: pick(d, "", reasonFor(seq)), Delay: pick(d, 0, 0, 300*ms), Uncounted: action == queue.ActionNak && d.chance(35),
	}
}

// administer asks any node, which finds the primary by itself.
func (u user) administer() {
	d := u.dice
	var last queue.Seq
	for u.rest(400 * ms) {
		p, err := u.w.anyProcess(d)
		if err != nil {
			continue
		}
		switch g, draw := &u.plan.groups[d.IntN(len(u.plan.groups))], d.IntN(100); {
		case draw < 40:
			i, _ := u.info(p)
			last = max(last, i.LastSeq)
		case draw < 75:
			u.peek(p, nil, pick(d, 0, last), pick(d, 3, 30))
		case draw < 90:
			u.handleDead(p, g)
		case draw < 95:
			u.setPaused(p, g, true)
			u.rest(300 * ms)
			u.setPaused(p, g, false)
		case u.plan.purged:
			u.purge(p)
		}
	}
}

// handleDead discards only what it has seen, since a discard of all would excuse any loss.
func (u user) handleDead(p *process, g *groupPlan) {
	sent := &fate{group: g, fate: pick(u.dice, queue.Retry, queue.Discard)}
	for _, s := range u.peek(p, g, 0, 10).seen {
		sent.seqs = append(sent.seqs, s.seq)
	}
	if len(sent.seqs) > 0 {
		u.decideFate(p, sent)
	}
}

// setPaused keeps the ledger's catalog changing. No check depends on its outcome.
func (c *client) setPaused(p *process, g *groupPlan, paused bool) {
	_, err := call(p, func(ctx context.Context, e *engine.Engine) (engine.Info, error) {
		return e.Amend(ctx, c.history.plan.name, catalog.SetPaused(g.name, paused))
	})
	c.w.trace.note("%s pause %s %v at %s: %v", c.history.plan.name, g.name, paused, p.node.name, err)
}

// drain takes one step toward an empty queue, and returns nil once it is.
func (c *client) drain(d dice) error {
	p, err := c.w.anyProcess(d)
	if err != nil {
		return err
	}
	i, err := c.info(p)
	if err != nil {
		return err
	}
	drained := i.Messages == 0
	if c.history.plan.rich() {
		drained = c.drainRich(p, i)
	}
	if drained {
		c.history.emptied = i
		return nil
	}
	for index, state := range i.Groups {
		g := &c.history.plan.groups[index]
		if state.Paused {
			c.setPaused(p, g, false)
		}
		if state.Dead > 0 {
			c.decideFate(p, &fate{group: g, fate: queue.Retry})
		}
		// A group that gets more than the queue holds is being sent the same messages again.
		for left := int(i.Messages); left > 0; {
			to, err := c.anyTarget(d)
			if err != nil {
				return err
			}
			f := c.fetch(to, g, consumer{}, 1000, g.rateWait())
			if len(f.deliveries) == 0 {
				break
			}
			c.confirm(to, f, true, func(queue.Seq) queue.Confirm { return queue.Confirm{Action: queue.ActionAck} })
			left -= len(f.deliveries)
		}
	}
	return fmt.Errorf("%s has %d messages: %+v", i.Name, i.Messages, i.Groups)
}
