package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestAnEmptiedReplicaIsNotIntact(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	r.store.Emptied = cluster.Position{Lease: rigLease, Index: 9}
	r.step(Fault{Err: errRig})
	r.wait(r.tuning.Backoff)
	r.step(Fault{Err: errRig})
	require.False(t, r.Intact())
}

func TestAFailedOpeningLeavesAReplicaIntactOnlyIfItFoundNothingWrong(t *testing.T) {
	for name, c := range map[string]struct {
		found  filestore.Recovery
		intact bool
	}{
		"nothing": {intact: true},
		"loss":    {found: filestore.Recovery{Renewed: true}},
		"damage":  {found: filestore.Recovery{Damage: []filestore.Damage{{Frame: 1}}}},
	} {
		r := rigIn(t, cluster.Failed)
		r.store.Identity.Healed = rigLease
		r.wait(r.tuning.Backoff)
		r.step(Fault{Err: errRig})
		require.True(t, r.Intact(), name)

		// A later opening that fails at once changes nothing.
		for _, found := range []filestore.Recovery{c.found, {}} {
			r.now += r.tuning.Backoff << maxDoublings
			var open *Open
			for _, effect := range r.Step(r.now, Tick{}) {
				if perform, ok := effect.(Perform); ok {
					open = perform.Task.(*Open)
				}
			}
			open.Recovery = found
			r.step(Done{Task: open, Err: errRig})
			require.Equal(t, c.intact, r.Intact(), name)
		}
		r.wait(r.tuning.Backoff << maxDoublings)
		require.True(t, r.Intact(), name)
	}
}
