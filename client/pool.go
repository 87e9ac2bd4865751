package client

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

// job is a message that a consumer holds. The handler gets only the Delivery,
// and may change it.
type job struct {
	Delivery
	seq  uint64
	size int

	// These belong to the consumer's loop. A handled job is held until its confirm is committed.
	attempt uint64
	handled bool
	hold    *holdTimes

	// These are guarded by the pool's lock. interrupt is set while the job runs, and started is
	// the pool's round when it began.
	interrupt context.CancelCauseFunc
	started   uint32
	// lost is set if the job was interrupted, and slow if it ran for a whole round.
	lost, slow bool

	// result is set by the worker.
	result wire.Confirm
}

// workerPool passes jobs from a consumer's loop to its workers, in order, and back.
type workerPool struct {
	handler Handler
	// consuming ends when no more jobs are to start, and handling when those that run are to stop.
	consuming, handling context.Context
	// hasFinished is signalled when finished is no longer empty.
	hasFinished wake.Signal
	workers     sync.WaitGroup

	mu       sync.Mutex
	jobAdded sync.Cond
	waiting  []*job
	finished []*job
	closed   bool
	// round counts the calls of withdrawStalled, and moved is set if a job has started since the last.
	round uint32
	moved bool
}

// worker runs one job at a time. Its jobs share a context until one is interrupted, which
// spares each the cost of its own.
type worker struct {
	ctx       context.Context
	interrupt context.CancelCauseFunc
}

func startWorkerPool(consuming, handling context.Context, workers int, handler Handler) *workerPool {
	p := &workerPool{handler: handler, consuming: consuming, handling: handling, hasFinished: wake.New()}
	p.jobAdded.L = &p.mu
	for range workers {
		p.workers.Go(func() {
			var w worker
			for j := p.next(&w, nil); j != nil; j = p.next(&w, j) {
				p.handle(w.ctx, j)
			}
		})
	}
	return p
}

func (p *workerPool) handle(ctx context.Context, j *job) {
	err := panics.Catch(func() error {
		j.result = confirmOf(p.consuming, p.handler(ctx, &j.Delivery))
		return nil
	})
	if panicked, is := errors.AsType[*panics.Error](err); is {
		slog.ErrorContext(ctx, "a handler of Holdfast messages panicked", "seq", j.seq, "panic", panicked.Value, "stack", string(panicked.Stack))
		j.result = confirmOf(p.consuming, panicked)
	}
}

// next adds done, if it is not nil, to the finished jobs, and waits for another job.
// It returns nil when no more are to be started.
func (p *workerPool) next(w *worker, done *job) *job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if done != nil {
		done.interrupt, done.slow = nil, p.round-done.started > 1
		if done.lost {
			w.ctx = nil
		}
		p.finished = append(p.finished, done)
		if len(p.finished) == 1 {
			p.hasFinished.Raise()
		}
	}
	for len(p.waiting) == 0 && !p.closed {
		p.jobAdded.Wait()
	}
	if p.closed || p.consuming.Err() != nil {
		return nil
	}
	if w.ctx == nil {
		w.ctx, w.interrupt = context.WithCancelCause(p.handling)
	}
	j := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	j.interrupt, j.started, p.moved = w.interrupt, p.round, true
	return j
}

func (p *workerPool) add(jobs []*job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, jobs...)
	for range jobs {
		p.jobAdded.Signal()
	}
}

// collect returns the finished jobs, and reuses the memory of spare for the next.
func (p *workerPool) collect(spare []*job) []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	finished := p.finished
	clear(spare)
	p.finished = spare[:0]
	return finished
}

// withdrawStalled begins a round. It takes back all jobs that have not been started, if none has
// been for a whole round or the oldest was received before stale.
func (p *workerPool) withdrawStalled(lastRound, stale time.Time) []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.moved {
		lastRound = stale
	}
	p.round, p.moved = p.round+1, false
	if len(p.waiting) == 0 || !p.waiting[0].hold.received.Before(lastRound) {
		return nil
	}
	withdrawn := p.waiting
	p.waiting = nil
	return withdrawn
}

// lose interrupts those of some jobs that run, and takes back those that have not been started.
func (p *workerPool) lose(jobs []*job) (withdrawn []*job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, j := range jobs {
		j.lost = true
		if j.interrupt != nil {
			j.interrupt(ErrDeliveryLost)
		}
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(j *job) bool {
		if j.lost {
			withdrawn = append(withdrawn, j)
		}
		return j.lost
	})
	return withdrawn
}

// close lets no more jobs start, and returns those that were waiting.
func (p *workerPool) close() []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	withdrawn := p.waiting
	p.waiting, p.closed = nil, true
	p.jobAdded.Broadcast()
	return withdrawn
}
