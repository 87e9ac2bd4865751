package storagemgr_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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
