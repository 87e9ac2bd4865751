package natsapi

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// These say how many puts, and how many fetches and confirms, may wait for a listener's goroutines. NATS drops
// the next, as it would for any slow subscriber. The Valve keeps them well short of that. Making an inbox takes
// time by its length, while clients wait for the new primary.
const putInboxLength, requestInboxLength = 64 << 10, 16 << 10

var requestVerbs = []string{wire.VerbFetch, wire.VerbFetchBatch, wire.VerbAck, wire.VerbAckBatch}

// listener takes the requests for one primary's queues. It implements engine.Listener.
type listener struct {
	primary *engine.Primary
	replies *replier
	// All queues share these, so one connection's puts stay in order whatever their
	// subjects, and an idle queue has no goroutine.
	puts, requests chan *nats.Msg
	putTaker       *putTaker
	embedded       bool

	handOvers *handOvers
	offer     *offer
	// These are closed when puts are first listened for, when those of the last primary have been
	// received, and when the goroutine for puts has ended.
	subscribed, inherited, putsTaken chan struct{}

	// changing is held while the subscriptions are changed.
	changing                       sync.Mutex
	routes                         routes
	putWildcards, requestWildcards []*natsconn.Subscription

	// Other nodes' calls go to callInbox. calls is nil until the first Update.
	callInbox chan *nats.Msg
	calls     *natsconn.Subscription
}

// Listen implements engine.FrontEnd.
func (s *Server) Listen(primary *engine.Primary) engine.Listener {
	replies, valve := s.replies, s.config.Valve
	offer, first := s.handOvers.begin(primary.Partition(), primary.Lease())
	l := &listener{
		primary: primary, replies: replies, puts: make(chan *nats.Msg, putInboxLength), requests: make(chan *nats.Msg, requestInboxLength),
		handOvers: s.handOvers, offer: offer, subscribed: make(chan struct{}), inherited: make(chan struct{}), putsTaken: make(chan struct{}),
		routes: routes{conn: replies.conn, prefix: replies.prefix, directory: replies.directory}, callInbox: s.admin.inbox, embedded: s.config.Embedded,
	}
	strays := &strays{replies: replies, partition: primary.Partition(), current: s.config.Engine.Current, unknown: make(chan stray, maxUnknown)}
	l.putTaker = &putTaker{
		primary: primary, replies: replies, refusals: &s.refusals, finder: routeFinder{routes: &l.routes}, strays: strays, held: &offer.held,
	}
	requests := &requestTaker{primary: primary, replies: replies, finder: routeFinder{routes: &l.routes}, strays: strays}
	started := primary.Go(func(ctx context.Context) {
		defer close(l.putsTaken)
		defer valve.watch(l.puts, putStrides)()
		var from inheritance
		if first {
			from = s.handOvers.inherit(ctx, primary, l.subscribed, l.puts)
		}
		close(l.inherited)
		l.putTaker.run(ctx, from, l.puts, valve)
	})
	if !started {
		close(l.putsTaken)
	}
	primary.Go(func(ctx context.Context) { requests.run(ctx, l.requests, valve) })
	primary.Go(offer.held.watch)
	return l
}

// Update implements engine.Listener.
func (l *listener) Update(ctx context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	l.subscribe(changed, removed)
	l.settle(ctx)
	// The last primary's node may stop as soon as it hears that this one is active.
	select {
	case <-l.inherited:
	case <-ctx.Done():
	}
	return nil
}

// settle does not wait for what NATS refuses. The connection retries that, so one queue's refusal holds up no other.
func (l *listener) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	l.routes.conn.Settle(ctx)
}

// subscribe listens for the changed queues' subjects, and for no others of theirs.
// Puts come first, as they are what a failover keeps waiting.
func (l *listener) subscribe(changed []*catalog.Listing, removed []queue.ID) {
	l.changing.Lock()
	defer l.changing.Unlock()
	for _, id := range removed {
		l.routes.removeQueue(id)
	}
	l.routes.serve(changed)
	for _, q := range changed {
		l.routes.removeCaptured(q.ID, q.Subjects)
	}
	first, each := l.calls == nil, changed
	if first && l.embedded && len(changed) >= manyQueues {
		l.widen(changed)
		each = nil
	}
	for _, q := range changed {
		for _, subject := range q.Subjects {
			l.routes.add(subject, route{q, routeCaptured}, l.puts)
		}
	}
	l.subscribePuts(each)
	if first {
		close(l.subscribed)
	}
	l.subscribeRequests(each)
	if first {
		subject := callSubject(l.routes.prefix, l.primary.Partition(), l.primary.Lease()) + ".>"
		l.calls = l.routes.conn.Subscribe(natsconn.Interest{Subject: subject, Rank: natsconn.Shared, Inbox: l.callInbox})
	}
}

// subscribePuts makes one subscription for each queue if it can, since a failover waits for NATS to
// drop all those of the dead node. Wildcards are cheap on the embedded server, which has no cache for them to search.
func (l *listener) subscribePuts(queues []*catalog.Listing) {
	for _, q := range queues {
		if l.embedded {
			l.routes.add(string(l.routes.prefix)+".*."+q.Name, route{q, routeAnyPut}, l.puts)
			continue
		}
		l.routes.add(l.routes.prefix.Put(q.Name), route{q, routePut}, l.puts)
		l.routes.add(l.routes.prefix.PutBatch(q.Name), route{q, routeBatch}, l.puts)
	}
}

func (l *listener) subscribeRequests(queues []*catalog.Listing) {
	for _, q := range queues {
		for _, subject := range requestSubjects(l.routes.prefix, q.Name) {
			l.routes.add(subject, route{q, routeRequests}, l.requests)
		}
	}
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
	for _, verb := range requestVerbs {
		subjects = append(subjects, string(prefix)+"."+verb+"."+name+".>")
	}
	return subjects
}

// Close implements engine.Listener. In a hand-over, puts are listened for a moment longer.
func (l *listener) Close() {
	if l.calls != nil {
		l.calls.Unsubscribe()
	}
	<-l.putsTaken
	if l.offer.held.handingOver() {
		l.handOvers.running.Go(func() { l.closePuts(l.handOvers.give(l.offer, l.puts, l.putTaker)) })
	} else {
		l.offer.withdraw()
		l.closePuts(false)
	}
	l.unsubscribe(&l.requestWildcards, routeRequests)
	for m := range arrived(l.requests) {
		refuse := func(err error) { refuseRequest(l.replies, m, splitRequest(l.replies.prefix, m.Subject).verb, err) }
		if !l.putTaker.strays.take(m, refuse) && l.replies.admits(m) {
			refuse(engine.ErrMoved)
		}
	}
}

// closePuts refuses those that are left, unless the successor hears them.
func (l *listener) closePuts(successorHears bool) {
	l.unsubscribe(&l.putWildcards, routePut, routeBatch, routeAnyPut, routeCaptured)
	for m := range arrived(l.puts) {
		if !successorHears {
			l.putTaker.refuseLate(m)
		}
	}
}

func (l *listener) unsubscribe(wildcards *[]*natsconn.Subscription, kinds ...routeKind) {
	l.changing.Lock()
	for _, sub := range *wildcards {
		sub.Unsubscribe()
	}
	l.routes.removeKinds(kinds...)
	l.changing.Unlock()
	l.replies.flush(context.Background())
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
