package partition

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

func TestSoleReplicaWithDamageNamesTheWayOut(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.assign(func(a *cluster.Assignment) { a.Lease, a.Replicas = rigLease+1, a.Replicas[:1] })
	r.store.Holes = filestore.Holes{{First: 1, Last: 1}}
	r.step(DamageSeen{Frame: 1})
	require.Equal(t, "frame 1 is damaged (1 in all), and there is no other copy; see holdfast recover", r.Report().Waiting)
}

func TestCoreDoesNotLeadInALeaseThatItsProcessHasSpent(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.Core = New(Config{Node: "a", Spent: rigLease, Random: r.random})
	r.assign(func(*cluster.Assignment) {})
	require.Equal(t, cluster.Unknown, r.State())
	require.True(t, r.Report().Resigned)

	r.assign(func(a *cluster.Assignment) { a.Lease++ })
	require.Equal(t, cluster.PrimaryGathering, r.State())
}
