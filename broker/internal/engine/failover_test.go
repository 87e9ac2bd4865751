package engine_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestPutsConfirmsAndDeathsSurviveTheLossOfThePrimary(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("done", "poison", "in flight", "untouched")
	first := await(w, u.startPut(engine.Put{ID: []byte("once"), Body: []byte("identified")}))
	sent := u.fetch(3)
	require.NoError(t, u.say(queue.ActionAck, sent, 0))
	require.NoError(t, u.say(queue.ActionTerm, sent, 1))

	require.NoError(t, w.primary().PowerCut())
	u = w.use("jobs")
	again := await(w, u.startPut(engine.Put{ID: []byte("once")}))
	require.Equal(t, putResult{Stored: engine.Stored{Seq: first.Seq, Duplicate: true}}, again)
	require.Equal(t, []string{"untouched", "identified"}, u.fetch(10).bodies, "what is in flight stays with its consumer")
	require.Equal(t, []string{"poison"}, w.peek(w.other(), "jobs", queue.Filter{Group: names.DefaultGroup, Dead: true}))

	require.NoError(t, u.say(queue.ActionNak, sent, 2), "the old primary's delivery can be answered")
	redelivered := u.fetch(10)
	require.Equal(t, []string{"in flight"}, redelivered.bodies)
	require.Equal(t, uint32(2), redelivered.deliveries[0].Count)
	require.ErrorIs(t, u.say(queue.ActionNak, sent, 2), refusal.Superseded)
}

func TestABatchThatIsRepeatedToTheNextPrimaryIsStoredOnce(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Limits: queueconf.Limits{MaxMessages: new(int64(2))}})
	batch, puts := queue.PutBatch{Producer: queue.ProducerID{1}}, []engine.Put{{Body: []byte("a")}, {Body: []byte("b")}, {Body: []byte("c")}}
	runs := []queue.Run{{Seq: 1, Count: 2}, {Count: 1, Outcome: queue.Full}}
	require.Equal(t, engine.StoredBatch{Runs: runs}, u.putBatch(batch, puts...))

	require.NoError(t, w.primary().PowerCut())
	require.Equal(t, engine.StoredBatch{Runs: runs, Repeated: true}, w.use("jobs").putBatch(batch, puts...))
	require.Equal(t, []string{"a", "b"}, w.peek(w.other(), "jobs", queue.Filter{}))
}

func TestAcksThatHaveGatheredAreStoredBeforeAHandOver(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.putBatch(queue.PutBatch{Producer: queue.ProducerID{1}}, make([]engine.Put, 200)...)
	sent := u.fetch(200)
	var requests engine.Requests
	for _, d := range sent.deliveries[:100] {
		requests.Confirm(sent.group, queue.Confirm{Action: queue.ActionAck, Seq: d.Seq, Attempt: d.Attempt}, nil)
	}
	u.primary.Submit(&requests)
	old := w.primary()
	w.transfer()
	require.Eventually(t, func() bool { return w.primary() != old }, patience, time.Millisecond)
	require.Len(t, w.peek(w.other(), "jobs", queue.Filter{}), 100)
}

func TestAPrimaryThatHandsOverSendsItsUsersElsewhere(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	old := w.create("jobs", queueconf.Settings{})
	waiting := old.startFetch(1, time.Hour, nil)

	require.NoError(t, w.primary().Stop(w.ctx))
	require.ErrorIs(t, await(w, waiting).err, refusal.NotPrimary)
	require.ErrorIs(t, await(w, old.startPut(engine.Put{})).err, refusal.NotPrimary)
	require.ErrorIs(t, await(w, old.startFetch(1, 0, nil)).err, refusal.NotPrimary)

	next := w.use("jobs")
	waiting = next.startFetch(1, time.Hour, nil)
	next.put("a")
	require.Equal(t, []string{"a"}, await(w, waiting).bodies)
}

func TestAPutToAPrimaryThatIsCutOffGetsItsTrueResult(t *testing.T) {
	w := start(t, storagemgr.Tuning{AppendTimeout: patience})
	u := w.create("jobs", queueconf.Settings{})
	old := w.primary()
	old.Isolate()
	lost := u.startPut(engine.Put{Body: []byte("lost")})
	require.Eventually(t, func() bool { return w.primary() != old }, patience, time.Millisecond)
	w.use("jobs").put("kept")

	w.cluster.Reconnect()
	require.ErrorIs(t, await(w, lost).err, refusal.NotPrimary)
	require.Equal(t, []string{"kept"}, w.peek(old, "jobs", queue.Filter{}))
}

func TestAPrimaryThatIsCutOffTakesNoConfirmAndMakesNoCountedDelivery(t *testing.T) {
	w := start(t, storagemgr.Tuning{AppendTimeout: patience})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{MaxDeliveries: new(1)}})
	u.put("sent", "unsent")
	sent := u.fetch(1)
	old := w.primary()
	old.Isolate()
	confirmed, unsent := u.startSay(queue.ActionAck, sent, 0), u.startFetch(1, 0, nil)
	require.Eventually(t, func() bool { return w.primary() != old }, patience, time.Millisecond)
	require.Equal(t, []string{"unsent"}, w.use("jobs").fetch(2).bodies)

	w.cluster.Reconnect()
	require.ErrorIs(t, await(w, confirmed), refusal.NotPrimary)
	require.ErrorIs(t, await(w, unsent).err, refusal.NotPrimary)
}

func TestACallFromAnyNodeFollowsThePrimaryThroughAFailover(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("jobs", queueconf.Settings{}).put("a", "b")
	old, caller := w.primary(), w.other()
	info, err := caller.engine().Info(w.ctx, "jobs")
	require.NoError(t, err)
	require.Equal(t, []any{old.Name(), uint64(2)}, []any{info.Primary, info.Groups[0].Ready})

	// The ledger still names the dead node. A purge is not repeatable, and must not be sent to it.
	require.NoError(t, old.PowerCut())
	purged, err := caller.engine().Purge(w.ctx, "jobs")
	require.NoError(t, err)
	require.Equal(t, uint64(2), purged)
}

func TestACallLeavesThisNodesOwnPrimaryWhenItsDiskHangs(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("jobs", queueconf.Settings{}).put("a")
	old := w.primary()
	reached, _ := w.stallRead(old)
	read := make(chan engine.Messages, 1)
	go func() {
		messages, err := old.engine().Read(w.ctx, "jobs", queue.Filter{Limit: 1}, 100)
		if !errors.Is(err, refusal.Unavailable) { // a slow hand-over may outlast the call's patience
			assert.NoError(t, err)
			assert.Len(t, messages.List, 1)
		}
		read <- messages
	}()
	await(w, reached)
	w.transfer()
	await(w, read)
}

func TestCallsThatAHungDiskHoldsAreBounded(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("a")
	e := w.primary().engine()
	contents, err := e.OpenBackup(w.ctx, 0)
	require.NoError(t, err)
	_, release := w.stallRead(w.primary())
	ended, cancel := context.WithCancel(w.ctx)
	cancel()
	call := engine.Call{Op: engine.OpBackupRead, Session: contents.Session, MaxBytes: 1 << 20}
	for held := 0; !errors.Is(err, refusal.Busy); held++ {
		require.LessOrEqual(t, held, engine.MaxCalls)
		_, err = e.Local().Call(ended, u.primary.Lease(), call)
	}
	release()
	require.Eventually(t, func() bool {
		_, err := e.Info(w.ctx, "jobs")
		return err == nil
	}, patience, time.Millisecond)
}

func TestAPurgeThatMayHaveHappenedIsNotRepeated(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("jobs", queueconf.Settings{}).put("a")
	old, caller := w.primary(), w.other()
	for _, n := range w.nodes {
		require.Eventually(t, func() bool { return n.Manager().Available() == nil }, patience, time.Millisecond)
	}
	// With no majority, the purge is appended and cannot be committed.
	syncing, blocked := wake.New(), make(chan struct{})
	w.onDisk.Store(new(func(name cluster.NodeID, op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".segment") {
			// A replica may still be syncing the put, but the primary is not.
			if name == old.Name() {
				syncing.Raise()
			}
			<-blocked
		}
		return nil
	}))
	outcome := make(chan error, 1)
	go func() {
		_, err := caller.engine().Purge(w.ctx, "jobs")
		outcome <- err
	}()
	await(w, syncing)
	old.Isolate()
	close(blocked)
	require.ErrorIs(t, await(w, outcome), refusal.OutcomeUnknown)
}

func TestQueuesAndMessagesComeBackFromCheckpointsAfterAPowerCutOfEveryNode(t *testing.T) {
	w := start(t, storagemgr.Tuning{SegmentSize: 16 << 10, CheckpointEvery: 4 << 10, Upkeep: 10 * time.Millisecond})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{MaxUnconfirmed: new(7)}})
	var want []string
	for i := range 40 {
		want = append(want, strings.Repeat(strconv.Itoa(i), 300))
	}
	u.put(want...)
	for _, n := range w.nodes {
		require.Eventually(t, func() bool { return n.stats().Checkpoints > 0 }, patience, time.Millisecond)
	}
	for _, n := range w.nodes {
		require.NoError(t, n.PowerCut())
	}
	for _, n := range w.nodes {
		w.restart(n)
	}
	require.Equal(t, want, w.peek(w.other(), "jobs", queue.Filter{}))
	require.Equal(t, want[:7], w.use("jobs").fetch(100).bodies)
}

func TestAPanicInAFrontEndFailsOnlyItsReplica(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("a")
	old := w.primary()
	u.primary.Go(func(context.Context) { panic("a front end's bug") })
	require.Eventually(t, func() bool { return old.stats().Faults > 0 }, patience, time.Millisecond)
	require.Equal(t, []string{"a"}, w.peek(old, "jobs", queue.Filter{}))
}
