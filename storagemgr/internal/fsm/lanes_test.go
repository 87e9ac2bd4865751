package fsm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestMarkIsSyncedOnTimeWhileACloseWaitsForAnotherLane(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	r.stalled = true
	r.hear(Live{Next: 2, First: 1, Commit: 2, Frames: []filestore.Frame{emptyFrame(rigLease, r.Last())}})
	r.step(Stop{})
	require.False(t, r.Finished())

	effects := r.Step(r.now+time.Second, Tick{})
	require.Contains(t, effects, Perform{Lane: DiskLane, Task: &SyncMark{}})
}

func TestAReadThatFindsNothingIsNotRepeatedWhileTheDiskLaneIsBusy(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.Step(r.now, Proposed{})
	write := r.lanes[DiskLane].task
	require.IsType(t, &Write{}, write)
	r.Step(r.now, Received{From: "c", Envelope: Envelope{Lease: rigLease, Message: Receipt{}}})
	require.IsType(t, &Read{}, r.lanes[ReadLane].task)

	r.Step(r.now, Done{Task: r.lanes[ReadLane].task})
	require.True(t, r.idle(ReadLane))
	r.perform(write)
	r.Step(r.now, Done{Task: write, Log: r.store})
	require.IsType(t, &Read{}, r.lanes[ReadLane].task)
}

func TestAReadThatFindsNothingAsksForTheStoresState(t *testing.T) {
	r := rigIn(t, cluster.PrimaryActive)
	r.Step(r.now, Received{From: "c", Envelope: Envelope{Lease: rigLease, Message: Receipt{}}})
	require.IsType(t, &Read{}, r.lanes[ReadLane].task)
	require.True(t, r.idle(DiskLane))

	r.Step(r.now, Done{Task: r.lanes[ReadLane].task})
	require.IsType(t, &Refresh{}, r.lanes[DiskLane].task)
}

func TestSegmentsAreDeletedAllAtOnceWhenRoomIsShort(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	r.allowance.Grant.Later = int64(r.tuning.Window)
	require.True(t, r.reclaimTask().(*Reclaim).Stepwise)

	r.upkeep.freeingUntil = time.Hour
	require.False(t, r.reclaimTask().(*Reclaim).Stepwise)

	r.upkeep.freeingUntil, r.allowance.Grant.Later = 0, 0
	require.False(t, r.reclaimTask().(*Reclaim).Stepwise)
}
