package natsapi

import (
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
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
	// routeAnyPut takes puts and batches, which their verbs tell apart.
	routeAnyPut
)

// routes is a listener's queues, and its subscriptions to their subjects. One goroutine at a time changes it.
type routes struct {
	conn      *natsconn.Conn
	prefix    wire.Prefix
	directory func() *catalog.Directory
	// group is the NATS queue group of the subscriptions under the prefix, if there are wildcards.
	group string
	// byQueue has each queue's subscriptions, by subject.
	byQueue map[queue.ID]map[string]*natsconn.Subscription
	names   map[queue.ID]string

	mu     sync.RWMutex
	bySub  map[*natsconn.Subscription]*route
	byName map[string]*catalog.Listing
}

// serve notes queues as the listener's, whether or not it has subscribed for them.
func (r *routes) serve(queues []*catalog.Listing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.bySub, r.byQueue = map[*natsconn.Subscription]*route{}, map[queue.ID]map[string]*natsconn.Subscription{}
		r.byName, r.names = make(map[string]*catalog.Listing, len(queues)), make(map[queue.ID]string, len(queues))
	}
	for _, q := range queues {
		r.byName[q.Name], r.names[q.ID] = q, q.Name
	}
}

// add subscribes to a subject for a queue, unless it has already, or the queue is no longer served.
func (r *routes) add(subject string, to route, inbox chan *nats.Msg) {
	id := to.queue.ID
	if r.names[id] == "" || r.byQueue[id][subject] != nil {
		return
	}
	interest := natsconn.Interest{Subject: subject, Rank: natsconn.Single, Owner: to.queue.Name, Inbox: inbox}
	if to.kind != routeCaptured {
		interest.Group = r.group
	}
	// The lock is held across the call, since a message may arrive before it returns.
	r.mu.Lock()
	defer r.mu.Unlock()
	sub := r.conn.Subscribe(interest)
	if r.byQueue[id] == nil {
		r.byQueue[id] = map[string]*natsconn.Subscription{}
	}
	r.bySub[sub], r.byQueue[id][subject] = &to, sub
}

// removeIf ends the chosen subscriptions of a queue.
func (r *routes) removeIf(id queue.ID, chosen func(subject string, kind routeKind) bool) {
	for subject, sub := range r.byQueue[id] {
		if chosen(subject, r.bySub[sub].kind) {
			sub.Unsubscribe()
			delete(r.byQueue[id], subject)
			r.mu.Lock()
			delete(r.bySub, sub)
			r.mu.Unlock()
		}
	}
}

// removeCaptured ends a queue's subscriptions to all captured subjects but those kept.
func (r *routes) removeCaptured(id queue.ID, kept []string) {
	r.removeIf(id, func(subject string, kind routeKind) bool {
		return kind == routeCaptured && !slices.Contains(kept, subject)
	})
}

func (r *routes) removeQueue(id queue.ID) {
	r.removeIf(id, func(string, routeKind) bool { return true })
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.byName[r.names[id]]; q != nil && q.ID == id {
		delete(r.byName, q.Name)
	}
	delete(r.byQueue, id)
	delete(r.names, id)
}

// removeKinds ends all subscriptions of some kinds.
func (r *routes) removeKinds(kinds ...routeKind) {
	for id := range r.byQueue {
		r.removeIf(id, func(_ string, kind routeKind) bool { return slices.Contains(kinds, kind) })
	}
}

// bySubject returns nil unless the subject is one of a served queue's.
func (r *routes) bySubject(subject string) *route {
	verb, name := splitQueueSubject(r.prefix, subject)
	to := route{kind: routeRequests}
	switch verb {
	case "":
		queues := r.directory().Capturing(subject)
		if len(queues) != 1 { // more overlap a subject that has the token >
			return nil
		}
		name, to.kind = queues[0].Name, routeCaptured
	case wire.VerbPut:
		to.kind = routePut
	case wire.VerbPutBatch:
		to.kind = routeBatch
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if to.queue = r.byName[name]; to.queue == nil {
		return nil
	}
	return &to
}

// splitQueueSubject returns nothing for a subject that is not under the prefix.
func splitQueueSubject(prefix wire.Prefix, subject string) (verb, name string) {
	rest, ours := prefix.Cut(subject)
	if !ours {
		return "", ""
	}
	verb, rest, _ = strings.Cut(rest, ".")
	name, _, _ = strings.Cut(rest, ".")
	return verb, name
}

// routeFinder looks routes up for one goroutine. Most messages are for the same
// subscription as the one before.
type routeFinder struct {
	routes *routes
	sub    *nats.Subscription
	route  *route
}

// find returns nil if the subscription has ended since the message arrived, or if the message came
// through a wildcard or from the last primary, and is for none of the served queues.
func (f *routeFinder) find(m *nats.Msg) *route {
	if m.Sub != f.sub {
		sub := f.routes.conn.SubscriptionOf(m)
		f.routes.mu.RLock()
		f.sub, f.route = m.Sub, f.routes.bySub[sub]
		f.routes.mu.RUnlock()
	}
	if f.route == nil && (m.Sub == nil || cameByWildcard(f.routes.prefix, m)) {
		return f.routes.bySubject(m.Subject)
	}
	return f.route
}
