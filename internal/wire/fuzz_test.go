package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/duration"
)

// Each target checks that its parser refuses the input, or finds in it something
// that survives being encoded and read again.

func FuzzPutBatch(f *testing.F) {
	f.Add(samplePutBatch())
	reencode := func(b PutBatch) []byte {
		data := b.AppendHeader(nil)
		for headers, body := range b.Puts() {
			data = AppendPut(data, headers, body)
		}
		return data
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if batch, err := DecodePutBatch(data); err == nil {
			again, err := DecodePutBatch(reencode(batch))
			require.NoError(t, err)
			require.Equal(t, batch.Count, again.Count)
			require.Equal(t, reencode(batch), reencode(again))
		}
	})
}

func FuzzOutcomes(f *testing.F) {
	f.Add(AppendOutcomes(nil, []Outcome{{Count: 2, Seq: 9}, {Count: 1, Refusal: CodeQueueFull}}), uint16(3))
	f.Add(ErrorReply(Errorf(CodeBusy, "wait")), uint16(1))
	f.Fuzz(func(t *testing.T, data []byte, count uint16) {
		runs, err := DecodeOutcomes(data, int(count))
		if err != nil {
			return
		}
		total := 0
		for _, run := range runs {
			require.Positive(t, run.Count)
			total += run.Count
		}
		require.Equal(t, int(count), total)
		again, err := DecodeOutcomes(AppendOutcomes(nil, runs), total)
		require.NoError(t, err)
		require.Equal(t, runs, again)
	})
}

func FuzzDeliveryBatch(f *testing.F) {
	f.Add(sampleDeliveryBatch())
	f.Fuzz(func(t *testing.T, data []byte) {
		batch, err := DecodeDeliveryBatch(data)
		if err != nil {
			return
		}
		encoded, deliveries := batch.AppendHeader(nil), slices.Collect(batch.Deliveries())
		require.Len(t, deliveries, batch.Count)
		for _, d := range deliveries {
			encoded = AppendDelivery(encoded, d)
		}
		again, err := DecodeDeliveryBatch(encoded)
		require.NoError(t, err)
		require.Equal(t, deliveries, slices.Collect(again.Deliveries()))
	})
}

func FuzzConfirmBatch(f *testing.F) {
	f.Add(encodeConfirms(GroupToken("token"), sampleConfirms()...))
	f.Add([]byte{BatchVersion})
	f.Fuzz(func(t *testing.T, data []byte) {
		if superseded, err := DecodeConfirmed(data); err == nil {
			require.Equal(t, bytes.Equal(data, []byte{BatchVersion}), superseded == nil)
		}
		batch, err := DecodeConfirmBatch(data)
		if err != nil {
			return
		}
		confirms := slices.Collect(batch.Confirms())
		require.Len(t, confirms, batch.Count)
		again, err := DecodeConfirmBatch(encodeConfirms(batch.Group, confirms...))
		require.NoError(t, err)
		require.Equal(t, confirms, slices.Collect(again.Confirms()))
	})
}

func FuzzParseConfirm(f *testing.F) {
	for _, body := range []string{"+ACK", "+WPI", "+TERM why", `-NAK {"delay":5}`, ""} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if confirm, ok := ParseConfirm(body); ok {
			require.Equal(t, confirm.Action == ActionAck, string(bytes.TrimSpace(body)) == "+ACK")
			batch, err := DecodeConfirmBatch(encodeConfirms(nil, confirm))
			require.NoError(t, err)
			require.Equal(t, []Confirm{confirm}, slices.Collect(batch.Confirms()))
		}
	})
}

func FuzzBackupPage(f *testing.F) {
	f.Add(samplePage().Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if page, err := DecodeBackupPage(data); err == nil {
			again, err := DecodeBackupPage(page.Append(nil))
			require.NoError(t, err)
			require.Equal(t, page, again)
		}
	})
}

func FuzzCheckPut(f *testing.F) {
	f.Add([]byte(headersOf(HeaderID, "a", HeaderKey, "k", HeaderDelay, "1s", "Trace", "x")), uint16(3))
	f.Fuzz(func(t *testing.T, h []byte, bodySize uint16) {
		meaning, err := CheckPut("q", h, int(bodySize), 64<<10)
		if err != nil {
			return
		}
		require.True(t, len(meaning.ID) <= MaxID && len(meaning.Key) <= MaxKey && meaning.Delay >= 0 && meaning.Delay <= duration.Max)
		for name, value := range Headers(h).All() {
			require.False(t, bytes.ContainsAny(name, ": \r\n") || bytes.ContainsAny(value, "\r\n"), "it could pass for another header")
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"groups":["a",{"name":"b","backoff":["1s"]}],"subjects":["a.>"]}`))
	f.Add([]byte(`{"batch":100,"max_bytes":1,"wait":"5s"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, request := range []any{&BatchFetchRequest{}, &PeekRequest{}, &DeadRequest{}, &GroupAddRequest{}, &MoveRequest{}, &Settings{}} {
			if err := Decode(data, request); err != nil {
				var refusal *Error
				require.ErrorAs(t, ReplyError(ErrorReply(err)), &refusal)
				require.Less(t, refusal.Status, 500)
			}
		}
	})
}

func FuzzAdminSubject(f *testing.F) {
	f.Add("hf.admin.queue.info.q")
	f.Fuzz(func(t *testing.T, subject string) {
		if op, operands, ok := DefaultPrefix.ParseAdmin(subject); ok {
			require.Equal(t, subject, DefaultPrefix.Admin(op, operands...))
		}
	})
}
