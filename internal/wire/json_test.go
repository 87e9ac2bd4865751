package wire

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/duration"
)

func TestErrorReplies(t *testing.T) {
	reply := ErrorReply(fmt.Errorf("wrapped: %w", Errorf(CodeBusy, "try <later>")))
	require.Equal(t, `{"error":{"code":503,"err_code":20003,"description":"busy: try <later>"}}`, string(reply))
	require.ErrorIs(t, ReplyError(reply), CodeBusy)
	require.ErrorIs(t, DecodeReply(reply, &Done{}), CodeBusy)
	require.ErrorIs(t, ReplyError(ErrorReply(errors.New("surprise"))), CodeInternal)
	require.NoError(t, ReplyError([]byte(`{"stream":"error"}`)))
	require.ErrorContains(t, DecodeReply([]byte("pong"), &Done{}), "not Holdfast's")
}

func TestTheManualListsEveryCode(t *testing.T) {
	manual, err := os.ReadFile("../../docs/protocol.md")
	require.NoError(t, err)
	require.Len(t, reasons, int(CodeNotFound-CodeBadRequest)+1)
	for code := range reasons {
		row := fmt.Sprintf("| %d | %d | `%s` |", uint16(code), code.Status(), code.Error())
		require.True(t, strings.Contains(string(manual), row), "no row %s", row)
	}
}

func TestEachCodeStandsForOneReason(t *testing.T) {
	for reason, code := range codes {
		require.Equal(t, strings.ReplaceAll(string(reason), " ", "_"), code.Error())
		require.Equal(t, reason.Errorf("why"), ErrorOf(reason.Errorf("why")).Refusal())
	}
}

func TestPutReplyIsJetStreams(t *testing.T) {
	for want, reply := range map[string]PutReply{
		`{"stream":"orders","seq":41}`:                  {Queue: "orders", Seq: 41},
		`{"stream":"orders","seq":41,"duplicate":true}`: {Queue: "orders", Seq: 41, Duplicate: true},
		`{"stream":"a\"é","seq":1}`:                     {Queue: `a"é`, Seq: 1},
	} {
		require.Equal(t, want, string(reply.Append(nil)))
		require.Equal(t, want, string(Encode(reply)))
	}
}

func TestDurationsDropZeroUnits(t *testing.T) {
	for _, text := range []string{"0s", "500ms", "30s", "2m", "1m30s", "10m", "48h", "1h10m", "1h0m5s"} {
		d, err := duration.Parse(text)
		require.NoError(t, err)
		require.Equal(t, text, Duration(d).String())
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	for request, want := range map[string]string{
		`{"ack_wiat":"1s"}`:                   `unknown field "ack_wiat"`,
		`{"groups":[{"name":"a","pause":1}]}`: `unknown field "pause"`,
		`{"ack_wait":30}`:                     `"ack_wait" must be a duration`,
		`{"max_age":"-1s"}`:                   `"max_age" must be a duration`,
		`{"max_bytes":"1GB"}`:                 `"max_bytes" must be a whole number`,
		`{"subjects":"a"}`:                    `"subjects" must be a list`,
		`{"groups":[7]}`:                      `"groups" must be a string`,
		`["a"]`:                               "must be a JSON object",
		`{"max_age":`:                         "not valid JSON",
		`{} {}`:                               "more after",
		"{" + strings.Repeat(" ", MaxSettingsRequest): "the limit is",
	} {
		require.ErrorContains(t, Decode([]byte(request), &Settings{}), want)
	}
	for _, request := range []string{"", " \n", "{}", "\ufeff{}\r\n", `{"max_age":null}`} {
		var settings Settings
		require.NoError(t, Decode([]byte(request), &settings))
		require.Zero(t, settings)
	}
}

func TestFetchLimits(t *testing.T) {
	batch, maxBytes, wait, err := FetchRequest{}.Limits()
	require.NoError(t, err)
	require.Equal(t, []any{1, int64(8 << 20), 500 * time.Millisecond}, []any{batch, maxBytes, wait})

	_, _, wait, err = FetchRequest{Wait: new(Duration)}.Limits()
	require.NoError(t, err)
	require.Zero(t, wait)

	for _, request := range []FetchRequest{{Batch: -1}, {MaxBytes: -1}, {Batch: MaxFetchBatch + 1}, {Wait: new(Duration(MaxFetchWait + 1))}} {
		_, _, _, err = request.Limits()
		require.Error(t, err)
	}
}
