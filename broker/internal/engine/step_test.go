package engine

import (
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

// loneStepper has a queue with two groups and one message, and no log.
func loneStepper() *stepper {
	m := &machine{state: queue.NewState(nil)}
	def := queue.Definition{Name: "q", Revision: 1, Groups: []queue.GroupDefinition{
		{ID: 1, Name: "g", Rules: queueconf.Rules{AckWait: time.Hour, MaxUnconfirmed: 1, MaxDeliveries: 1}},
		{ID: 2, Name: "paused", Paused: true},
	}}
	m.Apply(storagemgr.Record{Data: queue.DefineRecord(cluster.Level1, 1, 1, def)})
	put := queue.AppendPutRecord(nil, 1, queue.MessageID{}, &queue.Message{})
	m.Apply(storagemgr.Record{Address: storagemgr.Address{Frame: 2, Length: uint32(len(put))}, Data: put})
	part, counts := &partition{barrier: newBarrier(nil), due: wake.New(), mu: &sync.Mutex{}, state: m.state, decisions: m.state.Lead(1)}, &counters{}
	part.clock, part.fetches.node = newClock(nil, slog.New(slog.DiscardHandler)), newBudget()
	return newStepper(part, newDeliverer(part, newRoutines(), counts, part.fetches.node), counts)
}

// failureSink takes nothing but a failure.
type failureSink struct {
	queue.Sink
	err error
}

func (s *failureSink) Fail(err error) { s.err = err }

func TestACountedBatchIsTakenBackIfItsCommitTimesOut(t *testing.T) {
	s, sink := loneStepper(), &failureSink{}
	choose := func() *queue.DeliveryBatch {
		require.NoError(t, s.partition.decisions.Fetch(1, "g", queue.Fetch{Batch: 1, Sink: sink}))
		return &s.partition.decisions.Step(queue.At(time.Now())).Batches[0]
	}
	s.committed(&afterCommit{counted: []*queue.DeliveryBatch{choose()}}, storagemgr.ErrOutcomeUnknown)
	require.Nil(t, s.deliverer.routines.stop())
	require.ErrorIs(t, sink.err, refusal.OutcomeUnknown)
	require.Equal(t, uint32(1), choose().Deliveries[0].Count)
}

func TestAFetchSetsTheAlarmAfterTheClockIsSetForward(t *testing.T) {
	s := loneStepper()
	// The alarm was set for a day later, and then the clock was set forward by two.
	s.alarm = queue.At(time.Now().Add(-24 * time.Hour))
	s.timer.Reset(24 * time.Hour)

	var requests Requests
	deadline := queue.At(time.Now().Add(time.Hour))
	requests.Fetch(Group{Queue: &catalog.Listing{ID: 1}, Name: "paused"}, queue.Fetch{Batch: 1, Deadline: deadline})
	require.NoError(t, s.step(&requests))
	require.Equal(t, deadline, s.alarm)
}
