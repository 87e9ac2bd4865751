package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// pull waits for numbered deliveries.
func (u user) pull(batch int) []queue.Delivery {
	s := &sink{group: engine.Group{Queue: u.queue, Name: names.DefaultGroup}, answer: make(chan fetched, 2)}
	var requests engine.Requests
	requests.Fetch(s.group, queue.Fetch{Batch: batch, MaxBytes: 1 << 20, Deadline: queue.Never, Numbered: true, Sink: s})
	u.primary.Submit(&requests)
	f := await(u.world, s.answer)
	require.NoError(u.t, f.err)
	return f.deliveries
}

// sign answers a delivery by its receipt. done may be nil.
func (u user) sign(action queue.Action, d queue.Delivery, stamp queue.Instant, done func(error)) {
	var requests engine.Requests
	requests.ConfirmReceipt(engine.Group{Queue: u.queue, Name: names.DefaultGroup},
		queue.Confirm{Action: action, Seq: d.Seq}, queue.Receipt{Count: d.Count, Number: d.Number, Stamp: stamp}, done)
	u.primary.Submit(&requests)
}

func TestNumbersAndReleasesSurviveTheLossOfThePrimary(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("done", "poison")
	require.NoError(t, await(w, u.startPut(engine.Put{Delay: time.Hour})).err)
	stored, err := w.other().engine().Read(w.ctx, "jobs", queue.Filter{Limit: 2}, 1<<20)
	require.NoError(t, err)
	progress := func() queue.Progress {
		list, err := u.primary.Progress(w.ctx, u.queue.ID, "absent", names.DefaultGroup)
		require.NoError(t, err)
		require.Len(t, list, 1)
		list[0].LastDelivery, list[0].LastConfirm = 0, 0
		return list[0]
	}

	sent := u.pull(10)
	u.sign(queue.ActionAck, sent[0], stored.List[0].Time, nil)
	want := queue.Progress{Group: names.DefaultGroup, Delivered: 2, DeliveredSeq: 2, FloorNumber: 1, FloorSeq: 1, Unconfirmed: 1, Pending: 1}
	require.Equal(t, want, progress(), "a confirm that nobody awaited is included")
	released, err := w.other().engine().Release(w.ctx, "jobs", []queue.Seq{2, 3})
	require.NoError(t, err)
	require.Equal(t, uint64(1), released)
	_, err = w.other().engine().Release(w.ctx, "jobs", make([]queue.Seq, engine.MaxReleases+1))
	require.ErrorIs(t, err, refusal.Limit)

	require.NoError(t, w.primary().PowerCut())
	u = w.use("jobs")
	require.Equal(t, want, progress())
	require.Equal(t, uint64(3), u.pull(10)[0].Number)

	deaths, done := make(chan queue.Death, 1), make(chan error, 1)
	u.primary.OnDeath(func(death queue.Death) { deaths <- death })
	u.sign(queue.ActionTerm, sent[1], stored.List[1].Time.Add(time.Second), func(err error) { done <- err })
	require.ErrorIs(t, await(w, done), refusal.Superseded)
	u.sign(queue.ActionTerm, sent[1], stored.List[1].Time, nil)
	require.Equal(t,
		queue.Death{Queue: u.queue.ID, QueueName: "jobs", Group: names.DefaultGroup, Seq: 2, Count: 1, Terminated: true, Number: 2}, await(w, deaths))
	require.Equal(t, []string{"poison"}, w.peek(w.other(), "jobs", queue.Filter{Group: names.DefaultGroup, Dead: true}))
}
