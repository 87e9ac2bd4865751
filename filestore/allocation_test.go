package filestore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func rigWithSegmentsOf(t *testing.T, size int64) *rig {
	r := blankRig(t, vfs.NewMem(1), 1)
	r.options.SegmentSize = size
	r.open()
	r.newLease()
	return r
}

func TestALogTakesDiskInStepsAndThenInWholeSegments(t *testing.T) {
	r := rigWithSegmentsOf(t, defaultSegmentSize)
	require.Less(t, r.mem.Used(), int64(100<<10))

	for _, step := range []struct{ frame, size int }{{100, 64 << 10}, {64 << 10, 1 << 20}, {1 << 20, 16 << 20}} {
		r.append(step.frame)
		r.reopen()
		require.Equal(t, Recovery{}, r.recovery)
		require.False(t, r.store.State().Identity.Torn)
		require.Equal(t, int64(step.size), r.store.Extents()[0].Bytes)
		require.InDelta(t, step.size, r.mem.Used(), 32<<10)
		r.newLease()
	}

	r.append(14 << 20)
	r.append(1<<20 - 1<<10)
	require.InDelta(t, 2*defaultSegmentSize, r.mem.Used(), 32<<10)
	r.audit()
}

func TestASegmentThatWasCutShortOfItsStepIsTorn(t *testing.T) {
	r := rigWithSegmentsOf(t, defaultSegmentSize)
	r.close()
	require.NoError(t, r.mem.CutShort(r.paths(".segment")[0], leastAllocation/2))
	r.open()
	require.True(t, r.store.State().Identity.Torn)
}
