package nodesim

import (
	"context"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// frontEnd only remembers what the engine tells it to listen for.
type frontEnd struct {
	mu     sync.Mutex
	routes []route
}

// route is where a front end would send a queue's requests.
type route struct {
	primary *engine.Primary
	queue   *catalog.Listing
}

// Admit implements engine.FrontEnd.
func (f *frontEnd) Admit(*queue.Spec) error { return nil }

// Announce implements engine.FrontEnd.
func (f *frontEnd) Announce(context.Context) {}

// Listen implements engine.FrontEnd.
func (f *frontEnd) Listen(primary *engine.Primary) engine.Listener { return listener{f, primary} }

func (f *frontEnd) find(name string) (route, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.routes {
		if r.queue.Name == name {
			return r, true
		}
	}
	return route{}, false
}

type listener struct {
	front   *frontEnd
	primary *engine.Primary
}

// Update implements engine.Listener.
func (l listener) Update(_ context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	f := l.front
	f.mu.Lock()
	defer f.mu.Unlock()
	f.routes = slices.DeleteFunc(f.routes, func(r route) bool {
		return slices.Contains(removed, r.queue.ID) || slices.ContainsFunc(changed, func(q *catalog.Listing) bool { return q.ID == r.queue.ID })
	})
	for _, q := range changed {
		f.routes = append(f.routes, route{l.primary, q})
	}
	return nil
}

// Close implements engine.Listener.
func (l listener) Close() {
	f := l.front
	f.mu.Lock()
	defer f.mu.Unlock()
	f.routes = slices.DeleteFunc(f.routes, func(r route) bool { return r.primary == l.primary })
}
