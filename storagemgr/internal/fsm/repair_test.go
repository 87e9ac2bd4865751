package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestARepairThatEndsAfterItsReplicaHasFailedIsCounted(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	r.repair.inbox = []filestore.Frame{emptyFrame(rigLease, cluster.Position{})}
	r.Step(r.now, Tick{})
	repair := r.lanes[DiskLane].task
	require.IsType(t, &Repair{}, repair)

	r.Step(r.now, Fault{Err: errRig})
	r.step(Done{Task: repair, Log: r.store})
	require.Equal(t, uint64(1), r.counts.RepairedFrames)
}
