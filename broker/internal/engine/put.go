package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// Stored is the result of a put.
type Stored struct {
	Seq queue.Seq
	// Duplicate is set if an earlier put had the same ID. Seq is then that one's.
	Duplicate bool
	// Refused goes with an error, if the queue's state was the cause. Seq is then what a failed
	// expectation found in place of its own.
	Refused queue.Outcome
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
	m, size := queue.Message{}, len(put.Body)
	if err := p.prepare(put, cmp.Or(put.Time, queue.PutTime(p.partition.now())), &m); err != nil {
		p.RefusePut(err, func(err error) { done(Stored{}, err) })
		return
	}
	cost := put.size() + putOverhead
	if !take(to.ID, cost) {
		done(Stored{}, errOverShare)
		return
	}
	record := newRecordBuffer()
	record.bytes = queue.AppendPutRecord(record.bytes, to.ID, queue.MessageIDOf(put.ID), &m)
	p.intake.add(to.ID, putRecord{storagemgr.Growing, record, func(reply []byte, err error) {
		p.puts.release(to.ID, cost)
		stored, err := storedOf(to.Name, reply, err)
		if err != nil {
			p.refuse(err, func(err error) { done(stored, err) })
			return
		}
		p.counters.notePuts(1, size, stored.Duplicate)
		done(stored, nil)
	}})
}

// RefusePut answers a put that the queue's settings rule out. It calls fail with why, once a majority
// has confirmed that this is the primary, whose settings count; or else with why it has not.
func (p *Primary) RefusePut(why error, fail func(error)) { p.partition.barrier.refuse(why, fail) }

func storedOf(name string, reply []byte, err error) (Stored, error) {
	result, err := resultOf(reply, err)
	switch {
	case err != nil:
		return Stored{}, err
	case result.Outcome.Refused():
		return Stored{Seq: queue.Seq(result.Number), Refused: result.Outcome}, refusalOf(result, name)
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
	// Declined says why the puts at these places were refused before they reached the log.
	// Their outcome in Runs is queue.Declined.
	Declined map[int]error
}

// PutBatch is Put for many messages of one producer, which are stored once however often
// the batch is repeated. The batch's Time is set here. An error is for the whole batch.
//
// A batch of no puts changes nothing, and is answered after all that came before it.
func (p *Primary) PutBatch(to *catalog.Listing, batch queue.PutBatch, puts []Put, done func(StoredBatch, error)) {
	batch.Time = queue.PutTime(p.partition.now())
	if err := p.checkBatchLevel(puts, batch.Time); err != nil {
		p.RefusePut(err, func(err error) { done(StoredBatch{}, err) })
		return
	}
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
		done(StoredBatch{}, errOverShare)
		return
	}
	var declined map[int]error
	var m queue.Message
	record := newRecordBuffer()
	record.bytes = batch.AppendRecord(record.bytes, to.ID)
	for i := range puts {
		if err := p.prepare(&puts[i], batch.Time, &m); err != nil {
			// It uses up its number, so that the producer's other puts go on.
			if declined == nil {
				declined = map[int]error{}
			}
			declined[i], m = err, queue.DeclinedPut()
		}
		record.bytes = queue.AppendBatchPut(record.bytes, queue.MessageIDOf(puts[i].ID), &m)
	}
	p.intake.add(to.ID, putRecord{class, record, func(reply []byte, err error) {
		if count > 0 {
			p.puts.release(to.ID, cost)
		}
		result, err := batchResultOf(to.Name, count, reply, err)
		if err != nil {
			p.refuse(err, func(err error) { done(StoredBatch{}, err) })
			return
		}
		stored := StoredBatch{Runs: result.Runs, Repeated: result.Outcome == queue.Duplicate, Declined: declined}
		for _, run := range stored.Runs {
			if !run.Outcome.Refused() {
				p.counters.notePuts(int(run.Count), size*int(run.Count)/count, stored.Repeated || run.Outcome == queue.Duplicate)
			}
		}
		done(stored, nil)
	}})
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

// refuse calls fail with why the log has not stored a put.
func (p *Primary) refuse(err error, fail func(error)) {
	if !errors.Is(err, storagemgr.ErrNoRoom) {
		fail(explain(err))
		return
	}
	p.compactor.NoteDiskFull()
	// Clients take this to mean that nothing was stored, which only the true primary can know.
	p.partition.barrier.refuse(err, func(err error) { fail(explain(err)) })
}
