package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestANamedScheduleFiresThroughAHandOver(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, e := w.create("q", queueconf.Settings{}), w.other().engine()
	headers := wire.Headers{}.Add("holdfast-priority", "3").Add("nats-ttl", "1h")
	added, err := e.AddSchedule(w.ctx, "q", engine.Schedule{Name: "tick", Spec: "@every 1s", Headers: headers, Body: []byte("job")})
	require.NoError(t, err)
	require.Equal(t, []string{"job"}, await(w, u.startFetch(1, patience, nil)).bodies)

	old := w.primary()
	w.transfer()
	require.Eventually(t, func() bool { return w.primary() != old }, patience, time.Millisecond)
	before := len(w.peek(old, "q", queue.Filter{}))
	require.Eventually(t, func() bool { return len(w.peek(old, "q", queue.Filter{})) > before }, patience, 20*time.Millisecond)

	listed, more, err := e.Schedules(w.ctx, "q", "", 1<<20)
	require.NoError(t, err)
	require.False(t, more)
	require.Len(t, listed, 1)
	require.Greater(t, listed[0].Next, added.Next)
	for _, want := range []bool{true, false} {
		found, err := e.DeleteSchedule(w.ctx, "q", "tick")
		require.NoError(t, err)
		require.Equal(t, want, found)
	}

	fired, err := e.Read(w.ctx, "q", queue.Filter{Limit: 100}, 1<<20)
	require.NoError(t, err)
	due := added.Next
	for _, m := range fired.List {
		require.GreaterOrEqual(t, m.Time, due, "each firing waits for the time that the one before gave")
		header := wire.Headers(m.Headers).Map()
		require.Equal(t, []string{"tick"}, header[wire.HeaderScheduler])
		require.Equal(t, []string{"1h"}, header[wire.HeaderTTL])
		next, err := time.Parse(time.RFC3339Nano, header[wire.HeaderScheduleNext][0])
		require.NoError(t, err)
		due = queue.At(next)
	}

	for reason, bad := range map[string]engine.Schedule{
		"name":                 {Name: "a b", Spec: "@daily"},
		"3 fields":             {Name: "a", Spec: "* * *"},
		"no day":               {Name: "a", Spec: "0 0 30 2 *"},
		"repeats":              {Name: "a", Spec: "@at 2030-01-01T00:00:00Z"},
		"not among":            {Name: "a", Spec: "@daily", Subject: "elsewhere"},
		"the limit is 32768":   {Name: "a", Spec: "@daily", Body: make([]byte, engine.MaxScheduleBytes+1)},
		"cannot be on a sched": {Name: "a", Spec: "@daily", Headers: wire.Headers{}.Add(wire.HeaderID, "x")},
	} {
		_, err := e.AddSchedule(w.ctx, "q", bad)
		require.ErrorContains(t, err, reason)
	}
}

func TestAPutThatIsDeclinedLeavesTheRestOfItsBatch(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("q", queueconf.Settings{})
	late := engine.Put{TTL: time.Minute, Options: &engine.PutOptions{At: time.Now().Add(time.Hour)}}
	require.ErrorContains(t, await(w, u.startPut(late)).err, "before it is due")

	batch := queue.PutBatch{Producer: queue.ProducerID{1}}
	for range 2 {
		stored := u.putBatch(batch, engine.Put{}, late, engine.Put{})
		require.Equal(t, []queue.Run{{Seq: 1, Count: 1}, {Count: 1, Outcome: queue.Declined}, {Seq: 2, Count: 1}}, stored.Runs)
		require.ErrorContains(t, stored.Why(stored.Runs[1], 1, "q"), "before it is due")
	}
}

func TestNewKindsOfPutAreRefusedByNameAtLevel1(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{})
	u := w.create("q", queueconf.Settings{})
	for name, put := range map[string]engine.Put{
		"priority":    {Priority: 1},
		"TTL":         {TTL: time.Hour},
		"due time":    {Options: &engine.PutOptions{At: time.Now()}},
		"roll-up":     {Options: &engine.PutOptions{Terms: queue.Terms{Rollup: queue.RollupAll}}},
		"100 years":   {Delay: queueconf.Forever},
		"expectation": {Options: &engine.PutOptions{Terms: queue.Terms{LastSeq: new(queue.Seq)}}},
	} {
		require.ErrorContains(t, await(w, u.startPut(put)).err, name)
		done := make(chan error, 1)
		u.primary.PutBatch(u.queue, queue.PutBatch{}, []engine.Put{{}, put}, func(_ engine.StoredBatch, err error) { done <- err })
		require.ErrorContains(t, await(w, done), name)
	}
	_, err := w.primary().engine().AddSchedule(w.ctx, "q", engine.Schedule{Name: "a", Spec: "@daily"})
	require.ErrorIs(t, err, refusal.UnknownOperation)
	require.Empty(t, w.peek(w.primary(), "q", queue.Filter{}))
}
