package delivery

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// pullVerb follows a root in the subject of a pull.
	pullVerb = "CONSUMER.MSG.NEXT."
	// pullInboxLength is how many pulls may wait for a Service. The Valve keeps them short of that.
	pullInboxLength = 16 << 10
	// maxLookups is how many pulls for unknown streams are checked with the ledger at once. The
	// next gets no answer.
	maxLookups = 64
	// settlePatience bounds each wait for NATS or the ledger.
	settlePatience = time.Second
	// sweepPeriod is how often inboxes are checked for having lost their subscribers.
	sweepPeriod = time.Second
)

// Valve slows the reading of the connection while an inbox is behind.
type Valve interface {
	Watch(inbox <-chan *nats.Msg) (forget func())
	Ease()
}

// Guard has the checks that every subject of the API shares.
type Guard interface {
	// MayReach reports whether a client may have messages sent to a subject.
	MayReach(subject string) bool
	// Admits is MayReach for a message's reply subject, and counts those that it turns away.
	Admits(m *nats.Msg) bool
	// Enabled reports whether the cluster's feature level allows the API.
	Enabled() bool
	// Speaks reports whether the API has the level that a request's header asks for.
	Speaks(header nats.Header) bool
}

// Config is what a Service needs.
type Config struct {
	// Conn hears the clients, and Valve is the one that was fitted to it.
	Conn  *natsconn.Conn
	Valve Valve
	// Leaf sends to them.
	Leaf   *leaf.Conn
	Prefix wire.Prefix
	// Root is the start of the API's subjects, and ends in a dot.
	Root   string
	Guard  Guard
	Engine *engine.Engine
	// OnlyHere reports whether this node has a partition's only replica.
	OnlyHere func(cluster.PartitionID) bool
	Logger   *slog.Logger
}

// Service is one node's part. It passes pulls to the node's hosts, and keeps the roster.
type Service struct {
	config Config
	// drains is as a Host's, for the pulls that have yet to be passed to one.
	drains  chan chan struct{}
	lookups chan struct{}
	// owing is raised when the roster has somebody to tell.
	owing   wake.Signal
	dropped atomic.Uint64

	// mu comes before any Host's.
	mu     sync.Mutex
	hosts  map[cluster.PartitionID]*Host
	roster roster
}

// New returns a Service that takes no pulls until Run.
func New(config Config) *Service {
	return &Service{
		config: config, drains: make(chan chan struct{}), lookups: make(chan struct{}, maxLookups), owing: wake.New(),
		hosts: map[cluster.PartitionID]*Host{}, roster: newRoster(),
	}
}

// Run takes pulls until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	conn, pulls := s.config.Conn, make(chan *nats.Msg, pullInboxLength)
	defer s.config.Valve.Watch(pulls)()
	defer conn.Subscribe(natsconn.Interest{Subject: s.config.Root + pullVerb + "*.*", Rank: natsconn.Essential, Inbox: pulls}).Unsubscribe()
	running.Go(func() { s.keepRoster(ctx) })
	take := func(m *nats.Msg) {
		if stream, known := s.route(m); !known {
			s.refuseUnknown(ctx, &running, stream, m.Reply)
		}
		if len(pulls) == 0 {
			s.config.Valve.Ease()
		}
	}
	for {
		select {
		case m := <-pulls:
			take(m)
		case drained := <-s.drains:
			for range len(pulls) {
				take(<-pulls)
			}
			close(drained)
		case <-ctx.Done():
			s.sayShutdown(context.WithoutCancel(ctx))
			return
		}
	}
}

// pullTarget takes apart the subject of a pull.
func pullTarget(subject string) (stream, consumer string) {
	last := strings.LastIndexByte(subject, '.')
	return subject[strings.LastIndexByte(subject[:last], '.')+1 : last], subject[last+1:]
}

// route notes a pull in the roster, and passes it on if its stream's primary is here. It reports
// false if this node is to say that there is no such stream.
func (s *Service) route(m *nats.Msg) (stream string, known bool) {
	if m.Reply == "" || !s.config.Guard.Admits(m) {
		return "", true
	}
	stream, consumer := pullTarget(m.Subject)
	q := s.config.Engine.Directory().Get(stream)
	asked, _ := parsePull(m.Data) // the host refuses a bad one
	s.mu.Lock()
	defer s.mu.Unlock()
	if q == nil {
		// One node answers for all, and the first partition always has a primary.
		return stream, s.hosts[0] == nil
	}
	s.roster.notePull(q.Partition, waiter{Stream: stream, Consumer: consumer, Subject: m.Reply}, asked, time.Now())
	if h := s.hosts[q.Partition]; h != nil {
		select {
		case h.inbox <- m:
		default:
			s.dropped.Add(1)
		}
	}
	return stream, true
}

// refuseUnknown answers as NATS would if nobody were subscribed, unless this node's catalog is behind.
func (s *Service) refuseUnknown(ctx context.Context, running *sync.WaitGroup, stream, inbox string) {
	select {
	case s.lookups <- struct{}{}:
	default:
		s.dropped.Add(1)
		return
	}
	running.Go(func() {
		defer func() { <-s.lookups }()
		ctx, cancel := context.WithTimeout(ctx, settlePatience)
		defer cancel()
		if d, err := s.config.Engine.Current(ctx); err == nil && d.Get(stream) == nil {
			s.post(inbox, statusNoResponders.header())
		}
	})
}

// Host returns that of a partition whose primary is here, or nil.
func (s *Service) Host(partition cluster.PartitionID) *Host {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosts[partition]
}

// attach starts passing pulls to a host. Those that came before are lost, so their clients are told.
func (s *Service) attach(h *Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[h.primary.Partition()] = h
	s.roster.owePartition(h.primary.Partition())
	s.owing.Raise()
}

// owe has a client told to pull again, once its Host has the consumer.
func (s *Service) owe(w waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roster.owe(w)
	s.owing.Raise()
}

func (s *Service) detach(h *Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosts[h.primary.Partition()] == h {
		delete(s.hosts, h.primary.Partition())
	}
}

// post sends a status behind the deliveries so far. It never waits.
func (s *Service) post(to string, header []byte) { s.reply(to, leaf.Message{Header: header}) }

// reply is send for a subject that a client gave, which a queue may since have come to capture.
func (s *Service) reply(to string, m leaf.Message) {
	if s.config.Guard.MayReach(to) {
		s.send(to, m)
	} else {
		s.dropped.Add(1)
	}
}

func (s *Service) send(to string, m leaf.Message) {
	if s.config.Leaf.Post(to, m) != nil {
		s.dropped.Add(1)
	}
}

// settle waits, briefly, until NATS has all that was sent and has told of its subscriptions.
func (s *Service) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	_ = s.config.Leaf.Settle(ctx) // without the connection nobody is known to listen
}

// Dropped counts the pulls that were not served, and the statuses and replies that were not sent.
func (s *Service) Dropped() uint64 { return s.dropped.Load() }
