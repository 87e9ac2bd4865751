package engine_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// largeBacklog is three strides of any job.
const largeBacklog = 17 * 4096

func (w *world) createLarge(name string) user {
	u := w.create(name, queueconf.Settings{Policy: queueconf.Policy{MaxUnconfirmed: new(largeBacklog)}})
	puts := make([]engine.Put, 4096)
	for first := uint64(0); first < largeBacklog; first += uint64(len(puts)) {
		u.putBatch(queue.PutBatch{First: first}, puts...)
	}
	return u
}

func (u user) killAll() {
	f, done := u.fetch(largeBacklog), make(chan error, 1)
	require.Len(u.t, f.deliveries, largeBacklog)
	var confirms []queue.Confirm
	for _, d := range f.deliveries {
		confirms = append(confirms, queue.Confirm{Action: queue.ActionTerm, Seq: d.Seq, Attempt: d.Attempt})
	}
	var requests engine.Requests
	requests.ConfirmAll(f.group, slices.Values(confirms), func(_ []queue.Seq, err error) { done <- err })
	u.primary.Submit(&requests)
	require.NoError(u.t, await(u.world, done))
}

func TestAllOfManyDeadMessagesAreRetriedAtLevel1(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{})
	w.createLarge("jobs").killAll()
	for _, want := range []uint64{largeBacklog, 0} {
		retried, err := w.other().engine().DecideFate(w.ctx, "jobs", names.DefaultGroup, queue.Retry, nil)
		require.NoError(t, err)
		require.Equal(t, want, retried)
	}
}

func TestADiscardThatAHandOverCutsShortSaysSo(t *testing.T) {
	w := start(t, storagemgr.Tuning{AppendTimeout: patience})
	u := w.createLarge("jobs")
	u.killAll()
	old := w.primary()

	// The second stride waits for the disks until the primary has begun to hand over.
	waiting, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(waiting) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	w.onDisk.Store(new(func(_ cluster.NodeID, op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".segment") && u.primary.Kept(u.queue.ID) < largeBacklog {
			arrive()
			<-released
		}
		return nil
	}))
	outcome, stopped := make(chan error, 1), make(chan struct{})
	go func() {
		_, err := old.engine().DecideFate(w.ctx, "jobs", names.DefaultGroup, queue.Discard, nil)
		outcome <- err
	}()
	await(w, waiting)
	go func() {
		defer close(stopped)
		assert.NoError(t, old.Stop(w.ctx))
	}()
	require.Eventually(t, func() bool { return len(u.startPut(engine.Put{ID: []byte("once")})) > 0 }, patience, time.Millisecond)
	release()
	require.ErrorIs(t, await(w, outcome), refusal.OutcomeUnknown)

	await(w, stopped)
	e := w.primary().engine()
	rest, err := e.DecideFate(w.ctx, "jobs", names.DefaultGroup, queue.Discard, nil)
	require.NoError(t, err)
	require.Positive(t, rest)
	require.Less(t, rest, uint64(largeBacklog))
	info, err := e.Info(w.ctx, "jobs")
	require.NoError(t, err)
	require.Zero(t, info.Groups[0].Dead)
}

func TestRemovingAGroupIsAnsweredOnceItsMessagesAreGone(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, e := w.createLarge("jobs"), w.other().engine()
	_, err := e.Amend(w.ctx, "jobs", catalog.AddGroup(queueconf.Group{Name: "late"}, true))
	require.NoError(t, err)
	u.put("kept")
	info, err := e.Amend(w.ctx, "jobs", catalog.RemoveGroup(names.DefaultGroup))
	require.NoError(t, err)
	require.Equal(t, uint64(1), info.Messages)
}
