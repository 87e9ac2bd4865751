package client

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// probesBefore counts the probes for a request that is answered after the given time.
func probesBefore(a answerTime, answer time.Duration) (probes int) {
	var began time.Time
	for at := a.nextProbe(began, began, 0); at.Sub(began) < answer; at = a.nextProbe(began, at, at.Sub(began)) {
		probes++
	}
	return probes
}

func TestProbesFollowTheTimeThatAnswersTake(t *testing.T) {
	const slow = 800 * time.Millisecond
	var a answerTime
	require.InDelta(t, 20, probesBefore(a, slow), 3)
	require.Less(t, probesBefore(a, time.Minute), 100, "they grow rarer")

	a.note(slow)
	require.Zero(t, probesBefore(a, slow))
	a.note(time.Hour)
	require.Equal(t, 1, probesBefore(a, maxProbeAfter+1), "a dead primary is looked for however slow it was")

	a.note(time.Millisecond)
	require.Equal(t, 1, probesBefore(a, minProbeAfter+1), "one quick answer ends the slow spell")
}

func TestAFetchIsGivenLongerOnlyAfterALateAnswer(t *testing.T) {
	var began time.Time
	k := &consumer{}
	k.unanswered = []sentFetch{{1, began}, {2, began.Add(2 * time.Second)}, {3, began.Add(4 * time.Second)}}
	require.Equal(t, minFetchGrace, k.fetchGrace(), "silence may be a failover")
	k.noteLateness(1, began.Add(5*time.Second))
	require.Equal(t, 5*time.Second, k.fetchGrace())
	k.noteLateness(3, began.Add(4*time.Second))
	require.Equal(t, minFetchGrace, k.fetchGrace())
	k.noteLateness(2, began.Add(time.Minute))
	require.Equal(t, minFetchGrace, k.fetchGrace(), "a former primary's answer says nothing of the present one")
}

func TestConfirmsAreNotSentAgainWhileThePrimaryIsOnlySlow(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := &feed{ready: upTo(1), token: "one", ackWait: time.Minute}
	r.serve("hf.fetchbatch.q.default", f.fetch)
	var waiting []*nats.Msg
	var confirms atomic.Int64
	r.serve("hf.ackbatch.q.default", func(m *nats.Msg) []byte {
		batch, _ := wire.DecodeConfirmBatch(m.Data)
		confirms.Add(int64(batch.Count))
		waiting = append(waiting, m)
		switch {
		case len(waiting) == 3:
			return refuse(wire.CodeBusy)
		case len(waiting) >= 6:
			_ = waiting[0].Respond([]byte{wire.BatchVersion}) // the test may be over
		}
		return nil
	})
	require.NoError(t, r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{Limit: 1}))
	require.Equal(t, int64(1), confirms.Load())
}

func TestConfirmsAreSentAgainWhenAProbeFindsThePrimaryGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := &feed{ready: upTo(1), token: "one", ackWait: time.Minute, loseConfirms: 1}
	r.serve("hf.fetchbatch.q.default", f.fetch)
	r.serve("hf.ackbatch.q.default", func(m *nats.Msg) []byte {
		if batch, _ := wire.DecodeConfirmBatch(m.Data); batch.Count == 0 {
			return refuse(wire.CodeNotPrimary)
		}
		return f.confirm(m)
	})
	require.NoError(t, r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{Limit: 1}))
	require.Equal(t, upTo(1), f.said(wire.ActionAck))
}

func TestAPutThatMeetsTheLimitOfProducersFailsAtOnceAndTheNextIsTried(t *testing.T) {
	r := newRig(t, nil)
	var requests atomic.Int64
	s := newStore(func(batch wire.PutBatch) fate {
		if batch.Count > 0 && requests.Add(1) == 1 {
			return fate{skipped: true, reply: refuse(wire.CodeLimit)}
		}
		return fate{}
	})
	r.serve("hf.putbatch.q", s.answer)
	_, err := r.Put(t.Context(), "q", Message{Body: []byte("refused")})
	require.ErrorIs(t, err, ErrLimit)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)
	_, err = r.Put(t.Context(), "q", Message{Body: []byte("stored")})
	require.NoError(t, err)
	require.Equal(t, []string{"stored"}, s.stored())
}
