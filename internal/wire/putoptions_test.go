package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
)

func TestCheckPutReadsOptions(t *testing.T) {
	h := headersOf("holdfast-priority", "7", HeaderAt, "2030-01-01T00:00:00Z", "nats-ttl", "1500ms", HeaderRollup, "SUB",
		HeaderExpectedSubjectSeq, "0", HeaderExpectedSubject, "a.*", HeaderSubject, "a.b")
	meaning, err := CheckPut("q", h, 0, 1<<20)
	require.NoError(t, err)
	require.Equal(t, &PutOptions{
		Level2Header: HeaderPriority, Subject: []byte("a.b"), Priority: 7, At: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		TTL: 1500 * time.Millisecond, Rollup: RollupSubject, SubjectSeq: new(uint64), OfSubject: []byte("a.*"),
	}, meaning.Options)
}

func TestAPlainPutIsCheckedWithNoAllocation(t *testing.T) {
	h := headersOf(HeaderID, "a", HeaderKey, "k", "Other", "x")
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = CheckPut("q", h, 1, 1<<20) }))
}

func TestWhatTheFirstReleaseStoredIsRefusedOnlyByAStream(t *testing.T) {
	h := headersOf("Nats-Incr", "+1", "Nats-Incr", "+2", HeaderMarkerReason, "", "KV-Operation", "PURGE", "Nats-Stream-Source", "S")
	meaning, err := CheckPut("q", h, 0, 1<<20)
	require.NoError(t, err)
	require.Empty(t, meaning.Options.Level2Header)
	_, err = (&PutCheck{Queue: "q", MaxPayload: 1 << 20, Stream: &queueconf.Stream{}}).Read(h, 0)
	require.ErrorIs(t, err, FaultCounter)
}

func TestAStoredMessageKeepsOnlyWhatLasts(t *testing.T) {
	h := headersOf(HeaderExpectedStream, "old", HeaderExpectedLastSeq, "3", HeaderRollup, "all", HeaderTTL, "never",
		HeaderScheduler, "plan", HeaderScheduleNext, SchedulePurge)
	// A firing is as large as its source, and has more headers.
	meaning, err := CheckStored(h, 1<<20-Headroom, 1<<20)
	require.NoError(t, err)
	require.Equal(t, &PutOptions{TTL: queueconf.Forever}, meaning.Options)
	_, err = CheckStored(h, 1<<20-Headroom+1, 1<<20)
	require.ErrorIs(t, err, CodeTooLarge)
}

func TestAnOutcomeMayHaveADetail(t *testing.T) {
	runs := []Outcome{{Count: 1, Seq: 4}, {Count: 2, Refusal: CodeBadHeader, Detail: "why"}, {Count: 1, Refusal: CodeBadHeader}}
	decoded, err := DecodeOutcomes(AppendOutcomes(nil, runs), 4)
	require.NoError(t, err)
	require.Equal(t, runs, decoded)
}
