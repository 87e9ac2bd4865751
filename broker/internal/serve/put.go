package serve

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// maxPutSubject leaves room in wire.Headroom for the other headers of a delivery.
	maxPutSubject = 2 << 10
	// keptScratch is how large a scratch buffer may be and still be used again.
	keptScratch = 2 << 20
)

// intake turns puts into records, in the order in which they arrive.
type intake struct {
	*term
	finder     routeFinder
	maxPayload int64

	headers wire.Headers
	subject []byte
	record  []byte
}

func (t *term) takePuts(ctx context.Context) {
	in := &intake{term: t, finder: routeFinder{routes: &t.routes}}
	defer t.server.valve.watch(t.puts)()
	var checked time.Time
	for {
		select {
		case m := <-t.puts:
			// Asking takes the connection's lock, which a publisher may hold for long.
			now := time.Now()
			if now.Sub(checked) > time.Second {
				in.maxPayload, checked = t.server.conn.MaxPayload(), now
			}
			in.take(m, queue.At(now))
			for range len(t.puts) {
				in.take(<-t.puts, queue.At(time.Now()))
			}
			t.server.valve.ease()
			if cap(in.record) > keptScratch {
				in.record = nil
			}
		case <-ctx.Done():
			return
		}
	}
}

func (in *intake) take(m *nats.Msg, now queue.Instant) {
	if !in.server.admits(m) {
		return
	}
	var err error
	switch to := in.finder.find(m); {
	case to == nil:
		err = errMoved
	case to.kind == routeBatch:
		err = in.putBatch(to, m, now)
	default:
		err = in.put(to, m, now)
	}
	if err != nil {
		in.refusePut(m.Reply, err)
	}
}

func (t *term) refusePut(reply string, err error) {
	if errors.Is(err, storagemgr.ErrNoRoom) {
		t.cramped.Store(true)
	}
	refusal := clientError(err)
	t.server.counters.refuse(refusal.Code, 1)
	if reply != "" {
		t.server.outbox.post(reply, wire.ErrorReply(refusal))
	}
}

func (in *intake) put(to *route, m *nats.Msg, now queue.Instant) error {
	// nats.go hands on a message whose headers it cannot parse as one with none.
	if m.Header == nil && m.Size() > len(m.Subject)+len(m.Reply)+len(m.Data) {
		return wire.Errorf(wire.CodeBadHeader, "the headers are not in NATS's format")
	}
	in.headers, in.subject = in.headers[:0], in.subject[:0]
	for name, values := range m.Header {
		if !wire.IsDeliveryHeader(name) {
			for _, value := range values {
				in.headers = in.headers.Add(name, value)
			}
		}
	}
	if to.kind == routeCaptured {
		if len(m.Subject) > maxPutSubject {
			return wire.Errorf(wire.CodeTooLarge, "the subject has %d bytes, and the limit is %d", len(m.Subject), maxPutSubject)
		}
		in.subject = append(in.subject, m.Subject...)
	}
	meaning, err := wire.CheckPut(to.name, in.headers, len(m.Data), in.maxPayload)
	if err != nil {
		return err
	}
	in.record = queue.AppendPutRecord(in.record[:0], to.id, queue.MessageIDOf(meaning.ID), &queue.Message{
		Time: now, Key: queue.KeyOf(meaning.Key), Delay: meaning.Delay, Subject: in.subject, Headers: in.headers, Body: m.Data,
	})
	t, reply, size := in.term, m.Reply, len(m.Data)
	return t.replica.AppendAsync(storagemgr.Growing, in.record, func(result []byte, err error) {
		t.answerPut(to, reply, size, result, err)
	})
}

func (t *term) answerPut(to *route, reply string, size int, encoded []byte, err error) {
	result, err := resultOf(encoded, err)
	if err == nil {
		err = outcomeError(result, to.name)
	}
	if err == nil && result.Number == 0 {
		err = errNoResult
	}
	if err != nil {
		t.refusePut(reply, err)
		return
	}
	counters, duplicate := &t.server.counters, result.Outcome == queue.Duplicate
	if duplicate {
		counters.duplicates.Add(1)
	} else {
		counters.puts.Add(1)
		counters.putBytes.Add(uint64(size))
	}
	var room [wire.MaxName + 64]byte
	t.server.outbox.post(reply, wire.PutReply{Queue: to.name, Seq: result.Number, Duplicate: duplicate}.Append(room[:0]))
}

func (in *intake) putBatch(to *route, m *nats.Msg, now queue.Instant) error {
	batch, err := wire.DecodePutBatch(m.Data)
	if err != nil {
		return err
	}
	in.record = queue.Batch{
		Producer: batch.Producer, Strict: batch.Strict, First: batch.First, Settled: batch.Settled, Time: now,
	}.AppendRecord(in.record[:0], to.id)
	size := 0
	for headers, body := range batch.Puts() {
		meaning, err := wire.CheckPut(to.name, headers, len(body), in.maxPayload)
		if err != nil {
			return err
		}
		size += len(body)
		in.record = queue.AppendBatchPut(in.record, queue.MessageIDOf(meaning.ID), &queue.Message{
			Key: queue.KeyOf(meaning.Key), Delay: meaning.Delay, Headers: headers, Body: body,
		})
	}
	// A probe goes through the log too, so that its reply comes behind the others.
	class := storagemgr.Growing
	if batch.Count == 0 {
		class = storagemgr.Upkeep
	}
	t, reply, count := in.term, m.Reply, batch.Count
	return t.replica.AppendAsync(class, in.record, func(result []byte, err error) {
		t.answerBatch(to, reply, count, size, result, err)
	})
}

func (t *term) answerBatch(to *route, reply string, count, size int, encoded []byte, err error) {
	result, err := resultOf(encoded, err)
	if err == nil {
		err = outcomeError(result, to.name)
	}
	if err == nil && len(result.Reply) == 0 {
		err = errNoResult
	}
	if err != nil {
		t.refusePut(reply, err)
		return
	}
	t.server.outbox.post(reply, result.Reply)
	counters := &t.server.counters
	if result.Outcome == queue.Duplicate {
		counters.duplicates.Add(uint64(count))
		return
	}
	runs, _ := wire.DecodeOutcomes(result.Reply, count) // this process has just encoded them
	for _, run := range runs {
		switch {
		case run.Refusal != 0:
			counters.refuse(run.Refusal, run.Count)
		case run.Duplicate:
			counters.duplicates.Add(uint64(run.Count))
		default:
			counters.puts.Add(uint64(run.Count))
			counters.putBytes.Add(uint64(size) * uint64(run.Count) / uint64(count))
		}
	}
}
