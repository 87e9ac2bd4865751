package engine

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

// gatherLimit is the longest that confirms wait for a step. A consumer confirms a batch
// one message at a time. A record for every few would cost each replica a sync, so those that
// nobody awaits gather, usually until the consumer's next fetch.
const gatherLimit = 20 * time.Millisecond

// stepper has the primary decide what is due, and acts on that: one record goes to the
// log, and the delivery batches go to the deliverer.
type stepper struct {
	partition *partition
	deliverer *deliverer
	counters  *counters
	// inDoubt counts the records of steps with batches that have no outcome yet, and
	// settled is raised when there are none.
	inDoubt atomic.Int32
	settled wake.Signal

	// These are guarded by the partition's lock. The timer rings at alarm.
	timer    *time.Timer
	alarm    queue.Instant
	gathered afterCommit
	onDeath  []func(queue.Death)
}

// afterCommit is what waits for the commit of one step's record.
type afterCommit struct {
	waiters      []func(error)
	counted      []*queue.DeliveryBatch
	acks, deaths int
	hasBatches   bool
	// died is for each of onDeath.
	died    []queue.Death
	onDeath []func(queue.Death)
	// ticket is the latest of the requests that came before the record.
	ticket ticket
}

func newStepper(partition *partition, deliverer *deliverer, counters *counters) *stepper {
	partition.stepper = &stepper{partition: partition, deliverer: deliverer, counters: counters, settled: wake.New(), timer: time.NewTimer(0)}
	return partition.stepper
}

// run takes the steps that no request prompts.
func (s *stepper) run(ctx context.Context) {
	defer s.timer.Stop()
	for {
		select {
		case <-s.partition.due:
		case <-s.timer.C:
		case <-ctx.Done():
			return
		}
		_ = s.step(nil) // after the Primary there is nothing to do
	}
}

// step applies the requests, if any, and does what is due.
func (s *stepper) step(requests *Requests) error {
	var next *afterCommit
	var appendErr error
	err := s.partition.decide(func(decisions *queue.Primary) {
		barrier := s.partition.barrier
		now, doubt := s.partition.clock.read()
		decisions.DoubtClock(doubt)
		if requests != nil && requests.fetches {
			barrier.noteRequest()
		}
		if requests != nil && requests.apply(decisions, &s.partition.fetches, now, &s.gathered) && s.alarm > now {
			s.ringBy(now.Add(gatherLimit), now)
			return
		}
		work, gathered := decisions.Step(now), s.gathered
		s.gathered = afterCommit{}
		if requests == nil {
			s.alarm = 0 // it may have rung
		}
		s.ringBy(work.Next, now)
		for i := range work.Batches {
			if batch := &work.Batches[i]; batch.Counted {
				gathered.counted = append(gathered.counted, batch)
			} else {
				barrier.then(func(err error) { s.deliver(batch, err) })
			}
		}
		if len(work.Batches) == 0 {
			// The fetches wait, and a message that comes for one should not have to.
			barrier.begin()
		}
		if work.Record != nil {
			// Appending under the lock keeps the records in the order of their decisions.
			gathered.deaths, gathered.ticket = work.Deaths, barrier.latest()
			gathered.died, gathered.onDeath = work.Died, s.onDeath
			if len(work.Batches) > 0 {
				gathered.hasBatches = true
				s.inDoubt.Add(1)
			}
			next = new(gathered)
			appendErr = s.partition.replica.AppendAsync(storagemgr.Upkeep, work.Record, func(_ []byte, err error) { s.committed(next, err) })
		}
	})
	if appendErr != nil {
		s.committed(next, appendErr)
	}
	return err
}

// flush waits until every decision so far has taken effect.
func (s *stepper) flush(ctx context.Context) error {
	done := make(chan error, 1)
	if err := s.step(&Requests{list: []request{{kind: requestFlush, done: func(err error) { done <- err }}}}); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errOutcomeUnknown
	}
}

// ringBy makes sure that the timer rings no later than at. To ring early is harmless. An alarm
// that seems past is set again, since it may be far off still if the clock has been set forward.
func (s *stepper) ringBy(at, now queue.Instant) {
	if at < s.alarm || s.alarm <= now {
		s.alarm = at
		s.timer.Reset(time.Duration(at - now))
	}
}

func (s *stepper) deliver(batch *queue.DeliveryBatch, err error) {
	batch.Err = cmp.Or(batch.Err, err)
	s.deliverer.add(batch)
}

// committed acts on the outcome of a step's record. If that failed, nothing is lost: what
// was confirmed is delivered again.
func (s *stepper) committed(p *afterCommit, err error) {
	err = explain(err)
	if err == nil {
		s.counters.confirms.Add(uint64(p.acks))
		s.counters.deaths.Add(uint64(p.deaths))
		s.partition.barrier.pass(p.ticket)
		for _, tell := range p.onDeath {
			for _, death := range p.died {
				tell(death)
			}
		}
	}
	for _, batch := range p.counted {
		s.deliver(batch, err)
	}
	for _, done := range p.waiters {
		done(err)
	}
	if p.hasBatches && s.inDoubt.Add(-1) == 0 {
		s.settled.Raise()
	}
}

// awaitDeliveryRecords waits, for as long as patience, until no record of deliveries is in doubt.
func (s *stepper) awaitDeliveryRecords(patience time.Duration) {
	for late := time.After(patience); s.inDoubt.Load() > 0; {
		select {
		case <-s.settled:
		case <-late:
			return
		}
	}
}
