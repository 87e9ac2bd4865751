package storagemgr_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func TestNoManagerIsAvailableUntilThePrimaryIsActive(t *testing.T) {
	t.Parallel()
	// The fourth node has no replica, so only the primary's advisory can tell it.
	r := start(t, storagetest.Config{Nodes: 4, Tuning: storagemgr.Tuning{Patience: patience, Watchdog: patience}})
	r.fill(0, 5, 100)
	require.NoError(t, r.Close())

	// A primary is not active until it has applied its log.
	cure := faults["its state machine stalls"](r, func(replicaID) bool { return true })
	for _, n := range r.Nodes() {
		require.NoError(t, n.Start())
	}
	for _, n := range r.Nodes() {
		r.eventually(func() error {
			why := n.Manager().Available()
			require.Error(t, why, "%s is available while the primary is not active", n.Name())
			text := why.Error()
			return unless(strings.Contains(text, "is not active") && !strings.Contains(text, "ledger"), "%s waits for more: %v", n.Name(), why)
		})
	}

	cure()
	for _, n := range r.Nodes() {
		r.eventually(n.Manager().Available)
		require.NoError(t, r.tryAppend(t.Context(), 0, 100))
	}
	r.audit(0)
}

func TestAStartingNodeWaitsForItsProbeOfEachCurrentLease(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	// While refusing is set, the probes of partition 1 fail.
	var refusing bool
	var calls int
	passed := map[cluster.PartitionID]cluster.LeaseID{}
	locked := func(f func()) {
		mu.Lock()
		defer mu.Unlock()
		f()
	}
	r := start(t, storagetest.Config{Nodes: 4, Partitions: 2, Probe: func(ctx context.Context, _ cluster.NodeID, a cluster.Assignment) (err error) {
		_, limited := ctx.Deadline()
		assert.True(t, limited)
		locked(func() {
			calls++
			if refusing && a.Partition == 1 {
				err = errors.New("nobody listens")
			} else if refusing {
				passed[a.Partition] = a.Lease
			}
		})
		return err
	}})
	_, replicas, spares := r.roles(0)
	starting := spares[0]
	awaitProbed := func() {
		r.eventually(func() (err error) {
			a := assignment(starting, 0)
			locked(func() { err = unless(a.Lease != 0 && passed[0] == a.Lease, "lease %d has not been probed", a.Lease) })
			return err
		})
	}
	require.NoError(t, starting.Stop(t.Context()))
	locked(func() { refusing = true })
	require.NoError(t, starting.Start())
	awaitProbed()
	r.eventually(func() error {
		why := starting.Manager().Available()
		require.Error(t, why)
		want := fmt.Sprintf("partition 1: its primary, %s, has not been reached the way clients reach it (nobody listens)", assignment(starting, 1).Primary)
		return unless(why.Error() == want, "it waits for: %v", why)
	})

	// A success in an earlier lease does not count.
	r.transfer(0, replicas[0])
	r.eventually(func() error { return unless(assignment(starting, 0).Primary == replicas[0].Name(), "it has not heard") })
	awaitProbed()
	locked(func() { refusing = false })
	r.eventually(starting.Manager().Available)

	// Once available, a node probes no more.
	locked(func() { calls = 0 })
	r.transfer(0, replicas[1])
	r.eventually(func() error {
		heard, degraded := assignment(starting, 0).Primary == replicas[1].Name(), starting.Manager().Degraded()
		return unless(heard && len(degraded) == 0, "it is degraded: %q", degraded)
	})
	locked(func() { assert.Zero(t, calls) })
}

func TestProbesAreBoundedAndEndWithTheNode(t *testing.T) {
	t.Parallel()
	var running atomic.Int64
	c, err := storagetest.Start(storagetest.Config{
		Nodes: 1, Partitions: 20, NewMachine: newRig(t).newTally,
		Probe: func(ctx context.Context, _ cluster.NodeID, _ cluster.Assignment) error {
			assert.LessOrEqual(t, running.Add(1), int64(16))
			defer running.Add(-1)
			<-ctx.Done()
			return ctx.Err()
		},
	})
	require.NoError(t, err)
	newRig(t).eventually(func() error {
		why := c.Nodes()[0].Manager().Available()
		require.Error(t, why)
		return unless(running.Load() == 16 && strings.Count(why.Error(), "has not been reached") == 20, "it waits for: %v", why)
	})
	require.NoError(t, c.Close())
	require.Zero(t, running.Load())
}
