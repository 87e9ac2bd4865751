package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/panics"
)

// routines is the goroutines of one Primary. A panic in one ends them all.
type routines struct {
	ctx    context.Context
	cancel context.CancelFunc
	crash  atomic.Pointer[panics.Error]

	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

func newRoutines() *routines {
	ctx, cancel := context.WithCancel(context.Background())
	return &routines{ctx: ctx, cancel: cancel}
}

// start runs work on a new goroutine, unless stop has been called.
func (r *routines) start(work func(context.Context)) (started bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return false
	}
	r.running.Go(func() {
		err := panics.Catch(func() error { work(r.ctx); return nil })
		if crash, panicked := errors.AsType[*panics.Error](err); panicked {
			r.fail(crash)
		}
	})
	return true
}

// fail ends the goroutines as a panic in one does.
func (r *routines) fail(crash *panics.Error) {
	r.crash.CompareAndSwap(nil, crash)
	r.cancel()
}

// stop ends the goroutines, waits for them, and returns the first panic.
func (r *routines) stop() *panics.Error {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.cancel()
	r.running.Wait()
	return r.crash.Load()
}
