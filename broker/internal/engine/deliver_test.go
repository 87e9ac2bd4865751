package engine_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestASlowReadHoldsUpNoOtherQueue(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	cold, hot := w.create("cold", queueconf.Settings{}), w.create("hot", queueconf.Settings{})
	cold.put("first", "second")
	reached, release := w.stallRead(w.primary())
	first := cold.startFetch(1, 0, nil)
	await(w, reached)
	second := cold.startFetch(1, 0, nil)

	hot.put("a")
	got := hot.fetch(1)
	require.Equal(t, []string{"a"}, got.bodies)
	require.NoError(t, hot.say(queue.ActionAck, got, 0))
	cold.put("third")
	require.Empty(t, first)
	require.Empty(t, second, "one group's batches go in order")

	release()
	require.Equal(t, []string{"first"}, await(w, first).bodies)
	require.Equal(t, []string{"second"}, await(w, second).bodies)
}

func TestAConfirmThatAsksForNoAnswerTakesEffectWhileItsGroupWaitsForTheDisk(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{AckWait: new(duration.Duration(time.Hour))}})
	u.put("confirmed", "cold")
	sent := u.fetch(1)
	reached, _ := w.stallRead(w.primary())
	u.startFetch(1, 0, nil)
	await(w, reached)

	var requests engine.Requests
	requests.Confirm(sent.group, queue.Confirm{Action: queue.ActionAck, Seq: 1, Attempt: sent.deliveries[0].Attempt}, nil)
	u.primary.Submit(&requests)
	require.Eventually(t, func() bool {
		stats := w.primary().engine().Stats()
		return stats.Confirms == 1 && stats.Queues[0].Messages == 1
	}, patience, time.Millisecond)
}

func TestABurstOfFetchesThatNeedNotWaitIsServedWhole(t *testing.T) {
	const burst = 2 * queue.MaxWaitingFetches
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.putBatch(queue.PutBatch{}, make([]engine.Put, burst)...)
	blocked := make(chan struct{})
	var answers []<-chan fetched
	for range burst {
		answers = append(answers, u.startFetch(1, 0, func(queue.Seq) error { <-blocked; return nil }))
	}
	close(blocked)
	for i, answer := range answers {
		f := await(w, answer)
		require.NoError(t, f.err)
		require.Equal(t, queue.Seq(i+1), f.deliveries[0].Seq)
	}
}

func TestGroupsBeyondTheSendersWaitTheirTurn(t *testing.T) {
	const queues = engine.MaxSenders + 8
	w := start(t, storagemgr.Tuning{})
	blocked := make(chan struct{})
	var answers []<-chan fetched
	for i := range queues {
		u := w.create("q"+strconv.Itoa(i), queueconf.Settings{})
		u.put("a")
		answers = append(answers, u.startFetch(1, 0, func(queue.Seq) error { <-blocked; return nil }))
	}
	senders := w.use("q0").primary.Senders()
	close(blocked)
	require.Equal(t, engine.MaxSenders, senders)
	for _, answer := range answers {
		require.Equal(t, []string{"a"}, await(w, answer).bodies)
	}
}

func TestWhatASinkRefusesIsOfferedAgainUncounted(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{MaxDeliveries: new(1)}})
	u.put("sent", "too large", "behind", "last")
	refuse := func(at queue.Seq, reason refusal.Reason) {
		f := await(w, u.startFetch(10, 0, func(seq queue.Seq) error {
			if seq == at {
				return reason.Errorf("no")
			}
			return nil
		}))
		require.ErrorIs(t, f.err, reason)
	}
	refuse(2, refusal.Unavailable)
	refuse(2, refusal.TooLarge)

	rest := u.fetch(10)
	require.Equal(t, []string{"behind", "last"}, rest.bodies, "the large one stays in flight, so that the rest pass")
	require.Equal(t, uint32(1), rest.deliveries[0].Count)
}

func TestAChosenBatchIsStillSentWhenThePrimaryHandsOver(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("first", "second")
	u.primary.SetDrainPatience(patience)
	reached, release := w.stallRead(w.primary())
	first := u.startFetch(1, 0, nil)
	await(w, reached)
	second, waiting := u.startFetch(1, 0, nil), u.startFetch(1, time.Hour, nil)

	w.transfer()
	require.ErrorIs(t, await(w, waiting).err, refusal.NotPrimary)
	release()
	require.Equal(t, []string{"first"}, await(w, first).bodies)
	require.Equal(t, []string{"second"}, await(w, second).bodies)
}

func TestWhatAnEndedPrimaryCannotSendIsRefused(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("unreadable", "too late")
	u.primary.SetDrainPatience(0)
	old := w.primary()
	reached, release := w.stallRead(old)
	first := u.startFetch(1, 0, nil)
	await(w, reached)
	second := u.startFetch(1, 0, nil)

	w.transfer()
	require.Eventually(t, u.primary.HasGivenUp, patience, time.Millisecond)
	w.rot(old, "unreadable")
	release()
	require.ErrorIs(t, await(w, first).err, refusal.NotPrimary)
	require.ErrorIs(t, await(w, second).err, refusal.NotPrimary)
}

func TestAFetchWaitsForTheRepairOfItsMessage(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	u.put("damaged")
	w.rot(w.primary(), "damaged")
	f := await(w, u.startFetch(1, time.Hour, nil))
	require.Equal(t, []string{"damaged"}, f.bodies)
	require.Equal(t, uint32(1), f.deliveries[0].Count)
}

func TestAMessageThatWasSentComesAgainAfterItsAckWait(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Policy: queueconf.Policy{AckWait: new(duration.Duration(10 * time.Millisecond))}})
	u.put("a")
	u.fetch(1)
	require.Equal(t, uint32(2), await(w, u.startFetch(1, time.Hour, nil)).deliveries[0].Count)
}
