package client

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

// job is a message that a consumer holds. The handler gets only the Delivery,
// and may change it.
type job struct {
	Delivery
	seq  uint64
	size int
	// attempt and handled belong to the consumer's loop. A handled job is held
	// until its confirm is committed.
	attempt uint64
	handled bool
	// renewed is set once the job has been held through a round of renewals.
	renewed bool
	// result is set by the worker.
	result wire.Confirm
}

// desk passes jobs from a consumer's loop to its workers, in order, and back.
type desk struct {
	// finishing is signalled when finished has something.
	finishing wake.Signal
	workers   sync.WaitGroup

	mu       sync.Mutex
	arrival  sync.Cond
	waiting  []*job
	finished []*job
	closed   bool
}

func openDesk(ctx context.Context, workers int, handler Handler) *desk {
	d := &desk{finishing: wake.New()}
	d.arrival.L = &d.mu
	for range workers {
		d.workers.Go(func() {
			for j := d.next(ctx, nil); j != nil; j = d.next(ctx, j) {
				j.result = confirmOf(ctx, handler(ctx, &j.Delivery))
			}
		})
	}
	return d
}

// next hands in a job, if there is one, and waits for another. It returns nil
// when no more are to be started.
func (d *desk) next(ctx context.Context, done *job) *job {
	d.mu.Lock()
	defer d.mu.Unlock()
	if done != nil {
		if d.finished = append(d.finished, done); len(d.finished) == 1 {
			d.finishing.Raise()
		}
	}
	for len(d.waiting) == 0 && !d.closed {
		d.arrival.Wait()
	}
	if d.closed || ctx.Err() != nil {
		return nil
	}
	j := d.waiting[0]
	d.waiting[0], d.waiting = nil, d.waiting[1:]
	return j
}

func (d *desk) add(jobs []*job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = append(d.waiting, jobs...)
	for range jobs {
		d.arrival.Signal()
	}
}

// collect returns the finished jobs, and keeps spare to gather the next.
func (d *desk) collect(spare []*job) []*job {
	d.mu.Lock()
	defer d.mu.Unlock()
	finished := d.finished
	clear(spare)
	d.finished = spare[:0]
	return finished
}

// withdraw takes back all jobs that have not been started, if the oldest of them is chosen.
func (d *desk) withdraw(chosen func(*job) bool) []*job {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.waiting) == 0 || !chosen(d.waiting[0]) {
		return nil
	}
	withdrawn := d.waiting
	d.waiting = nil
	return withdrawn
}

// close lets no more jobs start, and returns those that were waiting.
func (d *desk) close() []*job {
	d.mu.Lock()
	defer d.mu.Unlock()
	withdrawn := d.waiting
	d.waiting, d.closed = nil, true
	d.arrival.Broadcast()
	return withdrawn
}
