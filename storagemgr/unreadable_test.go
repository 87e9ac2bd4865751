package storagemgr_test

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// keepsAll makes several segments, and no checkpoint that would let them go.
var keepsAll = storagemgr.Tuning{SegmentSize: small.SegmentSize, Upkeep: small.Upkeep}

func firstSegment(t *testing.T, n *storagetest.Node) string {
	for _, file := range n.Disk().Files() {
		if strings.HasSuffix(file.Path, ".segment") {
			return file.Path
		}
	}
	require.FailNow(t, "no segment")
	return ""
}

func TestAnUnreadableSectorIsRepairedFromAPeerAndFailsNothing(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		r := start(t, storagetest.Config{Tuning: keepsAll})
		r.fill(0, 5, 4000)
		primary, _ := r.primary(0)
		lease, segment := assignment(primary, 0).Lease, firstSegment(t, primary)
		require.NoError(t, primary.Disk().MakeUnreadableForGood(segment, 4096, 4096))

		r.await(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.RepairedFrames > 0 && s.Holes == 0 })
		_, err := vfs.ReadFile(primary.Disk(), segment, keepsAll.SegmentSize)
		require.NoError(t, err)
		r.audit(0)
		require.Equal(t, lease, assignment(primary, 0).Lease)
	})
}

func TestALoneReplicaGetsItsFramesBackWhenTheyCanBeReadAgain(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		r := start(t, storagetest.Config{Nodes: 1, Tuning: keepsAll})
		r.fill(0, 5, 4000)
		n, _ := r.primary(0)
		segment := firstSegment(t, n)
		var mended atomic.Bool
		r.onDisk.Store(new(func(_ cluster.NodeID, op vfs.Op) error {
			if op.Kind == vfs.OpRead && op.Path == segment && !mended.Load() {
				return syscall.EIO
			}
			return nil
		}))
		r.await(n, 0, func(s storagemgr.ReplicaStats) bool { return s.Holes > 0 })
		mended.Store(true)
		r.await(n, 0, func(s storagemgr.ReplicaStats) bool { return s.Holes == 0 })
		r.audit(0)
	})
}
