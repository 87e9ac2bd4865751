package engine_test

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/firing"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

const patience = 30 * time.Second

// world is three engines on storagetest's cluster, with one partition and no NATS.
type world struct {
	t       testing.TB
	ctx     context.Context
	cluster *storagetest.Cluster
	nodes   map[cluster.NodeID]*node
	index   *engine.IndexLimits
	// onDisk, if set, sees each operation on a disk.
	onDisk atomic.Pointer[func(cluster.NodeID, vfs.Op) error]
	// level, if set, is the feature level that the engines are shown.
	level atomic.Uint32
	// clockAhead is how far every node's wall clock has been set forward, in nanoseconds.
	clockAhead atomic.Int64
}

func (w *world) now() time.Time { return time.Now().Add(time.Duration(w.clockAhead.Load())) }

// node is one member, through all its restarts.
type node struct {
	*storagetest.Node
	run atomic.Pointer[run]
}

// run is a node's engine and its front end. They are set before ready is closed.
type run struct {
	ready  chan struct{}
	engine *engine.Engine
	front  *frontEnd
}

func start(t *testing.T, tuning storagemgr.Tuning) *world {
	return startAt(t, 0, tuning)
}

func startAt(t *testing.T, level cluster.Level, tuning storagemgr.Tuning) *world {
	t.Parallel()
	return newWorld(t, level, tuning, nil)
}

func newWorld(t testing.TB, level cluster.Level, tuning storagemgr.Tuning, index *engine.IndexLimits) *world {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	w := &world{t: t, ctx: ctx, index: index, nodes: map[cluster.NodeID]*node{"n1": {}, "n2": {}, "n3": {}}}
	w.level.Store(uint32(level))
	for _, n := range w.nodes {
		n.run.Store(&run{ready: make(chan struct{})})
	}
	var err error
	w.cluster, err = storagetest.Start(storagetest.Config{
		Tuning: tuning,
		NewMachine: func(name cluster.NodeID, replica *storagemgr.Replica) storagemgr.StateMachine {
			r := w.nodes[name].run.Load()
			<-r.ready
			return r.engine.NewMachine(replica)
		},
		OnDisk: func(name cluster.NodeID, op vfs.Op) error {
			if hook := w.onDisk.Load(); hook != nil {
				return (*hook)(name, op)
			}
			return nil
		},
	})
	require.NoError(t, err)
	for _, member := range w.cluster.Nodes() {
		w.nodes[member.Name()].Node = member
		w.startEngine(w.nodes[member.Name()])
	}
	t.Cleanup(func() { require.NoError(t, w.cluster.Close()) })
	return w
}

func (w *world) startEngine(n *node) {
	r := n.run.Load()
	r.front = &frontEnd{}
	r.engine = engine.New(engine.Config{Node: n.Name(), Ledger: ledgerAt{n.Ledger(), &w.level}, Manager: n.Manager(), Composer: firing.Composer{}, Now: w.now, Index: w.index})
	r.engine.Attach(r.front)
	w.t.Cleanup(r.engine.Close)
	close(r.ready)
}

func (w *world) restart(n *node) {
	n.run.Store(&run{ready: make(chan struct{})})
	require.NoError(w.t, n.Start())
	w.startEngine(n)
}

// ledgerAt is a ledger that may show a lower feature level than it has.
type ledgerAt struct {
	*csl.Ledger
	level *atomic.Uint32
}

func (l ledgerAt) Watch() (cluster.View, <-chan struct{}) {
	view, changed := l.Ledger.Watch()
	view.Level = min(view.Level, cmp.Or(cluster.Level(l.level.Load()), view.Level))
	return view, changed
}

func (n *node) engine() *engine.Engine { return n.run.Load().engine }

// stats is zero until the node has opened its replica.
func (n *node) stats() (stats storagemgr.ReplicaStats) {
	if all := n.Manager().Stats(); len(all) > 0 {
		stats = all[0]
	}
	return stats
}

// primary waits for the partition to have one.
func (w *world) primary() *node {
	member, _, err := w.cluster.Primary(w.ctx, 0)
	require.NoError(w.t, err)
	return w.nodes[member.Name()]
}

// other returns a running node that is not the primary.
func (w *world) other() *node {
	primary := w.primary()
	for _, n := range w.nodes {
		if n != primary && n.Manager() != nil {
			return n
		}
	}
	require.FailNow(w.t, "only the primary is running")
	return nil
}

// transfer has the primary begin to hand over.
func (w *world) transfer() {
	ledger, successor := w.primary().Ledger(), w.other().Name()
	require.Eventually(w.t, func() bool { return ledger.TransferPrimary(w.ctx, 0, successor) == nil }, patience, 10*time.Millisecond,
		"the ledger never hears that the successor has caught up")
}

// frontEnd only remembers what it is told to listen for.
type frontEnd struct {
	mu      sync.Mutex
	primary *engine.Primary
	queues  map[queue.ID]*catalog.Listing
}

func (f *frontEnd) Admit(*queue.Spec) error  { return nil }
func (f *frontEnd) Announce(context.Context) {}

func (f *frontEnd) Listen(primary *engine.Primary) engine.Listener {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.primary, f.queues = primary, map[queue.ID]*catalog.Listing{}
	return f
}

func (f *frontEnd) Update(_ context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, q := range changed {
		f.queues[q.ID] = q
	}
	for _, id := range removed {
		delete(f.queues, id)
	}
	return nil
}

func (f *frontEnd) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queues = nil
}

func (f *frontEnd) find(name string) (*engine.Primary, *catalog.Listing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, q := range f.queues {
		if q.Name == name {
			return f.primary, q
		}
	}
	return nil, nil
}

// user uses one queue through one Primary.
type user struct {
	*world
	primary *engine.Primary
	queue   *catalog.Listing
}

// use returns a user of a queue on the present primary.
func (w *world) use(name string) user {
	primary, q := w.primary().run.Load().front.find(name)
	require.NotNil(w.t, q, "the primary is active, and is not listening for %s", name)
	return user{w, primary, q}
}

func (w *world) create(name string, settings queueconf.Settings) user {
	_, err := w.primary().engine().Create(w.ctx, name, settings)
	require.NoError(w.t, err)
	return w.use(name)
}

func await[T any](w *world, from <-chan T) T {
	w.t.Helper()
	select {
	case value := <-from:
		return value
	case <-w.ctx.Done():
		require.FailNow(w.t, "no answer")
		panic("not reached")
	}
}

type putResult struct {
	engine.Stored
	err error
}

func (u user) startPut(put engine.Put) <-chan putResult {
	done := make(chan putResult, 1)
	u.primary.Put(u.queue, &put, func(stored engine.Stored, err error) { done <- putResult{stored, err} })
	return done
}

func (u user) put(bodies ...string) {
	for _, body := range bodies {
		require.NoError(u.t, await(u.world, u.startPut(engine.Put{Body: []byte(body)})).err)
	}
}

func (u user) putBatch(batch queue.PutBatch, puts ...engine.Put) engine.StoredBatch {
	var stored engine.StoredBatch
	done := make(chan error, 1)
	u.primary.PutBatch(u.queue, batch, puts, func(result engine.StoredBatch, err error) { stored = result; done <- err })
	require.NoError(u.t, await(u.world, done))
	return stored
}

// fetched is the answer to a fetch.
type fetched struct {
	group      engine.Group
	deliveries []queue.Delivery
	bodies     []string
	err        error
}

// sink passes the answer to one fetch on.
type sink struct {
	group  engine.Group
	answer chan fetched
	// before, if set, is called before each message is taken.
	before func(queue.Seq) error
}

func (s *sink) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (int, error) {
	f := fetched{group: s.group}
	f.group.ID = batch.Group
	for d, m := range messages {
		if s.before != nil {
			if err := s.before(d.Seq); err != nil {
				return len(f.bodies), err
			}
		}
		f.deliveries, f.bodies = append(f.deliveries, *d), append(f.bodies, string(m.Body))
	}
	if len(f.bodies) > 0 {
		s.answer <- f
	}
	return len(f.bodies), nil
}

func (s *sink) Empty(*queue.DeliveryBatch) { s.answer <- fetched{} }
func (s *sink) Fail(err error)             { s.answer <- fetched{err: err} }

func (u user) startFetch(batch int, wait time.Duration, before func(queue.Seq) error) <-chan fetched {
	s := &sink{group: engine.Group{Queue: u.queue, Name: names.DefaultGroup}, answer: make(chan fetched, 2), before: before}
	var requests engine.Requests
	requests.Fetch(s.group, queue.Fetch{Batch: batch, MaxBytes: 1 << 20, Deadline: queue.At(time.Now().Add(wait)), Sink: s})
	u.primary.Submit(&requests)
	return s.answer
}

// fetch does not wait for messages.
func (u user) fetch(batch int) fetched {
	f := await(u.world, u.startFetch(batch, 0, nil))
	require.NoError(u.t, f.err)
	return f
}

// say answers one of a fetch's deliveries.
func (u user) say(action queue.Action, f fetched, i int) error {
	return await(u.world, u.startSay(action, f, i))
}

func (u user) startSay(action queue.Action, f fetched, i int) <-chan error {
	done := make(chan error, 1)
	var requests engine.Requests
	requests.Confirm(f.group, queue.Confirm{Action: action, Seq: f.deliveries[i].Seq, Attempt: f.deliveries[i].Attempt}, func(err error) { done <- err })
	u.primary.Submit(&requests)
	return done
}

func (w *world) peek(from *node, name string, filter queue.Filter) (bodies []string) {
	filter.Limit = 1000
	messages, err := from.engine().Read(w.ctx, name, filter, 1<<20)
	require.NoError(w.t, err)
	for _, m := range messages.List {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// stallRead blocks the next read that a node's engine makes of its log. Once reached is
// closed, it waits for release.
func (w *world) stallRead(n *node) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	w.onDisk.Store(new(func(name cluster.NodeID, op vfs.Op) error {
		// The storage manager reads the log too, to scrub it and to catch replicas up.
		if name == n.Name() && op.Kind == vfs.OpRead && bytes.Contains(debug.Stack(), []byte("(*Replica).Read")) && !taken.Swap(true) {
			close(arrived)
			<-released
		}
		return nil
	}))
	release = sync.OnceFunc(func() { close(released) })
	w.t.Cleanup(release)
	return arrived, release
}

// rot flips a bit of a text in a node's log.
func (w *world) rot(n *node, text string) {
	for _, file := range n.Disk().Files() {
		if !strings.HasSuffix(file.Path, ".segment") {
			continue
		}
		content, err := vfs.ReadFile(n.Disk(), file.Path, 1<<30)
		require.NoError(w.t, err)
		if at := bytes.Index(content, []byte(text)); at >= 0 {
			require.NoError(w.t, n.Disk().FlipBit(file.Path, int64(at), 0))
			return
		}
	}
	require.FailNow(w.t, "the log does not hold "+text)
}
