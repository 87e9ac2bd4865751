package serve

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// roundEffort is about how many fetches and confirms are handled for one hold of
	// the machine's lock.
	roundEffort = 2048
	// maxFetchBytes is the most that one fetch is given, whatever it asks for. NATS
	// cuts off a client that falls 64 MiB behind.
	maxFetchBytes = 32 << 20
)

// desk handles a term's fetches and confirms. Each round takes what has arrived,
// and costs one append however many queues it touches.
type desk struct {
	*term
	finder  routeFinder
	courier courier
	// waiters are the confirms of this round that are to be answered after commit.
	waiters  []waiter
	confirms int

	mu sync.Mutex
	// cleared has the counted parcels whose records have been appended, or have failed.
	cleared []clearance
	closed  bool
}

type waiter struct {
	reply  string
	packed bool
}

type clearance struct {
	parcels []queue.Parcel
	err     error
}

func (t *term) consume(ctx context.Context) {
	d := &desk{term: t, finder: routeFinder{routes: &t.routes}, courier: newCourier(t)}
	defer d.close()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for due := queue.Instant(0); ; {
		var first *nats.Msg
		select {
		case first = <-t.requests:
		case <-t.stirred:
		case <-timer.C:
			due = queue.Never
		case <-ctx.Done():
			return
		}
		for _, c := range d.takeCleared() {
			d.sendCleared(c)
		}
		if next := d.round(first); next < due {
			due = next
			timer.Reset(time.Until(next.Time()))
		}
	}
}

// round handles first, which may be nil, and what waits behind it. It returns the
// latest time for the next round.
func (d *desk) round(first *nats.Msg) queue.Instant {
	var work queue.Work
	err := d.locked(func(*queue.State) error {
		now := queue.At(time.Now())
		if first != nil {
			effort := d.handle(first, now)
			for effort < roundEffort && len(d.requests) > 0 {
				effort += d.handle(<-d.requests, now)
			}
		}
		if work = d.primary.Step(now); work.Record != nil {
			d.record(work)
		}
		return nil
	})
	if err != nil {
		if first != nil && d.server.admits(first) {
			d.server.refuseRequest(first, d.server.splitRequest(first.Subject).verb, err)
		}
		return queue.Never
	}
	for _, parcel := range work.Parcels {
		if !parcel.Counted {
			d.courier.deliver(parcel)
		}
	}
	return work.Next
}

// record appends a round's decisions. If that fails, nothing is lost: what was
// confirmed is delivered again.
func (d *desk) record(work queue.Work) {
	var counted []queue.Parcel
	for _, parcel := range work.Parcels {
		if parcel.Counted {
			counted = append(counted, parcel)
		}
	}
	waiters, confirms, deaths := d.waiters, d.confirms, work.Deaths
	d.waiters, d.confirms = nil, 0
	done := func(_ []byte, err error) {
		if counted != nil {
			d.clear(clearance{counted, err})
		}
		if err == nil {
			d.server.counters.confirms.Add(uint64(confirms))
			d.server.counters.deaths.Add(uint64(deaths))
		}
		for _, w := range waiters {
			switch {
			case w.packed && err == nil:
				d.server.outbox.post(w.reply, []byte{wire.BatchVersion})
			case w.packed:
				d.server.outbox.post(w.reply, wire.ErrorReply(clientError(err)))
			case err == nil:
				d.server.outbox.post(w.reply, nil)
			}
		}
	}
	if err := d.replica.AppendAsync(storagemgr.Upkeep, work.Record, done); err != nil {
		done(nil, err)
	}
}

func (d *desk) clear(c clearance) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.cleared = append(d.cleared, c)
		signal(d.stirred)
		return
	}
	for _, parcel := range c.parcels {
		d.server.endFetch(parcel.Fetch, errMoved)
	}
}

func (d *desk) sendCleared(c clearance) {
	if c.err != nil {
		for _, parcel := range c.parcels {
			d.courier.recall(parcel, 0, clientError(c.err))
		}
		return
	}
	_ = d.locked(func(*queue.State) error { // after the term, the log's deadlines hold
		now := queue.At(time.Now())
		for _, parcel := range c.parcels {
			d.primary.Sending(parcel, now)
		}
		return nil
	})
	for _, parcel := range c.parcels {
		d.courier.deliver(parcel)
	}
}

func (d *desk) takeCleared() []clearance {
	d.mu.Lock()
	defer d.mu.Unlock()
	cleared := d.cleared
	d.cleared = nil
	return cleared
}

func (d *desk) close() {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	for _, c := range d.takeCleared() {
		d.clear(c)
	}
}

// handle acts on one request, under the machine's lock, and returns its effort.
func (d *desk) handle(m *nats.Msg, now queue.Instant) (effort int) {
	r := d.server.splitRequest(m.Subject)
	if r.verb == "admin" || !d.server.admits(m) {
		return 1 // a queue may have a name that admin subjects have in the same place
	}
	var err error
	switch to := d.finder.find(m); {
	case to == nil:
		err = errMoved
	case r.verb == wire.VerbAck:
		d.confirm(to, r, m, now)
	case r.verb == wire.VerbFetch, r.verb == wire.VerbFetchBatch:
		err = d.fetch(to, r, m, now)
	case r.verb == wire.VerbAckBatch:
		effort, err = d.confirmBatch(to, r, m, now)
	case r.verb == wire.VerbPut, r.verb == wire.VerbPutBatch:
		err = wire.CheckQueueName(m.Subject[len(d.server.prefix)+len(r.verb)+2:])
	default:
		err = wire.Errorf(wire.CodeUnknownOperation, "%.40q is not something that a queue does; use put, fetch or ack", r.verb)
	}
	if err != nil {
		d.server.refuseRequest(m, r.verb, err)
	}
	return effort + 1
}

func (d *desk) fetch(to *route, r request, m *nats.Msg, now queue.Instant) error {
	if m.Reply == "" {
		return nil
	}
	if r.tail != "" {
		return wire.CheckGroupName(r.group + "." + r.tail)
	}
	var asked wire.BatchFetchRequest
	packed := r.verb == wire.VerbFetchBatch
	var err error
	if packed {
		err = wire.Decode(m.Data, &asked)
	} else {
		err = wire.Decode(m.Data, &asked.FetchRequest)
	}
	if err != nil {
		return err
	}
	if asked.Cancel {
		d.primary.Cancel(to.id, r.group, m.Reply)
		return nil
	}
	batch, maxBytes, wait, err := asked.Limits()
	if err != nil {
		return err
	}
	return groupError(d.primary.Fetch(to.id, r.group, queue.Fetch{
		Batch: batch, MaxBytes: min(maxBytes, maxFetchBytes), Deadline: now.Add(wait), Reply: m.Reply, Packed: packed,
	}), to.name, r.group)
}

// confirm says nothing of what it does not take: clients take any reply for success.
func (d *desk) confirm(to *route, r request, m *nats.Msg, now queue.Instant) {
	ticket, ok := parseTicket(r.tail)
	if !ok {
		return
	}
	consumer, err := d.primary.Consumer(to.id, r.group, ticket.group)
	if err != nil {
		return
	}
	if len(m.Data) == 0 && m.Header.Get("Status") == "503" {
		consumer.Bounce(ticket.first, ticket.last, ticket.attempt, now)
		return
	}
	word, ok := wire.ParseConfirm(m.Data)
	word.Seq, word.Attempt = uint64(ticket.first), uint64(ticket.attempt)
	if ok && ticket.first == ticket.last && d.take(consumer, word, now) && m.Reply != "" {
		d.waiters = append(d.waiters, waiter{reply: m.Reply})
	}
}

func (d *desk) take(consumer queue.Consumer, word wire.Confirm, now queue.Instant) bool {
	taken := consumer.Confirm(word, now)
	if taken && word.Action == wire.ActionAck {
		d.confirms++
	}
	return taken
}

func (d *desk) confirmBatch(to *route, r request, m *nats.Msg, now queue.Instant) (effort int, err error) {
	batch, err := wire.DecodeConfirmBatch(m.Data)
	if err != nil {
		return 0, err
	}
	consumer, err := d.primary.Consumer(to.id, r.group, parseGroupToken(batch.Group))
	if err != nil {
		return 0, wire.Errorf(wire.CodeNoGroup, "the group that these messages came from has been removed, or its queue has")
	}
	for word := range batch.Confirms() {
		d.take(consumer, word, now)
	}
	if m.Reply != "" {
		d.primary.Flush()
		d.waiters = append(d.waiters, waiter{reply: m.Reply, packed: true})
	}
	return batch.Count, nil
}

// refuseRequest answers a request that was not served, in the way of its verb.
func (s *Server) refuseRequest(m *nats.Msg, verb string, err error) {
	switch verb {
	case wire.VerbAck, "admin":
	case wire.VerbFetch:
		s.endFetch(queue.Fetch{Reply: m.Reply}, err)
	default:
		s.outbox.post(m.Reply, wire.ErrorReply(err))
	}
}

// endFetch ends a fetch with an error.
func (s *Server) endFetch(fetch queue.Fetch, err error) {
	end, body := ending(fetch, err)
	s.outbox.postEnd(fetch.Reply, end, body)
}

func ending(fetch queue.Fetch, err error) (end string, body []byte) {
	switch {
	case fetch.Packed:
		return "", wire.ErrorReply(err)
	case errors.Is(err, wire.CodeNotPrimary):
		return wire.EndMoved, nil
	}
	return wire.EndError, wire.ErrorReply(err)
}
