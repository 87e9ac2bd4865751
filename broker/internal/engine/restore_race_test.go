package engine_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// lateDeletes is a ledger in which something happens just before each deletion.
type lateDeletes struct {
	*csl.Ledger
	before func()
}

func (l lateDeletes) ChangeQueue(ctx context.Context, change csl.QueueChange) (csl.Queue, error) {
	if change.Delete {
		l.before()
	}
	return l.Ledger.ChangeQueue(ctx, change)
}

func TestARestoreSparesAQueueThatAnotherHasJustOpened(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	ledger := w.primary().Ledger()
	first := catalog.New(catalog.Config{Ledger: ledger})
	saved := queue.NewSpec(queueconf.Settings{}, func() queue.GroupID { return 1 })
	begun, err := first.BeginRestore(w.ctx, "jobs", saved)
	require.NoError(t, err)

	second := catalog.New(catalog.Config{Ledger: lateDeletes{ledger, func() {
		_, err := first.FinishRestore(w.ctx, "jobs", begun.ID, func(*catalog.Listing) error { return nil })
		require.NoError(t, err)
	}}})
	_, err = second.BeginRestore(w.ctx, "jobs", saved)
	require.ErrorIs(t, err, refusal.QueueExists)
	require.Equal(t, begun.ID, second.Last().Get("jobs").ID)
}
