package natsapi

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// Subscribing for thousands of queues would take most of a failover's time. So a new primary that has
// many first listens for every queue, with one wildcard for each verb, and passes over what is not
// for its own. It then makes its queues' subscriptions a few at a time, and ends the wildcards.
//
// Both kinds are in one NATS queue group, which has no other connection in it. So a message that
// matches two comes once, and in its order. That holds only on the embedded server. An existing NATS
// may still have the node's last connection, which would be in the group and take a share of the puts.
const (
	// manyQueues is the fewest for which that is done.
	manyQueues = 256
	// The first queues are subscribed for after narrowDelay, which lets the other partitions
	// finish their failovers. There is a pause after each stride.
	narrowDelay  = 100 * time.Millisecond
	narrowStride = 64
	narrowPause  = 2 * time.Millisecond
)

// subscribeWildcards returns one for each verb. The ending follows the place of the queue's name.
func subscribeWildcards(r *routes, inbox chan *nats.Msg, ending string, verbs ...string) (subs []*natsconn.Subscription) {
	for _, verb := range verbs {
		subject := string(r.prefix) + "." + verb + ".*" + ending
		subs = append(subs, r.conn.Subscribe(natsconn.Interest{Subject: subject, Group: r.group, Rank: natsconn.Shared, Inbox: inbox}))
	}
	return subs
}

func cameByWildcard(prefix wire.Prefix, m *nats.Msg) bool {
	if m.Sub == nil || m.Sub.Queue == "" {
		return false
	}
	_, name := splitQueueSubject(prefix, m.Sub.Subject)
	return name == "*"
}

// widen listens for every queue. The caller holds l.changing.
func (l *listener) widen(queues []*catalog.Listing) {
	l.routes.group = fmt.Sprintf("p%d-%d", l.primary.Partition(), l.primary.Lease())
	l.putWildcards = subscribeWildcards(&l.routes, l.puts, "", wire.VerbPut, wire.VerbPutBatch)
	l.requestWildcards = subscribeWildcards(&l.routes, l.requests, ".>", requestVerbs...)
	l.primary.Go(l.putTaker.strays.run)
	l.primary.Go(func(ctx context.Context) { l.narrow(ctx, queues) })
}

// narrow subscribes for each of the queues, and then ends the wildcards.
func (l *listener) narrow(ctx context.Context, queues []*catalog.Listing) {
	change := func(pause time.Duration, do func()) (done bool) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		l.changing.Lock()
		if done = ctx.Err() == nil; done {
			do()
		}
		l.changing.Unlock()
		l.settle(ctx)
		return done
	}
	pause := narrowDelay
	for some := range slices.Chunk(queues, narrowStride) {
		if !change(pause, func() { l.subscribePuts(some); l.subscribeRequests(some) }) {
			return
		}
		pause = narrowPause
	}
	change(pause, func() {
		for _, sub := range slices.Concat(l.putWildcards, l.requestWildcards) {
			sub.Drain()
		}
	})
}
