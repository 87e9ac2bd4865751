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

// forbidUseAfterDrop fails the test if a node's store is written once it has been
// renamed for deletion. It reports whether that has happened.
func (r *rig) forbidUseAfterDrop(n *storagetest.Node) (dropped *atomic.Bool) {
	dropped = new(atomic.Bool)
	r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
		switch {
		case node != n.Name():
		case op.Kind == vfs.OpRename && op.Path == storeDir(0)+".dropped":
			dropped.Store(true)
		case dropped.Load() && inStore(0, op.Path) && op.Kind != vfs.OpList:
			r.t.Errorf("%s of %s after the store was deleted", op.Kind, op.Path)
		}
		return nil
	}))
	return dropped
}

func TestADropWaitsBehindQueuedRoleChanges(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Watchdog: patience}})
	primary, _, spares := r.roles(0)
	r.fill(0, 20, 100)
	dropped, busy := r.forbidUseAfterDrop(primary), r.barrier()
	r.onTransition.Store(new(func(node cluster.NodeID, change storagemgr.Transition) {
		if node == primary.Name() && change.To == cluster.PrimaryPassive {
			busy.wait()
		}
	}))

	// The move is carried through while the old primary's queue stands still.
	r.startMove(0, primary, spares[0])
	r.eventually(busy.isReached)
	r.awaitMoved(0, primary, primary)
	r.fill(0, 20, 100)
	r.eventually(func() error {
		return unless(len(primary.Ledger().Peers()[indexOf(r, primary)].Report.Replicas) == 0, "no drop yet")
	})
	require.False(t, dropped.Load(), "the drop overtook the role changes")

	busy.lift()
	r.awaitDropped(0, primary)
	r.mu.Lock()
	states := slices.Compact(slices.Clone(r.transitions[replicaID{primary.Name(), 0}]))
	r.mu.Unlock()
	require.Equal(t, []cluster.State{cluster.PrimaryPassive, cluster.ReplicaHealing, cluster.Offline, cluster.Dropped}, states[len(states)-4:])
	require.True(t, r.machine(primary, 0).closed.Load())
	r.audit(0)
}

func indexOf(r *rig, n *storagetest.Node) int { return slices.Index(r.Nodes(), n) }

func TestAStoreWhoseWorkerIsDeadIsDroppedDirectly(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	primary, _, spares := r.roles(0)
	r.fill(0, 20, 100)
	r.onTransition.Store(new(func(node cluster.NodeID, _ storagemgr.Transition) {
		if node == primary.Name() {
			panic("a broken invariant")
		}
	}))
	r.startMove(0, primary, spares[0])
	r.awaitMoved(0, primary, spares[0])
	r.awaitDropped(0, primary)
	r.audit(0)
}

// dropStuckReplica moves a replica whose state machine is stuck to the spare node.
func (r *rig) dropStuckReplica() (victim, spare *storagetest.Node, stuck *barrier) {
	r.t.Helper()
	_, replicas, spares := r.roles(0)
	victim, spare, stuck = replicas[0], spares[0], r.barrier()
	r.onApply.Store(new(func(m *tally) {
		if m.node == victim.Name() {
			stuck.wait()
		}
	}))
	r.fill(0, 1, 100)
	r.eventually(stuck.isReached)
	r.startMove(0, victim, spare)
	r.awaitMoved(0, victim, spare)
	r.awaitDropped(0, victim)
	return victim, spare, stuck
}

func TestAStuckWorkerCannotTouchALaterCopy(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
	victim, spare, stuck := r.dropStuckReplica()
	old := r.machine(victim, 0)
	r.startMove(0, spare, victim)
	r.fill(0, 50, 100)
	require.Same(t, old, r.machine(victim, 0), "a new copy was opened beside the old worker")
	stuck.lift()
	r.eventually(func() error {
		if _, held := assignment(victim, 0).Replica(spare.Name()); !held {
			return nil
		}
		// The ledger may have given the move up meanwhile.
		return errors.Join(victim.Ledger().MoveReplica(t.Context(), 0, spare.Name(), victim.Name()), errors.New("the move is not done"))
	})
	r.awaitDropped(0, spare)
	r.audit(0)
}

func TestACrashAtEachStepOfADropLeaksNoFolder(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	r.fill(0, 20, 100)
	for step := int64(1); ; step++ {
		from, _, spares := r.roles(0)
		var steps atomic.Int64
		crashed := make(chan struct{})
		r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
			dropping := steps.Load() > 0 || strings.HasSuffix(op.Path, ".dropped")
			if node == from.Name() && dropping && strings.HasPrefix(op.Path, "/data/partitions") && steps.Add(1) == step {
				from.Disk().PowerCut()
				close(crashed)
			}
			return nil
		}))
		r.startMove(0, from, spares[0])
		r.awaitMoved(0, from, spares[0])
		r.eventually(func() error {
			return unless(steps.Load() >= step || len(assignment(spares[0], 0).Retired) == 0, "dropping")
		})
		r.onDisk.Store(nil)
		if steps.Load() < step {
			require.Greater(t, step, int64(5))
			break
		}
		<-crashed
		require.NoError(t, from.PowerCut())
		r.awaitAvailable(from)
		r.awaitDropped(0, from)
	}
	r.audit(0)
}

func TestAReplicaDroppedWhileItsNodeIsDownGoesWhenItReturns(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	primary, _, spares := r.roles(0)
	r.fill(0, 20, 100)
	require.NoError(t, primary.PowerCut())
	r.startMove(0, primary, spares[0])
	r.awaitMoved(0, primary, spares[0])
	require.Equal(t, []string{"0"}, folders(t, primary))

	r.awaitAvailable(primary)
	r.awaitDropped(0, primary)
	r.audit(0)
}

func TestAReplicaIsDroppedAndGivenBackAHundredTimesUnderLoad(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4, Tuning: small})
	_, replicas, spares := r.roles(0)
	from, to := replicas[0], spares[0]
	stop := r.load(0, 1, 5*time.Millisecond)
	// Each move drops one copy and gives back the one dropped by the move before.
	for range 101 {
		r.startMove(0, from, to)
		r.awaitMoved(0, from, to)
		from, to = to, from
	}
	stop()
	r.awaitDropped(0, to)
	r.audit(0)
	require.NotContains(t, r.transitions[replicaID{from.Name(), 0}], cluster.Failed)
}

func TestDataThatTheLedgerDoesNotKnowIsSetAside(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{})
	n := r.Nodes()[2]
	require.NoError(t, n.Stop(t.Context()))
	require.NoError(t, vfs.MkdirAll(n.Disk(), storeDir(7)))
	require.NoError(t, vfs.WriteFile(n.Disk(), storeDir(7)+"/precious", []byte("kept")))

	r.awaitAvailable(n)
	kept, err := vfs.ReadFile(n.Disk(), storeDir(7)+".unknown-1/precious", 100)
	require.NoError(t, err)
	require.Equal(t, "kept", string(kept))
	require.Contains(t, strings.Join(n.Manager().Degraded(), "\n"), storeDir(7)+".unknown-1")
}

func TestAMoveToANodeWhoseOldWorkerIsStillStuckIsGivenUp(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
	victim, spare, _ := r.dropStuckReplica()
	r.startMove(0, spare, victim)
	r.eventually(func() error {
		why := strings.Join(victim.Manager().Degraded(), "\n")
		return unless(strings.Contains(why, "earlier copy"), "the node says %q", why)
	})
	r.awaitMoved(0, victim, victim)
	r.audit(0)
}

func TestADroppedFolderThatCannotBeDeletedHoldsNothingUp(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	_, _, spares := r.roles(0)
	n, leftover := spares[0], storeDir(0)+".dropped"
	require.NoError(t, n.Stop(t.Context()))
	require.NoError(t, vfs.MkdirAll(n.Disk(), leftover))
	r.onDisk.Store(new(func(_ cluster.NodeID, op vfs.Op) error {
		if strings.HasPrefix(op.Path, leftover) {
			return syscall.EIO
		}
		return nil
	}))
	r.awaitAvailable(n)
	require.NotEmpty(t, folders(t, n))

	r.onDisk.Store(nil)
	r.awaitDropped(0, n)
}
