package client

import (
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// inTurn gives the replies one after another, and counts the requests.
func inTurn(requests *atomic.Int32, replies ...[]byte) func(*nats.Msg) []byte {
	return func(*nats.Msg) []byte { return replies[min(int(requests.Add(1)), len(replies))-1] }
}

func TestAPurgeIsRepeatedOnlyIfItDidNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, WithPatience(2500*time.Millisecond))
	purged := wire.Encode(wire.Count{Count: 7})
	var turnedAway, doubtful, unanswered atomic.Int32
	r.serve("hf.admin.queue.purge.a", inTurn(&turnedAway, refuse(wire.CodeBusy), refuse(wire.CodeNotPrimary), purged))
	r.serve("hf.admin.queue.purge.b", inTurn(&doubtful, refuse(wire.CodeOutcomeUnknown), purged))
	r.serve("hf.admin.queue.purge.c", inTurn(&unanswered, nil, purged))

	count, err := r.PurgeQueue(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, uint64(7), count)
	for _, queue := range []string{"b", "c"} {
		_, err = r.PurgeQueue(t.Context(), queue)
		require.ErrorIs(t, err, ErrOutcomeUnknown, queue)
	}
	require.Equal(t, []int32{3, 1, 1}, []int32{turnedAway.Load(), doubtful.Load(), unanswered.Load()})
}

func TestACreateIsRepeatedUntilItIsAnswered(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	var requests atomic.Int32
	r.serve("hf.admin.queue.create.q", inTurn(&requests, nil, refuse(wire.CodeOutcomeUnknown), []byte("{}")))
	require.NoError(t, r.CreateQueue(t.Context(), "q", Settings{}))
}

func TestUpdateQueueSendsOnlyWhatChanged(t *testing.T) {
	r := newRig(t, nil)
	r.serve("hf.admin.queue.info.q", always([]byte(`{"subjects":["a"],"dedup_window":"0s","max_age":"0s","max_messages":0,"max_bytes":5,
		"ack_wait":"30s","backoff":[],"max_unconfirmed":10000,"max_deliveries":0}`)))
	sent := make(chan string, 1)
	r.serve("hf.admin.queue.update.q", func(m *nats.Msg) []byte {
		sent <- string(m.Data)
		return []byte("{}")
	})

	require.NoError(t, r.UpdateQueue(t.Context(), "q", func(s *Settings) {
		require.Equal(t, Settings{
			Subjects: []string{"a"}, MaxBytes: 5, DedupWindow: -1, Policy: Policy{AckWait: 30 * time.Second, MaxUnconfirmed: 10_000},
		}, *s)
		s.Subjects[0], s.MaxBytes, s.AckWait, s.MaxUnconfirmed = "b", 0, time.Minute, 0
	}))
	require.JSONEq(t, `{"subjects":["b"],"max_bytes":0,"ack_wait":"1m"}`, <-sent)
}

func TestAGroupCanOverrideWithNone(t *testing.T) {
	none := Policy{Backoff: []time.Duration{}, MaxDeliveries: -1}
	require.JSONEq(t, `{"backoff":[],"max_deliveries":0}`, string(wire.Encode(none.encode())))
	require.Equal(t, none, policyOf(none.encode()))
	require.Zero(t, Policy{}.encode())
}

func TestNoServerCodeIsLinked(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	var ours []string
	for path := range strings.FieldsSeq(string(out)) {
		require.NotContains(t, path, "nats-server")
		if _, own, found := strings.Cut(path, "/holdfast/"); found {
			ours = append(ours, own)
		}
	}
	require.ElementsMatch(t, []string{
		"client", "internal/request", "internal/wire",
		"internal/binread", "internal/duration", "internal/names", "internal/plainjson", "internal/queueconf", "internal/refusal", "internal/wake", "internal/panics",
	}, ours)
}
