package storagemgr_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// The primary may have sent frames that its own disk lacks. To lead again in that lease would
// give their positions to other frames.
func TestAPrimaryWhoseCorePanickedWaitsForANewLease(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		r := start(t, storagetest.Config{Nodes: 1})
		r.fill(0, 5, 100)
		primary, replica := r.primary(0)
		lease, old := assignment(primary, 0).Lease, r.machine(primary, 0)

		// Or the ledger would raise the lease before the new core had started.
		ledger := r.barrier()
		r.onDisk.Store(new(func(_ cluster.NodeID, op vfs.Op) error {
			if op.Kind == vfs.OpWrite && strings.Contains(op.Path, "/ledger/") {
				ledger.wait()
			}
			return nil
		}))
		var panicked atomic.Bool
		r.onTransition.Store(new(func(_ cluster.NodeID, change storagemgr.Transition) {
			if !panicked.Swap(true) {
				panic("a broken invariant")
			}
			assert.False(t, change.To.Primary() && change.Lease == lease, "it is %v in the lease that it had led", change.To)
		}))
		replica.Go("expiry", func(context.Context) error { panic("a bug") })
		r.eventually(func() error { return unless(r.machine(primary, 0) != old, "it has not been opened again") })
		synctest.Wait()
		require.Equal(t, lease, assignment(primary, 0).Lease)

		ledger.lift()
		r.audit(0)
		require.Greater(t, assignment(primary, 0).Lease, lease)
	})
}

// A snapshot does not tell which frames it includes. So the appender must not be told, at the
// next frame of a later lease, that nothing was stored.
func TestAnAppendThatASnapshotOvertakesHasAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		tuning := small
		tuning.AppendTimeout = time.Hour
		r := start(t, storagetest.Config{Tuning: tuning})
		r.audit(0)
		deposed, others, _ := r.roles(0)
		_, replica := r.primary(0)
		deposed.Isolate()
		outcome := make(chan error, 2)
		require.NoError(t, replica.AppendAsync(storagemgr.Growing, nil, func(_ []byte, err error) { outcome <- err }))

		missed := statsOf(deposed, 0).Last.Index + 2
		for _, n := range others {
			r.eventually(func() error {
				r.fill(0, 10, 4000)
				extents := r.machine(n, 0).replica.Extents()
				return unless(extents[0].Last > missed+10, "%s still has %v", n.Name(), extents)
			})
		}
		require.Empty(t, outcome)

		r.Reconnect()
		r.await(deposed, 0, installed)
		r.audit(0)
		require.Len(t, outcome, 1)
		require.ErrorIs(t, <-outcome, storagemgr.ErrOutcomeUnknown)
	})
}
