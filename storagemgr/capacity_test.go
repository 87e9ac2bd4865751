package storagemgr_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// A tally that is given records of largeRecord keeps 20 MiB, which fits once on a disk of smallDisk.
const (
	largeRecord = 512 << 10
	smallDisk   = 32 << 20
)

// shrinkDisks restarts every node, so that none remembers the size that the disks had.
func (r *rig) shrinkDisks(nodes ...*storagetest.Node) {
	r.t.Helper()
	for _, n := range r.Nodes() {
		require.NoError(r.t, n.PowerCut())
	}
	for _, n := range nodes {
		n.Disk().SetCapacity(smallDisk)
	}
	for _, n := range r.Nodes() {
		require.NoError(r.t, n.Start())
	}
	r.awaitAvailable(r.Nodes()...)
}

func TestNodeWithMorePartitionsIsNotOutgrown(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 5, Partitions: 2, Tuning: small})
	r.shrinkDisks(r.Nodes()...)
	shared := r.Nodes()[slices.IndexFunc(r.Nodes(), func(n *storagetest.Node) bool { return len(n.Manager().Stats()) == 2 })]

	r.fill(0, keep, largeRecord)
	taken := 0
	r.eventually(func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := r.tryAppend(ctx, 1, largeRecord)
		if err == nil {
			taken++
		}
		return unless(errors.Is(err, storagemgr.ErrNoRoom) || taken == keep, "after %d appends: %v", taken, err)
	})
	require.Less(t, taken, keep/2, "the two partitions have outgrown %s", shared.Name())

	// The node has kept up, so the partition can lose another and still free its space.
	primary, replicas, _ := r.roles(1)
	others := slices.DeleteFunc(append(replicas, primary), func(n *storagetest.Node) bool { return n == shared })
	require.NoError(t, others[0].PowerCut())
	for range keep {
		r.eventually(func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, replica, err := r.Primary(ctx, 1)
			if err == nil {
				_, err = replica.Append(ctx, storagemgr.Upkeep, []byte("small"))
			}
			return err
		})
	}
	r.fill(1, 1, largeRecord)
}

func TestOneSmallDiskStopsNoAppends(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Partitions: 2, Tuning: small})
	r.shrinkDisks(r.Nodes()[2])
	r.fill(0, keep, largeRecord)
	r.fill(1, keep, largeRecord)
	r.eventually(func() error {
		problems := r.Nodes()[2].Manager().Degraded()
		return unless(strings.Contains(strings.Join(problems, "; "), "down to its reserve"), "it says %q", problems)
	})
}
