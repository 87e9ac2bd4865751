package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReleaseWakesWaitingFetchesAndHoldsForLaterGroupsAndPrimaries(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	r.put("backs off")
	r.putMany(2, Message{Delay: time.Hour})
	r.say("g", Confirm{Action: ActionNak, Delay: time.Hour}, r.fetch("g", 3)...)
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 3, MaxBytes: 1 << 20, Deadline: Never}))
	require.Empty(t, r.pass(time.Minute+time.Microsecond))

	require.Equal(t, Result{Number: 2}, r.commit(ReleaseRecord(testQueue, r.now, []Seq{2, 1, 9})))
	require.Equal(t, []Seq{1, 2}, seqsIn(r.settle()[0].Deliveries))
	require.Equal(t, Result{}, r.commit(ReleaseRecord(testQueue, r.now, []Seq{1, 2})))

	for _, record := range r.carryRecords(r.next.Frame) {
		r.commit(record)
	}
	r.restart()
	r.failOver()
	r.redefine(func(def *Definition) { def.Groups = append(def.Groups, testGroup(3, "later")) })
	require.Equal(t, []Seq{1, 2}, seqsIn(r.fetch("h", 3)))
	require.Equal(t, []Seq{1, 2}, seqsIn(r.fetch("later", 3)))
}
