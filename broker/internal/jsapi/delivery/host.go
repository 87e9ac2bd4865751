package delivery

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wake"
)

// hostInboxLength is how many pulls and acks may wait for a Host. The Valve keeps them short of that,
// even if all the pulls that wait for the Service are added at once.
const hostInboxLength = 24 << 10

// Host serves the consumers of one primary's queues. It implements engine.Listener.
type Host struct {
	service *Service
	primary *engine.Primary
	// inbox has the pulls, acks and answers to flow control, in the order in which they came.
	inbox chan *nats.Msg
	// drains takes a channel, which is closed when all that was in inbox has been submitted.
	drains chan chan struct{}
	// work is raised when run has something to do that is not in inbox.
	work wake.Signal
	// listAll is set when the other nodes want a list of all the waiters.
	listAll       atomic.Bool
	subscriptions subscriptions
	// attached is set by the first Update.
	attached bool
	// numbered has the queues from which earlier primaries sent numbered deliveries. It never changes.
	numbered map[queue.ID]bool

	// mu guards the rest, and the state of every stream, consumer and recipient. The engine calls
	// sinks with its own locks held, so nothing that waits for the engine is done under it.
	mu         sync.Mutex
	streams    map[string]*stream
	byID       map[queue.ID]*stream
	recipients map[*recipient]struct{}
	// delayed counts the calls of DelayPush that are in force.
	delayed map[consumerName]int
	// pulls counts those that wait, and readerBytes the size of the readers' configurations.
	pulls, readerBytes int
	// fetches gathers what run is to submit, and unlisted the waiters that it is to announce.
	fetches  *engine.Requests
	unlisted []waiter
	closed   bool
}

// Listen returns the Host for a new primary. It takes pulls from its first Update on.
func (s *Service) Listen(primary *engine.Primary) *Host {
	h := &Host{
		service: s, primary: primary, inbox: make(chan *nats.Msg, hostInboxLength), drains: make(chan chan struct{}), work: wake.New(),
		streams: map[string]*stream{}, byID: map[queue.ID]*stream{}, recipients: map[*recipient]struct{}{}, fetches: &engine.Requests{},
		delayed: map[consumerName]int{},
	}
	h.numbered = primary.NumberedQueues()
	h.subscriptions.conn, h.subscriptions.inbox = s.config.Conn, h.inbox
	primary.OnDeath(s.advise)
	primary.Go(h.run)
	return h
}

// Primary returns the one that is served.
func (h *Host) Primary() *engine.Primary { return h.primary }

// Update implements engine.Listener. The caller settles the connection afterwards.
func (h *Host) Update(_ context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	h.mu.Lock()
	for _, id := range removed {
		h.removeStream(id)
	}
	for _, q := range changed {
		h.updateStream(q)
	}
	h.mu.Unlock()
	h.subscriptions.apply()
	if !h.attached {
		h.attached = true
		h.service.attach(h)
	}
	return nil
}

// Close implements engine.Listener. It sends no status: the next primary does, since a client that
// heard from both would pull twice. Deliveries that have been chosen are still sent.
func (h *Host) Close() {
	h.service.detach(h)
	h.mu.Lock()
	h.closed = true
	for r := range h.recipients {
		r.stop()
	}
	for _, s := range h.streams {
		s.stopReaders()
	}
	h.mu.Unlock()
	h.subscriptions.close()
}

// run submits together the acks and the fetches that are due together.
func (h *Host) run(ctx context.Context) {
	defer h.service.config.Valve.Watch(h.inbox)()
	ticker := timing.NewTicker(sweepPeriod)
	defer ticker.Stop()
	acks, spare, listed := &ackTaker{host: h}, &engine.Requests{}, time.Now()
	for {
		select {
		case m := <-h.inbox:
			h.take(m, acks)
			h.takeArrived(acks)
		case drained := <-h.drains:
			h.takeArrived(acks)
			acks.submit()
			close(drained)
		case <-h.work:
		case <-ticker.C:
			h.sweep()
			if time.Since(listed) >= noticePeriod {
				h.listAll.Store(true)
			}
		case <-ctx.Done():
			return
		}
		h.mu.Lock()
		fetches, unlisted := h.fetches, h.unlisted
		h.fetches, h.unlisted, spare = spare, nil, fetches
		h.mu.Unlock()
		// An ack must not beat the subscription to it.
		h.subscriptions.settle(ctx)
		acks.submit()
		h.primary.Submit(fetches)
		if h.listAll.Swap(false) {
			unlisted, listed = h.waiters(), time.Now()
		}
		h.announce(unlisted)
	}
}

// Drain waits until the pulls and acks that have arrived have been taken, so that a client which sends
// one and then asks for its consumer's state finds it counted. The context must end when the primary does.
func (h *Host) Drain(ctx context.Context) error {
	if err := drain(ctx, h.service.drains); err != nil {
		return err
	}
	return drain(ctx, h.drains)
}

func drain(ctx context.Context, drains chan<- chan struct{}) error {
	drained := make(chan struct{})
	select {
	case drains <- drained:
	case <-ctx.Done():
		return engine.ErrMoved
	}
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return engine.ErrMoved
	}
}

func (h *Host) takeArrived(acks *ackTaker) {
	for range len(h.inbox) {
		if h.take(<-h.inbox, acks); acks.requests.Full() {
			acks.submit()
		}
	}
	h.service.config.Valve.Ease()
}

func (h *Host) take(m *nats.Msg, acks *ackTaker) {
	switch {
	case strings.HasPrefix(m.Subject, ackRoot):
		if h.service.config.Guard.Admits(m) {
			acks.take(m)
		}
	case strings.HasPrefix(m.Subject, flowControlRoot):
		h.takeFlowControl(m.Subject)
	default:
		stream, consumer := pullTarget(m.Subject)
		h.takePull(stream, consumer, m.Reply, m.Header, m.Data)
	}
}

// sweep finds the changes that come without a word: an inbox under a wildcard has gone, or no
// queue captures a deliver subject any more.
func (h *Host) sweep() {
	var checks []func()
	h.mu.Lock()
	for r := range h.recipients {
		if p := r.consumer.pusher; p != nil && !p.bound || !h.service.config.Leaf.Reaches(r.subject) {
			checks = append(checks, r.demand.checkInterest)
		}
	}
	h.mu.Unlock()
	for _, check := range checks {
		check()
	}
}
