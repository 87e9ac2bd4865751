package natsapi

import (
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
)

// route says what the messages of one subscription are for. It never changes.
type route struct {
	queue *catalog.Listing
	kind  routeKind
}

type routeKind uint8

const (
	routePut routeKind = iota
	routeCaptured
	routeBatch
	// routeRequests takes fetches and confirms.
	routeRequests
)

// routes is a listener's subscriptions to its queues' subjects. One goroutine changes it.
type routes struct {
	conn *natsconn.Conn
	// byQueue has each queue's subscriptions, by subject.
	byQueue map[queue.ID]map[string]*natsconn.Subscription

	mu    sync.RWMutex
	bySub map[*natsconn.Subscription]*route
}

// add subscribes to a subject for a queue, unless it has already.
func (r *routes) add(subject string, to route, inbox chan *nats.Msg) {
	id := to.queue.ID
	if r.byQueue[id][subject] != nil {
		return
	}
	// The lock is held across the call, since a message may arrive before it returns.
	r.mu.Lock()
	defer r.mu.Unlock()
	sub := r.conn.Subscribe(natsconn.Interest{Subject: subject, Rank: natsconn.Single, Owner: to.queue.Name, Inbox: inbox})
	if r.bySub == nil {
		r.bySub, r.byQueue = map[*natsconn.Subscription]*route{}, map[queue.ID]map[string]*natsconn.Subscription{}
	}
	if r.byQueue[id] == nil {
		r.byQueue[id] = map[string]*natsconn.Subscription{}
	}
	r.bySub[sub], r.byQueue[id][subject] = &to, sub
}

func (r *routes) remove(id queue.ID, subject string) {
	sub := r.byQueue[id][subject]
	sub.Unsubscribe()
	delete(r.byQueue[id], subject)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySub, sub)
}

// removeCaptured ends a queue's subscriptions to all captured subjects but those kept.
func (r *routes) removeCaptured(id queue.ID, kept []string) {
	for subject, sub := range r.byQueue[id] {
		if r.bySub[sub].kind == routeCaptured && !slices.Contains(kept, subject) {
			r.remove(id, subject)
		}
	}
}

func (r *routes) removeQueue(id queue.ID) {
	for subject := range r.byQueue[id] {
		r.remove(id, subject)
	}
	delete(r.byQueue, id)
}

func (r *routes) removeAll() {
	for id := range r.byQueue {
		r.removeQueue(id)
	}
}

// routeFinder looks routes up for one goroutine. Most messages are for the same
// subscription as the one before.
type routeFinder struct {
	routes *routes
	sub    *nats.Subscription
	route  *route
}

// find returns nil if the subscription has ended since the message arrived.
func (f *routeFinder) find(m *nats.Msg) *route {
	if m.Sub != f.sub {
		sub := f.routes.conn.SubscriptionOf(m)
		f.routes.mu.RLock()
		f.sub, f.route = m.Sub, f.routes.bySub[sub]
		f.routes.mu.RUnlock()
	}
	return f.route
}
