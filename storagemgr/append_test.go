package storagemgr_test

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func TestAppendsAreAppliedInTheOrderTakenAndCopied(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{})
	primary, replica := r.primary(0)

	const count = 5000
	replies, record, want := make(chan uint64, count), make([]byte, 300), uint32(0)
	for i := range count {
		binary.LittleEndian.PutUint32(record, uint32(i))
		want = crc32.Update(want, crc32.IEEETable, record)
		require.NoError(t, replica.AppendAsync(storagemgr.Class(i%2), record, func(reply []byte, err error) {
			assert.NoError(t, err)
			replies <- binary.LittleEndian.Uint64(reply)
		}))
	}
	for i := range uint64(count) {
		require.Equal(t, i+1, <-replies)
	}
	require.Equal(t, want, r.machine(primary, 0).current().Sum)
	require.Less(t, statsOf(primary, 0).Last.Index, cluster.Index(count), "no two appends shared a frame")
	r.audit(0)
}

func TestAppendsThatCannotBeTakenAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{})
	primary, replicas, _ := r.roles(0)
	leader, follower := r.machine(primary, 0).replica, r.machine(replicas[0], 0).replica
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	require.ErrorIs(t, follower.AppendAsync(storagemgr.Growing, nil, nil), storagemgr.ErrNotPrimary)
	require.ErrorIs(t, leader.AppendAsync(storagemgr.Growing, make([]byte, storagemgr.MaxRecord+1), nil), storagemgr.ErrTooLarge)
	require.ErrorContains(t, leader.AppendAsync(7, nil, nil), "no such class")
	_, err := leader.Append(ended, storagemgr.Growing, nil)
	require.Equal(t, context.Canceled, err)

	r.fill(0, 1, 10)
	require.Equal(t, uint64(1), r.machine(primary, 0).current().Count)

	require.NoError(t, primary.Stop(t.Context()))
	require.ErrorIs(t, leader.AppendAsync(storagemgr.Growing, nil, nil), storagemgr.ErrNotPrimary)
	require.ErrorIs(t, leader.Read([]storagemgr.Address{{Frame: 1}}, nil), storagemgr.ErrClosed)
}

func TestAPrimaryWithNoMajorityHoldsABoundedAmount(t *testing.T) {
	t.Parallel()
	const limit, size = 1 << 20, 10 << 10
	r := start(t, storagetest.Config{Tuning: storagemgr.Tuning{InFlight: limit, AppendTimeout: 200 * time.Millisecond, Patience: patience}})
	primary, replicas, _ := r.roles(0)
	replica := r.machine(primary, 0).replica
	for _, n := range replicas {
		require.NoError(t, n.PowerCut())
	}

	outcomes, taken := make(chan error, limit/size), 0
	for replica.AppendAsync(storagemgr.Growing, make([]byte, size), func(_ []byte, err error) { outcomes <- err }) == nil {
		taken++
	}
	require.InDelta(t, limit/size, taken, 1)
	for range taken {
		require.ErrorIs(t, <-outcomes, storagemgr.ErrOutcomeUnknown)
	}
	require.ErrorIs(t, replica.AppendAsync(storagemgr.Growing, make([]byte, size), nil), storagemgr.ErrBusy, "the timeouts made room")

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := replica.Append(ctx, storagemgr.Upkeep, []byte("has room of its own")); !errors.Is(err, context.DeadlineExceeded) {
		require.ErrorIs(t, err, storagemgr.ErrOutcomeUnknown)
	}

	r.awaitAvailable(replicas...)
	r.audit(0)
	r.await(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.InFlightBytes == 0 })
	require.Empty(t, outcomes, "an appender was told twice")
}

func TestADeposedPrimaryTellsItsAppendersThatNothingWasStored(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Tuning: storagemgr.Tuning{AppendTimeout: patience}})
	deposed, replicas, _ := r.roles(0)
	deposed.Isolate()
	outcome := make(chan error, 1)
	require.NoError(t, r.machine(deposed, 0).replica.AppendAsync(storagemgr.Growing, nil, func(_ []byte, err error) { outcome <- err }))

	r.eventually(func() error { return unless(assignment(replicas[0], 0).Primary != deposed.Name(), "it is still named") })
	r.eventually(func() error { return unless(deposed.Manager().Available() != nil, "it is available while cut off") })
	r.fill(0, 3, 10)
	require.NoError(t, replicas[0].Manager().Available(), "a failover withdrew availability")
	r.Reconnect()
	require.ErrorIs(t, <-outcome, storagemgr.ErrNotPrimary)
	r.audit(0)
	require.Equal(t, uint64(4), r.machine(deposed, 0).current().Count)
}

func TestOpenNamesWhatIsWrongWithItsConfig(t *testing.T) {
	_, err := storagemgr.Open(storagemgr.Config{})
	require.ErrorContains(t, err, "Dir")
	_, err = storagemgr.Open(storagemgr.Config{Dir: t.TempDir()})
	require.ErrorContains(t, err, "Ledger")
}
