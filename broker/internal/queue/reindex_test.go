package queue

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// indexRecord reads the subjects of up to limit messages, as the primary does. It is nil if none is left.
func (r *rig) indexRecord(limit int) []byte {
	next, found := r.state.Unindexed()
	if !found {
		return nil
	}
	var subjects []string
	for _, m := range next.Messages[:min(limit, len(next.Messages))] {
		subjects = append(subjects, string(r.read(m.Location).Subject))
	}
	return next.Record(subjects)
}

// index commits one such record, and reports whether there was one.
func (r *rig) index(limit int) bool {
	record := r.indexRecord(limit)
	if record != nil {
		r.commit(record)
	}
	return record != nil
}

// raisedWith returns a rig that has just been raised, with messages from level 1 on "s.0", "s.1" and
// its own subject in turn.
func raisedWith(t *testing.T, count int) *rig {
	r := newRigAt(t, cluster.Level1, func(def *Definition) { def.OwnSubject = "own" })
	record := PutBatch{Time: r.now}.AppendRecord(nil, testQueue)
	for i := range count {
		record = AppendBatchPut(record, MessageID{}, &Message{Subject: []byte([]string{"s.0", "s.1", ""}[i%3])})
	}
	r.commit(record)
	r.commit(RaiseRecord(cluster.Level2))
	r.redefine(nil)
	return r
}

func (r *rig) subjectCounts() string {
	snapshot, err := r.state.Snapshot(testQueue, []string{">"})
	require.NoError(r.t, err)
	counts, _ := snapshot.Counts("")
	return fmt.Sprint(counts)
}

func TestOldMessagesAreIndexedInStridesThroughFailoversAndCheckpoints(t *testing.T) {
	r := raisedWith(t, 9000)
	r.putOn("s.1", "new")
	records := 0
	for ; r.summary().Indexing; records++ {
		record := r.indexRecord(9000)
		r.commit(record)
		r.restart()
		r.failOver()
		r.commit(record) // the former primary's successor read the same
	}
	require.Equal(t, 3, records)
	require.Equal(t, "[{new 1} {own 3000} {s.0 3000} {s.1 3001}]", r.subjectCounts())
	for subject, want := range map[string]Seq{"s.0": 8998, "own": 9000, "s.1": 9001} {
		last, err := r.state.LastOn(testQueue, subject)
		require.NoError(t, err)
		require.Equal(t, want, last.Seq)
	}
	keepingOf(t, r.state)
}

func TestMessagesThatGoOrMoveWhileTheyAreIndexedAreNotCounted(t *testing.T) {
	r := raisedWith(t, 9)
	record := r.indexRecord(9)
	r.say("g", ack, r.fetch("g", 2)...)
	r.commit(DeleteRecord(testQueue, []Seq{4}))
	r.commit(r.carryRecords(r.next.Frame)[0])
	r.reclaim()
	r.commit(record)
	require.Equal(t, "[{own 3} {s.0 1} {s.1 2}]", r.subjectCounts())
	require.Equal(t, "s.0", string(r.read(r.fetch("g", 9)[3].Location).Subject))

	r = raisedWith(t, 9)
	record = r.indexRecord(9)
	r.commit(PurgeRecord(testQueue))
	require.False(t, r.summary().Indexing)
	r.commit(record)
	require.Equal(t, "[]", r.subjectCounts())
}

func TestWhatNeedsSubjectsWaitsForTheIndexAndLosesNothing(t *testing.T) {
	r := raisedWith(t, 9)
	r.redefine(func(def *Definition) { def.MaxPerSubject, def.Groups[0].Filters = 2, []string{"s.1"} })
	r.index(4)
	r.putOn("s.1")
	require.Empty(t, r.fetch("g", 9))
	require.EqualValues(t, 10, r.kept())
	for _, terms := range []Terms{{Rollup: RollupSubject}, {SubjectSeq: new(Seq(7))}} {
		require.Equal(t, NotIndexed, r.putMessage("", Message{Subject: []byte("s.0"), Terms: terms}).Outcome)
	}
	_, err := r.state.LastOn(testQueue, "s.0")
	require.ErrorIs(t, err, errIndexing)
	require.Equal(t, []Seq{8, 10}, seqsIn(r.restored().fetch("g", 9)), "a backup has the subjects from the log")

	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 9, MaxBytes: 1 << 20, Deadline: Never}))
	require.Empty(t, r.settle())
	r.index(9)
	require.Equal(t, []Seq{8, 10}, seqsIn(r.settle()[0].Deliveries))
	require.EqualValues(t, 2, r.kept())
}

func TestOldMessagesAreIndexedThoughTheirSubjectsPassTheLimit(t *testing.T) {
	r := raisedWith(t, 3)
	r.state.maxSubjectBytes, r.replica.maxSubjectBytes = 0, 0
	r.index(3)
	require.Equal(t, "[{own 1} {s.0 1} {s.1 1}]", r.subjectCounts())
	require.Equal(t, TooManySubjects, r.putMessage("", Message{Subject: []byte("s.2")}).Outcome)
}
