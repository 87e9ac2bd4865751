package csl

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/memnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const nodeDir = "/node"

// rig is a cluster of ledgers with default timings, on an in-memory network and
// in-memory disks. Beside each runs a mimic of the storage manager.
type rig struct {
	t       *testing.T
	network *memnet.Network
	members []Member
	nodes   map[cluster.NodeID]*node
	// configure may change each node's Config.
	configure func(*Config)
	// quiet drops the log, for stories that are told very many times.
	quiet   bool
	history history
}

// node is one member's disk, and its process if that is running.
type node struct {
	*Ledger
	name     cluster.NodeID
	build    build
	disk     *vfs.Mem
	hook     atomic.Pointer[func(vfs.Op) error]
	endpoint *memnet.Endpoint
	filter   *memnet.Filter
	mimic    *mimic
}

// simulate runs a story on a clock that moves only when every goroutine waits.
func simulate(t *testing.T, size int, story func(*testing.T, *rig)) {
	bubble.Test(t, func(t *testing.T) { story(t, newRig(t, size)) })
}

func newRig(t *testing.T, size int) *rig {
	r := &rig{t: t, network: memnet.New(), nodes: map[cluster.NodeID]*node{}, configure: func(*Config) {}}
	for i := range size {
		name := cluster.NodeID(fmt.Sprint("n", i+1))
		r.members = append(r.members, Member{Node: name, Address: "address of " + string(name)})
		r.node(name)
	}
	t.Cleanup(func() { r.kill(r.running()...) })
	return r
}

func (r *rig) node(name cluster.NodeID) *node {
	if r.nodes[name] == nil {
		r.nodes[name] = &node{name: name, disk: vfs.NewMem(randomID()), mimic: newMimic(name)}
	}
	return r.nodes[name]
}

func (r *rig) names() []cluster.NodeID { return slices.Sorted(maps.Keys(r.nodes)) }

func (r *rig) running() []cluster.NodeID {
	return slices.DeleteFunc(r.names(), func(name cluster.NodeID) bool { return r.nodes[name].Ledger == nil })
}

func (r *rig) others(names ...cluster.NodeID) []cluster.NodeID {
	return without(r.running(), names...)
}

func without(all []cluster.NodeID, names ...cluster.NodeID) []cluster.NodeID {
	return slices.DeleteFunc(all, func(name cluster.NodeID) bool { return slices.Contains(names, name) })
}

func (r *rig) open(n *node) error {
	n.endpoint = r.network.Attach(n.name)
	n.filter = memnet.NewFilter(n.endpoint)
	config := Config{
		Node: n.name, Members: r.members, Dir: nodeDir, Transport: n.filter, HasStores: n.mimic.hasStores(),
		HoldLevel: n.build.hold, newestLevel: n.build.newest,
		Logger: slog.New(slog.NewTextHandler(r.t.Output(), &slog.HandlerOptions{ReplaceAttr: r.noPanics})).With("node", n.name),
		FS: vfs.Intercept(n.disk.Boot(), func(op vfs.Op) error {
			if hook := n.hook.Load(); hook != nil {
				return (*hook)(op)
			}
			return nil
		}),
	}
	if !slices.Contains(config.names(), n.name) {
		config.Members = append(slices.Clip(r.members), Member{Node: n.name})
	}
	if r.quiet {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	r.configure(&config)
	var err error
	n.Ledger, err = Open(config)
	if err != nil {
		require.NoError(r.t, n.endpoint.Close())
		return err
	}
	n.mimic.start(n.Ledger, func(view cluster.View) { r.history.check(r.t, n.name, view) })
	return nil
}

// noPanics fails the test when the driver logs a panic that it has caught.
func (r *rig) noPanics(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == "error" && matches("^internal error", attr.Value.String()) {
		r.t.Error(attr.Value)
	}
	return attr
}

func (r *rig) start(names ...cluster.NodeID) {
	r.t.Helper()
	for _, name := range names {
		require.NoError(r.t, r.open(r.node(name)))
	}
}

// found starts every node and waits for the cluster to be whole.
func (r *rig) found() {
	r.t.Helper()
	r.start(r.names()...)
	r.settle()
}

// kill ends processes as kill -9 does.
func (r *rig) kill(names ...cluster.NodeID) {
	dead, cancel := context.WithCancel(context.Background())
	cancel()
	for _, name := range names {
		require.NoError(r.t, r.nodes[name].endpoint.Close())
	}
	for _, name := range names {
		n := r.nodes[name]
		n.mimic.stop()
		_ = n.Close(dead) // its disk may have crashed
		n.disk.Crash()
		n.Ledger = nil
	}
}

func (r *rig) powerCut(names ...cluster.NodeID) {
	r.kill(names...)
	for _, name := range names {
		r.nodes[name].disk.PowerCut()
	}
}

// stop ends a process as SIGTERM does.
func (r *rig) stop(name cluster.NodeID) {
	r.t.Helper()
	n := r.nodes[name]
	n.mimic.set(func(m *mimic) { m.stopping = true })
	r.await(string(name)+" to hand over", func() bool { return primaries(n.view())[name] == 0 })
	require.NoError(r.t, n.Close(r.ctx()))
	synctest.Wait()
	r.kill(name)
}

func (r *rig) wipe(name cluster.NodeID) {
	delete(r.nodes, name)
	r.node(name)
}

func (r *rig) ctx() context.Context { return r.within(time.Minute) }

func (r *rig) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), limit)
	r.t.Cleanup(cancel)
	return ctx
}

// await returns how long the condition took to come true.
func (r *rig) await(what string, condition func() bool) time.Duration {
	r.t.Helper()
	began := time.Now()
	for !condition() {
		if time.Since(began) > 3*time.Minute {
			for _, name := range r.running() {
				r.t.Logf("%s: %+v", name, r.nodes[name].view())
			}
			r.t.Fatalf("gave up waiting for %s", what)
		}
		<-time.After(5*time.Millisecond + time.Since(began)/20)
	}
	return time.Since(began)
}

// holds requires the condition to stay true for a while.
func (r *rig) holds(what string, period time.Duration, condition func() bool) {
	r.t.Helper()
	for began := time.Now(); time.Since(began) < period; <-time.After(50 * time.Millisecond) {
		require.True(r.t, condition(), what)
	}
}

func (r *rig) awaitWaiting(name cluster.NodeID, pattern string) {
	r.t.Helper()
	r.await(fmt.Sprintf("%s to say %q", name, pattern), func() bool { return matches(pattern, r.nodes[name].view().Waiting) })
}

// settle waits until the nodes, by default all that run, have their votes and agree, and
// every partition rests with an active primary among them.
func (r *rig) settle(names ...cluster.NodeID) {
	r.t.Helper()
	if len(names) == 0 {
		names = r.running()
	}
	r.await("the cluster to settle", func() bool {
		first := r.nodes[names[0]].Status()
		for _, name := range names {
			n := r.nodes[name]
			status := n.Status()
			if n.view().Waiting != "" || status.Applied != first.Applied || status.Leader != first.Leader ||
				!slices.Contains(names, status.Leader) || !atRest(status, names) {
				return false
			}
		}
		return true
	})
}

func atRest(status Status, names []cluster.NodeID) bool {
	reports := map[cluster.NodeID][]cluster.ReplicaReport{}
	for _, m := range status.Members {
		if m.Alive != slices.Contains(names, m.Node) {
			return false
		}
		reports[m.Node] = m.Report.Replicas
	}
	for _, p := range status.Partitions {
		if p.MoveFrom != "" || p.MoveTo != "" || p.Successor != "" || !slices.Contains(names, p.Primary) {
			return false
		}
		for _, record := range p.Replicas {
			whole := func(r cluster.ReplicaReport) bool {
				return r.Partition == p.Partition && r.Lease == p.Lease && r.Store == record.Store && r.CaughtUp
			}
			if slices.Contains(names, record.Node) && !slices.ContainsFunc(reports[record.Node], whole) {
				return false
			}
		}
	}
	return true
}

// any returns the first node that runs.
func (r *rig) any() *node { return r.nodes[r.running()[0]] }

func (r *rig) leader() cluster.NodeID { return r.any().Status().Leader }

func (r *rig) follower() cluster.NodeID { return r.others(r.leader())[0] }

func (r *rig) create(via cluster.NodeID, names ...string) {
	r.t.Helper()
	for _, name := range names {
		_, err := r.nodes[via].CreateQueue(r.ctx(), name, []byte("settings of "+name), 0)
		require.NoError(r.t, err)
	}
}

// requireQueues checks that every running node has exactly these queues.
func (r *rig) requireQueues(names ...string) {
	r.t.Helper()
	for _, name := range r.running() {
		require.NoError(r.t, r.nodes[name].Barrier(r.ctx()))
		require.ElementsMatch(r.t, names, r.nodes[name].queues(), "on %s", name)
	}
}

func (n *node) view() cluster.View {
	view, _ := n.Watch()
	return view
}

func (n *node) queues() []string {
	catalog, _ := n.Catalog()
	var names []string
	for q := range catalog.All() {
		names = append(names, q.Name)
	}
	return names
}

func (n *node) member(name cluster.NodeID) MemberStatus {
	for _, m := range n.Status().Members {
		if m.Node == name {
			return m
		}
	}
	return MemberStatus{}
}

func (n *node) raftID(name cluster.NodeID) uint64 {
	m, _ := n.summary.load().state.Member(name)
	return uint64(m.RaftID)
}

func (n *node) intercept(hook func(vfs.Op) error) { n.hook.Store(&hook) }

func primaries(view cluster.View) map[cluster.NodeID]int {
	counts := map[cluster.NodeID]int{}
	for _, p := range view.Partitions {
		counts[p.Primary]++
	}
	return counts
}

func replicas(view cluster.View) map[cluster.NodeID]int {
	counts := map[cluster.NodeID]int{}
	for _, p := range view.Partitions {
		for _, r := range p.Replicas {
			counts[r.Node]++
		}
	}
	return counts
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

// history checks every view that any run of any node is shown.
type history struct {
	mu        sync.Mutex
	primaries map[leaseKey]cluster.NodeID
	latest    map[nodeKey]cluster.LeaseID
}

type leaseKey struct {
	cluster   cluster.ID
	partition cluster.PartitionID
	lease     cluster.LeaseID
}

type nodeKey struct {
	cluster   cluster.ID
	partition cluster.PartitionID
	node      cluster.NodeID
}

func (h *history) check(t *testing.T, name cluster.NodeID, view cluster.View) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.primaries == nil {
		h.primaries, h.latest = map[leaseKey]cluster.NodeID{}, map[nodeKey]cluster.LeaseID{}
	}
	for _, p := range view.Partitions {
		lease, seen := leaseKey{view.Cluster, p.Partition, p.Lease}, nodeKey{view.Cluster, p.Partition, name}
		if other := h.primaries[lease]; other != "" && other != p.Primary {
			t.Errorf("lease %d of partition %d names both %s and %s", p.Lease, p.Partition, other, p.Primary)
		}
		if p.Lease < h.latest[seen] {
			t.Errorf("%s went back from lease %d of partition %d to %d", name, h.latest[seen], p.Partition, p.Lease)
		}
		h.primaries[lease], h.latest[seen] = p.Primary, p.Lease
	}
}
