package wire

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func headersOf(pairs ...string) (h Headers) {
	for i := 0; i < len(pairs); i += 2 {
		h = h.Add(pairs[i], pairs[i+1])
	}
	return h
}

func TestHeadersKeepAllButTheDeliverysOwn(t *testing.T) {
	kept := nats.Header{"b": {"2", "1"}, "A": {"x"}}
	h := EncodeHeaders(nats.Header{"b": {"2", "1"}, "A": {"x"}, "holdfast-seq": {"9"}, HeaderAck: {"hf.ack"}})
	require.Equal(t, kept, nats.Header(h.Map()))
	require.Equal(t, (&nats.Msg{Header: kept}).Size(), h.Size())
	require.Zero(t, EncodeHeaders(nil).Size())
}

func TestCheckPutReadsHeadersInAnyCase(t *testing.T) {
	h := headersOf("nats-msg-id", "a", "HOLDFAST-KEY", "k", "holdfast-Delay", "1m", HeaderExpectedStream, "q", HeaderID, "a", "Status", "ok")
	meaning, err := CheckPut("q", h, 1, 1<<20)
	require.NoError(t, err)
	require.Equal(t, Meaning{ID: []byte("a"), Key: []byte("k"), Delay: time.Minute}, meaning)
}

func TestCheckPutRefusesByName(t *testing.T) {
	for _, c := range []struct {
		pairs []string
		code  Code
	}{
		{[]string{"Holdfast-Priority", "10"}, CodeBadHeader},
		{[]string{"Nats-Expected-Last-Sequence", "one"}, CodeBadHeader},
		{[]string{"Nats-TTL", "soon"}, CodeBadHeader},
		{[]string{"Nats-Schedule-Target", "x"}, CodeBadHeader},
		{[]string{"Nats-Batch-Id", "1"}, CodeBadHeader},
		{[]string{"Nats-Rollup", "some"}, CodeBadHeader},
		{[]string{HeaderExpectedSubjectSeq, "0", HeaderExpectedSubject, "a..b"}, CodeBadHeader},
		{[]string{"Status", "503"}, CodeBadHeader},
		{[]string{"two words", "x"}, CodeBadHeader},
		{[]string{"Trace", "a\r\nHoldfast-Seq: 1"}, CodeBadHeader},
		{[]string{HeaderDelay, "soon"}, CodeBadHeader},
		{[]string{HeaderDelay, "-1s"}, CodeBadHeader},
		{[]string{HeaderKey, "a", HeaderKey, "b"}, CodeBadHeader},
		{[]string{HeaderID, strings.Repeat("x", MaxID+1)}, CodeBadHeader},
		{[]string{HeaderExpectedStream, "other"}, CodeWrongQueue},
	} {
		_, err := CheckPut("q", headersOf(c.pairs...), 0, 1<<20)
		require.ErrorIs(t, err, c.code, c.pairs[0])
		require.ErrorContains(t, err, c.pairs[0])
	}
}

func TestCheckPutLimitsTheSize(t *testing.T) {
	const maxPayload = 1 << 20
	h := headersOf("A", "b")
	room := maxPayload - Headroom - h.Size()
	_, err := CheckPut("q", h, room, maxPayload)
	require.NoError(t, err)
	_, err = CheckPut("q", h, room+1, maxPayload)
	require.ErrorIs(t, err, CodeTooLarge)
	_, err = CheckPut("q", headersOf("A", strings.Repeat("x", MaxHeaderBytes)), 0, maxPayload)
	require.ErrorIs(t, err, CodeTooLarge)
}

func TestStoredTraceHeadersAreLeftOut(t *testing.T) {
	plain := Headers{}.Add("A", "1").Add("A", "2")
	stored := Headers{}.Add("Nats-Trace-Dest", "hf.put.other").Add("A", "1").Add("nats-trace-only", "1").Add("A", "2")
	require.Equal(t, plain, stored.WithoutTracing())
	require.Zero(t, testing.AllocsPerRun(10, func() { plain.WithoutTracing() }))

	for version, want := range map[string]map[string][]string{
		"2.12.1": {"A": {"1", "2"}, "TRACEPARENT": {"p"}},
		"2.14.0": {"A": {"1", "2"}, "TRACEPARENT": {"p"}, "Nats-Trace-Dest": {"trace disabled"}},
	} {
		delivered := map[string][]string{}
		stored.Add("TRACEPARENT", "p").AddToDelivery(delivered, func() string { return version })
		require.Equal(t, want, delivered)
	}
}
