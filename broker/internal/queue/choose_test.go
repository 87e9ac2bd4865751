package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

var (
	renewal  = Confirm{Action: ActionProgress}
	release  = Confirm{Action: ActionRelease}
	deferral = Confirm{Action: ActionNak, Uncounted: true}

	goClient, otherGoClient = modelConsumer{1, true}, modelConsumer{2, true}
)

func limited(deliveries uint32) func(*Definition) {
	return func(def *Definition) { def.Groups[0].MaxDeliveries = deliveries }
}

// crashWith has a consumer fetch, and say nothing for a whole ack_wait.
func (r *rig) crashWith(batch int) []Delivery {
	deliveries := r.fetch("g", batch)
	r.pass(r.def.Groups[0].AckWait)
	return deliveries
}

func (r *rig) reasons() (reasons []string) {
	dead, err := r.replica.list(Filter{Group: "g", Dead: true, Limit: 100})
	require.NoError(r.t, err)
	for _, m := range dead {
		reasons = append(reasons, m.Reason)
	}
	return reasons
}

func TestRetriesTakeTurnsWithFirstDeliveriesAndWithEachOther(t *testing.T) {
	for _, failure := range []Confirm{nak, deferral} {
		r := newRig(t, nil)
		r.put("bad", "bad", "bad", "good", "good", "good", "good")
		r.say("g", failure, r.fetch("g", 3)...)
		var order []Seq
		for range 9 {
			r.pass(time.Millisecond)
			d := r.fetch("g", 1)[0]
			order = append(order, d.Seq)
			if d.Seq <= 3 {
				r.say("g", failure, d)
			}
		}
		require.Equal(t, []Seq{1, 4, 2, 5, 3, 6, 1, 7, 2}, order)
	}
}

func TestWhatADeadConsumerHeldComesBackInOneBatchWithNoBackOff(t *testing.T) {
	r := newRig(t, func(def *Definition) {
		def.Groups[0].MaxDeliveries, def.Groups[0].Backoff = 3, []time.Duration{time.Hour}
	})
	r.putMany(5000, Message{})
	r.crashWith(5000)
	again := r.fetch("g", 5000)
	require.Len(t, again, 5000)
	require.Equal(t, uint32(2), again[0].Count)
}

func TestPoisonDiesAloneAndWithinItsLimit(t *testing.T) {
	for limit, want := range map[uint32][]int{1: {3, 1}, 2: {3, 1}, 3: {3, 3, 1}, 5: {3, 3, 1, 1, 1}} {
		r := newRig(t, limited(limit))
		r.put("poison", "a", "b")
		var batches []int
		for len(r.reasons()) == 0 {
			r.restart()
			r.failOver()
			if batch := r.fetch("g", 10); batch[0].Seq == 1 {
				batches = append(batches, len(batch))
				r.failOver()
				r.pass(10 * time.Second)
			} else {
				r.say("g", ack, batch...)
			}
			if len(batches) > 2 {
				r.say("g", ack, Delivery{Seq: 2}, Delivery{Seq: 3})
			}
			r.pass(takeOverGrace)
		}
		require.Equal(t, want, batches, "with a limit of %d", limit)
		require.Equal(t, []string{ReasonTimedOut}, r.reasons())
	}
}

func TestAConsumerThatPrefetchesHasNothingBesideASuspect(t *testing.T) {
	r := newRig(t, limited(2))
	r.put("running")
	running := r.fetchAs(goClient, "g", 1)
	r.put("suspect", "suspect", "fresh", "fresh")
	r.fetch("g", 2)
	r.pass(time.Second)
	r.say("g", renewal, running...)
	r.pass(9 * time.Second)

	require.Empty(t, r.fetchAs(goClient, "g", 10), "it has a recent job")
	r.say("g", renewal, running...)
	suspect := r.fetchAs(goClient, "g", 10)
	require.Equal(t, []Seq{2}, seqsIn(suspect), "a long job is not waited for")

	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, Deadline: Never, Consumer: goClient.id, Prefetches: true}))
	require.Equal(t, []Seq{4}, seqsIn(r.fetchAs(otherGoClient, "g", 1)), "others pass the fetch that has to wait")
	r.pass(longJob)
	require.Equal(t, []Seq{5}, seqsIn(r.say("g", renewal, suspect...)[0].Deliveries), "a second suspect is not for it")
	require.Empty(t, r.fetchAs(goClient, "g", 10))
}

func TestAConsumerThatIgnoresASuspectStillGetsOtherMessages(t *testing.T) {
	r, plain := newRig(t, nil), modelConsumer{id: 1}
	r.put("ignored")
	r.crashWith(1)
	r.crashWith(1)
	r.put("a", "b")
	require.Equal(t, []Seq{1}, seqsIn(r.fetchAs(plain, "g", 10)))
	require.Equal(t, []Seq{2, 3}, seqsIn(r.fetchAs(plain, "g", 10)))
}

func TestALateNakCountsThoughTheTimeoutWasExcused(t *testing.T) {
	r := newRig(t, limited(1))
	r.put("a", "b", "c")
	late := r.crashWith(3)
	r.say("g", nak, late[0])
	r.say("g", deferral, late[1])
	require.Equal(t, []string{ReasonRefused}, r.reasons())
	r.say("g", ack, late[2])
	require.Equal(t, uint32(1), r.fetch("g", 1)[0].Count)
}

func TestAnUncountedNakUsesUpNothingHoweverOftenItIsSent(t *testing.T) {
	for _, level := range []cluster.Level{cluster.Level1, cluster.NewestLevel} {
		r := newRigAt(t, level, limited(2))
		r.put("a")
		r.say("g", nak, r.fetch("g", 1)...)
		for range 3 {
			d := r.fetch("g", 1)[0]
			require.Equal(t, uint32(2), d.Count)
			r.say("g", deferral, d, d)
			r.failOver()
			r.say("g", deferral, d, d)
		}
		require.Empty(t, r.reasons())
	}
}

func TestTheDelayOfAnUncountedNakSurvivesAFailover(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	r.say("g", Confirm{Action: ActionNak, Uncounted: true, Delay: time.Hour}, r.fetch("g", 1)...)
	r.restart()
	r.failOver()
	require.Equal(t, int64(1), r.summary().Tallies[0].Delayed)
	require.Empty(t, r.fetch("g", 1))
	r.pass(time.Hour)
	require.Equal(t, uint32(1), r.fetch("g", 1)[0].Count)
}

func TestADeadMessageKeepsItsLastReason(t *testing.T) {
	r := newRig(t, limited(3))
	r.put("a")
	r.say("g", Confirm{Action: ActionNak, Reason: "first"}, r.fetch("g", 1)...)
	r.say("g", Confirm{Action: ActionNak, Reason: "second"}, r.fetch("g", 1)...)
	r.say("g", release, r.fetch("g", 1)...)
	r.fetch("g", 1)
	r.restart()
	r.failOver()
	r.pass(10 * time.Second)
	r.pass(takeOverGrace)
	require.Equal(t, []string{"second (then " + ReasonTimedOut + ")"}, r.reasons())

	r.decideAll(1, Retry)
	r.say("g", term, r.fetch("g", 1)...)
	require.Equal(t, []string{ReasonTerminated}, r.reasons())
}

func TestADeliveryKeepsItsAckWaitWhenThatIsLowered(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	running := r.fetch("g", 1)
	r.redefine(func(def *Definition) { def.Groups[0].AckWait = time.Second })
	for round := range 10 {
		if round == 5 {
			r.failOver()
		}
		r.pass(3 * time.Second)
		require.Empty(t, r.fetch("g", 1))
		r.say("g", renewal, running...)
	}
	r.pass(10 * time.Second)
	require.Len(t, r.fetch("g", 1), 1)
	r.pass(time.Second)
	require.Len(t, r.fetch("g", 1), 1, "a new delivery has the new ack_wait")
}

func TestANewPrimaryWaitsForRenewalsThatHadNowhereToGo(t *testing.T) {
	r := newRig(t, nil)
	r.put("alive", "abandoned")
	held := r.fetch("g", 2)
	r.now = r.now.Add(time.Hour)
	r.failOver()
	require.Empty(t, r.fetch("g", 2))
	r.say("g", renewal, held[0])
	r.pass(takeOverGrace)
	require.Equal(t, []string{"abandoned"}, r.bodies(r.fetch("g", 2)))
}

func TestOnlyADeliveryThatAnotherMayHaveIsSuperseded(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	first := r.crashWith(1)[0]
	superseded := func() bool { return r.consumer("g").Superseded(first.Seq, first.Attempt) }
	require.False(t, superseded())
	r.fetch("g", 1)
	require.True(t, superseded())
	r.commit(PurgeRecord(testQueue))
	require.False(t, superseded())
}

func TestADeliveryThatNeverArrivedDoesNotIdleItsConsumerForAllOfAckWait(t *testing.T) {
	for lost, lostIsSuspect := range map[string]bool{"a suspect": true, "an ordinary batch": false} {
		r := newRig(t, func(def *Definition) { def.Groups[0].AckWait = time.Hour })
		r.put("suspect", "suspect")
		r.crashWith(2)
		r.fetch("g", 2)
		r.pass(time.Hour - time.Second)
		if !lostIsSuspect {
			r.put("lost")
			require.Len(t, r.fetchAs(goClient, "g", 1), 1)
		}
		r.pass(time.Second)
		if lostIsSuspect {
			require.Len(t, r.fetchAs(goClient, "g", 1), 1)
		}
		r.pass(10 * time.Second)
		require.Empty(t, r.fetchAs(goClient, "g", 1), "its first renewal may be on its way")
		r.pass(5 * time.Second)
		require.Len(t, r.fetchAs(goClient, "g", 1), 1, "after %s was lost", lost)
	}
}
