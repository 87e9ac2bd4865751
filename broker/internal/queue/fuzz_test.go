package queue

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// exercise does to a state what a primary would, and checks that it can be saved.
func exercise(t *testing.T, s *State) {
	now := At(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	p := s.Lead(1)
	for id, q := range s.queues {
		census, _ := s.Census(id)
		census.Count(now)
		for _, g := range q.groups.all {
			_ = p.Fetch(id, g.Name, Fetch{Batch: 100, MaxBytes: 1 << 20}) // a queue that is being restored refuses
		}
	}
	for _, later := range []time.Duration{0, time.Hour} {
		if record := p.Step(now.Add(later)).Record; record != nil {
			_, err := s.Apply(storagemgr.Record{Data: record})
			require.NoError(t, err)
		}
	}
	s.Pinning(noFrame, 1<<20)
	checkpoint := checkpointOf(t, s)
	restored, err := Restore(bytes.NewReader(checkpoint))
	require.NoError(t, err)
	require.Equal(t, checkpoint, checkpointOf(t, restored))
}

func FuzzRecord(f *testing.F) {
	r := eventful(f, cluster.NewestLevel)
	checkpoint := checkpointOf(f, r.state)
	for _, record := range r.log {
		f.Add(record, uint32(5))
	}
	for _, record := range [][]byte{DefineRecord(cluster.Level1, testQueue, 9, r.def), PurgeRecord(testQueue), DropRecord(testQueue, 9), FateRecord(testQueue, 1, Retry, []Seq{2}), wholeFateRecord(1, Discard)} {
		f.Add(record, uint32(0))
	}
	f.Fuzz(func(t *testing.T, record []byte, part uint32) {
		_, _ = ReadMessage(record, part)
		s, err := Restore(bytes.NewReader(checkpoint))
		require.NoError(t, err)
		if _, err := s.Apply(storagemgr.Record{Address: storagemgr.Address{Frame: 99, Length: uint32(len(record))}, Data: record}); err == nil {
			exercise(t, s)
		}
	})
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(checkpointOf(f, NewState()))
	f.Add(checkpointOf(f, eventful(f, cluster.Level1).state))
	f.Add(checkpointOf(f, eventful(f, cluster.NewestLevel).state))
	f.Fuzz(func(t *testing.T, checkpoint []byte) {
		if s, err := Restore(bytes.NewReader(checkpoint)); err == nil {
			exercise(t, s)
		}
	})
}

// A backup comes from a client, so whatever passes ReadItems must be safe to apply.
func FuzzBackupItems(f *testing.F) {
	f.Add(eventful(f, cluster.NewestLevel).export())
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := ReadItems(data)
		if err != nil {
			return
		}
		r := newRig(t, func(def *Definition) { def.Restoring, def.Groups = true, append(def.Groups, testGroup(2, "h")) })
		for _, item := range items {
			r.commit(item.AppendRecord(nil, testQueue))
		}
		r.redefine(func(def *Definition) { def.Restoring = false })
		r.putMessage("id", Message{})
		exercise(t, r.replica)
	})
}
