package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/firing"
	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/broker/internal/jsapi"
	"github.com/holdfast/holdfast/broker/internal/metrics"
	"github.com/holdfast/holdfast/broker/internal/natsapi"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodehook"
	"github.com/holdfast/holdfast/internal/release"
	"github.com/holdfast/holdfast/internal/setting"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Node is a running member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	config      Config
	logger      *slog.Logger
	metrics     *metrics.Metrics
	transitions health.Transitions

	// The parts, in the order in which they start. Each is nil until it has.
	listener  net.Listener
	network   *network
	storage   *storagemgr.Node
	engine    *engine.Engine
	api       *natsapi.Server
	jetStream *jsapi.Server
	http      *http.Server
	// jetStreamStarting waits for the moment to start jetStream, which stays nil if the API is off.
	jetStreamStarting sync.WaitGroup
	// wired is closed once the engine has its front ends. The storage manager may call
	// for a state machine or a probe before that.
	wired chan struct{}

	// reloading is held during a Reload.
	reloading    sync.Mutex
	reloadFailed atomic.Bool
	httpPassword atomic.Pointer[string]

	routines  sync.WaitGroup
	stopping  chan struct{}
	closeOnce sync.Once
}

// Start runs a node. It returns once the node listens, without waiting for any
// other; Ready says when it can serve. The same call founds a cluster, restarts a
// node, brings back one whose folder was wiped, and joins one that has been added.
func Start(config Config) (*Node, error) {
	config = config.withDefaults()
	if err := config.checkStart(); err != nil {
		return nil, err
	}
	config.Logger = config.Logger.With("node", config.Name)
	n := &Node{
		config: config, logger: config.Logger, metrics: metrics.New(config.Name),
		wired: make(chan struct{}), stopping: make(chan struct{}),
	}
	n.httpPassword.Store(&config.HTTPPassword)
	if err := n.openStorage(); err != nil {
		return nil, errors.Join(err, n.kill())
	}
	n.startQueues()
	n.serveHTTP()
	n.routines.Go(n.watch)
	n.routines.Go(n.watchCertificates)
	n.logger.Info("started", "version", release.Version(), "dir", config.Dir, "nats", n.URL(), "http", n.HTTPAddress(), "jetstream", n.jetStream != nil)
	if started := config.Hooks.Started; started != nil {
		// Errors from the disk of a node that is being killed do not matter.
		started(nodehook.Parts{Ledger: n.storage.Ledger(), Manager: n.storage.Manager(), Kill: func() { _ = n.kill() }})
	}
	return n, nil
}

func (n *Node) openStorage() (err error) {
	c, locked := n.config, false
	n.storage, err = storagemgr.OpenNode(storagemgr.NodeConfig{
		Name: c.Name, Members: c.names(), Dir: c.Dir, FS: c.Hooks.FS, ReserveSize: c.Reserve,
		Partitions: c.Partitions, Replicas: c.Replicas, Zone: c.Zone, HoldLevel: c.HoldLevel,
		NewMachine: n.newMachine, Probe: n.probe, Serving: func() error { return n.network.serving() },
		Logger: n.logger, Observer: n.metrics.Observer(), Tuning: c.StorageTuning, LedgerTuning: c.LedgerTuning,
		OpenTransport: func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error) {
			locked = true
			return n.connect()
		},
	})
	// An error that comes before the folder is locked is about the folder.
	switch {
	case err == nil || locked:
		return err
	case errors.Is(err, vfs.ErrLocked):
		return setting.Errorf("the folder %s is %w; stop that, or give this node its own %s", c.Dir, vfs.ErrLocked, setting.Dir)
	}
	return setting.Errorf("cannot use %s %s: %w", setting.Dir, c.Dir, cmp.Or(errors.Unwrap(err), err))
}

// connect takes what only the holder of the folder may have: the node's name in the
// metrics, and its ports.
func (n *Node) connect() (_ cluster.TransportCloser, err error) {
	if err := n.registerMetrics(); err != nil {
		return nil, err
	}
	if err := n.listenHTTP(); err != nil {
		return nil, err
	}
	n.network, err = openNetwork(n.config)
	if err != nil {
		return nil, err
	}
	return n.network.openTransport(n.config)
}

func (n *Node) startQueues() {
	c, ledger := n.config, n.storage.Ledger()
	n.network.ledger.Store(ledger)
	n.engine = engine.New(engine.Config{Node: c.Name, Ledger: ledger, Manager: n.storage.Manager(), Composer: firing.Composer{}, Logger: n.logger})
	n.api = natsapi.New(natsapi.Config{
		Node: c.Name, Conn: n.network.queues, Valve: n.network.valve, Embedded: c.NATS == "", Prefix: wire.Prefix(c.Prefix),
		Engine: n.engine, Ledger: ledger, Status: n.status, Logger: n.logger,
	})
	n.api.Start()
	n.startJetStream()
	close(n.wired)
}

func (n *Node) newMachine(replica *storagemgr.Replica) storagemgr.StateMachine {
	<-n.wired
	machine := n.engine.NewMachine(replica)
	if wrap := n.config.Hooks.WrapMachine; wrap != nil {
		return wrap(replica.Partition(), machine)
	}
	return machine
}

func (n *Node) probe(ctx context.Context, a cluster.Assignment) error {
	<-n.wired
	return n.api.Probe(ctx, a)
}

// Ready returns nil if the node is available, and otherwise what it waits for.
//
// A starting node becomes available when a put to any queue would work and its own
// replicas are whole. It stays so until it stops, is cut off from the ledger, or loses
// a connection to NATS or a subscription that all of its queues need.
func (n *Node) Ready() error {
	if failure := n.storage.Err(); failure != nil {
		return failure
	}
	// The storage manager's gate learns of this a moment later.
	if err := n.network.serving(); err != nil {
		return err
	}
	if waiting := n.storage.Manager().Available(); waiting != nil {
		return n.network.explain(waiting)
	}
	return nil
}

// Failed is closed if the node cannot go on, for example because its folder is
// another cluster's. Close then says why. A node that has been removed from its
// cluster fails too.
func (n *Node) Failed() <-chan struct{} { return n.storage.Failed() }

// URL is where clients connect. It holds no credentials.
func (n *Node) URL() string { return n.network.url }

// HTTPAddress is the host and port of the status page, or empty if there is none.
func (n *Node) HTTPAddress() string {
	if n.listener == nil {
		return ""
	}
	return n.listener.Addr().String()
}
