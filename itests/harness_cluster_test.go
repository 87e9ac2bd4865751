package itests

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/storagemgr"
)

// Cluster is a set of nodes in the test's process, on real NATS, and its users.
type Cluster struct {
	*Users
	Nodes []*Node

	dir     string
	ports   *ports.Block
	log     logBuffer
	records records
	setup   setup

	mu sync.Mutex
	// cut holds the pairs of sender and receiver between which peers' messages are lost.
	cut map[[2]cluster.NodeID]bool
}

type setup struct {
	memDisks bool
	natsFile string
	login    []nats.Option
	external string
	changes  []func(*broker.Config)
}

// Option changes how a cluster is set up.
type Option func(*setup)

// Configure changes each node's configuration, every time that it starts.
func Configure(change func(*broker.Config)) Option {
	return func(s *setup) { s.changes = append(s.changes, change) }
}

// Partitions sets how many partitions the cluster is founded with. The default is 1.
func Partitions(count int) Option { return Configure(func(c *broker.Config) { c.Partitions = count }) }

// Tuned changes the storage manager's tuning. Segments are 256 KiB unless it says otherwise.
func Tuned(change func(*storagemgr.Tuning)) Option {
	return Configure(func(c *broker.Config) { change(&c.StorageTuning) })
}

// MemDisks gives each node a disk in memory, which can lose power, fill and rot.
func MemDisks() Option { return func(s *setup) { s.memDisks = true } }

// NATSConfig gives the embedded servers a configuration, such as "max_payload: 65536".
func NATSConfig(text string) Option { return func(s *setup) { s.natsFile = text } }

// ExternalNATS has the nodes, and their users, use a NATS that the test runs.
func ExternalNATS(url string) Option { return func(s *setup) { s.external = url } }

// Login gives the users' connection its credentials.
func Login(options ...nats.Option) Option { return func(s *setup) { s.login = options } }

// Start founds a cluster, and waits until every node is available.
func Start(t testing.TB, size int, options ...Option) *Cluster {
	t.Helper()
	c := &Cluster{Users: &Users{t: t, history: newHistory()}, dir: t.TempDir(), cut: make(map[[2]cluster.NodeID]bool)}
	for _, option := range options {
		option(&c.setup)
	}
	var err error
	c.ports, err = ports.Claim()
	require.NoError(t, err)
	t.Cleanup(c.close)
	if c.setup.natsFile != "" {
		require.NoError(t, os.WriteFile(filepath.Join(c.dir, "nats.conf"), []byte(c.setup.natsFile), 0o600))
	}

	for range size {
		c.Add()
	}
	for _, n := range c.Nodes {
		n.members = c.Nodes[size-1].members
	}
	c.Start(c.Nodes...)
	c.AwaitAvailable(c.Nodes...)
	c.Conn = Connect(t, c.URLs(), c.setup.login...)
	return c
}

func (c *Cluster) close() {
	for _, n := range c.Nodes {
		n.OnDisk(nil)
	}
	c.Kill(c.Nodes...)
	require.NoError(c.t, c.ports.Close())
	for _, conflict := range c.records.conflicts {
		c.t.Error(conflict)
	}
	if c.t.Failed() {
		c.t.Logf("the cluster's log:\n%s", lastLines(c.Log(), 400))
	}
}

// Add lays out one more node, whose members are all the nodes so far. It neither
// starts the node nor tells the cluster of it.
func (c *Cluster) Add() *Node {
	name := fmt.Sprintf("n%d", len(c.Nodes)+1)
	n := &Node{cluster: c, Name: cluster.NodeID(name), Dir: filepath.Join(c.dir, name)}
	require.NoError(c.t, c.ports.Addresses(&n.listen, &n.HTTP, &n.Peer))
	if c.setup.external != "" {
		n.Peer = ""
	}
	if c.setup.memDisks {
		n.Mem, n.Dir = vfs.NewMem(uint64(len(c.Nodes))), "/"+name
	}
	c.Nodes = append(c.Nodes, n)
	for _, member := range c.Nodes {
		n.members = append(n.members, broker.Member{Name: member.Name, Address: member.Peer})
	}
	return n
}

// URLs lists every node's URL, as nats.Connect takes them.
func (c *Cluster) URLs() string {
	var urls []string
	for _, n := range c.Nodes {
		urls = append(urls, n.URL())
	}
	return strings.Join(urls, ",")
}

// Start starts those of the nodes that are not running, and does not wait for them.
func (c *Cluster) Start(nodes ...*Node) {
	c.t.Helper()
	for _, n := range nodes {
		require.NoError(c.t, n.Start())
	}
}

// AwaitAvailable waits until each of the nodes is.
func (c *Cluster) AwaitAvailable(nodes ...*Node) {
	c.t.Helper()
	for _, n := range nodes {
		Eventually(c.t, n.Ready)
	}
}

// RestartAll starts every node that is down, and waits until all are available.
func (c *Cluster) RestartAll() {
	c.t.Helper()
	c.Start(c.Nodes...)
	c.AwaitAvailable(c.Nodes...)
}

// Kill crashes the nodes, all at once. What they wrote stays in the page cache.
func (c *Cluster) Kill(nodes ...*Node) {
	together(nodes, func(n *Node) { n.crash((*vfs.Mem).Crash) })
}

// PowerCut crashes the nodes, and their disks lose or tear what was not synced. It
// needs MemDisks.
func (c *Cluster) PowerCut(nodes ...*Node) {
	require.True(c.t, c.setup.memDisks, "a real disk cannot lose power")
	together(nodes, func(n *Node) { n.crash((*vfs.Mem).PowerCut) })
}

// Stop shuts the nodes down in good order, all at once.
func (c *Cluster) Stop(nodes ...*Node) {
	together(nodes, func(n *Node) {
		if run := n.run.Swap(nil); run != nil {
			if err := run.node.Close(c.t.Context()); err != nil {
				c.t.Errorf("stop %s: %v", n.Name, err)
			}
		}
	})
}

// Wipe kills the nodes and deletes their folders.
func (c *Cluster) Wipe(nodes ...*Node) {
	c.Kill(nodes...)
	for _, n := range nodes {
		require.NoError(c.t, n.Disk().RemoveAll(n.Dir))
	}
}

func together(nodes []*Node, act func(*Node)) {
	var all sync.WaitGroup
	for _, n := range nodes {
		all.Go(func() { act(n) })
	}
	all.Wait()
}

// Isolate loses every peer message between the nodes and the rest. Clients still
// reach them all, as they would through a NATS of its own.
func (c *Cluster) Isolate(nodes ...*Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range nodes {
		for _, b := range c.Except(nodes...) {
			c.cut[[2]cluster.NodeID{a.Name, b.Name}], c.cut[[2]cluster.NodeID{b.Name, a.Name}] = true, true
		}
	}
}

// Mend undoes Isolate.
func (c *Cluster) Mend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.cut)
}

func (c *Cluster) isCut(from, to cluster.NodeID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cut[[2]cluster.NodeID{from, to}]
}

// Node returns the node of that name.
func (c *Cluster) Node(name cluster.NodeID) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// Except returns the other nodes.
func (c *Cluster) Except(nodes ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return slices.Contains(nodes, n) })
}

// Assignment returns the newest assignment of a partition that any running node has.
func (c *Cluster) Assignment(id cluster.PartitionID) (newest cluster.Assignment) {
	for _, n := range c.Nodes {
		if view := n.View(); int(id) < len(view.Partitions) && view.Partitions[id].Lease > newest.Lease {
			newest = view.Partitions[id]
		}
	}
	return newest
}

// Primary waits until a queue has an active primary, and returns it.
func (c *Cluster) Primary(queue string) (primary *Node) {
	c.t.Helper()
	id := c.PartitionOf(queue)
	Eventually(c.t, func() error {
		a := c.Assignment(id)
		if a.Lease == 0 {
			return fmt.Errorf("no node knows of partition %d", id)
		}
		primary = c.Node(a.Primary)
		stats := primary.Replica(id)
		return Unless(stats.State == cluster.PrimaryActive && stats.Lease == a.Lease && stats.CaughtUp, "%s is %+v", a.Primary, stats)
	})
	return primary
}

// Replicas returns the nodes that hold a queue's partition, but for its primary.
func (c *Cluster) Replicas(queue string) (nodes []*Node) {
	c.t.Helper()
	primary := c.Primary(queue)
	for _, r := range c.Assignment(c.PartitionOf(queue)).Replicas {
		if r.Node != primary.Name {
			nodes = append(nodes, c.Node(r.Node))
		}
	}
	return nodes
}

// Log returns what the nodes have logged so far.
func (c *Cluster) Log() string { return c.log.String() }

// logBuffer keeps the nodes' logs, or a command's output. It is safe for concurrent use,
// and starts again when it passes 16 MiB.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.text.Len() > 16<<20 {
		b.text.Reset()
	}
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug}))
}
