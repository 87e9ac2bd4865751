package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Frame 2 was committed with this replica's receipt, and then cut off its log.
func TestTornReplicaDoesNotCatchUpByALateMessageWithAnOldCommit(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	start := emptyFrame(rigLease, cluster.Position{})
	r.store.Identity.Torn = true
	r.step(Fault{Err: errRig})
	r.wait(r.tuning.Backoff)
	r.hear(Plan{History: historyOf(start), First: 1, Commit: 2})
	r.hear(Advisory{Serial: 1, Status: advisories.Active})
	require.Equal(t, cluster.ReplicaHealed, r.State())

	r.hear(Live{Next: 2, First: 1, Commit: 1})
	require.True(t, r.store.Identity.Torn)

	r.hear(Live{Next: 2, First: 1, Commit: 2, Frames: []filestore.Frame{emptyFrame(rigLease, start.Position())}})
	require.False(t, r.store.Identity.Torn)
}
