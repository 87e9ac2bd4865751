// Package serve speaks the client protocol over NATS for one node's queues.
//
// Every replica has a machine, which applies its partition's log to a queue.State.
// While a replica is the active primary it also has a term, which subscribes to
// the partition's queues and runs a fixed set of goroutines, however many queues
// and messages there are:
//
//	follow    copies the ledger's changes into the log, and keeps the subscriptions
//	takePuts  turns puts into records, and never takes the machine's lock
//	consume   handles fetches and confirms, and sends deliveries
//	answer    does the primary's part of admin requests
//	upkeep    carries old messages forward, so that the log can be reclaimed
//
// Any node takes an admin request. It makes the change in the ledger, and calls
// the queue's primary for whatever needs the queue's state.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// Config is what a Server needs.
type Config struct {
	Node cluster.NodeID
	// Conn reaches the clients. It must echo, since a node also calls itself.
	Conn *nats.Conn
	// Valve is the one that was fitted to Conn, if any.
	Valve *Valve
	// Prefix is wire.DefaultPrefix if empty.
	Prefix wire.Prefix
	Ledger Ledger
	// Logger may be nil.
	Logger *slog.Logger
}

// Server serves the queues of the partitions that its node leads, and admin
// requests for all queues.
type Server struct {
	node   cluster.NodeID
	conn   *nats.Conn
	valve  *Valve
	prefix wire.Prefix
	ledger Ledger
	log    *slog.Logger

	stop    context.CancelFunc
	running sync.WaitGroup
	subs    []*nats.Subscription
	outbox  *outbox

	directory  atomic.Pointer[directory]
	refreshing sync.Mutex
	reach      reach
	counters   counters

	mu    sync.Mutex
	terms map[*term]struct{}
}

// New starts a Server. It serves a partition once the storage manager has called
// NewMachine for it, and made that replica the active primary.
func New(config Config) (*Server, error) {
	if config.Conn == nil || config.Ledger == nil {
		return nil, errors.New("serving queues needs a NATS connection and a ledger")
	}
	s := &Server{
		node: config.Node, conn: config.Conn, prefix: config.Prefix, ledger: config.Ledger, log: config.Logger,
		valve: cmp.Or(config.Valve, NewValve()), terms: map[*term]struct{}{},
	}
	if s.prefix == "" {
		s.prefix = wire.DefaultPrefix
	}
	if err := s.prefix.Validate(); err != nil {
		return nil, err
	}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	s.outbox = newOutbox(s.conn, &s.counters.dropped)
	s.directory.Store(&directory{})

	requests := make(chan *nats.Msg, maxAdminRequests)
	if err := s.subscribe(requests); err != nil {
		s.unsubscribe()
		return nil, fmt.Errorf("subscribe to the queues' admin subjects: %w", err)
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	go s.outbox.run()
	s.running.Go(func() { s.watchCatalog(ctx) })
	s.running.Go(func() { s.probePrimaries(ctx) })
	s.running.Go(func() { s.takeRequests(ctx, requests) })
	return s, nil
}

func (s *Server) subscribe(requests chan *nats.Msg) error {
	for _, noun := range []wire.Op{"queue", "group", "dead", "backup", "restore"} {
		sub, err := s.conn.ChanQueueSubscribe(s.prefix.Admin(noun, ">"), adminQueueGroup, requests)
		if err != nil {
			return err
		}
		s.subs = append(s.subs, sub)
	}
	sub, err := s.conn.Subscribe(s.pingSubject(s.node), func(m *nats.Msg) { s.reply(m.Reply, nil) })
	if err == nil {
		s.subs = append(s.subs, sub)
	}
	return err
}

func (s *Server) unsubscribe() {
	for _, sub := range s.subs {
		_ = sub.Unsubscribe() // fails only if the connection has closed, which also ends it
	}
}

// Close sends the replies that are still owed, and stops. Call it after the storage
// manager has closed, and before the connection does.
func (s *Server) Close() {
	s.unsubscribe()
	s.stop()
	s.running.Wait()
	s.outbox.close()
	s.flush(context.Background())
}

// flushPatience is how long anything waits for NATS to take what was sent.
const flushPatience = time.Second

// flush waits until the NATS server has acted on all that was sent. If it cannot be
// reached there is nothing to wait for: subscriptions are sent again on reconnecting.
func (s *Server) flush(ctx context.Context) {
	if s.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(ctx, flushPatience)
		defer cancel()
		_ = s.conn.FlushWithContext(ctx)
	}
}

// maxReplySubject keeps the line that starts a delivery, which also holds the
// delivery's own reply subject, below the length at which NATS cuts a connection.
const maxReplySubject = 1 << 10

// MayReply reports whether a request with the given reply subject is to be served.
// Replies that Holdfast itself would hear could loop, or put on another's behalf.
func (s *Server) MayReply(subject string) bool {
	_, ours := s.prefix.Cut(subject)
	return !ours && len(subject) <= maxReplySubject && !s.directory.Load().captures(subject)
}

// admits is MayReply, and counts the requests that are dropped.
func (s *Server) admits(m *nats.Msg) bool {
	if m.Reply == "" || s.MayReply(m.Reply) {
		return true
	}
	s.counters.dropped.Add(1)
	return false
}

func (s *Server) reply(subject string, body []byte) {
	if subject != "" && s.MayReply(subject) {
		s.outbox.post(subject, body)
	}
}
