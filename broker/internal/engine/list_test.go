package engine_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAnyNodeListsVitalsAndSumsUpDeaths(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Limits: queueconf.Limits{MaxMessages: new(int64(9))}})
	u.put("a", "b", "c")
	require.NoError(t, u.say(queue.ActionTerm, u.fetch(2), 0))
	e := w.other().engine()
	_, err := e.Amend(w.ctx, "jobs", catalog.SetPaused(names.DefaultGroup, true))
	require.NoError(t, err)

	// Its keys and its length make this one's count a long one.
	keyed := make([]engine.Put, 20_000)
	for i := range keyed {
		keyed[i].Key = []byte("k")
	}
	w.create("keyed", queueconf.Settings{}).putBatch(queue.PutBatch{}, keyed...)

	var list []engine.ListedQueue
	for len(list) < 2 || list[0].Vitals == nil || list[1].Vitals == nil || list[1].Vitals.Owed == nil {
		require.NoError(t, w.ctx.Err())
		list, err = e.ListKnown(w.ctx)
		require.NoError(t, err)
	}
	require.Equal(t, &engine.Vitals{
		Size: engine.Size{Messages: 3, Bytes: 3}, FirstSeq: 1, LastSeq: 3, MaxMessages: 9, Paused: 1,
		Owed: &engine.Owed{Backlog: 2, Dead: 1, OldestAge: list[0].Vitals.Owed.OldestAge},
	}, list[0].Vitals)
	require.EqualValues(t, len(keyed), list[1].Vitals.Messages)
	require.EqualValues(t, len(keyed), list[1].Vitals.Owed.Backlog)

	deaths, err := e.Deaths(w.ctx, "jobs")
	require.NoError(t, err)
	require.Len(t, deaths.Reasons, 1)
	require.Equal(t, queue.ReasonTerminated, deaths.Reasons[0].Reason)
}
