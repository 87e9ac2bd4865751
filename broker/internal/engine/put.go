package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// keptRecord is how large a record's buffer may be and still be used again.
const keptRecord = 2 << 20

// recordBuffers holds idle *[]byte values. An append copies its record.
var recordBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Put is a message to be stored. Its slices need stay valid only during the call.
type Put struct {
	// ID, if not empty, lets a repeat be recognised.
	ID []byte
	// Key, if not empty, keeps the message behind earlier ones with the same.
	Key   []byte
	Delay time.Duration
	// Subject is empty for the queue's own. Headers are opaque.
	Subject, Headers, Body []byte
}

func (p *Put) message(at queue.Instant) queue.Message {
	return queue.Message{Time: at, Key: queue.KeyOf(p.Key), Delay: p.Delay, Subject: p.Subject, Headers: p.Headers, Body: p.Body}
}

// size is about what the put takes in a record.
func (p *Put) size() int64 {
	const fixed = 32
	return int64(fixed + len(p.Subject) + len(p.Headers) + len(p.Body))
}

// Stored is the result of a put.
type Stored struct {
	Seq queue.Seq
	// Duplicate is set if an earlier put had the same ID. Seq is then that one's.
	Duplicate bool
}

// Put stores a message, after any that were put before the call. It never blocks. It calls
// done once, perhaps before it returns, and done must not block either.
func (p *Primary) Put(to *catalog.Listing, put *Put, done func(Stored, error)) {
	p.put(to, put, p.puts.take, done)
}

// PutWhenRoom is Put, but waits while the queue has too much in flight. It is for a put whose
// sender would not hear of a refusal. It gives up soon if no put is being answered.
func (p *Primary) PutWhenRoom(ctx context.Context, to *catalog.Listing, put *Put, done func(Stored, error)) {
	p.put(to, put, func(id queue.ID, size int64) bool { return p.puts.awaitTake(ctx, id, size) }, done)
}

func (p *Primary) put(to *catalog.Listing, put *Put, take func(queue.ID, int64) bool, done func(Stored, error)) {
	cost := put.size() + putOverhead
	if !take(to.ID, cost) {
		done(Stored{}, p.refused(errOverShare))
		return
	}
	m, size := put.message(p.partition.now()), len(put.Body)
	encode := func(buffer []byte) []byte { return queue.AppendPutRecord(buffer, to.ID, queue.MessageIDOf(put.ID), &m) }
	p.appendPuts(storagemgr.Growing, encode, func(reply []byte, err error) {
		p.puts.release(to.ID, cost)
		stored, err := storedOf(to.Name, reply, err)
		if err != nil {
			done(Stored{}, p.refused(err))
			return
		}
		p.counters.notePuts(1, size, stored.Duplicate)
		done(stored, nil)
	})
}

func storedOf(name string, reply []byte, err error) (Stored, error) {
	result, err := resultOf(reply, err)
	switch {
	case err != nil:
		return Stored{}, err
	case result.Outcome.Refused():
		return Stored{}, refusalOf(result, name)
	case result.Number == 0:
		return Stored{}, errNoResult
	}
	return Stored{Seq: queue.Seq(result.Number), Duplicate: result.Outcome == queue.Duplicate}, nil
}

// StoredBatch is the result of a batch of puts.
type StoredBatch struct {
	Runs []queue.Run
	// Repeated is set if the batch was applied before. Runs is then what it was the first time.
	Repeated bool
}

// PutBatch is Put for many messages of one producer, which are stored once however often
// the batch is repeated. The batch's Time is set here. An error is for the whole batch.
//
// A batch of no puts changes nothing, and is answered after all that came before it.
func (p *Primary) PutBatch(to *catalog.Listing, batch queue.PutBatch, puts []Put, done func(StoredBatch, error)) {
	batch.Time = p.partition.now()
	class, count, size := storagemgr.Growing, len(puts), 0
	if count == 0 {
		class = storagemgr.Upkeep
	}
	cost := int64(putOverhead)
	for i := range puts {
		size += len(puts[i].Body)
		cost += puts[i].size()
	}
	if count > 0 && !p.puts.take(to.ID, cost) {
		done(StoredBatch{}, p.refused(errOverShare))
		return
	}
	encode := func(buffer []byte) []byte {
		record := batch.AppendRecord(buffer, to.ID)
		for i := range puts {
			m := puts[i].message(batch.Time)
			record = queue.AppendBatchPut(record, queue.MessageIDOf(puts[i].ID), &m)
		}
		return record
	}
	p.appendPuts(class, encode, func(reply []byte, err error) {
		if count > 0 {
			p.puts.release(to.ID, cost)
		}
		result, err := batchResultOf(to.Name, count, reply, err)
		if err != nil {
			done(StoredBatch{}, p.refused(err))
			return
		}
		stored := StoredBatch{Runs: result.Runs, Repeated: result.Outcome == queue.Duplicate}
		for _, run := range stored.Runs {
			if !run.Outcome.Refused() {
				p.counters.notePuts(int(run.Count), size*int(run.Count)/count, stored.Repeated || run.Outcome == queue.Duplicate)
			}
		}
		done(stored, nil)
	})
}

func batchResultOf(name string, count int, reply []byte, err error) (queue.Result, error) {
	result, err := resultOf(reply, err)
	switch {
	case err != nil:
		return result, err
	case result.Outcome.Refused():
		return result, refusalOf(result, name)
	case (len(result.Runs) == 0) != (count == 0):
		return result, errNoResult
	}
	return result, nil
}

func (p *Primary) appendPuts(class storagemgr.Class, encode func(buffer []byte) []byte, done func(reply []byte, err error)) {
	buffer := recordBuffers.Get().(*[]byte)
	*buffer = encode((*buffer)[:0])
	err := p.partition.replica.AppendAsync(class, *buffer, done)
	if cap(*buffer) <= keptRecord {
		recordBuffers.Put(buffer)
	}
	switch {
	case errors.Is(err, storagemgr.ErrNoRoom):
		// Clients take this to mean that nothing was stored, which only the true primary can know.
		p.partition.barrier.refuse(err, func(err error) { done(nil, err) })
	case err != nil:
		done(nil, err)
	}
}

func (p *Primary) refused(err error) error {
	if errors.Is(err, storagemgr.ErrNoRoom) {
		p.compactor.NoteDiskFull()
	}
	return explain(err)
}
