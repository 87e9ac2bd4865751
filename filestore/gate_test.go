package filestore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// refuses checks that a node gets neither to append nor a receipt in a lease.
func (r *rig) refuses(node cluster.NodeID, lease cluster.LeaseID) {
	r.t.Helper()
	next := r.model.with(r.model.last().Lease, 10)
	require.ErrorIs(r.t, r.store.Append(node, lease, next.frames[len(r.model.frames):]), ErrNotActivePrimary)
	_, err := r.store.Receipt(node, lease)
	require.ErrorIs(r.t, err, ErrNotActivePrimary)
	r.audit()
}

func TestOnlyTheActivePrimaryAppendsAndGetsReceipts(t *testing.T) {
	r := newRig(t)
	r.newLease()
	r.append(10)
	receipt, err := r.store.Receipt(primary, 2)
	require.NoError(t, err)
	require.Equal(t, r.model.last(), receipt)

	r.refuses("n2", 2)
	r.refuses(primary, 1)
	r.refuses(primary, 3)
}

func TestAPassivePrimaryIsRefusedUntilItIsActiveAgain(t *testing.T) {
	r := newRig(t)
	r.store.ClearActivePrimary()
	r.refuses(primary, 1)
	r.refuses("", 1)

	require.NoError(t, r.store.SetActivePrimary(primary, 1))
	r.append(10)
}

func TestARestartForgetsThePrimaryButNotItsLease(t *testing.T) {
	r := newRig(t)
	r.newLease()
	r.reopen()
	r.refuses(primary, 2)
	_, err := r.store.Heal(1)
	require.ErrorIs(t, err, errStaleLease)
}

func TestAPrimaryIsNotSetBeforeTheStoreHasHealedInItsLease(t *testing.T) {
	r := newRig(t)
	r.store.ClearActivePrimary()
	require.ErrorIs(t, r.store.SetActivePrimary("n2", 2), errNotHealed)
	r.refuses("n2", 2)
	r.lease = 2
	r.heal(func(h *Healer) { require.ErrorIs(t, h.Finish(), errNotHealed) })
}

func TestHealingForANewLeaseShutsOutTheOldPrimaryForGood(t *testing.T) {
	r := newRig(t)
	r.lease = 2
	r.heal(func(*Healer) {})
	require.ErrorIs(t, r.store.SetActivePrimary(primary, 1), errStaleLease)
	r.refuses(primary, 1)
	_, err := r.store.Heal(1)
	require.ErrorIs(t, err, errStaleLease)
}

func TestTheHealerAndAPrimaryExcludeEachOther(t *testing.T) {
	r := newRig(t)
	_, err := r.store.Heal(2)
	require.ErrorIs(t, err, errInUse)

	var closed *Healer
	r.heal(func(h *Healer) {
		require.ErrorIs(t, r.store.SetActivePrimary(primary, 1), errInUse)
		_, err := r.store.Heal(2)
		require.ErrorIs(t, err, errInUse)
		r.refuses(primary, 1)
		closed = h
	})

	require.NoError(t, r.store.SetActivePrimary(primary, 1))
	staging, err := r.store.Stage()
	require.NoError(t, err)
	require.ErrorIs(t, closed.Append(r.model.with(1).frames[1:]), errClosed)
	require.ErrorIs(t, closed.Cut(cluster.Position{}), errClosed)
	require.ErrorIs(t, closed.Finish(), errClosed)
	require.ErrorIs(t, closed.Install(staging), errClosed)
	r.audit()
}

func TestTheHealerTakesOlderLeasesFramesButNoNewer(t *testing.T) {
	r := newRig(t)
	r.lease = 5
	adopted := r.model.with(1, 10).with(3).with(3, 10).with(5)
	r.heal(func(h *Healer) {
		require.ErrorIs(t, h.Append(adopted.with(6).frames[1:]), ErrOutOfOrder)
		r.change(adopted, func() error { return h.Append(adopted.frames[1:]) })
		require.NoError(t, h.Finish())
	})
	r.reopen()
	r.audit()
	require.Equal(t, cluster.LeaseID(5), r.store.State().Identity.Healed)
	require.Equal(t, []cluster.Position{adopted.at(1), adopted.at(3), adopted.at(5)}, r.store.State().History.Starts)
}

func TestARenewedStoreHasNeverHealed(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.store.Renew())
	r.mem.PowerCutLosingAll()
	r.open()
	identity := r.store.State().Identity
	require.NotEqual(t, r.id, identity.Store)
	require.Zero(t, identity.Healed)
	require.Empty(t, r.auditBytes())
}
