package queue

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// resume has the primary go passive and active again, as after a handover that failed.
func (r *rig) resume() {
	r.primary.Resign()
	r.primary = r.state.Lead(r.lease)
}

func TestADeliveryIsStillCurrentWhenItsPrimaryResumes(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	first := r.fetch("g", 1)
	r.resume()
	r.say("g", nak, first...)
	require.Len(t, r.fetch("g", 1), 1)
}

func TestADeliveryIsStillSupersededWhenItsPrimaryResumes(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	first := r.fetch("g", 1)
	r.say("g", nak, first...)
	r.resume()
	require.Len(t, r.fetch("g", 1), 1)
	r.say("g", term, first...)
	require.Zero(t, r.summary().Tallies[0].Dead)
}

func TestARepeatedTermIsAnsweredOnlyOnceTheMessageIsDead(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	d := r.fetch("g", 1)[0]
	confirm := Confirm{Action: ActionTerm, Seq: d.Seq, Attempt: d.Attempt, Reason: "poison"}
	require.True(t, r.consumer("g").Confirm(confirm, r.now))
	require.Equal(t, 1, r.primary.Step(r.now).Deaths) // the log refuses this record

	for range 2 {
		require.True(t, r.consumer("g").Confirm(confirm, r.now))
		r.commit(r.primary.Step(r.now).Record)
		dead, err := r.replica.list(Filter{Group: "g", Dead: true, Limit: 10})
		require.NoError(t, err)
		require.Equal(t, []Listed{{Ref: Ref{d.Location, testQueue, 1}, Size: 1, Count: 1, Reason: "poison"}}, dead)
	}
}

func TestAckWaitDoesNotRunWhileADeliveryWaitsForItsCommit(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].AckWait, def.Groups[0].MaxDeliveries = time.Second, 1 })
	r.put("a")
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 100, Deadline: r.now}))
	work := r.primary.Step(r.now)
	record := bytes.Clone(work.Record)

	r.now = r.now.Add(9 * time.Second) // the replicas are away
	require.Zero(t, r.primary.Step(r.now).Deaths, "the message has died unsent")
	r.commit(record)
	r.primary.Sent(&work.Batches[0], r.now)

	r.pass(time.Second - time.Millisecond)
	require.Zero(t, r.summary().Tallies[0].Dead)
	r.pass(time.Millisecond)
	require.Equal(t, int64(1), r.summary().Tallies[0].Dead)
}

func TestAckWaitDoesNotRunWhileADeliveryWaitsForTheDisk(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 100, Deadline: r.now}))
	work := r.primary.Step(r.now)
	r.commit(work.Record)

	r.pass(time.Hour)
	require.Empty(t, r.fetch("g", 1), "the message is offered again before it has been sent once")
	r.primary.Sent(&work.Batches[0], r.now)
	r.pass(10*time.Second - time.Millisecond)
	require.Empty(t, r.fetch("g", 1))
	r.pass(time.Millisecond)
	require.Len(t, r.fetch("g", 1), 1)
}

func TestFetchesAreRefusedWhileTooManyAnswersAreUnsent(t *testing.T) {
	r := newRig(t, nil)
	var unsent []DeliveryBatch
	fetch := Fetch{Batch: 1, Deadline: r.now}
	for range maxUnsent {
		require.NoError(t, r.primary.Fetch(testQueue, "g", fetch))
		unsent = append(unsent, r.primary.Step(r.now).Batches...)
	}
	require.ErrorIs(t, r.primary.Fetch(testQueue, "g", fetch), ErrTooManyUnsent)
	for i := range unsent {
		r.primary.Sent(&unsent[i], r.now)
	}
	require.Empty(t, r.fetch("g", 1))
	require.Zero(t, r.primary.fetches)
}

func TestAConfirmThatNoStepHasTakenMakesWorkWhenItsGroupsBatchIsSent(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 100, Deadline: r.now}))
	batch := r.primary.Step(r.now).Batches[0]
	require.True(t, r.consumer("g").Receiving())
	r.consumer("g").Confirm(Confirm{Action: ActionAck, Seq: 1}, r.now)
	require.False(t, r.primary.HasWork())

	r.primary.Sent(&batch, r.now)
	require.False(t, r.consumer("g").Receiving())
	require.True(t, r.primary.HasWork())
}

func TestAnUnreadableBatchOfARemovedGroupIsStillAnswered(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	r.put("a")
	require.NoError(t, r.primary.Fetch(testQueue, "h", Fetch{Batch: 1, MaxBytes: 100, Deadline: r.now}))
	batch := r.primary.Step(r.now).Batches[0]
	r.redefine(func(def *Definition) { def.Groups = def.Groups[:1] })
	r.primary.Unreadable(&batch, 0, r.now)
	r.primary.Sent(&batch, r.now)

	again := r.settle()
	require.Len(t, again, 1)
	require.ErrorIs(t, again[0].Err, ErrNoGroup)
	require.Zero(t, r.primary.fetches)
}

func TestAClockThatStepsBackStrandsNoMessage(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Backoff = []time.Duration{time.Second} })
	r.put("a", "b")
	r.say("g", nak, r.fetch("g", 2)...)
	r.pass(time.Second)
	require.Equal(t, []string{"a"}, r.bodies(r.fetch("g", 1)))

	r.now -= Instant(time.Second)
	require.Empty(t, r.fetch("g", 1))
	r.pass(time.Second)
	require.Equal(t, []string{"b"}, r.bodies(r.fetch("g", 1)))
}

func TestAnAckCanWaitOnlyAmongManyAndIfNoFetchDependsOnIt(t *testing.T) {
	for name, c := range map[string]struct {
		delivered, maxUnconfirmed int
		key                       Key
		fetching, canWait         bool
	}{
		"among few":                        {delivered: manyFlights - 1, maxUnconfirmed: 1000},
		"among many":                       {delivered: manyFlights, maxUnconfirmed: 1000, fetching: true, canWait: true},
		"at the limit":                     {delivered: manyFlights, maxUnconfirmed: manyFlights, canWait: true},
		"at the limit, with a fetch":       {delivered: manyFlights, maxUnconfirmed: manyFlights, fetching: true},
		"with a fetch that waits for keys": {delivered: manyFlights, maxUnconfirmed: 1000, key: 1, fetching: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(def *Definition) { def.Groups[0].MaxUnconfirmed = c.maxUnconfirmed })
			r.putMany(c.delivered-1, Message{})
			r.putMany(1, Message{Key: c.key})
			require.Len(t, r.fetch("g", 1000), c.delivered)
			if c.fetching {
				require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 1 << 20, Deadline: Never}))
				require.Empty(t, r.settle())
			}
			require.Equal(t, c.canWait, r.consumer("g").AckCanWait())
		})
	}
}
