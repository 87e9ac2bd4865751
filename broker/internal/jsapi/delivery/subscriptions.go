package delivery

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/natsconn"
)

// subscriptions are a Host's: at most two for a stream, however many consumers it has. They are made
// only for streams that need them, since each adds to the time that a failover takes.
type subscriptions struct {
	conn  *natsconn.Conn
	inbox chan *nats.Msg

	// mu guards changes. It is never held for long, so it may be taken under the Host's.
	mu      sync.Mutex
	changes []subscriptionChange

	// applying guards the rest, and is held while the connection is called.
	applying sync.Mutex
	made     map[string]*natsconn.Subscription
	// unsettled is set from when a subscription is made until NATS is known to have it.
	unsettled, closed bool
}

type subscriptionChange struct {
	root, stream string
	wanted       bool
}

// want asks for the subscription to a stream's subjects under a root, or for its end.
func (s *subscriptions) want(root, stream string, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes = append(s.changes, subscriptionChange{root, stream, wanted})
}

// apply makes the changes that have been asked for.
func (s *subscriptions) apply() {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.applyChanges()
}

// settle is apply, and then waits until NATS has every subscription.
func (s *subscriptions) settle(ctx context.Context) {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.applyChanges(); s.unsettled {
		ctx, cancel := context.WithTimeout(ctx, settlePatience)
		defer cancel()
		s.conn.Settle(ctx)
		s.unsettled = false
	}
}

func (s *subscriptions) applyChanges() {
	s.mu.Lock()
	changes := s.changes
	s.changes = nil
	s.mu.Unlock()
	for _, change := range changes {
		subject := change.root + change.stream + ".>"
		switch sub := s.made[subject]; {
		case sub != nil && !change.wanted:
			sub.Unsubscribe()
			delete(s.made, subject)
		case sub == nil && change.wanted && !s.closed:
			if s.made == nil {
				s.made = map[string]*natsconn.Subscription{}
			}
			s.made[subject] = s.conn.Subscribe(natsconn.Interest{Subject: subject, Rank: natsconn.Single, Owner: change.stream, Inbox: s.inbox})
			s.unsettled = true
		}
	}
}

func (s *subscriptions) close() {
	s.applying.Lock()
	defer s.applying.Unlock()
	for _, sub := range s.made {
		sub.Unsubscribe()
	}
	s.made, s.closed = nil, true
}
