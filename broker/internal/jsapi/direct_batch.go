package jsapi

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// startBatch answers on a goroutine of its own, since a batch waits for its reader.
func (l *directListener) startBatch(q *catalog.Listing, asked getRequest, to string) {
	a := l.api
	if !a.waitingBatches.tryTake() {
		a.refuse(to, statusBusy)
		return
	}
	// It is not one of the Primary's routines: the engine takes its read to the next primary if need be.
	a.running.Go(func() {
		defer a.waitingBatches.release()
		ctx, cancel := context.WithTimeout(a.lifetime, requestPatience)
		defer cancel()
		if !a.batches.take(ctx) {
			a.refuse(to, statusBusy)
			return
		}
		defer a.batches.release()
		a.answerBatch(ctx, q.Name, &asked, to)
	})
}

// answerBatch reads all of the messages at one moment, and then sends them.
func (a *directAPI) answerBatch(ctx context.Context, stream string, asked *getRequest, to string) {
	get, nothingFound := asked.get(), statusNotFound
	get.MaxBytes = min(cmp.Or(asked.MaxBytes, maxBatchBytes), maxBatchBytes)
	multi := get.Kind == engine.GetLastOfEach
	if multi {
		nothingFound = statusNoResults
	}
	found, err := a.config.Engine.Get(ctx, stream, get)
	empty := len(found.List) == 0
	if err == nil && empty && multi && get.Seq > 0 {
		// A page past the last result is only an end, unless there are no results at all.
		get.Seq, get.Limit = 0, 1
		var first engine.Found
		first, err = a.config.Engine.Get(ctx, stream, get)
		empty, found.UpTo = len(first.List) == 0, first.UpTo
	}
	if err != nil || empty {
		a.refuse(to, statusOf(err, nothingFound))
		return
	}
	if asked.MaxBytes > 0 {
		a.cutAt(asked.MaxBytes, stream, &found)
	}
	if err := a.sendMessages(ctx, stream, to, asked.NoHeaders && !multi, found); err != nil {
		a.noteSent(to, err)
		return
	}
	var last queue.Seq
	if len(found.List) > 0 {
		last = found.List[len(found.List)-1].Seq
	}
	end := appendProgress([]byte("NATS/1.0 204 EOB"+lineEnd), found.Pending, last)
	if multi {
		end = appendNumberLine(end, server.JSUpToSequence, uint64(found.UpTo))
	}
	a.noteSent(to, a.config.Leaf.Post(to, leaf.Message{Header: append(end, lineEnd...)}))
}

// cutAt ends a batch with the message that reaches so many bytes. Headers count as they are sent,
// which is more than the engine has counted.
func (a *directAPI) cutAt(room int, stream string, found *engine.Found) {
	for i := range found.List {
		m := &found.List[i]
		if room -= len(subjectOf(a.config.Prefix, stream, m)) + wire.Headers(m.Headers).Size() + len(m.Body); room <= 0 {
			found.List, found.Pending = found.List[:i+1], found.Pending+uint64(len(found.List)-i-1)
			return
		}
	}
}

func (a *directAPI) sendMessages(ctx context.Context, stream, to string, bare bool, found engine.Found) error {
	batch, size := a.config.Leaf.Batch(to), 0
	var header []byte
	var previous queue.Seq
	for i := range found.List {
		m, after := &found.List[i], len(found.List)-1-i
		if !bare {
			header = appendProgress(a.appendHeader(header[:0], stream, m), found.Pending+uint64(after), previous)
			header = append(header, lineEnd...)
		}
		if err := batch.Add(leaf.Message{Header: header, Body: m.Body}); err != nil {
			return errors.Join(err, batch.Send())
		}
		previous, size = m.Seq, size+len(header)+len(m.Body)
		if size < batchStride && after > 0 {
			continue
		}
		if err := errors.Join(a.awaitRoom(ctx, to, size), batch.Send()); err != nil {
			return err
		}
		size = 0
	}
	return nil
}

func (a *directAPI) awaitRoom(ctx context.Context, to string, size int) error {
	for wait := a.config.Leaf.Reserve(to, size); wait != nil; wait = a.config.Leaf.Reserve(to, size) {
		select {
		case <-wait:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// appendHeader appends the block that a direct get gives a message, but for its empty line.
func (a *directAPI) appendHeader(out []byte, stream string, m *engine.Message) []byte {
	out = wire.Headers(m.Headers).AppendLines(append(out, headerStart...), a.config.Conn.ConnectedServerVersion)
	out = append(append(append(out, server.JSStream+": "...), stream...), lineEnd...)
	out = append(append(append(out, server.JSSubject+": "...), subjectOf(a.config.Prefix, stream, m)...), lineEnd...)
	out = appendNumberLine(out, server.JSSequence, uint64(m.Seq))
	return append(m.Time.Time().AppendFormat(append(out, server.JSTimeStamp+": "...), messageTimeLayout), lineEnd...)
}

// appendProgress says how many messages match after this place in a batch, and which came before it.
func appendProgress(out []byte, pending uint64, previous queue.Seq) []byte {
	return appendNumberLine(appendNumberLine(out, server.JSNumPending, pending), server.JSLastSequence, uint64(previous))
}

func appendNumberLine(out []byte, name string, number uint64) []byte {
	return append(strconv.AppendUint(append(append(out, name...), ": "...), number, 10), lineEnd...)
}
