package engine_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func TestOnlyTheTruePrimarySaysThatThereIsNoRoom(t *testing.T) {
	// A replica may give up what it has preallocated when the primary moves. That must not make room.
	w := start(t, storagemgr.Tuning{Patience: 2 * time.Second, SegmentSize: 256 << 10})
	u := w.create("q", queueconf.Settings{})
	for _, n := range w.nodes {
		n.Disk().SetCapacity(n.Disk().Used())
	}
	// The primaries may move as the disks are found full, one by one.
	require.Eventually(t, func() bool {
		u.primary, u.queue = w.primary().run.Load().front.find("q")
		return u.queue != nil && !slices.ContainsFunc(w.cluster.Nodes(), hasRoom) &&
			errors.Is(await(w, u.startPut(engine.Put{})).err, refusal.NoRoom)
	}, patience, time.Millisecond)

	w.primary().Isolate()
	require.ErrorIs(t, await(w, u.startPut(engine.Put{})).err, refusal.NotPrimary)
}

func hasRoom(n *storagetest.Node) bool {
	return !slices.Contains(n.Manager().Degraded(), "the disk is down to its reserve")
}

func TestAReplacedPrimaryAnswersNothingFromItsOldState(t *testing.T) {
	w := start(t, storagemgr.Tuning{Patience: 2 * time.Second})
	stale := w.create("q", queueconf.Settings{})
	stale.put("a")
	old := w.primary()
	old.Isolate()

	// These come while it still takes itself for the primary.
	delivery := stale.startFetch(1, 0, nil)
	nothing := stale.startFetch(1, 0, nil)
	var requests engine.Requests
	noGroup := &sink{answer: make(chan fetched, 1)}
	requests.Fetch(engine.Group{Queue: stale.queue, Name: "later"}, queue.Fetch{Batch: 1, Sink: noGroup})
	stale.primary.Submit(&requests)
	_, err := old.engine().Local().Call(w.ctx, stale.primary.Lease(), engine.Call{Op: engine.OpInfo, Queue: stale.queue.ID})

	require.ErrorIs(t, err, refusal.NotPrimary)
	for _, answer := range []<-chan fetched{delivery, nothing, noGroup.answer} {
		require.ErrorIs(t, await(w, answer).err, refusal.NotPrimary)
	}
}

// Otherwise the log would show it in flight, and nobody would have it for a whole ack_wait.
func TestADeliveryWhoseRecordIsCommittedAfterTheRoleHasEndedIsSent(t *testing.T) {
	for name, policy := range map[string]queueconf.Policy{"uncounted": {}, "counted": {MaxDeliveries: new(3)}} {
		t.Run(name, func(t *testing.T) {
			w := start(t, storagemgr.Tuning{Patience: time.Second, AppendTimeout: patience})
			u := w.create("q", queueconf.Settings{Policy: policy})
			u.primary.SetDrainPatience(patience)
			u.put("a")
			front := w.primary().run.Load().front
			for _, n := range w.nodes {
				n.Isolate()
			}
			delivery := u.startFetch(1, 0, nil)
			require.Eventually(t, func() bool {
				primary, _ := front.find("q")
				return primary == nil
			}, patience, time.Millisecond)

			w.cluster.Reconnect()
			got := await(w, delivery).bodies
			if got == nil { // the next primary may have left the record out
				require.Eventually(t, func() bool {
					info, err := w.other().engine().Info(w.ctx, "q")
					return err == nil && info.Groups[0].Ready == 1
				}, 5*time.Second, 10*time.Millisecond)
				return
			}
			require.Equal(t, []string{"a"}, got)
		})
	}
}
