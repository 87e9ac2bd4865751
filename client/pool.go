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

// workerPool passes jobs from a consumer's loop to its workers, in order, and back.
type workerPool struct {
	// hasFinished is signalled when finished is no longer empty.
	hasFinished wake.Signal
	workers     sync.WaitGroup

	mu       sync.Mutex
	jobAdded sync.Cond
	waiting  []*job
	finished []*job
	closed   bool
}

func startWorkerPool(ctx context.Context, workers int, handler Handler) *workerPool {
	p := &workerPool{hasFinished: wake.New()}
	p.jobAdded.L = &p.mu
	for range workers {
		p.workers.Go(func() {
			for j := p.next(ctx, nil); j != nil; j = p.next(ctx, j) {
				j.result = confirmOf(ctx, handler(ctx, &j.Delivery))
			}
		})
	}
	return p
}

// next adds done, if it is not nil, to the finished jobs, and waits for another job.
// It returns nil when no more are to be started.
func (p *workerPool) next(ctx context.Context, done *job) *job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if done != nil {
		p.finished = append(p.finished, done)
		if len(p.finished) == 1 {
			p.hasFinished.Raise()
		}
	}
	for len(p.waiting) == 0 && !p.closed {
		p.jobAdded.Wait()
	}
	if p.closed || ctx.Err() != nil {
		return nil
	}
	j := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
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

// withdraw takes back all jobs that have not been started, if chosen is true of the oldest.
func (p *workerPool) withdraw(chosen func(*job) bool) []*job {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 || !chosen(p.waiting[0]) {
		return nil
	}
	withdrawn := p.waiting
	p.waiting = nil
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
