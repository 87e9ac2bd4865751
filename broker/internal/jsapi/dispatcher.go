package jsapi

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// maxRequestBytes bounds one request's body. It is twice the most metadata that JetStream takes.
	maxRequestBytes = 256 << 10
	// maxHeldBytes bounds the requests that a node works on at once, each counted as its size and
	// requestOverhead. The next is refused.
	maxHeldBytes    = 64 << 20
	requestOverhead = 16 << 10
	// maxOfRoute is how many of one route run at once, which bounds their replies too, and
	// maxOfLargeRoute the same for a route that is large. The next waits.
	maxOfRoute, maxOfLargeRoute = 256, 8
	// inboxLength is how many requests may wait for the dispatcher. The Valve keeps them short of that.
	inboxLength = 16 << 10
	// requestPatience is how long a request may take.
	requestPatience = 10 * time.Second
)

// dispatcher answers the requests that any node takes, each on a goroutine of its own.
type dispatcher struct {
	inbox   chan *nats.Msg
	root    root
	routes  routes
	replies *replier
	ledger  Ledger

	heldBytes atomic.Int64
	// places has those of each route, by its verb.
	places  map[string]places
	running sync.WaitGroup
}

func newDispatcher(root root, replies *replier, ledger Ledger, all []route) *dispatcher {
	d := &dispatcher{
		inbox: make(chan *nats.Msg, inboxLength), root: root, routes: routes{}, replies: replies, ledger: ledger,
		places: map[string]places{},
	}
	for _, r := range all {
		d.routes[r.verb], d.places[r.verb] = r, make(places, maxOfRoute)
		if r.large {
			d.places[r.verb] = make(places, maxOfLargeRoute)
		}
	}
	return d
}

func (d *dispatcher) run(ctx context.Context, valve Valve) {
	defer d.running.Wait()
	defer valve.Watch(d.inbox)()
	for {
		select {
		case m := <-d.inbox:
			if d.replies.admits(m) {
				d.dispatch(ctx, m)
			}
			if len(d.inbox) == 0 {
				valve.Ease()
			}
		case <-ctx.Done():
			return
		}
	}
}

// awaitIdle returns when no request waits or is in progress, or when ctx ends.
func (d *dispatcher) awaitIdle(ctx context.Context) {
	for busy := true; busy; busy = len(d.inbox) > 0 || d.heldBytes.Load() > 0 {
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

func (d *dispatcher) dispatch(ctx context.Context, m *nats.Msg) {
	to, r, found := d.routes.find(d.root.cut(m.Subject))
	if !found {
		unknown := apiErrorf(server.JSBadRequestErr, "bad request: %.300q is not a subject of the API", m.Subject)
		d.replies.answer(m.Reply, server.JSApiSystemResponseType, nil, unknown)
		return
	}
	if err := d.check(m); err != nil {
		d.replies.answer(m.Reply, to.kind, nil, err)
		return
	}
	size := int64(m.Size() + requestOverhead)
	if d.heldBytes.Load()+size > maxHeldBytes {
		d.replies.answer(m.Reply, to.kind, nil, server.NewJSStreamTooManyRequestsError())
		return
	}
	d.heldBytes.Add(size)
	r.header, r.body = m.Header, m.Data
	d.running.Go(func() {
		defer d.heldBytes.Add(-size)
		d.serve(ctx, to, r, m.Reply)
	})
}

// check refuses a request for what is wrong whatever its route.
func (d *dispatcher) check(m *nats.Msg) error {
	switch view, _ := d.ledger.Watch(); {
	case view.Level <= cluster.Level1:
		return errLevel1
	case needsHigherLevel(m.Header):
		return server.NewJSRequiredApiLevelError()
	case len(m.Data) > maxRequestBytes:
		return apiErrorf(server.JSBadRequestErr, "bad request: it has %d bytes, and the limit is %d", len(m.Data), maxRequestBytes)
	}
	return nil
}

func (d *dispatcher) serve(ctx context.Context, to route, r request, replyTo string) {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	if !d.places[to.verb].take(ctx) {
		d.replies.answer(replyTo, to.kind, nil, server.NewJSStreamTooManyRequestsError())
		return
	}
	defer d.places[to.verb].release()
	reply, err := to.handle(ctx, r)
	d.replies.answer(replyTo, to.kind, reply, err)
}
