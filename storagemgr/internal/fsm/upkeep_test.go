package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestALogThatGrowsSlowlyIsCheckpointedAfterFewerBytes(t *testing.T) {
	r := rigIn(t, cluster.ReplicaHealed)
	frame := emptyFrame(rigLease, r.Last())
	r.tuning.CheckpointEvery = 4 * int64(len(frame))
	r.hear(Live{Next: 2, First: 1, Commit: 2, Frames: []filestore.Frame{frame}})
	require.Zero(t, r.counts.Checkpoints)

	r.wait(2 * r.tuning.Upkeep)
	require.Equal(t, uint64(1), r.counts.Checkpoints)
}
