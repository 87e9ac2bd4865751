package natsapi

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// headerRequestInfo is what NATS adds to a message that crosses accounts. JetStream does not store it.
	headerRequestInfo = "Nats-Request-Info"
	// fastBatchSuffix ends the reply subject of each message of one of JetStream's fast batches.
	fastBatchSuffix = ".$FI"
)

var errFastBatch = wire.FaultFastBatch.Errorf(wire.CodeBadRequest, "Holdfast does not have JetStream's fast batches; publish asynchronously")

// latestListing is a route's queue, as one directory has it.
type latestListing struct {
	directory *catalog.Directory
	route     *route
	listing   *catalog.Listing
}

// putTaker passes a partition's puts to its primary, in the order in which they arrive. It
// serves JetStream's publishers too, since a subject can have only one answer.
type putTaker struct {
	primary    *engine.Primary
	replies    *replier
	refusals   *refusals
	finder     routeFinder
	strays     *strays
	held       *heldPuts
	inherited  inheritedPuts
	maxPayload int64
	// canSlowSenders is set if NATS answers a slow reading of the connection by slowing its
	// publishers, and not by cutting it.
	canSlowSenders bool
	// expectsCopies is set while it takes what was heard during a hand-over.
	expectsCopies bool
	known         latestListing

	// These are scratch space.
	headers wire.Headers
	subject []byte
	puts    []engine.Put
}

// run begins with the puts that the last primary has handed over.
func (t *putTaker) run(ctx context.Context, from inheritance, inbox chan *nats.Msg, valve *Valve) {
	t.canSlowSenders = valve.pacer != nil
	t.maxPayload = t.replies.conn.MaxPayload()
	checked := time.Now()
	t.takeOver(ctx, from)
	for {
		select {
		case m := <-inbox:
			// Asking takes the connection's lock, which a publisher may hold for long.
			if now := time.Now(); now.Sub(checked) > time.Second {
				t.maxPayload, checked = t.replies.conn.MaxPayload(), now
			}
			t.take(ctx, m)
			for m := range arrived(inbox) {
				t.take(ctx, m)
			}
			valve.ease()
		case <-ctx.Done():
			return
		}
	}
}

func (t *putTaker) takeOver(ctx context.Context, from inheritance) {
	if !from.settled {
		for _, m := range from.held {
			t.refuseLate(m)
		}
		from.held = nil
	}
	for _, m := range from.held {
		t.take(ctx, m)
	}
	t.inherited, t.expectsCopies = newInheritedPuts(from.held), true
	for _, m := range from.heard {
		t.take(ctx, m)
	}
	t.expectsCopies = false
}

func (t *putTaker) take(ctx context.Context, m *nats.Msg) {
	to := t.finder.find(m)
	if to == nil {
		t.refuseLate(m)
		return
	}
	kind, isPut := t.kindOf(m, to)
	if !isPut {
		return
	}
	q := t.latest(to)
	answer, taken := t.answerFor(m, q, kind)
	switch {
	case !taken, t.expectsCopies && t.inherited.isCopy(m):
	case m.Reply != "" && t.inherited.isCopy(m):
		// It is a copy that a slow route has kept, or else its sender uses a reply subject again.
		t.refuse(answer, engine.Stored{}, engine.ErrMoved)
	case t.held.handingOver() && (kind == routeBatch || !hasUnreadableHeaders(m)):
		if !t.held.add(m) {
			t.refuse(answer, engine.Stored{}, engine.ErrMoved)
		}
	case kind == routeBatch:
		t.putBatch(q, m, answer)
	default:
		t.put(ctx, q, kind, m, answer)
	}
}

// kindOf tells a put from a batch. It deals with whatever else a queue's wildcard has matched.
func (t *putTaker) kindOf(m *nats.Msg, to *route) (_ routeKind, isPut bool) {
	if to.kind != routeAnyPut {
		return to.kind, true
	}
	switch verb := m.Subject[len(t.replies.prefix)+1 : len(m.Subject)-len(to.queue.Name)-1]; {
	case verb == wire.VerbPut:
		return routePut, true
	case verb == wire.VerbPutBatch:
		return routeBatch, true
	case !isNodeVerb(verb) && t.replies.admits(m):
		t.replies.refuse(m.Reply, wire.Errorf(wire.CodeUnknownOperation, "%.40q is not a way to put, and a fetch or an ack must name a group", verb))
	}
	return 0, false
}

// isNodeVerb is for a subject that every node serves, and that has a queue's name in the same place.
func isNodeVerb(verb string) bool { return verb == verbAdmin || verb == "node" }

// answerFor says how a put to a queue is answered, and whether it is taken at all.
func (t *putTaker) answerFor(m *nats.Msg, q *catalog.Listing, kind routeKind) (answer putAnswer, taken bool) {
	answer = putAnswer{subject: m.Reply, queue: q.Name}
	if stream := q.Stream; stream != nil && kind == routeCaptured {
		// A stream's pattern may start with a wildcard.
		if names.Reserved(m.Subject, string(t.replies.prefix)) {
			return answer, false
		}
		if answer.dialect = wire.JetStream; stream.NoAck {
			answer.subject = ""
		}
	}
	return answer, answer.subject == "" || t.replies.admits(m)
}

// refuseLate is for a put whose subscription has ended. If no queue captures its subject any more it
// gets no answer, since it may be a request to another service, which a stream with no_ack recorded.
func (t *putTaker) refuseLate(m *nats.Msg) {
	reply := m.Reply
	if t.strays.take(m, func(err error) { t.refuse(putAnswer{subject: reply}, engine.Stored{}, notFinal(err)) }) {
		return
	}
	if verb, _ := splitQueueSubject(t.replies.prefix, m.Subject); verb != "" {
		if !isNodeVerb(verb) && t.replies.admits(m) {
			t.refuse(putAnswer{subject: m.Reply}, engine.Stored{}, engine.ErrMoved)
		}
	} else if queues := t.replies.directory().Capturing(m.Subject); len(queues) > 0 {
		if answer, taken := t.answerFor(m, queues[0], routeCaptured); taken {
			t.refuse(answer, engine.Stored{}, engine.ErrMoved)
		}
	}
}

// latest returns a route's queue with the settings that it has now.
func (t *putTaker) latest(to *route) *catalog.Listing {
	if d := t.replies.directory(); d != t.known.directory || to != t.known.route {
		t.known = latestListing{d, to, to.queue}
		if q := d.Get(to.queue.Name); q != nil && q.ID == to.queue.ID && q.Unreadable == nil {
			t.known.listing = q
		}
	}
	return t.known.listing
}

// hasUnreadableHeaders finds a message whose headers nats.go could not parse. It hands that on as one with none.
func hasUnreadableHeaders(m *nats.Msg) bool {
	return m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data)
}

// readHeaders leaves a message's headers in t.headers, less those that are never stored.
func (t *putTaker) readHeaders(m *nats.Msg, dialect wire.Dialect) error {
	if hasUnreadableHeaders(m) {
		return wire.Errorf(wire.CodeBadHeader, "the headers are not in NATS's format")
	}
	t.headers = t.headers[:0]
	for name, values := range m.Header {
		if wire.IsDeliveryHeader(name) || dialect == wire.JetStream && name == headerRequestInfo {
			continue
		}
		for _, value := range values {
			t.headers = t.headers.Add(name, value)
		}
	}
	return nil
}

func (t *putTaker) put(ctx context.Context, q *catalog.Listing, kind routeKind, m *nats.Msg, answer putAnswer) {
	t.subject = t.subject[:0]
	if kind == routeCaptured {
		t.subject = append(t.subject, m.Subject...)
	}
	reader := t.readerFor(q, answer.dialect)
	put := engine.Put{Subject: t.subject, Body: m.Data}
	err := t.readHeaders(m, answer.dialect)
	if err == nil && answer.dialect == wire.JetStream && strings.HasSuffix(m.Reply, fastBatchSuffix) {
		err = errFastBatch
	}
	if err == nil {
		err = reader.read(t.headers, &put)
	}
	if err != nil {
		t.refuse(answer, engine.Stored{}, err)
		return
	}
	done := func(stored engine.Stored, err error) {
		if err != nil {
			t.refuse(answer, stored, err)
			return
		}
		var room [names.Max + 64]byte
		t.replies.send(answer.subject, wire.PutReply{Queue: q.Name, Seq: uint64(stored.Seq), Duplicate: stored.Duplicate}.Append(room[:0]))
	}
	if answer.subject == "" && t.canSlowSenders {
		t.primary.PutWhenRoom(ctx, q, &put, done)
	} else {
		t.primary.Put(q, &put, done)
	}
}

func (t *putTaker) readerFor(q *catalog.Listing, dialect wire.Dialect) putReader {
	return putReader{
		to: q, prefix: t.replies.prefix, primary: t.primary,
		check: wire.PutCheck{Queue: q.Name, MaxPayload: t.maxPayload, Dialect: dialect, Stream: q.Stream},
	}
}

func (t *putTaker) putBatch(to *catalog.Listing, m *nats.Msg, answer putAnswer) {
	batch, err := wire.DecodePutBatch(m.Data)
	if err != nil {
		t.refuse(answer, engine.Stored{}, err)
		return
	}
	defer func() { t.puts = slices.Delete(t.puts, 0, len(t.puts)) }()
	reader := t.readerFor(to, wire.Native)
	for headers, body := range batch.Puts() {
		t.puts = append(t.puts, engine.Put{Body: body})
		if err := reader.read(headers, &t.puts[len(t.puts)-1]); err != nil {
			t.refuse(answer, engine.Stored{}, err)
			return
		}
	}
	heading := queue.PutBatch{Producer: queue.ProducerID(batch.Producer), Strict: batch.Strict, First: batch.First, Settled: batch.Settled}
	detailed := reader.usedLevel2
	t.primary.PutBatch(to, heading, t.puts, func(stored engine.StoredBatch, err error) {
		if err != nil {
			t.refuse(answer, engine.Stored{}, err)
			return
		}
		outcomes := outcomesOf(&stored, to.Name, detailed)
		for _, outcome := range outcomes {
			if outcome.Refusal != 0 && !stored.Repeated {
				t.refusals.add(outcome.Refusal, outcome.Count)
			}
		}
		t.replies.send(answer.subject, wire.AppendOutcomes(nil, outcomes))
	})
}
