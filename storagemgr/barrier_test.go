package storagemgr_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func TestBarriersPassOnThePrimaryAloneAndWriteNothing(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		bubble.Test(t, func(t *testing.T) {
			r := start(t, storagetest.Config{Nodes: nodes})
			r.fill(0, 3, 100)
			node, primary := r.primary(0)
			last := statsOf(node, 0).Last
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() {
					for range 10 {
						assert.NoError(t, primary.Barrier(t.Context()))
					}
				})
			}
			callers.Wait()
			synctest.Wait()
			require.Equal(t, last, statsOf(node, 0).Last)

			_, replicas, _ := r.roles(0)
			for _, n := range replicas {
				replica, _ := n.Manager().Replica(0)
				require.ErrorIs(t, replica.Barrier(t.Context()), storagemgr.ErrNotPrimary)
			}
		})
	}
}

func TestAReplacedPrimaryThatDoesNotKnowItPassesNoBarrier(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		r := start(t, storagetest.Config{})
		old, replica := r.primary(0)
		_, others, _ := r.roles(0)
		lease := assignment(old, 0).Lease
		old.Isolate()
		r.eventually(func() error {
			return unless(assignment(others[0], 0).Lease > lease, "the primary has not been replaced")
		})
		require.Equal(t, lease, assignment(old, 0).Lease)

		brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, replica.Barrier(brief), context.DeadlineExceeded, "it should still take itself for the primary")
		require.ErrorIs(t, replica.Barrier(t.Context()), storagemgr.ErrNotPrimary)
		_, err := replica.Append(t.Context(), storagemgr.Growing, []byte("late"))
		require.ErrorIs(t, err, storagemgr.ErrNotPrimary)

		r.Reconnect()
		r.audit(0)
	})
}
