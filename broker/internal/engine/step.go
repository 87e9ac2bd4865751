package engine

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// stepper has the primary decide what is due, and acts on that: one record goes to the
// log, and the delivery batches go to the deliverer.
type stepper struct {
	partition *partition
	deliverer *deliverer
	counters  *counters

	// timer rings at alarm. Both are guarded by the partition's lock.
	timer *time.Timer
	alarm queue.Instant
}

// afterCommit is what waits for the commit of one step's record.
type afterCommit struct {
	waiters      []func(error)
	counted      []*queue.DeliveryBatch
	acks, deaths int
}

func newStepper(partition *partition, deliverer *deliverer, counters *counters) *stepper {
	return &stepper{partition: partition, deliverer: deliverer, counters: counters, timer: time.NewTimer(0)}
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
		now, gathered := queue.At(time.Now()), afterCommit{}
		if requests != nil {
			requests.apply(decisions, now, &gathered)
		}
		work := decisions.Step(now)
		// Requests can only bring the alarm forward, and one that rings early is harmless.
		// One that seems past may be far off still, if the clock has been set forward.
		if requests == nil || work.Next < s.alarm || s.alarm <= now {
			s.alarm = work.Next
			s.timer.Reset(time.Duration(work.Next - now))
		}
		for i := range work.Batches {
			if batch := &work.Batches[i]; batch.Counted {
				gathered.counted = append(gathered.counted, batch)
			} else {
				s.deliverer.add(batch)
			}
		}
		if work.Record != nil {
			// Appending under the lock keeps the records in the order of their decisions.
			gathered.deaths = work.Deaths
			next = new(gathered)
			appendErr = s.partition.replica.AppendAsync(storagemgr.Upkeep, work.Record, func(_ []byte, err error) { s.committed(next, err) })
		}
	})
	if appendErr != nil {
		s.committed(next, appendErr)
	}
	return err
}

// committed acts on the outcome of a step's record. If that failed, nothing is lost: what
// was confirmed is delivered again.
func (s *stepper) committed(p *afterCommit, err error) {
	err = explain(err)
	if err == nil {
		s.counters.confirms.Add(uint64(p.acks))
		s.counters.deaths.Add(uint64(p.deaths))
	}
	for _, batch := range p.counted {
		batch.Err = err
		s.deliverer.add(batch)
	}
	for _, done := range p.waiters {
		done(err)
	}
}
