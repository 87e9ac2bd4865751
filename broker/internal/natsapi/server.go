// Package natsapi is the front end for Holdfast's own protocol, the hf.* subjects. It turns
// NATS messages into calls of the engine, and their results into replies.
//
// Any node takes an admin request. Only a partition's primary subscribes to the subjects of
// that partition's queues: it has a listener, with one goroutine for puts, and one for
// fetches and confirms.
package natsapi

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

// Config is what a Server needs.
type Config struct {
	Node cluster.NodeID
	// Conn reaches the clients. It must echo, since a node also probes itself.
	Conn *natsconn.Conn
	// Valve is the one that was fitted to Conn.
	Valve *Valve
	// Embedded is set if the NATS server is a node's own.
	Embedded bool
	Prefix   wire.Prefix
	Engine   *engine.Engine
	Ledger   *csl.Ledger
	// Status describes the cluster.
	Status func() wire.Status
	Logger *slog.Logger
}

// Server is one node's front end. It implements engine.FrontEnd.
type Server struct {
	config    Config
	replies   *replier
	refusals  refusals
	refused   *refusedSubscriptions
	streams   *streamWatch
	nodes     *nodes
	queues    *queueAdmin
	admin     *dispatcher
	handOvers *handOvers

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a Server that is attached to the engine, and takes no requests until Start.
func New(config Config) *Server {
	s := &Server{config: config, stop: func() {}}
	s.replies = newReplier(config)
	s.refused = &refusedSubscriptions{
		self: config.Node, conn: config.Conn, prefix: config.Prefix, ledger: config.Ledger, heard: map[cluster.NodeID]heardRefusals{},
	}
	s.streams = &streamWatch{
		conn: config.Conn, prefix: config.Prefix, directory: config.Engine.Directory, log: config.Logger,
		possible: !config.Embedded, overlaps: map[watchedSubject]string{},
	}
	s.nodes = &nodes{self: config.Node, conn: config.Conn, prefix: config.Prefix, ledger: config.Ledger, refused: s.refused}
	s.handOvers = &handOvers{nodes: s.nodes, replies: s.replies, offers: map[cluster.PartitionID]*offer{}}
	s.queues = &queueAdmin{engine: config.Engine, nodes: s.nodes, streams: s.streams, conn: config.Conn, prefix: config.Prefix}
	operations := s.queues.operations()
	maps.Copy(operations, clusterAdmin{ledger: config.Ledger, log: config.Logger}.operations())
	s.admin = newDispatcher(s.replies, operations, nodeCalls{local: config.Engine.Local(), queues: s.queues}.serve)
	limitPages(operations, s.replies.outbox)
	config.Valve.watchNode(s.replies.outbox, s.admin.inbox)
	config.Engine.SetOwnSubject(config.Prefix.Put)
	config.Engine.Attach(s)
	config.Engine.SetLevel1Link(level1Link{s.nodes})
	return s
}

// Start subscribes to the subjects that every node serves. The connection says if NATS refuses one.
func (s *Server) Start() {
	conn, prefix := s.config.Conn, s.config.Prefix
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	subscribe := func(subject, group string, inbox chan *nats.Msg) {
		sub := conn.Subscribe(natsconn.Interest{Subject: subject, Group: group, Rank: natsconn.Essential, Inbox: inbox})
		s.running.Go(func() {
			<-ctx.Done()
			sub.Unsubscribe()
		})
	}
	subscribeAdmin := func(nouns ...wire.Op) {
		for _, noun := range nouns {
			subscribe(prefix.Admin(noun, ">"), adminQueueGroup, s.admin.inbox)
		}
	}

	statuses, pings := make(chan *nats.Msg, maxStatusRequests), make(chan *nats.Msg, maxPings)
	s.running.Go(func() { s.admin.run(ctx) })
	s.running.Go(func() { serveStatus(ctx, statuses, s.replies, s.config.Ledger, s.config.Status) })
	s.running.Go(func() { servePings(ctx, pings, s.replies, s.refused) })
	s.running.Go(func() { s.refused.run(ctx) })
	s.running.Go(func() { s.handOvers.serve(ctx) })
	s.running.Go(func() {
		// A node that never gets into a cluster must take no share of the changes to one.
		if s.config.Engine.AwaitStarted(ctx) {
			subscribeAdmin("cluster", "member", "partition")
			s.streams.run(ctx)
		}
	})
	subscribeAdmin("queue", "group", "message", "schedule", "dead", "backup", "restore", "import")
	subscribe(prefix.Admin(wire.OpStatus), "", statuses)
	subscribe(pingSubject(prefix, s.config.Node), "", pings)
}

// Close sends the replies that are still owed, and stops. Call it after the storage
// manager has closed, and before the connection does.
func (s *Server) Close() {
	s.handOvers.close()
	s.stop()
	s.running.Wait()
	s.replies.close()
}

// Admit implements engine.FrontEnd.
func (s *Server) Admit(spec *queue.Spec) error {
	check := s.config.Prefix.CheckCaptures
	if spec.Stream != nil {
		check = s.config.Prefix.CheckStreamCaptures
	}
	if err := check(*spec.Settings.Subjects); err != nil {
		return err
	}
	if limit := s.config.Conn.MaxPayload() / 2; int64(len(spec.Encode())) > limit {
		return refusal.Limit.Errorf("the queue's settings may take %d bytes, half of NATS's max_payload; use fewer groups or subjects", limit)
	}
	return nil
}

// Announce implements engine.FrontEnd.
func (s *Server) Announce(ctx context.Context) { s.nodes.pingAll(ctx) }

// Probe checks that a put to any of a partition's queues, sent to this node's NATS server,
// would find the primary listening. It is the storage manager's Config.Probe.
func (s *Server) Probe(ctx context.Context, a cluster.Assignment) error { return s.nodes.probe(ctx, a) }

// Problems has a sentence for each thing in NATS that keeps some queues from working as they
// should, on any node.
func (s *Server) Problems() []string { return append(s.refused.all(), s.streams.problems()...) }

// List returns a page of the cluster's queues.
func (s *Server) List(ctx context.Context, asked wire.ListRequest) (wire.QueueList, error) {
	return s.queues.list(ctx, adminRequest{}, asked)
}

// Stats counts what a Server has turned away since it started.
type Stats struct {
	// Refusals counts the puts, or whole batches, that were answered with an error.
	Refusals map[wire.Code]uint64
	// Dropped counts the requests with a forbidden reply subject, and the replies
	// that NATS did not take.
	Dropped uint64
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	return Stats{Refusals: s.refusals.counts(), Dropped: s.replies.dropped.Load()}
}
