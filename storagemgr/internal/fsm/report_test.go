package fsm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestWaitingReplicaSaysForWhom(t *testing.T) {
	for state, want := range map[cluster.State]string{
		cluster.Unknown:            "waiting for the ledger to register its store",
		cluster.PrimaryGathering:   "waiting for b, c to say where its log ends",
		cluster.PrimaryCatchingUp:  "waiting for a good copy of frame 1, and for c to answer",
		cluster.PrimaryReplicating: "waiting for b, c to heal",
		cluster.PrimaryActive:      "",
		cluster.ReplicaHealing:     "waiting for the primary, b, to start lease 5",
		cluster.ReplicaHealed:      "",
		cluster.Failed:             "failed: a fault",
	} {
		require.Equal(t, want, rigIn(t, state).Report().Waiting, state)
	}
}

func TestPrimaryWithNoMajorityIsStalled(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	require.False(t, r.Report().Stalled)
	r.wait(4 * time.Second)
	require.True(t, r.Report().Stalled)
	require.Equal(t, "no majority: waiting for b, c", r.Report().Waiting)
}

func TestSoleReplicaWithDamagePointsToRecover(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.assign(func(a *cluster.Assignment) { a.Lease, a.Replicas = rigLease+1, a.Replicas[:1] })
	r.store.Holes = filestore.Holes{{First: 1, Last: 1}}
	r.step(DamageSeen{Frame: 1})
	require.Equal(t, "frame 1 is damaged (1 in all), and there is no other copy; see holdfast recover", r.Report().Waiting)
}

func TestCoreDoesNotLeadInALeaseThatItsProcessHasLedIn(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.Core = New(Config{Node: "a", LastLed: rigLease, Random: r.random})
	r.assign(func(*cluster.Assignment) {})
	require.Equal(t, cluster.Unknown, r.State())
	require.True(t, r.Report().Resigned)

	r.assign(func(a *cluster.Assignment) { a.Lease++ })
	require.Equal(t, cluster.PrimaryGathering, r.State())
}

func TestPrimaryIsNotStalledWhileTheReplicaThatItNeedsCopiesItsBacklog(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	const committed = 20
	for r.Last().Index < committed {
		r.step(Proposed{})
		r.hear(Receipt{Synced: r.Last().Index, Received: r.Last().Index})
	}
	r.step(Proposed{})

	// From here on b is silent, and c has a long way to go.
	fromC := func(synced cluster.Index) {
		r.wait(time.Second)
		r.step(Received{From: "c", Envelope: Envelope{Lease: rigLease, Message: Receipt{Synced: synced, Received: synced}}})
	}
	for synced := range cluster.Index(10) {
		fromC(synced + 1)
		require.False(t, r.Report().Stalled, "with c at frame %d", synced+1)
	}
	for range 4 {
		fromC(10)
	}
	require.True(t, r.Report().Stalled, "c has stopped")
}
