package storagemgr

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
)

// services runs the embedder's background work for one replica, and its answers to
// requests. All of it is registered here, so none of it can miss a pause.
type services struct {
	// guard runs a function, and fails the replica if that fails.
	guard func(func() error)

	mu   sync.Mutex
	list []*service
	// ctx is nil while the services are paused.
	ctx    context.Context
	cancel context.CancelFunc
	// role is nil unless the replica is the active primary and the services run.
	role *activeRole
	// ended is set once the services will never run again.
	ended   bool
	running sync.WaitGroup
}

type service struct {
	name string
	run  func(context.Context) error
}

// activeRole is a stretch of time as the active primary. Its context ends with it.
type activeRole struct {
	lease  cluster.LeaseID
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *services) beginRole(lease cluster.LeaseID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx != nil {
		s.role = &activeRole{lease: lease}
		s.role.ctx, s.role.cancel = context.WithCancel(s.ctx)
	}
}

// endRole cancels what was started in the role, and does not wait for it.
func (s *services) endRole() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.role != nil {
		s.role.cancel()
		s.role = nil
	}
}

func (s *services) inRole(lease cluster.LeaseID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.role != nil && s.role.lease == lease
}

// startInRole runs a function once, if the replica is the active primary of the lease.
// An error from it fails the replica.
func (s *services) startInRole(lease cluster.LeaseID, run func(context.Context) error) (cancel func(), started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.role == nil || s.role.lease != lease {
		return nil, false
	}
	ctx, cancel := context.WithCancel(s.role.ctx)
	s.running.Go(func() {
		defer cancel()
		s.guard(func() error { return run(ctx) })
	})
	return cancel, true
}

func (s *services) add(name string, run func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	added := &service{name: name, run: run}
	s.list = append(s.list, added)
	if s.ctx != nil {
		s.start(s.ctx, added)
	}
}

func (s *services) start(ctx context.Context, one *service) {
	s.running.Go(func() {
		s.guard(func() error {
			var returned error
			if err := panics.Catch(func() error { returned = one.run(ctx); return nil }); err != nil {
				return fmt.Errorf("service %s: %w", one.name, err)
			}
			if ctx.Err() != nil {
				return nil
			}
			s.forget(one)
			if returned != nil {
				return fmt.Errorf("service %s: %w", one.name, returned)
			}
			return nil
		})
	})
}

func (s *services) forget(one *service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = slices.DeleteFunc(s.list, func(other *service) bool { return other == one })
}

func (s *services) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for _, one := range s.list {
		s.start(s.ctx, one)
	}
}

func (s *services) pause() {
	s.mu.Lock()
	s.cancelAll()
	s.mu.Unlock()
	s.running.Wait()
}

// interrupt ends the services for good, and does not wait for them.
func (s *services) interrupt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelAll()
	s.ended, s.list = true, nil
}

func (s *services) cancelAll() {
	if s.ctx != nil {
		s.cancel()
		s.ctx, s.role = nil, nil
	}
}

// readerGroup admits any number of readers while it is open. Unlike a read lock it
// refuses them while it is closing, and does not make them wait, so a reader may safely
// start another read. The zero readerGroup is closed.
type readerGroup struct {
	mu     sync.Mutex
	isOpen bool
	active sync.WaitGroup
}

func (g *readerGroup) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.isOpen {
		g.active.Add(1)
	}
	return g.isOpen
}

func (g *readerGroup) leave() { g.active.Done() }

func (g *readerGroup) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isOpen = true
}

// closeAndWait returns when the last reader has left.
func (g *readerGroup) closeAndWait() {
	g.mu.Lock()
	g.isOpen = false
	g.mu.Unlock()
	g.active.Wait()
}
