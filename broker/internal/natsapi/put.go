package natsapi

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/wire"
)

// maxPutSubject leaves room in wire.Headroom for the other headers of a delivery.
const maxPutSubject = 2 << 10

// putTaker passes a partition's puts to its primary, in the order in which they arrive.
type putTaker struct {
	primary    *engine.Primary
	replies    *replier
	refusals   *refusals
	finder     routeFinder
	maxPayload int64
	// canSlowSenders is set if NATS answers a slow reading of the connection by slowing its
	// publishers, and not by cutting it.
	canSlowSenders bool

	// These are scratch space.
	headers wire.Headers
	subject []byte
	puts    []engine.Put
}

func (t *putTaker) run(ctx context.Context, inbox chan *nats.Msg, valve *Valve) {
	defer valve.watch(inbox, putStrides)()
	t.canSlowSenders = valve.pacer != nil
	var checked time.Time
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

func (t *putTaker) take(ctx context.Context, m *nats.Msg) {
	if !t.replies.admits(m) {
		return
	}
	var err error
	switch to := t.finder.find(m); {
	case to == nil:
		err = engine.ErrMoved
	case to.kind == routeBatch:
		err = t.putBatch(to.queue, m)
	default:
		err = t.put(ctx, to, m)
	}
	if err != nil {
		t.refuse(m.Reply, err)
	}
}

func (t *putTaker) refuse(reply string, err error) {
	refused := wire.ErrorOf(err)
	t.refusals.add(refused.Code, 1)
	if reply != "" {
		t.replies.refuse(reply, refused)
	}
}

// putOf checks a put, and reads what its headers ask for.
func putOf(name string, headers wire.Headers, body []byte, maxPayload int64) (engine.Put, error) {
	meaning, err := wire.CheckPut(name, headers, len(body), maxPayload)
	return engine.Put{ID: meaning.ID, Key: meaning.Key, Delay: meaning.Delay, Headers: headers.WithoutTracing(), Body: body}, err
}

func (t *putTaker) put(ctx context.Context, to *route, m *nats.Msg) error {
	// nats.go hands on a message whose headers it cannot parse as one with none.
	if m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data) {
		return wire.Errorf(wire.CodeBadHeader, "the headers are not in NATS's format")
	}
	t.headers, t.subject = t.headers[:0], t.subject[:0]
	for name, values := range m.Header {
		if !wire.IsDeliveryHeader(name) {
			for _, value := range values {
				t.headers = t.headers.Add(name, value)
			}
		}
	}
	if to.kind == routeCaptured {
		if len(m.Subject) > maxPutSubject {
			return wire.Errorf(wire.CodeTooLarge, "the subject has %d bytes, and the limit is %d", len(m.Subject), maxPutSubject)
		}
		t.subject = append(t.subject, m.Subject...)
	}
	put, err := putOf(to.queue.Name, t.headers, m.Data, t.maxPayload)
	if err != nil {
		return err
	}
	put.Subject = t.subject
	q, reply := to.queue, m.Reply
	done := func(stored engine.Stored, err error) {
		if err != nil {
			t.refuse(reply, err)
			return
		}
		var room [names.Max + 64]byte
		t.replies.send(reply, wire.PutReply{Queue: q.Name, Seq: uint64(stored.Seq), Duplicate: stored.Duplicate}.Append(room[:0]))
	}
	if reply == "" && t.canSlowSenders {
		t.primary.PutWhenRoom(ctx, q, &put, done)
	} else {
		t.primary.Put(q, &put, done)
	}
	return nil
}

func (t *putTaker) putBatch(to *catalog.Listing, m *nats.Msg) error {
	batch, err := wire.DecodePutBatch(m.Data)
	if err != nil {
		return err
	}
	defer func() { t.puts = slices.Delete(t.puts, 0, len(t.puts)) }()
	for headers, body := range batch.Puts() {
		put, err := putOf(to.Name, headers, body, t.maxPayload)
		if err != nil {
			return err
		}
		t.puts = append(t.puts, put)
	}
	heading := queue.PutBatch{Producer: queue.ProducerID(batch.Producer), Strict: batch.Strict, First: batch.First, Settled: batch.Settled}
	reply := m.Reply
	t.primary.PutBatch(to, heading, t.puts, func(stored engine.StoredBatch, err error) {
		if err != nil {
			t.refuse(reply, err)
			return
		}
		outcomes := make([]wire.Outcome, len(stored.Runs))
		for i, run := range stored.Runs {
			outcomes[i] = wire.Outcome{Count: int(run.Count), Seq: uint64(run.Seq), Duplicate: run.Outcome == queue.Duplicate}
			if run.Outcome.Refused() {
				outcomes[i].Refusal = wire.CodeOf(run.Outcome.Reason())
				if !stored.Repeated {
					t.refusals.add(outcomes[i].Refusal, outcomes[i].Count)
				}
			}
		}
		t.replies.send(reply, wire.AppendOutcomes(nil, outcomes))
	})
	return nil
}
