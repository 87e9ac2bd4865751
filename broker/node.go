package broker

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/admin"
	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/broker/internal/metrics"
	"github.com/holdfast/holdfast/broker/internal/serve"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodehook"
	"github.com/holdfast/holdfast/internal/release"
	"github.com/holdfast/holdfast/internal/setting"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Node is a running member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	config  Config
	logger  *slog.Logger
	metrics *metrics.Metrics
	journal health.Transitions

	// The parts, in the order in which they start. Each is nil until it has.
	lock      io.Closer
	listener  net.Listener
	network   *network
	transport *natsnet.Transport
	// peers is the transport as the other parts see it.
	peers   cluster.Transport
	reserve *filestore.Reserve
	ledger  *csl.Ledger
	queues  *serve.Server
	manager *storagemgr.Manager
	admin   *admin.Server
	http    *http.Server

	routines         sync.WaitGroup
	stopping, failed chan struct{}
	// failure is set before failed is closed.
	failure   atomic.Pointer[error]
	closeOnce sync.Once
}

// Start runs a node. It returns once the node listens, without waiting for any
// other; Ready says when it can serve. The same call founds a cluster, restarts a
// node, brings back one whose folder was wiped, and joins one that has been added.
func Start(config Config) (*Node, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	config.Logger = config.Logger.With("node", config.Name)
	n := &Node{
		config: config, logger: config.Logger, metrics: metrics.New(config.Name),
		stopping: make(chan struct{}), failed: make(chan struct{}),
	}
	for _, step := range []func() error{n.lockFolder, n.registerMetrics, n.listenHTTP, n.connect, n.openLedger, n.openQueues} {
		if err := step(); err != nil {
			return nil, errors.Join(err, n.kill())
		}
	}
	n.serveHTTP()
	n.routines.Go(n.watch)
	n.logger.Info("started", "version", release.Version(), "dir", config.Dir, "nats", n.URL(), "http", n.HTTPAddress())
	if started := config.Hooks.Started; started != nil {
		// What a dying node says of its disk is of no interest.
		started(nodehook.Parts{Ledger: n.ledger, Manager: n.manager, Kill: func() { _ = n.kill() }})
	}
	return n, nil
}

func (n *Node) lockFolder() error {
	disk, dir := n.config.Hooks.FS, n.config.Dir
	err := vfs.MkdirAll(disk, dir)
	if err == nil {
		n.lock, err = disk.Lock(filepath.Join(dir, "lock"))
	}
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return setting.Errorf("the folder %s is %w; stop that, or give this node its own %s", dir, vfs.ErrLocked, setting.Dir)
	case err != nil:
		return setting.Errorf("cannot use %s %s: %w", setting.Dir, dir, err)
	}
	return nil
}

func (n *Node) connect() (err error) {
	if n.network, err = openNetwork(n.config); err != nil {
		return err
	}
	n.transport, err = natsnet.New(natsnet.Config{
		Node: n.config.Name, Control: n.network.control, Bulk: n.network.bulk, Prefix: n.config.Prefix, Logger: n.logger,
	})
	if err != nil {
		return err
	}
	if n.peers = n.transport; n.config.Hooks.WrapTransport != nil {
		n.peers = n.config.Hooks.WrapTransport(n.transport)
	}
	return nil
}

func (n *Node) openLedger() (err error) {
	c := n.config
	if n.reserve, err = filestore.NewReserve(c.Hooks.FS, c.Dir, c.Reserve); err != nil {
		return fmt.Errorf("set the disk's reserve aside: %w", err)
	}
	hasStores, err := storagemgr.HasStores(c.Hooks.FS, c.Dir)
	if err != nil {
		return err
	}
	// The ledger needs no addresses: a newcomer dials the others, and NATS tells them of it.
	members := make([]csl.Member, len(c.Members))
	for i, m := range c.Members {
		members[i].Node = m.Name
	}
	n.ledger, err = csl.Open(csl.Config{
		Node: c.Name, Members: members, Dir: c.Dir, FS: n.reserve.FS(), Transport: n.peers,
		HoldLevel:  c.HoldLevel,
		Partitions: c.Partitions, Replicas: c.Replicas, HasStores: hasStores, Logger: n.logger, Tuning: c.LedgerTuning,
	})
	return err
}

func (n *Node) openQueues() (err error) {
	c, prefix := n.config, wire.Prefix(n.config.Prefix)
	n.queues, err = serve.New(serve.Config{
		Node: c.Name, Conn: n.network.queues, Valve: n.network.valve, Prefix: prefix, Ledger: n.ledger, Logger: n.logger,
	})
	if err != nil {
		return err
	}
	n.manager, err = storagemgr.Open(storagemgr.Config{
		Dir: c.Dir, Reserve: n.reserve, Ledger: n.ledger, Transport: n.peers, NewMachine: n.newMachine,
		Logger: n.logger, Observer: n.metrics.Observer(), Tuning: c.StorageTuning,
	})
	if err != nil {
		return err
	}
	n.admin, err = admin.Start(admin.Config{
		Conn: n.network.queues, Prefix: prefix, Ledger: n.ledger, Status: n.status, MayReply: n.queues.MayReply, Logger: n.logger,
	})
	return err
}

func (n *Node) newMachine(replica *storagemgr.Replica) storagemgr.StateMachine {
	machine := n.queues.NewMachine(replica)
	if wrap := n.config.Hooks.WrapMachine; wrap != nil {
		return wrap(replica.Partition(), machine)
	}
	return machine
}

// URL is where clients connect. It holds no credentials.
func (n *Node) URL() string { return n.network.url }

// HTTPAddress is the host and port of the status page, or empty if there is none.
func (n *Node) HTTPAddress() string {
	if n.listener == nil {
		return ""
	}
	return n.listener.Addr().String()
}
