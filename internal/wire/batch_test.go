package wire

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func samplePutBatch() []byte {
	data := PutBatch{Producer: ProducerID{1, 2, 3}, Strict: true, First: 7, Settled: 5}.AppendHeader(nil)
	data = AppendPut(data, Headers(nil).Add("A", "b"), []byte("one"))
	return AppendPut(AppendPut(data, nil, nil), nil, bytes.Repeat([]byte{0xff}, 300))
}

func sampleDeliveries() []Delivery {
	return []Delivery{
		{Seq: 1, Attempt: 1 << 63, Deliveries: 1, Time: 1e18, Subject: []byte{}, Headers: Headers{}, Body: []byte("one")},
		{Seq: 1 << 40, Attempt: 2, Deliveries: 9, Time: -1, Subject: []byte("a.b"), Headers: Headers(nil).Add("A", ""), Body: []byte{}},
	}
}

func sampleDeliveryBatch() []byte {
	data := DeliveryBatch{Group: GroupToken("token"), AckWait: time.Minute}.AppendHeader(nil)
	for _, d := range sampleDeliveries() {
		data = AppendDelivery(data, d)
	}
	return data
}

func sampleConfirms() []Confirm {
	return []Confirm{
		{Action: ActionAck, Seq: 1, Attempt: 2}, {Action: ActionNak, Seq: 2, Delay: time.Second}, {Action: ActionProgress, Seq: 3},
		{Action: ActionTerm, Seq: 4, Reason: "why"}, {Action: ActionRelease, Seq: 1 << 60, Attempt: 1 << 63},
		{Action: ActionNak, Seq: 5, Reason: "why"}, {Action: ActionNak, Seq: 6, Delay: 1, Uncounted: true}, {Action: ActionRenew, Seq: 7},
	}
}

func encodeConfirms(group GroupToken, confirms ...Confirm) []byte {
	data := ConfirmBatch{Group: group}.AppendHeader(nil)
	for _, c := range confirms {
		data = AppendConfirm(data, c)
	}
	return data
}

func samplePage() BackupPage {
	return BackupPage{Queue: "orders", First: true, Messages: 3, Bytes: 300, Settings: []byte("{}"), Items: []byte("items")}
}

func TestPutBatchRoundTrip(t *testing.T) {
	batch, err := DecodePutBatch(samplePutBatch())
	require.NoError(t, err)
	require.Equal(t, []any{ProducerID{1, 2, 3}, true, uint64(7), uint64(5), 3}, []any{batch.Producer, batch.Strict, batch.First, batch.Settled, batch.Count})
	var sizes []int
	var headers []map[string][]string
	for h, body := range batch.Puts() {
		sizes, headers = append(sizes, len(body)), append(headers, h.Map())
	}
	require.Equal(t, []int{3, 0, 300}, sizes)
	require.Equal(t, []map[string][]string{{"A": {"b"}}, nil, nil}, headers)
	require.Len(t, PutBatch{}.AppendHeader(nil), PutBatchHeaderSize)
}

// Clients in other languages are written against these bytes.
func TestEncodingsAreStable(t *testing.T) {
	put := AppendPut(PutBatch{Producer: ProducerID{9}, Strict: true, First: 2, Settled: 1}.AppendHeader(nil), Headers(nil).Add("K", "v"), []byte("hi"))
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	require.Equal(t, "\x01\x01\x09"+zeros(15)+"\x02"+zeros(7)+"\x01"+zeros(7)+"\x04\x01K\x01v\x02hi", string(put))
	require.Equal(t, "\x01\x02\x00\x29\x01\x01\x07", string(AppendOutcomes(nil, []Outcome{{Count: 2, Seq: 41}, {Count: 1, Seq: 7, Duplicate: true}})))
	require.Equal(t, "\x01\x01g\x01\x05\x06\x04\x07\x08\x02no",
		string(encodeConfirms(GroupToken("g"), Confirm{Action: ActionAck, Seq: 5, Attempt: 6}, Confirm{Action: ActionTerm, Seq: 7, Attempt: 8, Reason: "no"})))
	require.Equal(t, "\x01\x00\x06\x01\x02\x03\x01\x02no\x07\x04\x05", string(encodeConfirms(nil,
		Confirm{Action: ActionNak, Seq: 1, Attempt: 2, Delay: 3, Uncounted: true, Reason: "no"}, Confirm{Action: ActionRenew, Seq: 4, Attempt: 5})))
	delivery := AppendDelivery(DeliveryBatch{Last: true, Group: GroupToken("g"), AckWait: 3}.AppendHeader(nil),
		Delivery{Seq: 5, Attempt: 6, Deliveries: 1, Time: 2, Body: []byte("hi")})
	require.Equal(t, "\x01\x01\x01g\x03\x05\x06\x01\x02"+zeros(7)+"\x00\x00\x02hi", string(delivery))
}

func TestPutBatchRefusals(t *testing.T) {
	crowded := PutBatch{}.AppendHeader(nil)
	for range MaxBatchPuts + 1 {
		crowded = AppendPut(crowded, nil, nil)
	}
	whole := samplePutBatch()
	for name, c := range map[string]struct {
		data []byte
		code Code
	}{
		"empty":              {nil, CodeBadRequest},
		"newer":              {append([]byte{2}, whole[1:]...), CodeUnknownVersion},
		"unknown flag":       {append([]byte{1, 2}, whole[2:]...), CodeBadRequest},
		"short header":       {whole[:PutBatchHeaderSize-1], CodeBadRequest},
		"short body":         {whole[:len(whole)-1], CodeBadRequest},
		"settled past first": {PutBatch{First: 1, Settled: 2}.AppendHeader(nil), CodeBadRequest},
		"name with no value": {AppendPut(PutBatch{}.AppendHeader(nil), Headers("\x01A"), nil), CodeBadRequest},
		"too many":           {crowded, CodeLimit},
	} {
		_, err := DecodePutBatch(c.data)
		require.ErrorIs(t, err, c.code, name)
	}
}

func TestOutcomesAreJoinedIntoRuns(t *testing.T) {
	var runs []Outcome
	for _, next := range []Outcome{
		{Seq: 5}, {Seq: 6}, {Seq: 7, Duplicate: true}, {Seq: 2, Duplicate: true}, {Refusal: CodeQueueFull}, {Refusal: CodeQueueFull}, {Refusal: CodeLimit},
	} {
		next.Count = 1
		runs = AddOutcome(runs, next)
	}
	require.Equal(t, []Outcome{
		{Count: 2, Seq: 5}, {Count: 1, Seq: 7, Duplicate: true}, {Count: 1, Seq: 2, Duplicate: true},
		{Count: 2, Refusal: CodeQueueFull}, {Count: 1, Refusal: CodeLimit},
	}, runs)

	decoded, err := DecodeOutcomes(AppendOutcomes(nil, runs), 7)
	require.NoError(t, err)
	require.Equal(t, runs, decoded)
	for _, wrongCount := range []int{0, 6, 8} {
		_, err = DecodeOutcomes(AppendOutcomes(nil, runs), wrongCount)
		require.ErrorIs(t, err, CodeBadRequest)
	}
}

func TestAPutIsNeverStoredWithoutASequenceNumber(t *testing.T) {
	for _, duplicate := range []bool{false, true} {
		_, err := DecodeOutcomes(AppendOutcomes(nil, []Outcome{{Count: 1, Duplicate: duplicate}}), 1)
		require.ErrorIs(t, err, CodeBadRequest)
	}
}

func TestDeliveryBatchRoundTrip(t *testing.T) {
	data := sampleDeliveryBatch()
	batch, err := DecodeDeliveryBatch(data)
	require.NoError(t, err)
	require.Equal(t, []any{false, GroupToken("token"), time.Minute, 2}, []any{batch.Last, batch.Group, batch.AckWait, batch.Count})
	require.Equal(t, sampleDeliveries(), slices.Collect(batch.Deliveries()))

	MarkLast(data)
	batch, err = DecodeDeliveryBatch(data)
	require.NoError(t, err)
	require.True(t, batch.Last)

	_, err = DecodeDeliveryBatch(data[:len(data)-1])
	require.ErrorIs(t, err, CodeBadRequest)
}

func TestDeliveryOverheadIsEnough(t *testing.T) {
	long := make([]byte, 1<<21)
	d := Delivery{Seq: 1<<64 - 1, Attempt: 1<<64 - 1, Deliveries: 1<<32 - 1, Subject: long, Headers: long, Body: long}
	require.LessOrEqual(t, len(AppendDelivery(nil, d))-3*len(long), DeliveryOverhead)
}

func TestConfirmBatchRoundTrip(t *testing.T) {
	batch, err := DecodeConfirmBatch(encodeConfirms(GroupToken("token"), sampleConfirms()...))
	require.NoError(t, err)
	require.Equal(t, GroupToken("token"), batch.Group)
	require.Equal(t, sampleConfirms(), slices.Collect(batch.Confirms()))

	batch, err = DecodeConfirmBatch(encodeConfirms(nil,
		Confirm{Action: ActionNak, Delay: -1}, Confirm{Action: ActionTerm, Reason: strings.Repeat("x", MaxReason+1)}))
	require.NoError(t, err)
	require.Equal(t, []Confirm{{Action: ActionNak}, {Action: ActionTerm, Reason: strings.Repeat("x", MaxReason)}}, slices.Collect(batch.Confirms()))

	_, err = DecodeConfirmBatch(encodeConfirms(nil, Confirm{Action: 9}))
	require.ErrorIs(t, err, CodeBadRequest)
	_, err = DecodeConfirmBatch(encodeConfirms(nil, slices.Repeat([]Confirm{{Action: ActionAck}}, MaxBatchConfirms+1)...))
	require.ErrorIs(t, err, CodeLimit)

	for _, want := range [][]uint64{nil, {1, 1 << 40}} {
		superseded, err := DecodeConfirmed(AppendConfirmed(nil, want))
		require.NoError(t, err)
		require.Equal(t, want, superseded)
	}
	for _, reply := range [][]byte{nil, {BatchVersion, 0x80}} {
		_, err = DecodeConfirmed(reply)
		require.ErrorIs(t, err, CodeBadRequest)
	}
}

func TestAReasonIsCutToWholeCharacters(t *testing.T) {
	require.Equal(t, strings.Repeat("€", MaxReason/3), CutReason(strings.Repeat("€", MaxReason)))
	require.Equal(t, "a\ufffdb", CutReason("a\xffb"))
	require.Len(t, CutReason(strings.Repeat("a\xff", MaxReason)), MaxReason)
}

func TestBackupPageRoundTrip(t *testing.T) {
	page, err := DecodeBackupPage(samplePage().Append(nil))
	require.NoError(t, err)
	require.Equal(t, samplePage(), page)

	_, err = DecodeBackupPage(BackupPage{Queue: "a.b"}.Append(nil))
	require.ErrorIs(t, err, CodeBadRequest)
}

func TestBinaryRepliesMayBeErrors(t *testing.T) {
	reply := ErrorReply(Errorf(CodeBusy, "wait"))
	_, outcomes := DecodeOutcomes(reply, 1)
	_, deliveries := DecodeDeliveryBatch(reply)
	_, page := DecodeBackupPage(reply)
	_, confirmed := DecodeConfirmed(reply)
	for _, err := range []error{outcomes, deliveries, page, confirmed} {
		require.ErrorIs(t, err, CodeBusy)
	}
}

func TestParseConfirm(t *testing.T) {
	for body, want := range map[string]Confirm{
		"+ACK":                       {Action: ActionAck},
		"+ACK\r\n":                   {Action: ActionAck},
		"+WPI":                       {Action: ActionProgress},
		"-NAK":                       {Action: ActionNak},
		`-NAK {"delay": 2000000000}`: {Action: ActionNak, Delay: 2 * time.Second},
		`-NAK {"delay": -5}`:         {Action: ActionNak},
		`-NAK {"reason":"busy"}`:     {Action: ActionNak, Reason: "busy"},
		`-NAK {"uncounted":true}`:    {Action: ActionNak, Uncounted: true},
		"+TERM":                      {Action: ActionTerm},
		"+TERM no such user":         {Action: ActionTerm, Reason: "no such user"},
	} {
		got, ok := ParseConfirm([]byte(body))
		require.True(t, ok, body)
		require.Equal(t, want, got, body)
	}
	for _, body := range []string{"", " ", "+ack", "+ACKS", "+ACK now", "+NXT", "-NAK soon"} {
		_, ok := ParseConfirm([]byte(body))
		require.False(t, ok, body)
	}
}
