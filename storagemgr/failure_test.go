package storagemgr_test

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// faults are the ways in which a replica goes wrong after it has healed. Each afflicts
// the chosen replicas until it is cured.
var faults = map[string]func(r *rig, chosen func(replicaID) bool) (cure func()){
	"its disk errs": func(r *rig, chosen func(replicaID) bool) func() {
		r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
			if op.Kind == vfs.OpSync && chosen(replicaID{node, 0}) && inStore(0, op.Path) {
				return syscall.EIO
			}
			return nil
		}))
		return func() { r.onDisk.Store(nil) }
	},
	"its disk stalls": func(r *rig, chosen func(replicaID) bool) func() {
		stall := r.barrier()
		r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
			if op.Kind == vfs.OpSync && chosen(replicaID{node, 0}) && inStore(0, op.Path) {
				stall.wait()
			}
			return nil
		}))
		return stall.lift
	},
	"its state machine panics": func(r *rig, chosen func(replicaID) bool) func() {
		r.onApply.Store(new(func(m *tally) {
			if chosen(m.replicaID) {
				panic("a bug in the state machine")
			}
		}))
		return func() { r.onApply.Store(nil) }
	},
	"its state machine stalls": func(r *rig, chosen func(replicaID) bool) func() {
		stall := r.barrier()
		r.onApply.Store(new(func(m *tally) {
			if chosen(m.replicaID) {
				stall.wait()
			}
		}))
		return stall.lift
	},
}

func hasFailed(s storagemgr.ReplicaStats) bool { return s.Faults > 0 }

func TestOneOfTenReplicasFailsAloneAndHeals(t *testing.T) {
	t.Parallel()
	for name, afflict := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, storagetest.Config{Partitions: 10, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
			victim, _ := r.primary(0)
			var leases [10]cluster.LeaseID
			for id := range leases {
				leases[id] = assignment(victim, cluster.PartitionID(id)).Lease
			}

			cure := afflict(r, func(id replicaID) bool { return id == replicaID{victim.Name(), 0} })
			r.fill(0, 1, 100)
			r.await(victim, 0, hasFailed)
			for id := range cluster.PartitionID(10) {
				r.fill(id, 5, 100)
			}
			require.NoError(t, victim.Manager().Available())
			cure()

			r.audit(0)
			for id := cluster.PartitionID(1); id < 10; id++ {
				r.audit(id)
				require.Zero(t, statsOf(victim, id).Faults, "partition %d noticed", id)
				require.Equal(t, leases[id], assignment(victim, id).Lease, "partition %d noticed", id)
			}
		})
	}
}

func TestAReplicaThatKeepsFailingIsMoved(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"its disk errs", "its state machine stalls"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
			_, replicas, spares := r.roles(0)
			faults[name](r, func(id replicaID) bool { return id.node == replicas[0].Name() })
			r.fill(0, 20, 100)
			r.awaitMoved(0, replicas[0], spares[0])
			r.awaitDropped(0, replicas[0])
			r.audit(0)
		})
	}
}

func TestAnOutageOnEveryNodeDiscardsNothingAndBacksOff(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"its disk errs", "its state machine stalls"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
			primary, replicas, _ := r.roles(0)
			r.fill(0, 20, 100)
			before, began := assignment(primary, 0).Replicas, time.Now()

			cure := faults[name](r, func(replicaID) bool { return true })
			stop := r.load(0, 1, 10*time.Millisecond)
			// Five failures would have a lone replica moved.
			r.await(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.Failures >= 6 })
			require.Greater(t, time.Since(began), (1+2+4+8+16)*125*time.Millisecond, "the retries did not back off")
			for _, n := range append(replicas, primary) {
				require.Equal(t, []string{"0"}, folders(t, n))
			}
			require.Subset(t, assignment(primary, 0).Replicas, before)

			cure()
			stop()
			r.audit(0)
		})
	}
}

func TestAServiceOrAWorkerThatPanicsFailsItsReplicaWhichHeals(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{})
	primary, replica := r.primary(0)
	lease := assignment(primary, 0).Lease
	r.fill(0, 5, 100)

	// The service fails the replica, and the news of that kills the worker.
	var once atomic.Bool
	r.onTransition.Store(new(func(_ cluster.NodeID, change storagemgr.Transition) {
		if change.Cause != nil && !once.Swap(true) {
			assert.ErrorContains(t, change.Cause, "service expiry: panic: a bug")
			panic("a broken invariant")
		}
	}))
	old := r.machine(primary, 0)
	replica.Go("expiry", func(context.Context) error { panic("a bug") })
	r.eventually(func() error { return unless(r.machine(primary, 0) != old, "it has not been opened again") })
	require.True(t, old.closed.Load())
	r.audit(0)
	require.Greater(t, assignment(primary, 0).Lease, lease)
}

func TestAppendersAreNotKeptWaitingByAStuckStateMachine(t *testing.T) {
	t.Parallel()
	for name, tuning := range map[string]storagemgr.Tuning{
		"their time runs out": {AppendTimeout: 500 * time.Millisecond, Watchdog: 10 * patience},
		"the replica fails":   {AppendTimeout: 10 * patience, Watchdog: 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, storagetest.Config{Nodes: 1, Tuning: tuning})
			_, replica := r.primary(0)
			cure := faults["its state machine stalls"](r, func(replicaID) bool { return true })
			const count = 3
			outcomes := make(chan error, 2*count)
			for range count {
				require.NoError(t, replica.AppendAsync(storagemgr.Growing, nil, func(_ []byte, err error) { outcomes <- err }))
			}
			r.eventually(func() error { return unless(len(outcomes) == count, "%d appenders have been told", len(outcomes)) })

			cure()
			r.audit(0)
			require.Len(t, outcomes, count, "an appender was told twice")
			for range count {
				require.ErrorIs(t, <-outcomes, storagemgr.ErrOutcomeUnknown)
			}
		})
	}
}

func TestAPrimaryWhoseOwnGoroutineIsStuckIsReplaced(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
	_, replicas, _ := r.roles(0)
	victim, stuck := replicas[0], r.barrier()
	r.onTransition.Store(new(func(node cluster.NodeID, change storagemgr.Transition) {
		if node == victim.Name() && change.To == cluster.PrimaryActive {
			stuck.wait()
		}
	}))
	r.eventually(func() error {
		if stuck.isReached() == nil {
			return nil
		}
		return errors.Join(victim.Ledger().TransferPrimary(t.Context(), 0, victim.Name()), stuck.isReached())
	})

	r.fill(0, 5, 100)
	require.Equal(t, cluster.Failed, statsOf(victim, 0).State)
	stuck.lift()
	r.audit(0)
}

func TestOneOfTenPartitionsFailsOnEveryNodeAndTheOtherNineNeverNotice(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"its disk errs", "its state machine stalls"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, storagetest.Config{Partitions: 10, Tuning: storagemgr.Tuning{Watchdog: 2 * time.Second}})
			before, _ := r.Nodes()[0].Ledger().Watch()
			cure := faults[name](r, func(id replicaID) bool { return id.partition == 0 })
			stop := r.load(0, 1, 10*time.Millisecond)
			for _, n := range r.Nodes() {
				r.await(n, 0, hasFailed)
			}
			stop()

			for id := cluster.PartitionID(1); id < 10; id++ {
				r.audit(id)
				for _, n := range r.Nodes() {
					require.NoError(t, n.Manager().Available())
					require.Zero(t, statsOf(n, id).Faults, "partition %d noticed", id)
					require.Equal(t, before.Partitions[id].Lease, assignment(n, id).Lease, "partition %d noticed", id)
				}
			}
			cure()
			r.audit(0)
		})
	}
}
