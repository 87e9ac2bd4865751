package storagemgr_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// leaveBehind takes a replica down until the others have reclaimed the log that it needs.
func (r *rig) leaveBehind(n *storagetest.Node) {
	r.t.Helper()
	require.NoError(r.t, n.PowerCut())
	r.fill(0, 1, 1000)
	primary, _ := r.primary(0)
	recent := r.machine(primary, 0).current().Recent
	missed := recent[len(recent)-1].Address.Frame
	for _, other := range r.Nodes() {
		// A snapshot is certain once a stretch that ends at or after a missed frame is gone.
		var end cluster.Index
		r.eventually(func() error {
			if other == n {
				return nil
			}
			r.fill(0, 5, 1000)
			extents := r.machine(other, 0).replica.Extents()
			if end == 0 && len(extents) > 1 && extents[len(extents)-2].Last >= missed {
				end = extents[len(extents)-2].Last
			}
			return unless(end != 0 && len(extents) > 0 && extents[0].Last > end, "%s still has %v", other.Name(), extents)
		})
	}
}

func installed(s storagemgr.ReplicaStats) bool { return s.SnapshotsInstalled > 0 && s.CaughtUp }

func isStaging(op vfs.Op) bool { return strings.HasPrefix(op.Path, storeDir(0)+"/staging") }

// awaitTidy waits until no node has a staged snapshot, or a log pinned for one that it sent.
func (r *rig) awaitTidy() {
	r.t.Helper()
	for _, n := range r.Nodes() {
		r.eventually(func() error {
			r.fill(0, 1, 1000)
			names, err := n.Disk().List(storeDir(0))
			stats := statsOf(n, 0)
			return errors.Join(err, unless(len(names) == 2 && stats.DiskBytes <= 8*small.SegmentSize, "%s has %q, of %d bytes", n.Name(), names, stats.DiskBytes))
		})
	}
}

func TestASnapshotTakenAtPeakLoadMeetsTheLogExactly(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Tuning: small})
	primary, replicas, _ := r.roles(0)
	r.leaveBehind(replicas[0])
	require.Zero(t, statsOf(primary, 0).SnapshotsLent, "a snapshot was made unasked")

	stop := r.load(0, 8, time.Millisecond)
	require.NoError(t, replicas[0].Start())
	r.await(replicas[0], 0, installed)
	r.transfer(0, replicas[0])
	r.fill(0, 50, 100)
	stop()
	r.audit(0)
	r.awaitTidy()
}

func TestEachStepOfAnInstallFailsInTurnWhileServicesRun(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Tuning: small})
	_, replicas, _ := r.roles(0)
	n := replicas[0]
	for step := int64(1); ; step++ {
		r.leaveBehind(n)
		// The steps are the changes to the disk from the start of the transfer until the
		// install has ended. A run of writes, or of syncs, is one.
		var steps atomic.Int64
		var previous atomic.Value
		r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
			changing := !slices.Contains([]vfs.OpKind{vfs.OpRead, vfs.OpSize, vfs.OpClose, vfs.OpList, vfs.OpOpen}, op.Kind)
			begun := steps.Load() > 0 || isStaging(op) && op.Kind == vfs.OpMkdir
			if node != n.Name() || !inStore(0, op.Path) || !changing || !begun || previous.Swap(op.Kind) == op.Kind {
				return nil
			}
			if steps.Load() < step && statsOf(n, 0).SnapshotsInstalled == 0 && steps.Add(1) == step {
				return syscall.EIO
			}
			return nil
		}))
		require.NoError(t, n.Start())
		r.await(n, 0, func(s storagemgr.ReplicaStats) bool { return s.CaughtUp })
		r.onDisk.Store(nil)

		machine := r.machine(n, 0)
		passes := machine.passes.Load()
		r.eventually(func() error { return unless(machine.passes.Load() > passes, "the service has not resumed") })
		r.audit(0)
		if steps.Load() < step {
			require.Greater(t, step, int64(10))
			break
		}
	}
	r.awaitTidy()
}

func TestASnapshotSurvivesItsSenderAndThenItsReceiverDyingHalfway(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Tuning: small})
	_, replicas, _ := r.roles(0)
	receiver := replicas[0]
	r.leaveBehind(receiver)
	stop := r.load(0, 2, 2*time.Millisecond)
	halfway := func() *barrier {
		b := r.barrier()
		r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
			if node == receiver.Name() && isStaging(op) && op.Kind == vfs.OpSync {
				b.wait()
			}
			return nil
		}))
		return b
	}

	first := halfway()
	require.NoError(t, receiver.Start())
	r.eventually(first.isReached)
	sender, _ := r.primary(0)
	require.NoError(t, sender.PowerCut())
	require.NoError(t, sender.Start())
	r.fill(0, 200, 1000) // more is reclaimed meanwhile

	second := halfway()
	first.lift()
	r.eventually(second.isReached)
	receiver.Disk().PowerCut()
	second.lift()
	require.NoError(t, receiver.PowerCut())

	require.NoError(t, receiver.Start())
	r.await(receiver, 0, installed)
	stop()
	r.audit(0)
	r.awaitTidy()
}
