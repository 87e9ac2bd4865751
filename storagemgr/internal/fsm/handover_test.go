package fsm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
)

func TestHandOverCalledOffBeforeTheMachineHeardOfIt(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.stalled = true
	r.wait(time.Second) // the apply lane is now busy with upkeep
	r.assign(func(a *cluster.Assignment) { a.Successor = "b" })
	r.step(Flushed{})
	require.Equal(t, Advisory{Serial: 2, Status: advisories.Passive}, r.advised())

	r.assign(func(a *cluster.Assignment) { a.Successor = "" })
	r.stalled = false
	r.step(Tick{})
	require.Equal(t, Advisory{Serial: 3, Status: advisories.Active}, r.advised())
}

// The state machine is promised that every earlier record has been applied.
func TestPassivePrimaryWithFramesInDoubtDoesNotResume(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.step(Proposed{})
	r.assign(func(a *cluster.Assignment) { a.Successor = "b" })
	r.wait(time.Second)
	r.assign(func(a *cluster.Assignment) { a.Successor = "" })
	require.Equal(t, cluster.PrimaryPassive, r.State())
}

func TestPrimaryThatHearsFromAMajorityAgainTakesItsRoleOnlyWithNoFrameInDoubt(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.step(Proposed{})
	r.wait(4 * time.Second)
	require.False(t, r.Accepting())

	r.hear(Receipt{Synced: 1, Received: 1})
	require.False(t, r.role.Active)
	require.False(t, r.Report().CaughtUp)
	require.Equal(t, "waiting for frame 2 to be committed and applied", r.Report().Waiting)

	r.hear(Receipt{Synced: 2, Received: 2})
	require.True(t, r.Accepting())
	require.True(t, r.Report().CaughtUp)
}
