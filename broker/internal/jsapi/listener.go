package jsapi

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
)

// listener takes the requests that only one primary may answer. It implements engine.Listener.
type listener struct {
	conn  *natsconn.Conn
	parts []engine.Listener
}

// Update implements engine.Listener. It waits for NATS once, for all of the parts.
func (l *listener) Update(ctx context.Context, changed []*catalog.Listing, removed []queue.ID) (err error) {
	for _, part := range l.parts {
		err = errors.Join(err, part.Update(ctx, changed, removed))
	}
	// The connection retries what NATS refuses, so one queue's refusal holds up no other.
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	l.conn.Settle(ctx)
	return err
}

// Close implements engine.Listener.
func (l *listener) Close() {
	for _, part := range l.parts {
		part.Close()
	}
}

// queueSubscriptions keeps a primary's subscriptions to some subjects of each of its queues, all
// into one inbox. It implements engine.Listener.
type queueSubscriptions struct {
	conn  *natsconn.Conn
	inbox chan *nats.Msg
	// subjects returns those to listen on for one revision of a queue.
	subjects func(*catalog.Listing) []string
	byQueue  map[queue.ID]*subscribedQueue

	mu     sync.RWMutex
	byName map[string]*catalog.Listing
}

type subscribedQueue struct {
	name      string
	bySubject map[string]*natsconn.Subscription
}

func newQueueSubscriptions(conn *natsconn.Conn, inbox chan *nats.Msg, subjects func(*catalog.Listing) []string) *queueSubscriptions {
	return &queueSubscriptions{
		conn: conn, inbox: inbox, subjects: subjects,
		byQueue: map[queue.ID]*subscribedQueue{}, byName: map[string]*catalog.Listing{},
	}
}

// find returns the named queue, or nil if none of its subjects is listened on. Any goroutine may call it.
func (s *queueSubscriptions) find(name string) *catalog.Listing {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byName[name]
}

// Update implements engine.Listener.
func (s *queueSubscriptions) Update(_ context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	for _, id := range removed {
		s.remove(id)
	}
	for _, q := range changed {
		if subjects := s.subjects(q); len(subjects) > 0 {
			s.set(q, subjects)
		} else {
			s.remove(q.ID)
		}
	}
	return nil
}

func (s *queueSubscriptions) set(q *catalog.Listing, subjects []string) {
	s.mu.Lock()
	s.byName[q.Name] = q
	s.mu.Unlock()
	if s.byQueue[q.ID] == nil {
		s.byQueue[q.ID] = &subscribedQueue{name: q.Name, bySubject: map[string]*natsconn.Subscription{}}
	}
	made := s.byQueue[q.ID].bySubject
	for subject, sub := range made {
		if !slices.Contains(subjects, subject) {
			sub.Unsubscribe()
			delete(made, subject)
		}
	}
	for _, subject := range subjects {
		if made[subject] == nil {
			made[subject] = s.conn.Subscribe(natsconn.Interest{Subject: subject, Rank: natsconn.Single, Owner: q.Name, Inbox: s.inbox})
		}
	}
}

func (s *queueSubscriptions) remove(id queue.ID) {
	q := s.byQueue[id]
	if q == nil {
		return
	}
	for _, sub := range q.bySubject {
		sub.Unsubscribe()
	}
	delete(s.byQueue, id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byName[q.name]; known != nil && known.ID == id {
		delete(s.byName, q.name)
	}
}

// Close implements engine.Listener.
func (s *queueSubscriptions) Close() {
	for id := range s.byQueue {
		s.remove(id)
	}
}
