package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestAPutIsStoredOnlyIfWhatItExpectsHolds(t *testing.T) {
	r := newRig(t, retainForever)
	r.putOn("a.1", "a.2")
	r.putMessage("third", Message{Subject: []byte("b.1")})
	r.restart()
	r.failOver()
	of := func(subject string, seq Seq) Terms { return Terms{OfSubject: []byte(subject), SubjectSeq: &seq} }
	put := func(id string, terms Terms) Result {
		return r.putMessage(id, Message{Subject: []byte("a.1"), Terms: terms})
	}

	before := checkpointOf(t, r.state)
	for _, c := range []struct {
		terms Terms
		want  Result
	}{
		{Terms{LastSeq: new(Seq(0))}, Result{Outcome: WrongLastSeq, Number: 3}},
		{Terms{LastID: MessageIDOf([]byte("other"))}, Result{Outcome: WrongLastID}},
		{Terms{SubjectSeq: new(Seq(0)), Rollup: RollupAll}, Result{Outcome: WrongSubjectSeq, Number: 1}},
		{of("a.2", 1), Result{Outcome: WrongSubjectSeq, Number: 2}},
		{of("none", 1), Result{Outcome: WrongSubjectSeq}},
		{of("a.*", 1), Result{Outcome: WrongSubjectSeq, Number: 2}},
		{of("*.1", 1), Result{Outcome: WrongSubjectSeq, Number: 3}},
		{of(">", 1), Result{Outcome: WrongSubjectSeq, Number: 3}},
		{Terms{AtSeq: 2}, Result{Outcome: Duplicate, Number: 2}},
	} {
		require.Equal(t, c.want, put("refused", c.terms))
	}
	require.Equal(t, before, checkpointOf(t, r.state), "a refusal changes nothing")

	all := of("a.*", 2)
	all.LastSeq, all.LastID = new(Seq(3)), MessageIDOf([]byte("third"))
	require.Equal(t, Result{Number: 4}, put("fourth", all))
	require.Equal(t, Result{Outcome: Duplicate, Number: 4}, put("fourth", all), "a repeat is no conflict")
	require.Equal(t, Result{Number: 5}, put("", of("none", 0)))
	require.Equal(t, Result{Number: 900}, put("", Terms{AtSeq: 900}))
}

func TestEachPutOfABatchIsJudgedAfterThoseBeforeIt(t *testing.T) {
	r := newRig(t, nil)
	record := PutBatch{Time: r.now}.AppendRecord(nil, testQueue)
	for _, last := range []Seq{0, 1, 1, 2} {
		record = AppendBatchPut(record, MessageID{}, &Message{Terms: Terms{LastSeq: &last}})
	}
	want := []Run{{1, 2, Done}, {2, 1, WrongLastSeq}, {3, 1, Done}}
	require.Equal(t, want, r.commit(record).Runs)
	r.restart()
	require.Equal(t, want, r.commit(record).Runs)
}

func TestAtLevel1APutWithTermsStoresNothing(t *testing.T) {
	r := newRigAt(t, cluster.Level1, nil)
	r.put("kept")
	require.Equal(t, NoQueue, r.putMessage("", Message{Terms: Terms{Rollup: RollupAll}}).Outcome)
	require.EqualValues(t, 1, r.kept())
}

func TestASealedQueueIsReadButNotChanged(t *testing.T) {
	r := newRig(t, retainForever)
	r.put("kept")
	r.putSchedule("plan", time.Second)
	r.redefine(func(def *Definition) { def.Sealed = true })
	for _, r := range []*rig{r, r.restored()} {
		for _, record := range [][]byte{
			AppendPutRecord(nil, testQueue, MessageID{}, &Message{Terms: Terms{Rollup: RollupAll}}),
			PurgeRecord(testQueue), DeleteRecord(testQueue, []Seq{1}), SkipRecord(testQueue, 9), ScheduleRecord(testQueue, &NamedSchedule{Name: "n"}),
		} {
			require.Equal(t, Sealed, r.commit(record).Outcome)
		}
		require.Empty(t, r.due(time.Minute))
		r.say("g", ack, r.fetch("g", 9)...)
		r.commit(SeekRecord(testQueue, 1, 1))
		require.Equal(t, []Seq{1, 2}, seqsIn(r.fetch("g", 9)))
	}
}

func TestSubjectsAreBoundedForAQueueAndForItsPartition(t *testing.T) {
	r := newRig(t, nil)
	limit := func() {
		r.state.maxSubjectBytes, r.replica.maxSubjectBytes = 4*(1+SubjectOverhead), 4*(1+SubjectOverhead)
	}
	put := func(queue ID, subject string) Outcome {
		return r.commit(AppendPutRecord(nil, queue, MessageID{}, &Message{Subject: []byte(subject)})).Outcome
	}
	limit()
	r.putOn("a", "b")
	require.Equal(t, []Outcome{TooManySubjects, Done, Done}, []Outcome{put(testQueue, "c"), put(testQueue, "b"), put(testQueue, "")})

	r.commit(DefineRecord(cluster.Level2, 1, 9, r.def))
	r.commit(DefineRecord(cluster.Level2, 2, 9, r.def))
	require.Equal(t, []Outcome{Done, Done, TooManySubjects}, []Outcome{put(1, "a"), put(1, "b"), put(2, "a")})
	r.restart()
	limit()
	require.Equal(t, TooManySubjects, put(2, "a"))

	for _, makeRoom := range [][]byte{DeleteRecord(testQueue, []Seq{1}), PurgeRecord(testQueue), DropRecord(1, 9)} {
		r.commit(PurgeRecord(2))
		r.commit(makeRoom)
		require.Equal(t, Done, put(2, "a"))
	}
	require.EqualValues(t, 1+SubjectOverhead, r.state.subjectBytes)
}

// withLargeRollup returns a rig in which "a" has been rolled up, and most of its messages are still to go.
func withLargeRollup(t *testing.T) (r *rig, want []Seq) {
	r = newRig(t, retainForever)
	r.putOn("b")
	for n := range Seq(3 * rollupStride / removalCost) {
		r.putMessage("", Message{Subject: []byte("a"), Terms: Terms{AtSeq: (n + 1) * chunkSpan}})
	}
	rollup := Seq(r.putMessage("", Message{Subject: []byte("a"), Terms: Terms{Rollup: RollupSubject}}).Number)
	r.putOn("a")
	require.EqualValues(t, 2*rollupStride/removalCost+3, r.kept())
	require.True(t, r.summary().Sweeping)
	return r, []Seq{1, rollup, rollup + 1}
}

func TestALargeRollupIsFinishedInSteps(t *testing.T) {
	t.Run("by the next primary", func(t *testing.T) {
		r, want := withLargeRollup(t)
		r.commit(r.primary.Step(r.now).Record)
		r.restart()
		r.failOver()
		r.settle()
		require.Equal(t, want, keepingOf(t, r.state).Owed["g"])
	})
	t.Run("after a restore", func(t *testing.T) {
		r, want := withLargeRollup(t)
		require.Equal(t, want, keepingOf(t, r.restored().state).Kept)
	})
	t.Run("or by a later one", func(t *testing.T) {
		r, _ := withLargeRollup(t)
		last := r.putMessage("", Message{Subject: []byte("a"), Terms: Terms{Rollup: RollupSubject}})
		require.Len(t, r.state.queues[testQueue].rollups, 1)
		r.settle()
		require.Equal(t, []Seq{1, Seq(last.Number)}, keepingOf(t, r.state).Kept)
	})
}
