package natsapi

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// maxFetchBytes is the most that one fetch is given, whatever it asks for. An existing NATS
// cannot say how fast a consumer reads, and cuts off one that falls 64 MiB behind.
const maxFetchBytes = 32 << 20

// verbAdmin is what a queue's wildcard sees of an admin subject that has the queue's name
// in the same place.
const verbAdmin = "admin"

// requestTaker parses a partition's fetches and confirms, and submits together those that
// arrived together.
type requestTaker struct {
	primary  *engine.Primary
	replies  *replier
	finder   routeFinder
	strays   *strays
	requests engine.Requests
	pacer    Pacer
}

func (t *requestTaker) run(ctx context.Context, inbox <-chan *nats.Msg, valve *Valve) {
	defer valve.watch(inbox, requestStrides)()
	t.pacer = valve.pacer
	for {
		select {
		case m := <-inbox:
			t.take(m)
			for m := range arrived(inbox) {
				t.take(m)
			}
			t.primary.Submit(&t.requests)
			valve.ease()
		case <-ctx.Done():
			return
		}
	}
}

func (t *requestTaker) take(m *nats.Msg) {
	subject := splitRequest(t.replies.prefix, m.Subject)
	if subject.verb == verbAdmin || !t.replies.admits(m) {
		return
	}
	var err error
	switch to := t.finder.find(m); {
	case to == nil:
		if !t.strays.take(m, func(err error) { refuseRequest(t.replies, m, subject.verb, err) }) {
			err = engine.ErrMoved
		}
	case subject.verb == wire.VerbAck:
		t.confirm(to.queue, subject, m)
	case subject.verb == wire.VerbFetch, subject.verb == wire.VerbFetchBatch:
		err = t.fetch(to.queue, subject, m)
	case subject.verb == wire.VerbAckBatch:
		err = t.confirmBatch(to.queue, subject, m)
	case subject.verb == wire.VerbPut, subject.verb == wire.VerbPutBatch:
		// The queue's wildcard has matched a put to a name with a dot in it.
		err = wire.CheckQueueName(m.Subject[len(t.replies.prefix)+len(subject.verb)+2:])
	default:
		err = wire.Errorf(wire.CodeUnknownOperation, "%.40q is not something that a queue does; use put, fetch or ack", subject.verb)
	}
	if err != nil {
		refuseRequest(t.replies, m, subject.verb, err)
	}
	if t.requests.Full() {
		t.primary.Submit(&t.requests)
	}
}

func (t *requestTaker) fetch(from *catalog.Listing, subject requestSubject, m *nats.Msg) error {
	if m.Reply == "" {
		return nil
	}
	if subject.tail != "" {
		return wire.CheckGroupName(subject.group + "." + subject.tail)
	}
	var asked wire.BatchFetchRequest
	var sink queue.PacedSink
	to := recipient{t.replies, t.pacer, m.Reply}
	var err error
	if subject.verb == wire.VerbFetchBatch {
		sink, err = &packedSink{to}, wire.Decode(m.Data, &asked)
	} else {
		sink, err = &plainSink{recipient: to}, wire.Decode(m.Data, &asked.FetchRequest)
	}
	if err != nil {
		return err
	}
	group := engine.Group{Queue: from, Name: subject.group}
	if asked.Cancel {
		t.requests.Cancel(group, m.Reply)
		return nil
	}
	batch, maxBytes, wait, err := asked.Limits()
	if err != nil {
		return err
	}
	t.requests.Fetch(group, queue.Fetch{
		ID: m.Reply, Batch: batch, MaxBytes: min(maxBytes, maxFetchBytes), Deadline: queue.At(time.Now()).Add(wait), Sink: sink,
		Consumer: consumerAt(m.Reply), Prefetches: subject.verb == wire.VerbFetchBatch,
	})
	return nil
}

// inboxToken is the length of the random token that NATS clients put in an inbox.
const inboxToken = 22

// consumerAt tells whose a reply subject is. A client makes the reply subjects of all its
// requests by adding one token to an inbox.
func consumerAt(reply string) queue.ConsumerID {
	if last := strings.LastIndexByte(reply, '.'); last > 0 && last-strings.LastIndexByte(reply[:last], '.')-1 == inboxToken {
		reply = reply[:last]
	}
	return queue.ConsumerIDOf(reply)
}

// confirm answers only a confirm that takes effect, because clients take any reply for success.
func (t *requestTaker) confirm(to *catalog.Listing, subject requestSubject, m *nats.Msg) {
	ref, ok := parseDeliveryRef(subject.tail)
	if !ok {
		return
	}
	group := engine.Group{Queue: to, Name: subject.group, ID: ref.group}
	if len(m.Data) == 0 && m.Header.Get("Status") == "503" { // NATS found nobody subscribed to the delivery
		t.requests.Bounce(group, engine.Bounce{First: ref.first, Last: ref.last, Attempt: ref.attempt})
		return
	}
	confirm, ok := wire.ParseConfirm(m.Data)
	if !ok || ref.first != ref.last {
		return
	}
	confirm.Seq, confirm.Attempt = uint64(ref.first), uint64(ref.attempt)
	var done func(error)
	if reply := m.Reply; reply != "" {
		done = func(err error) {
			if err == nil {
				t.replies.send(reply, nil)
			}
		}
	}
	t.requests.Confirm(group, confirmOf(confirm), done)
}

func (t *requestTaker) confirmBatch(to *catalog.Listing, subject requestSubject, m *nats.Msg) error {
	batch, err := wire.DecodeConfirmBatch(m.Data)
	if err != nil {
		return err
	}
	var done func([]queue.Seq, error)
	if reply := m.Reply; reply != "" {
		done = func(superseded []queue.Seq, err error) {
			if err != nil {
				t.replies.refuse(reply, err)
			} else {
				t.replies.send(reply, wire.AppendConfirmed(nil, convertAll[uint64](superseded)))
			}
		}
	}
	confirms := func(yield func(queue.Confirm) bool) {
		batch.Confirms()(func(c wire.Confirm) bool { return yield(confirmOf(c)) })
	}
	t.requests.ConfirmAll(engine.Group{Queue: to, Name: subject.group, ID: parseGroupToken(batch.Group)}, confirms, done)
	return nil
}

var actions = [...]queue.Action{
	wire.ActionAck: queue.ActionAck, wire.ActionNak: queue.ActionNak, wire.ActionProgress: queue.ActionProgress,
	wire.ActionTerm: queue.ActionTerm, wire.ActionRelease: queue.ActionRelease, wire.ActionRenew: queue.ActionProgress,
}

func confirmOf(c wire.Confirm) queue.Confirm {
	return queue.Confirm{
		Action: actions[c.Action], Seq: queue.Seq(c.Seq), Attempt: queue.Attempt(c.Attempt),
		Delay: c.Delay, Reason: c.Reason, Uncounted: c.Uncounted, Report: c.Action == wire.ActionRenew,
	}
}

// refuseRequest answers a request that was not served, in the way of its verb.
func refuseRequest(replies *replier, m *nats.Msg, verb string, err error) {
	switch verb {
	case wire.VerbAck, verbAdmin:
	case wire.VerbFetch:
		(&plainSink{recipient: recipient{replies: replies, inbox: m.Reply}}).Fail(err)
	default:
		replies.refuse(m.Reply, err)
	}
}
