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
	_, _ = s.Pinning(noFrame, 1<<20)
	s.TakeDue(now.Add(time.Hour))
	for _, x := range s.Capture().Exports() {
		for len(x.Ahead()) > 0 {
			x.Advance(1)
		}
	}
	checkpoint := checkpointOf(t, s)
	restored, err := Restore(bytes.NewReader(checkpoint), nil)
	require.NoError(t, err)
	require.Equal(t, checkpoint, checkpointOf(t, restored))
}

// withLevel2 adds something of every kind that needs feature level 2. It leaves a sweep under way.
func withLevel2(r *rig) *rig {
	r.state.sweepStride, r.replica.sweepStride = 1, 1
	r.commit(RaiseRecord(cluster.Level2))
	r.redefine(func(def *Definition) {
		def.OwnSubject, def.Retain, def.KeepUnmatched, def.MaxPerSubject, def.MarkerTTL = "own", time.Hour, true, 9, time.Minute
	})
	r.index(100)
	r.putMessage("", Message{Subject: []byte("a.c"), Priority: 3, TTL: time.Second, Surcharge: 7, Terms: Terms{AtSeq: 300, LastSeq: new(Seq(8))}})
	r.putMessage("", Message{Subject: []byte("a.d"), Terms: Terms{AtSeq: 600, SubjectSeq: new(Seq(300)), OfSubject: []byte("a.*")}})
	r.putSchedule("plan", time.Second)
	r.addNamed("named", "body", time.Minute)
	r.fire(r.due(time.Second)[1], r.now.Add(time.Minute))
	r.say("h", ack, r.pull("h", 3).Deliveries[0])
	r.commit(ReleaseRecord(testQueue, r.now, []Seq{3, 5}))
	r.commit(DeleteRecord(testQueue, []Seq{7}))
	r.commit(SkipRecord(testQueue, 900))
	r.commit(SeekRecord(testQueue, 1, 2))
	r.addGroups(filtered(3, "i", "a.*"))
	return r
}

func FuzzRecord(f *testing.F) {
	r := withLevel2(eventful(f, cluster.Level1))
	checkpoint := checkpointOf(f, r.state)
	for _, record := range r.log {
		f.Add(record, uint32(5))
	}
	for _, record := range [][]byte{DefineRecord(cluster.Level1, testQueue, 9, r.def), PurgeRecord(testQueue), DropRecord(testQueue, 9), FateRecord(testQueue, 1, Retry, []Seq{2}), wholeFateRecord(1, Discard)} {
		f.Add(record, uint32(0))
	}
	for _, record := range append(r.state.Cooling(0).Records(), CopyRecord(testQueue, Copying), UnscheduleRecord(testQueue, "named")) {
		f.Add(record, uint32(0))
	}
	f.Fuzz(func(t *testing.T, record []byte, part uint32) {
		_, _ = ReadMessage(record, part)
		at := storagemgr.Address{Frame: 99, Length: uint32(len(record))}
		s, err := Restore(bytes.NewReader(checkpoint), &rig{log: map[storagemgr.Address][]byte{at: record}})
		require.NoError(t, err)
		if _, err := s.Apply(storagemgr.Record{Address: at, Data: record}); err == nil {
			exercise(t, s)
		}
	})
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(checkpointOf(f, NewState(nil)))
	f.Add(checkpointOf(f, eventful(f, cluster.Level1).state))
	f.Add(checkpointOf(f, withLevel2(eventful(f, cluster.Level1)).state))
	cold := withLevel2(eventful(f, cluster.Level1))
	cold.cool()
	f.Add(checkpointOf(f, cold.state))
	f.Fuzz(func(t *testing.T, checkpoint []byte) {
		// What a checkpoint says of cold chunks cannot be checked against their entries.
		if s, err := Restore(bytes.NewReader(checkpoint), nil); err == nil && !s.hasCold() {
			exercise(t, s)
		}
	})
}

// A backup comes from a client, so whatever passes ReadItems must be safe to apply.
func FuzzBackupItems(f *testing.F) {
	f.Add(eventful(f, cluster.NewestLevel).export())
	f.Add(withLevel2(eventful(f, cluster.Level1)).export())
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := ReadItems(data)
		if err != nil {
			return
		}
		r := newRig(t, func(def *Definition) {
			def.Restoring, def.KeepUnmatched, def.Groups = true, true, append(def.Groups, testGroup(2, "h"), filtered(3, "i", "a.*"))
		})
		for _, item := range items {
			r.commit(item.AppendRecord(nil, testQueue))
		}
		r.redefine(func(def *Definition) { def.Restoring = false })
		r.putMessage("id", Message{})
		exercise(t, r.replica)
	})
}
