// Package storagetest runs a cluster of storage managers in one process, for testing
// a state machine. The ledger and the managers are the real ones. The network and the
// disks are in memory, so a test can cut either.
package storagetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/storagemgr"
)

// Config describes a cluster. Only NewMachine is required.
type Config struct {
	// Nodes, Partitions and Replicas default to 3, 1, and 3 or Nodes if that is lower.
	Nodes, Partitions, Replicas int
	// NewMachine builds a state machine for one of a node's replicas.
	NewMachine func(cluster.NodeID, *storagemgr.Replica) storagemgr.StateMachine
	// OnDisk can stall or fail each operation on a node's disk; see vfs.Intercept.
	OnDisk func(cluster.NodeID, vfs.Op) error
	// OnTransition hears of each replica's changes of state.
	OnTransition func(cluster.NodeID, storagemgr.Transition)
	// Probe is each node's storagemgr.Config.Probe.
	Probe  func(context.Context, cluster.NodeID, cluster.Assignment) error
	Tuning storagemgr.Tuning
	// Logger defaults to one that discards.
	Logger *slog.Logger
}

// Cluster is a set of nodes named n1, n2 and so on. Its methods, and its nodes', are
// safe for concurrent use, but only one goroutine at a time may start or stop a node.
type Cluster struct {
	config  Config
	network *memnet.Network
	nodes   []*Node
}

// Node is one member of a Cluster, through all its restarts.
type Node struct {
	cluster *Cluster
	name    cluster.NodeID
	disk    *vfs.Mem
	run     atomic.Pointer[run]
}

// run is a node from one start to the next stop.
type run struct {
	endpoint *memnet.Endpoint
	node     *storagemgr.Node
}

const (
	dir         = "/data"
	reserveSize = 4 << 20
)

// Start founds a cluster. Close it when done.
func Start(config Config) (*Cluster, error) {
	if config.NewMachine == nil {
		return nil, errors.New("storagetest: Config.NewMachine is nil")
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	c := &Cluster{config: config, network: memnet.New()}
	for i := range cmp.Or(config.Nodes, 3) {
		c.nodes = append(c.nodes, &Node{cluster: c, name: cluster.NodeID(fmt.Sprint("n", i+1)), disk: vfs.NewMem(uint64(i))})
	}
	for _, n := range c.nodes {
		if err := n.Start(); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Nodes returns the nodes, running or not.
func (c *Cluster) Nodes() []*Node { return c.nodes[:len(c.nodes):len(c.nodes)] }

// Primary waits until a node is a partition's active primary in the newest lease that
// any node knows of, and returns it with its replica.
func (c *Cluster) Primary(ctx context.Context, id cluster.PartitionID) (*Node, *storagemgr.Replica, error) {
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for {
		if node, replica := c.primary(id); replica != nil {
			return node, replica, nil
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("partition %d has no active primary: %w", id, ctx.Err())
		}
	}
}

func (c *Cluster) primary(id cluster.PartitionID) (node *Node, replica *storagemgr.Replica) {
	var newest cluster.LeaseID
	for _, n := range c.nodes {
		manager := n.Manager()
		if manager == nil {
			continue
		}
		for _, stats := range manager.Stats() {
			if stats.Partition == id && stats.Lease > newest {
				newest, node, replica = stats.Lease, nil, nil
			}
			if stats.Partition == id && stats.Lease == newest && stats.State == cluster.PrimaryActive && stats.CaughtUp {
				node = n
				replica, _ = manager.Replica(id)
			}
		}
	}
	return node, replica
}

// Reconnect undoes every Node.Isolate.
func (c *Cluster) Reconnect() { c.network.Heal() }

// Close stops every node, with no hand-over.
func (c *Cluster) Close() error {
	var errs []error
	for _, n := range c.nodes {
		errs = append(errs, n.halt(func() {}))
	}
	return errors.Join(errs...)
}

// Name returns the node's name.
func (n *Node) Name() cluster.NodeID { return n.name }

// Disk returns the node's disk, which a test can fill or damage. The node's folder is /data.
func (n *Node) Disk() *vfs.Mem { return n.disk }

// Manager returns the node's storage manager, or nil while the node is down.
func (n *Node) Manager() *storagemgr.Manager {
	if run := n.run.Load(); run != nil {
		return run.node.Manager()
	}
	return nil
}

// Ledger returns the node's ledger, or nil while the node is down.
func (n *Node) Ledger() *csl.Ledger {
	if run := n.run.Load(); run != nil {
		return run.node.Ledger()
	}
	return nil
}

// Isolate loses every message to and from the node, until Cluster.Reconnect.
func (n *Node) Isolate() { n.cluster.network.Isolate(n.name) }

// PowerCut stops the node at once. Its disk loses or tears what was not synced. The
// error names any replica whose goroutines would not end.
func (n *Node) PowerCut() error { return n.halt(n.disk.PowerCut) }

func (n *Node) halt(fault func()) error {
	run := n.run.Swap(nil)
	if run == nil {
		return nil
	}
	err := run.endpoint.Close()
	fault()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	err = errors.Join(err, run.node.Manager().Close(ended))
	_ = run.node.Close(ended) // the rest can only fail, if the disk is gone
	return err
}

// Stop shuts the node down in good order, handing its primaries over.
func (n *Node) Stop(ctx context.Context) error {
	run := n.run.Swap(nil)
	if run == nil {
		return nil
	}
	return run.node.Close(ctx)
}

// Start starts the node, unless it is running. It does not wait for it to be available.
func (n *Node) Start() error {
	if n.run.Load() != nil {
		return nil
	}
	config, disk := n.cluster.config, n.disk.Boot()
	if config.OnDisk != nil {
		disk = vfs.Intercept(disk, func(op vfs.Op) error { return config.OnDisk(n.name, op) })
	}
	endpoint := n.cluster.network.Attach(n.name)
	nodeConfig := storagemgr.NodeConfig{
		Name: n.name, Dir: dir, FS: disk, ReserveSize: reserveSize,
		Partitions: cmp.Or(config.Partitions, 1), Replicas: config.Replicas,
		Logger: config.Logger.With("node", n.name), Tuning: config.Tuning,
		OpenTransport: func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error) { return endpoint, nil },
		NewMachine:    func(replica *storagemgr.Replica) storagemgr.StateMachine { return config.NewMachine(n.name, replica) },
	}
	for _, member := range n.cluster.nodes {
		nodeConfig.Members = append(nodeConfig.Members, member.name)
	}
	if config.OnTransition != nil {
		nodeConfig.Observer.Transition = func(t storagemgr.Transition) { config.OnTransition(n.name, t) }
	}
	if config.Probe != nil {
		nodeConfig.Probe = func(ctx context.Context, a cluster.Assignment) error { return config.Probe(ctx, n.name, a) }
	}
	node, err := storagemgr.OpenNode(nodeConfig)
	if err != nil {
		return errors.Join(err, endpoint.Close())
	}
	n.run.Store(&run{endpoint: endpoint, node: node})
	return nil
}
