// Package jsapi is the front end for JetStream's API. A stream is a queue, and a consumer is a
// group. It turns NATS messages into calls of the engine, and their results into JetStream's
// replies, for which it uses nats-server's own types.
//
// Any node takes a request that manages streams or consumers, and NATS gives each to one node.
// Only a partition's primary serves pulls, acks and direct gets. Publishes are puts like
// any others, and come through natsapi.
package jsapi

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// leavePatience is how long a node that stops waits for the requests that it is working on.
const leavePatience = 500 * time.Millisecond

// Ledger is what a Server needs of a *csl.Ledger.
type Ledger interface {
	Watch() (cluster.View, <-chan struct{})
	Peers() []cluster.Peer
}

// Valve slows the reading of the connection while an inbox is behind.
type Valve interface {
	// Watch has it heed an inbox until forget is called.
	Watch(inbox <-chan *nats.Msg) (forget func())
	// Ease says that what was in an inbox has been taken.
	Ease()
}

// Config is what a Server needs.
type Config struct {
	Node cluster.NodeID
	// Conn reaches the clients, and Valve is the one that was fitted to it.
	Conn  *natsconn.Conn
	Valve Valve
	// Leaf is the way for deliveries and their statuses.
	Leaf   *leaf.Conn
	Prefix wire.Prefix
	// Root starts the API's subjects, and ends in a dot. There is only one, so that a user who is
	// denied a call cannot make it under another.
	Root   string
	Engine *engine.Engine
	Ledger Ledger
	Logger *slog.Logger
}

// Server is one node's front end. It implements engine.FrontEnd.
type Server struct {
	config     Config
	root       root
	replies    *replier
	streams    *streamAPI
	direct     *directAPI
	consumers  *consumerAPI
	dispatcher *dispatcher

	// leave ends the subscriptions that all nodes share, which subscribed waits for.
	leave, stop         context.CancelFunc
	subscribed, running sync.WaitGroup
}

// New returns a Server that is attached to the engine, and takes no requests until Start.
func New(config Config) *Server {
	s := &Server{config: config, root: root(config.Root), leave: func() {}, stop: func() {}}
	s.replies = &replier{conn: config.Conn, prefix: config.Prefix, directory: config.Engine.Directory}
	s.streams = newStreamAPI(config, s.replies)
	s.direct = newDirectAPI(config, s.root, s.replies)
	s.consumers = newConsumerAPI(config, s.root, s.replies)
	s.dispatcher = newDispatcher(s.root, s.replies, config.Ledger, slices.Concat(s.streams.routes(), s.consumers.routes(), unsupportedRoutes()))
	config.Engine.Attach(s)
	return s
}

// Start subscribes to the subjects that every node serves, once the node is in its cluster.
// The connection says if NATS refuses one.
func (s *Server) Start() {
	ctx, stop := context.WithCancel(context.Background())
	member, leave := context.WithCancel(ctx)
	s.leave, s.stop = leave, stop
	s.running.Go(func() { s.dispatcher.run(ctx, s.config.Valve) })
	s.running.Go(func() { s.consumers.delivery.Run(ctx) })
	s.subscribed.Go(func() {
		// A node that never gets into a cluster must take no share of its requests.
		if !s.config.Engine.AwaitStarted(member) {
			return
		}
		for _, subject := range s.root.subjects(sharedSubjects...) {
			defer s.config.Conn.Subscribe(natsconn.Interest{
				Subject: subject, Group: queueGroup, Rank: natsconn.Essential, Inbox: s.dispatcher.inbox,
			}).Unsubscribe()
		}
		<-member.Done()
	})
}

// Leave stops taking the requests that any node takes, and gives those that it has a moment to
// finish. Call it before the storage manager closes.
func (s *Server) Leave(ctx context.Context) {
	s.leave()
	s.subscribed.Wait()
	ctx, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	if ctx.Err() == nil {
		s.config.Conn.FlushFor(leavePatience)
	}
	s.dispatcher.awaitIdle(ctx)
}

// Close answers the requests that are in progress, and stops. Call it after Leave and after
// the storage manager has closed, and before the connection does.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
	s.direct.close()
	s.config.Conn.FlushFor(flushPatience)
}

// Admit implements engine.FrontEnd. Every queue can be shown as a stream.
func (s *Server) Admit(*queue.Spec) error { return nil }

// Listen implements engine.FrontEnd.
func (s *Server) Listen(primary *engine.Primary) engine.Listener {
	return &listener{conn: s.config.Conn, parts: []engine.Listener{s.direct.listen(primary), s.consumers.listen(primary)}}
}

// Announce implements engine.FrontEnd. It has nothing to add: natsapi's announcement goes on the
// same connection, and so follows this front end's subscriptions too.
func (s *Server) Announce(context.Context) {}

// Jsz returns the handler of /jsz.
func (s *Server) Jsz() http.Handler {
	return &jszPage{config: s.config, streams: s.streams, consumers: s.consumers, turn: make(places, 1)}
}

// Dropped counts the requests with a forbidden reply subject, and the replies that NATS did not take.
func (s *Server) Dropped() uint64 { return s.replies.dropped.Load() + s.consumers.delivery.Dropped() }
