package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func (r *rig) await(group, reply string, wait time.Duration) {
	require.NoError(r.t, r.primary.Fetch(testQueue, group, Fetch{Batch: 10, MaxBytes: 1 << 20, Deadline: r.now.Add(wait), ID: reply}))
	require.Empty(r.t, r.settle())
}

func TestWaitingFetchesAreServedInTurnOrTimeOut(t *testing.T) {
	r := newRig(t, nil)
	r.await("g", "first", time.Minute)
	r.await("g", "second", time.Second)
	require.False(t, r.primary.HasWork())

	r.put("a")
	require.True(t, r.primary.HasWork())
	batches := r.settle()
	require.Len(t, batches, 1)
	require.Equal(t, "first", batches[0].ID)
	require.Equal(t, []string{"a"}, r.bodies(batches[0].Deliveries))

	require.Equal(t, r.now.Add(time.Second), r.primary.Step(r.now).Next)
	batches = r.pass(time.Second)
	require.Len(t, batches, 1)
	require.Equal(t, "second", batches[0].ID)
	require.Empty(t, batches[0].Deliveries)
}

func TestAWaitingFetchHearsOfEveryWayThatAMessageBecomesReady(t *testing.T) {
	cases := map[string]func(r *rig) (then func() []DeliveryBatch){
		"a delay ends": func(r *rig) func() []DeliveryBatch {
			r.putMessage("", Message{Delay: time.Second, Body: []byte("x")})
			return func() []DeliveryBatch { return r.pass(time.Second) }
		},
		"ack_wait passes": func(r *rig) func() []DeliveryBatch {
			r.put("x")
			r.fetch("g", 1)
			return func() []DeliveryBatch { return r.pass(10 * time.Second) }
		},
		"a key is freed": func(r *rig) func() []DeliveryBatch {
			r.putMessage("", Message{Key: 1})
			r.putMessage("", Message{Key: 1, Body: []byte("x")})
			first := r.fetch("g", 2)
			return func() []DeliveryBatch { return r.say("g", ack, first...) }
		},
		"a key's holder expires": func(r *rig) func() []DeliveryBatch {
			r.putMessage("", Message{Key: 1, Delay: time.Hour})
			r.redefine(func(def *Definition) { def.MaxAge = 5 * time.Second })
			r.pass(time.Second)
			r.putMessage("", Message{Key: 1, Body: []byte("x")})
			return func() []DeliveryBatch { return r.pass(4 * time.Second) }
		},
		"max_unconfirmed has room": func(r *rig) func() []DeliveryBatch {
			r.redefine(func(def *Definition) { def.Groups[0].MaxUnconfirmed = 1 })
			r.put("w", "x")
			first := r.fetch("g", 2)
			return func() []DeliveryBatch { return r.say("g", ack, first...) }
		},
		"the group is resumed": func(r *rig) func() []DeliveryBatch {
			r.redefine(func(def *Definition) { def.Groups[0].Paused = true })
			r.put("x")
			return func() []DeliveryBatch {
				r.redefine(func(def *Definition) { def.Groups[0].Paused = false })
				return r.settle()
			}
		},
		"the dead are retried": func(r *rig) func() []DeliveryBatch {
			r.put("x")
			r.say("g", term, r.fetch("g", 1)...)
			return func() []DeliveryBatch {
				r.decideAll(1, Retry)
				return r.settle()
			}
		},
	}
	for name, arrange := range cases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			then := arrange(r)
			r.await("g", "inbox", time.Hour)
			batches := then()
			require.Len(t, batches, 1)
			require.Equal(t, []string{"x"}, r.bodies(batches[0].Deliveries))
		})
	}
}

func TestADelayIsNeverCutShortByRounding(t *testing.T) {
	r := newRig(t, nil)
	r.now = r.now.Add(999 * time.Microsecond)
	r.putMessage("", Message{Delay: 1500 * time.Microsecond})
	r.pass(1499 * time.Microsecond)
	require.Empty(t, r.fetch("g", 1))
	r.pass(2 * time.Millisecond)
	require.Len(t, r.fetch("g", 1), 1)
}

func TestMaxBytesEndsABatchButNeverHoldsTheFirstMessageBack(t *testing.T) {
	r := newRig(t, nil)
	r.put("0123456789", "abc", "def", "g")
	for _, want := range [][]string{{"0123456789"}, {"abc", "def"}, {"g"}} {
		require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 10, MaxBytes: 6, Deadline: r.now}))
		require.Equal(t, want, r.bodies(r.settle()[0].Deliveries))
	}
}

func TestADeathAndAConfirmTogetherFreeAKeyOnce(t *testing.T) {
	r := newRig(t, nil)
	for _, body := range []string{"a", "b", "c"} {
		r.putMessage("", Message{Key: 1, Body: []byte(body)})
	}
	first := r.fetch("g", 3)[0]
	r.consumer("g").Confirm(Confirm{Action: ActionTerm, Seq: first.Seq, Attempt: first.Attempt}, r.now)
	r.say("g", ack, first)
	require.Equal(t, []string{"b"}, r.bodies(r.fetch("g", 3)))
}

func TestABounceTakesBackOnlyItsOwnDeliveries(t *testing.T) {
	r := newRig(t, nil)
	r.put("a", "b", "c", "d")
	kept := r.fetch("g", 2)
	r.say("g", nak, kept[0])
	lost := r.fetch("g", 3)
	require.Equal(t, []string{"a", "c", "d"}, r.bodies(lost))

	r.consumer("g").Bounce(lost[0].Seq, lost[2].Seq, lost[0].Attempt, r.now)
	again := r.fetch("g", 10)
	require.Equal(t, []string{"a", "c", "d"}, r.bodies(again))
	require.Equal(t, []uint32{2, 1, 1}, []uint32{again[0].Count, again[1].Count, again[2].Count})

	r.consumer("g").Bounce(lost[0].Seq, lost[2].Seq, lost[0].Attempt, r.now)
	require.Empty(t, r.fetch("g", 10), "a late bounce took back a later delivery")
}

func TestLoweringMaxDeliveriesKillsWhatIsPastIt(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	for range 3 {
		r.say("g", nak, r.fetch("g", 1)...)
	}
	r.put("b")
	r.redefine(func(def *Definition) { def.Groups[0].MaxDeliveries = 2 })
	require.Equal(t, []string{"b"}, r.bodies(r.fetch("g", 2)))
	dead, err := r.state.list(Filter{Group: "g", Dead: true, Limit: 10})
	require.NoError(t, err)
	require.Equal(t, []Listed{{Ref: Ref{dead[0].Location, testQueue, 1}, Size: 1, Count: 3, Reason: ReasonLimit}}, dead)
}

func TestFetchesEndWhenTheirGroupOrQueueGoes(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	r.await("g", "of g", time.Hour)
	r.await("h", "of h", time.Hour)
	r.await("g", "cancelled", time.Hour)

	r.primary.Cancel(testQueue, "g", "cancelled")
	r.redefine(func(def *Definition) { def.Groups[1].ID = 3 })
	_, err := r.primary.Consumer(testQueue, "h", 2)
	require.ErrorIs(t, err, ErrNoGroup, "an old delivery fits a new group of the same name")
	r.commit(DropRecord(testQueue, r.def.Revision+1))

	ended := map[string]error{}
	for _, batch := range r.settle() {
		ended[batch.ID] = batch.Err
	}
	require.Equal(t, map[string]error{"cancelled": nil, "of h": ErrNoGroup, "of g": ErrNoQueue}, ended)
	require.Empty(t, r.failOver())
}

func TestWaitingFetchesAreBounded(t *testing.T) {
	r := newRig(t, nil)
	fetch := Fetch{Batch: 1, Deadline: r.now.Add(time.Second)}
	for range MaxWaitingFetches {
		require.NoError(t, r.primary.Fetch(testQueue, "g", fetch))
	}
	require.ErrorIs(t, r.primary.Fetch(testQueue, "g", fetch), ErrTooManyFetches)
	require.Len(t, r.pass(time.Second), MaxWaitingFetches)
	require.NoError(t, r.primary.Fetch(testQueue, "g", fetch))
}

func TestAnUnreadableMessageHoldsItsGroupBrieflyAndThenIsPassed(t *testing.T) {
	r := newRig(t, nil)
	r.put("damaged", "whole")
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 2, MaxBytes: 100, Deadline: r.now.Add(time.Hour)}))
	began, batches := r.now, r.settle()
	for len(batches) == 0 || batches[0].Deliveries[0].Seq == 1 {
		if len(batches) > 0 {
			require.Equal(t, uint32(1), batches[0].Deliveries[0].Count)
			r.primary.Unreadable(&batches[0], 0, r.now)
		}
		batches = r.pass(damageHold)
	}
	require.Equal(t, []string{"whole"}, r.bodies(batches[0].Deliveries))
	require.InDelta(t, damagePatience, time.Duration(r.now-began), float64(2*damageHold))

	r.pass(damageRetry)
	repaired := r.fetch("g", 2)
	require.Equal(t, []string{"damaged"}, r.bodies(repaired))
	require.Equal(t, uint32(1), repaired[0].Count)
}

func TestAMessageIsAbandonedOnlyWhereItStillLies(t *testing.T) {
	r := newRig(t, nil)
	r.putMessage("", Message{Key: 1, Body: make([]byte, 300)})
	r.putMessage("", Message{Key: 1, Body: []byte("next")})
	before := r.pinning(1)[0]

	// The carry is committed between the decision and its record.
	require.True(t, r.primary.Abandon(before))
	r.commit(r.carryRecords(1)[0])
	r.settle()
	require.Equal(t, int64(2), r.summary().Messages)
	require.False(t, r.primary.Abandon(before))

	require.True(t, r.primary.Abandon(r.pinning(noFrame)[0]))
	r.settle()
	require.Equal(t, []string{"next"}, r.bodies(r.fetch("g", 2)))
}

func TestIdleQueuesAskForNoTime(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxAge = time.Hour })
	for id := range ID(10_000) {
		def := r.def
		def.Name = fmt.Sprint(id)
		r.commit(DefineRecord(cluster.NewestLevel, 100+id, def.Revision, def))
	}
	r.putMessage("an ID", Message{})
	r.putMany(1, Message{})
	r.say("g", ack, r.fetch("g", 2)...)
	r.pass(2 * time.Hour)
	r.pass(time.Second)
	require.Equal(t, Work{Next: Never}, r.primary.Step(r.now))
	require.Zero(t, r.state.ids)
	require.Zero(t, r.state.producers)

	r.failOver()
	require.Equal(t, Work{Next: Never}, r.primary.Step(r.now))
}

// Effort counts the messages that a step looks at, so this is no matter of timing.
func TestAMillionWaitingMessagesDoNotSlowTheReadyOnes(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(500_000, Message{Delay: time.Hour})
	r.putMany(500_001, Message{Key: 1})
	require.Len(t, r.fetch("g", 10), 1)
	require.Empty(t, r.fetch("g", 10)) // each has been looked at once by now
	for range 3 {
		r.put("ready")
		require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 10, MaxBytes: 100, Deadline: r.now}))
		work := r.primary.Step(r.now)
		require.Equal(t, []string{"ready"}, r.bodies(work.Batches[0].Deliveries))
		require.Less(t, stepEffort-r.primary.effort, 10)
		r.say("g", ack, work.Batches[0].Deliveries...)
	}
	tally := r.summary().Tallies[0]
	require.Equal(t, []int64{500_000, 500_000, 1}, []int64{tally.Delayed, tally.Blocked, tally.InFlight})
}
