package csl

import (
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func (r *rig) recoverOn(name cluster.NodeID, survivors ...cluster.NodeID) (recovery Recovery) {
	r.t.Helper()
	require.NoError(r.t, Recover(r.nodes[name].disk, nodeDir, RecoverOptions{
		Survivors: survivors, Confirm: func(shown Recovery) bool { recovery = shown; return true },
	}))
	return recovery
}

func TestLastSurvivorIsRecoveredAndTheClusterGrowsBack(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.create("n2", "orders")
		before := r.any().view()
		r.kill(r.names()...)
		recovery := r.recoverOn("n2")
		require.Equal(t, []cluster.NodeID{"n1", "n3"}, recovery.Gone)
		require.Equal(t, []cluster.PartitionID{0, 1, 2, 3}, recovery.AtRisk)
		require.Empty(t, recovery.Emptied)
		r.start("n2")
		r.settle()
		r.create("n2", "invoices")
		require.Equal(t, before.Cluster, r.any().view().Cluster)
		require.Zero(t, r.replaced("n2"))

		r.start("n3")
		r.await("the old folder to be refused", func() bool { return r.nodes["n3"].Err() != nil })
		require.ErrorIs(t, r.nodes["n3"].Err(), ErrRemoved)
		r.kill("n3")
		r.wipe("n1")
		r.wipe("n3")
		r.start("n1", "n3")
		r.await("three replicas each", func() bool { return replicas(r.any().view())["n1"]+replicas(r.any().view())["n3"] == 8 })
		r.settle()
		r.requireQueues("orders", "invoices")
	})
}

func TestMajorityOfLedgersIsDamagedAndNoStoreIsGivenUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.create("n1", "orders", "invoices")
		r.settle()
		before := r.any().view()
		r.kill(r.names()...)
		require.NoError(t, flipLastBit(r.nodes["n1"].disk))
		require.NoError(t, flipLastBit(r.nodes["n2"].disk))
		r.start(r.names()...)
		r.awaitWaiting("n3", "n1 has lost its ledger, n2 has lost its ledger")
		r.kill(r.names()...)

		require.Empty(t, r.recoverOn("n3", "n1", "n2").AtRisk)
		r.nodes["n2"].mimic.amend = func(report *cluster.ReplicaReport) { report.Last = cluster.Position{Lease: 2, Index: 7} }
		r.start("n1", "n3")
		r.holds("no store is registered without n2", 5*time.Second, func() bool {
			view := r.any().view()
			return !view.Started || view.Partitions[0].Replicas[0].Store == 0
		})
		r.start("n2")
		r.settle()
		r.requireQueues("orders", "invoices")
		for i, p := range r.any().view().Partitions {
			require.Equal(t, before.Partitions[i].Replicas, p.Replicas)
			require.EqualValues(t, "n2", p.Primary, "it has the longest log")
		}
	})
}

func TestSurvivorsWithSoundLedgersTakeTheRecoveredOne(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.create("n3", "orders")
		r.kill(r.names()...)
		r.recoverOn("n3", "n1", "n2")
		r.start("n1", "n2")
		r.settle()
		r.holds("they go on in the old history", 5*time.Second, func() bool { return r.any().view().Connected })
		r.start("n3")
		r.settle()
		r.requireQueues("orders")
		require.Zero(t, r.replaced("n1"))
		require.Greater(t, r.any().raftID("n1"), r.any().raftID("n3"))
	})
}

func TestLoneNodeIsRecoveredFromWhatIsReadable(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r *rig) {
		r.found()
		r.create("n1", "orders", "invoices")
		catalog, _ := r.any().Catalog()
		r.kill("n1")
		disk := r.nodes["n1"].disk
		require.NoError(t, flipLastBit(disk))
		files := disk.Files()
		require.ErrorIs(t, Recover(disk, nodeDir, RecoverOptions{Confirm: func(Recovery) bool { return false }}), ErrRefused)
		require.ErrorIs(t, Recover(disk, nodeDir, RecoverOptions{Survivors: []cluster.NodeID{"n9"}}), ErrNotFound)
		require.Equal(t, files, disk.Files())

		require.Contains(t, r.recoverOn("n1").Warnings[0], "This ledger is damaged")
		r.found()
		r.requireQueues("orders")
		q, err := r.any().CreateQueue(r.ctx(), "invoices", nil, 0)
		require.NoError(t, err)
		require.Greater(t, uint64(q.ID), uint64(catalog.Revision()), "no ID is used twice")
	})
}

func TestVerifyAndDumpNameTheDamageAndChangeNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r *rig) {
		r.found()
		r.create("n1", "orders", "invoices")
		view := r.any().view()
		require.NoError(t, r.any().Close(r.ctx()))
		r.kill("n1")
		disk := r.nodes["n1"].disk
		readOnly := vfs.Intercept(disk, func(op vfs.Op) error {
			require.Contains(t, []vfs.OpKind{vfs.OpList, vfs.OpOpen, vfs.OpSize, vfs.OpRead, vfs.OpClose}, op.Kind)
			return nil
		})
		found, err := Verify(readOnly, nodeDir)
		require.NoError(t, err)
		require.Empty(t, found.Damage)
		require.Equal(t, view.Partitions, found.Partitions)
		require.Len(t, found.Queues, 2)
		entries, err := Dump(readOnly, nodeDir)
		require.NoError(t, err)
		last := entries[len(entries)-1]
		require.Equal(t, `create-queue queue="invoices"`, last.Text)
		require.True(t, last.Committed)

		require.NoError(t, disk.FlipBit(last.Path, last.Offset+12, 3))
		found, err = Verify(readOnly, nodeDir)
		require.NoError(t, err)
		require.Equal(t, []Damage{{Path: last.Path, Offset: last.Offset, What: "a record is damaged or cut short"}}, found.Damage)
		require.Len(t, found.Queues, 1)

		_, err = Verify(readOnly, "/elsewhere")
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorIs(t, Recover(vfs.NewMem(1), "/", RecoverOptions{}), ErrDamaged)
	})
}
