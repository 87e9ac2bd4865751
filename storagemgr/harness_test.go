package storagemgr_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a cluster of tallies, and what a test can see and change of it.
type rig struct {
	*storagetest.Cluster
	t *testing.T

	onDisk       atomic.Pointer[func(cluster.NodeID, vfs.Op) error]
	onTransition atomic.Pointer[func(cluster.NodeID, storagemgr.Transition)]
	onApply      atomic.Pointer[func(*tally)]
	onRequest    atomic.Pointer[func(context.Context, *tally, []byte) ([]byte, error)]

	mu       sync.Mutex
	log      strings.Builder
	machines map[replicaID]*tally
	// sums holds each partition's sum after each count of records.
	sums map[cluster.PartitionID]map[uint64]uint32
	// acked is the highest count that an append has been told, in each partition.
	acked       map[cluster.PartitionID]uint64
	transitions map[replicaID][]cluster.State
}

type replicaID struct {
	node      cluster.NodeID
	partition cluster.PartitionID
}

// small makes segments fill, and be reclaimed, within a test.
var small = storagemgr.Tuning{SegmentSize: 16 << 10, CheckpointEvery: 32 << 10, Retain: 1, Upkeep: 20 * time.Millisecond}

func newRig(t *testing.T) *rig {
	return &rig{
		t: t, machines: make(map[replicaID]*tally), sums: make(map[cluster.PartitionID]map[uint64]uint32),
		acked: make(map[cluster.PartitionID]uint64), transitions: make(map[replicaID][]cluster.State),
	}
}

func start(t *testing.T, config storagetest.Config) *rig {
	t.Helper()
	r := newRig(t)
	config.NewMachine = r.newTally
	config.Logger = slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config.OnDisk = func(node cluster.NodeID, op vfs.Op) error {
		if f := r.onDisk.Load(); f != nil {
			return (*f)(node, op)
		}
		return nil
	}
	config.OnTransition = func(node cluster.NodeID, change storagemgr.Transition) {
		r.mu.Lock()
		id := replicaID{node, change.Partition}
		r.transitions[id] = append(r.transitions[id], change.To)
		r.mu.Unlock()
		if f := r.onTransition.Load(); f != nil {
			(*f)(node, change)
		}
	}
	var err error
	r.Cluster, err = storagetest.Start(config)
	require.NoError(t, err)
	t.Cleanup(func() {
		r.onDisk.Store(nil)
		assert.NoError(t, r.Close())
		if lines := strings.SplitAfter(r.log.String(), "\n"); t.Failed() {
			t.Log(strings.Join(lines[max(0, len(lines)-200):], ""))
		}
	})
	r.awaitAvailable(r.Nodes()...)
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) eventually(check func() error) {
	r.t.Helper()
	ticker, deadline := time.NewTicker(2*time.Millisecond), time.Now().Add(patience)
	defer ticker.Stop()
	for err := check(); err != nil; err = check() {
		require.True(r.t, time.Now().Before(deadline), err)
		<-ticker.C
	}
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (r *rig) awaitAvailable(nodes ...*storagetest.Node) {
	r.t.Helper()
	for _, n := range nodes {
		require.NoError(r.t, n.Start())
	}
	for _, n := range nodes {
		r.eventually(n.Manager().Available)
	}
}

func (r *rig) primary(id cluster.PartitionID) (*storagetest.Node, *storagemgr.Replica) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	node, replica, err := r.Primary(ctx, id)
	require.NoError(r.t, err)
	return node, replica
}

// roles sorts the nodes by what they are to a partition.
func (r *rig) roles(id cluster.PartitionID) (primary *storagetest.Node, replicas, spares []*storagetest.Node) {
	r.t.Helper()
	primary, _ = r.primary(id)
	for _, n := range r.Nodes() {
		if _, held := assignment(primary, id).Replica(n.Name()); !held {
			spares = append(spares, n)
		} else if n != primary {
			replicas = append(replicas, n)
		}
	}
	return primary, replicas, spares
}

func assignment(n *storagetest.Node, id cluster.PartitionID) cluster.Assignment {
	if view, _ := n.Ledger().Watch(); view.Started {
		return view.Partitions[id]
	}
	return cluster.Assignment{}
}

func statsOf(n *storagetest.Node, id cluster.PartitionID) storagemgr.ReplicaStats {
	for _, stats := range n.Manager().Stats() {
		if stats.Partition == id {
			return stats
		}
	}
	return storagemgr.ReplicaStats{}
}

func (r *rig) await(n *storagetest.Node, id cluster.PartitionID, wanted func(storagemgr.ReplicaStats) bool) {
	r.t.Helper()
	r.eventually(func() error {
		stats := statsOf(n, id)
		return unless(wanted(stats), "the replica on %s is %+v", n.Name(), stats)
	})
}

func storeDir(id cluster.PartitionID) string { return fmt.Sprint("/data/partitions/", id) }

func inStore(id cluster.PartitionID, path string) bool {
	return strings.HasPrefix(path+"/", storeDir(id)+"/")
}

func folders(t *testing.T, n *storagetest.Node) []string {
	names, err := n.Disk().List("/data/partitions")
	require.NoError(t, err)
	return names
}

// tryAppend appends one random record to whichever replica is the primary.
func (r *rig) tryAppend(ctx context.Context, id cluster.PartitionID, size int) error {
	_, replica, err := r.Primary(ctx, id)
	if err != nil {
		return err
	}
	reply, err := replica.Append(ctx, storagemgr.Growing, binary.AppendUvarint(make([]byte, size), rand.Uint64()))
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.acked[id] = max(r.acked[id], binary.LittleEndian.Uint64(reply))
	}
	return err
}

func (r *rig) fill(id cluster.PartitionID, count, size int) {
	r.t.Helper()
	for range count {
		r.eventually(func() error {
			ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
			defer cancel()
			return r.tryAppend(ctx, id, size)
		})
	}
}

// load appends until stop is called or the test ends.
func (r *rig) load(id cluster.PartitionID, writers int, pace time.Duration) (stop func()) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*patience)
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			ticker := time.NewTicker(pace)
			defer ticker.Stop()
			for ; ctx.Err() == nil; <-ticker.C {
				once, cancel := context.WithTimeout(ctx, time.Second)
				_ = r.tryAppend(once, id, 500) // the audit holds the cluster to those that succeed
				cancel()
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// audit requires that appends work, and that every replica reaches one state, which
// holds all that were acknowledged. The tallies check the way there.
func (r *rig) audit(id cluster.PartitionID) {
	r.t.Helper()
	r.fill(id, 1, 10)
	r.eventually(func() error {
		primary, replicas, _ := r.roles(id)
		for _, n := range append(replicas, primary) {
			r.mu.Lock()
			machine, acked := r.machines[replicaID{n.Name(), id}], r.acked[id]
			r.mu.Unlock()
			if stats := statsOf(n, id); !stats.CaughtUp || stats.Lost || machine.current().Count < acked {
				return fmt.Errorf("%s has not applied %d records: %+v", n.Name(), acked, stats)
			}
		}
		return nil
	})
}

// startMove asks for a move until the ledger takes it.
func (r *rig) startMove(id cluster.PartitionID, from, to *storagetest.Node) {
	r.t.Helper()
	r.eventually(func() error { return to.Ledger().MoveReplica(r.t.Context(), id, from.Name(), to.Name()) })
}

func (r *rig) awaitMoved(id cluster.PartitionID, from, to *storagetest.Node) {
	r.t.Helper()
	r.eventually(func() error {
		a := assignment(to, id)
		_, held := a.Replica(from.Name())
		return unless(!held, "the move is not done: %+v", a)
	})
}

// awaitDropped waits until a node has no folder left, and the ledger knows.
func (r *rig) awaitDropped(id cluster.PartitionID, n *storagetest.Node) {
	r.t.Helper()
	r.eventually(func() error {
		a, left := assignment(n, id), folders(r.t, n)
		return unless(a.Lease != 0 && len(a.Retired) == 0 && len(left) == 0, "%s has %q, and its ledger says %+v", n.Name(), left, a)
	})
}

func (r *rig) transfer(id cluster.PartitionID, to *storagetest.Node) {
	r.t.Helper()
	r.eventually(func() error {
		if primary, _ := r.primary(id); primary == to {
			return nil
		}
		return errors.Join(to.Ledger().TransferPrimary(r.t.Context(), id, to.Name()), errors.New("not the primary yet"))
	})
}

// barrier blocks its callers until it is lifted, or the test ends.
type barrier struct {
	reached atomic.Bool
	ctx     context.Context
	lift    context.CancelFunc
}

func (r *rig) barrier() *barrier {
	b := &barrier{}
	b.ctx, b.lift = context.WithCancel(r.t.Context())
	return b
}

func (b *barrier) wait() {
	b.reached.Store(true)
	<-b.ctx.Done()
}

func (b *barrier) isReached() error {
	return unless(b.reached.Load(), "nothing has reached the barrier")
}
