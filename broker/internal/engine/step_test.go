package engine

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAFetchSetsTheAlarmAfterTheClockIsSetForward(t *testing.T) {
	m := &machine{state: queue.NewState()}
	def := queue.Definition{Name: "q", Revision: 1, Groups: []queue.GroupDefinition{{ID: 1, Name: "g"}}}
	m.Apply(storagemgr.Record{Data: queue.DefineRecord(cluster.Level1, 1, 1, def)})
	s := newStepper(&partition{due: wake.New(), mu: &sync.Mutex{}, state: m.state, decisions: m.state.Lead(1)}, nil, nil)
	// The alarm was set for a day later, and then the clock was set forward by two.
	s.alarm = queue.At(time.Now().Add(-24 * time.Hour))
	s.timer.Reset(24 * time.Hour)

	var requests Requests
	deadline := queue.At(time.Now().Add(time.Hour))
	requests.Fetch(Group{Queue: &catalog.Listing{ID: 1}, Name: "g"}, queue.Fetch{Batch: 1, Deadline: deadline})
	require.NoError(t, s.step(&requests))
	require.Equal(t, deadline, s.alarm)
}
