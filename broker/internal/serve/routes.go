package serve

import (
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// route says what the messages of one subscription are for. It never changes.
type route struct {
	id   queue.ID
	name string
	kind routeKind
}

type routeKind uint8

const (
	routePut routeKind = iota
	routeCaptured
	routeBatch
	// routeRequests takes fetches and confirms.
	routeRequests
)

// routes is a term's subscriptions to its queues' subjects. Only follow changes it.
type routes struct {
	mu    sync.RWMutex
	bySub map[*nats.Subscription]*route
	// byQueue has each queue's subscriptions, by subject.
	byQueue map[queue.ID]map[string]*nats.Subscription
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
		f.routes.mu.RLock()
		f.sub, f.route = m.Sub, f.routes.bySub[m.Sub]
		f.routes.mu.RUnlock()
	}
	return f.route
}

// putSubjects returns the subjects on which a queue takes puts.
func (s *Server) putSubjects(q *listing) map[string]routeKind {
	subjects := map[string]routeKind{s.prefix.Put(q.name): routePut, s.prefix.PutBatch(q.name): routeBatch}
	for _, subject := range q.subjects {
		subjects[subject] = routeCaptured
	}
	return subjects
}

// requestSubjects returns the subjects on which a queue takes fetches and confirms.
// Wildcards are costly for NATS to add, and a failover adds every queue's, so one
// serves for all verbs. That will not do for a name that the nodes' own subjects
// have in the same place, as the queue would be sent a copy of their traffic.
func (s *Server) requestSubjects(name string) []string {
	if !slices.Contains([]string{"control", "bulk", tokenCall, tokenPing}, name) {
		return []string{string(s.prefix) + ".*." + name + ".>"}
	}
	var subjects []string
	for _, verb := range []string{wire.VerbFetch, wire.VerbFetchBatch, wire.VerbAck, wire.VerbAckBatch} {
		subjects = append(subjects, string(s.prefix)+"."+verb+"."+name+".>")
	}
	return subjects
}

// subscribe listens for the given queues' subjects, and for no others of theirs.
// Puts come first, as they are what a failover keeps waiting.
func (t *term) subscribe(queues []*listing) error {
	for _, q := range queues {
		wanted := t.server.putSubjects(q)
		for subject, sub := range t.routes.byQueue[q.id] {
			if _, still := wanted[subject]; !still && t.routes.bySub[sub].kind != routeRequests {
				t.routes.remove(q.id, subject)
			}
		}
	}
	for _, q := range queues {
		for subject, kind := range t.server.putSubjects(q) {
			if err := t.listen(subject, &route{q.id, q.name, kind}, t.puts); err != nil {
				return err
			}
		}
	}
	for _, q := range queues {
		for _, subject := range t.server.requestSubjects(q.name) {
			if err := t.listen(subject, &route{q.id, q.name, routeRequests}, t.requests); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *term) listen(subject string, to *route, inbox chan *nats.Msg) error {
	r := &t.routes
	if r.byQueue[to.id][subject] != nil {
		return nil
	}
	// The lock is held across the call, since a message may arrive before it returns.
	r.mu.Lock()
	defer r.mu.Unlock()
	sub, err := t.server.conn.ChanSubscribe(subject, inbox)
	if err != nil {
		return err
	}
	if r.bySub == nil {
		r.bySub, r.byQueue = map[*nats.Subscription]*route{}, map[queue.ID]map[string]*nats.Subscription{}
	}
	if r.byQueue[to.id] == nil {
		r.byQueue[to.id] = map[string]*nats.Subscription{}
	}
	r.bySub[sub], r.byQueue[to.id][subject] = to, sub
	return nil
}

func (r *routes) remove(id queue.ID, subject string) {
	sub := r.byQueue[id][subject]
	_ = sub.Unsubscribe() // fails only if the connection has closed, which also ends it
	delete(r.byQueue[id], subject)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.bySub, sub)
}

func (r *routes) removeQueue(id queue.ID) {
	for subject := range r.byQueue[id] {
		r.remove(id, subject)
	}
	delete(r.byQueue, id)
}
