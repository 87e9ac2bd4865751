package natsapi

import (
	"context"
	"iter"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// inboxLength is how many puts, and how many fetches and confirms, may wait for a
// listener's goroutines. NATS drops the next, as it would for any slow subscriber. The
// Valve keeps them well short of that.
const inboxLength = 64 << 10

// listener takes the requests for one primary's queues. It implements engine.Listener.
type listener struct {
	replies *replier
	routes  routes
	// All queues share these, so one connection's puts stay in order whatever their
	// subjects, and an idle queue has no goroutine.
	puts, requests chan *nats.Msg
	putTaker       *putTaker

	// Other nodes' calls on callSubject go to callInbox.
	callSubject string
	callInbox   chan *nats.Msg
	calls       *natsconn.Subscription
}

func newListener(primary *engine.Primary, replies *replier, valve *Valve, refusals *refusals, callInbox chan *nats.Msg) *listener {
	l := &listener{
		replies: replies, routes: routes{conn: replies.conn},
		puts: make(chan *nats.Msg, inboxLength), requests: make(chan *nats.Msg, inboxLength),
		callSubject: callSubject(replies.prefix, primary.Partition(), primary.Lease()) + ".>", callInbox: callInbox,
	}
	l.putTaker = &putTaker{primary: primary, replies: replies, refusals: refusals, finder: routeFinder{routes: &l.routes}}
	requests := &requestTaker{primary: primary, replies: replies, finder: routeFinder{routes: &l.routes}}
	primary.Go(func(ctx context.Context) { l.putTaker.run(ctx, l.puts, valve) })
	primary.Go(func(ctx context.Context) { requests.run(ctx, l.requests, valve) })
	return l
}

// Update implements engine.Listener.
func (l *listener) Update(ctx context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	for _, id := range removed {
		l.routes.removeQueue(id)
	}
	l.subscribe(changed)
	if l.calls == nil {
		l.calls = l.routes.conn.Subscribe(natsconn.Interest{Subject: l.callSubject, Rank: natsconn.Shared, Inbox: l.callInbox})
	}
	// The connection retries what NATS refuses, so one queue's refusal holds up no other.
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	l.routes.conn.Settle(ctx)
	return nil
}

// subscribe listens for the given queues' subjects, and for no others of theirs.
// Puts come first, as they are what a failover keeps waiting.
func (l *listener) subscribe(queues []*catalog.Listing) {
	prefix := l.replies.prefix
	for _, q := range queues {
		l.routes.removeCaptured(q.ID, q.Subjects)
	}
	for _, q := range queues {
		for subject, kind := range putSubjects(prefix, q) {
			l.routes.add(subject, route{q, kind}, l.puts)
		}
	}
	for _, q := range queues {
		for _, subject := range requestSubjects(prefix, q.Name) {
			l.routes.add(subject, route{q, routeRequests}, l.requests)
		}
	}
}

// putSubjects returns the subjects on which a queue takes puts.
func putSubjects(prefix wire.Prefix, q *catalog.Listing) map[string]routeKind {
	subjects := map[string]routeKind{prefix.Put(q.Name): routePut, prefix.PutBatch(q.Name): routeBatch}
	for _, subject := range q.Subjects {
		subjects[subject] = routeCaptured
	}
	return subjects
}

// requestSubjects returns the subjects on which a queue takes fetches and confirms.
// Wildcards are costly for NATS to add, and a failover adds every queue's, so one
// serves for all verbs. That will not do for a name that the nodes' own subjects
// have in the same place, as the queue would be sent a copy of their traffic.
func requestSubjects(prefix wire.Prefix, name string) []string {
	if !slices.Contains([]string{"control", "bulk", tokenCall, tokenPing}, name) {
		return []string{string(prefix) + ".*." + name + ".>"}
	}
	var subjects []string
	for _, verb := range []string{wire.VerbFetch, wire.VerbFetchBatch, wire.VerbAck, wire.VerbAckBatch} {
		subjects = append(subjects, string(prefix)+"."+verb+"."+name+".>")
	}
	return subjects
}

// Close implements engine.Listener.
func (l *listener) Close() {
	if l.calls != nil {
		l.calls.Unsubscribe()
	}
	l.routes.removeAll()
	l.replies.flush(context.Background())
	for m := range arrived(l.puts) {
		l.putTaker.refuseLate(m)
	}
	for m := range arrived(l.requests) {
		if l.replies.admits(m) {
			refuseRequest(l.replies, m, splitRequest(l.replies.prefix, m.Subject).verb, engine.ErrMoved)
		}
	}
}

// arrived yields the messages that are in an inbox now, and never waits for one.
func arrived(inbox <-chan *nats.Msg) iter.Seq[*nats.Msg] {
	return func(yield func(*nats.Msg) bool) {
		for range len(inbox) {
			select {
			case m := <-inbox:
				if !yield(m) {
					return
				}
			default:
				return
			}
		}
	}
}
