package queueconf

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

func settingsOf(t *testing.T, text string) (settings Settings) {
	require.NoError(t, plainjson.Decode([]byte(text), &settings), text)
	return settings
}

func TestEverySettingHasADefault(t *testing.T) {
	defaults := Defaults()
	for _, part := range []reflect.Value{reflect.ValueOf(defaults.Limits), reflect.ValueOf(defaults.Policy)} {
		for field, value := range part.Fields() {
			require.False(t, value.IsNil(), field.Name)
		}
	}
}

func TestEverySettingIsResolved(t *testing.T) {
	var given Settings
	for _, part := range []reflect.Value{reflect.ValueOf(&given.Limits).Elem(), reflect.ValueOf(&given.Policy).Elem()} {
		for field, value := range part.Fields() {
			value.Set(reflect.New(field.Type.Elem()))
			if target := value.Elem(); target.Kind() == reflect.Slice {
				target.Set(reflect.MakeSlice(target.Type(), 1, 1))
			} else {
				target.SetInt(1)
			}
		}
	}
	for part, resolved := range map[reflect.Type]reflect.Value{
		reflect.TypeFor[Limits](): reflect.ValueOf(given.Limits.Resolve()), reflect.TypeFor[Policy](): reflect.ValueOf(given.Policy.Resolve()),
	} {
		for field := range part.Fields() {
			value := resolved.FieldByName(field.Name)
			require.True(t, value.IsValid() && !value.IsZero(), field.Name)
		}
	}
}

func TestSettingsAreEqualWhateverTheirOrderAndSpelling(t *testing.T) {
	a := settingsOf(t, `{"groups":["a",{"name":"b","ack_wait":"1m"}],"subjects":["x","y"]}`).Over(Defaults())
	require.True(t, a.Equal(settingsOf(t, `{"groups":[{"name":"b","ack_wait":"60s"},{"name":"a"}],"subjects":["y","x"],"dedup_window":"120s"}`).Over(Defaults())))
	require.False(t, a.Equal(settingsOf(t, `{"groups":["a","b"],"subjects":["x","y"]}`).Over(Defaults())))
}

func TestSettingsOutOfRangeAreRefused(t *testing.T) {
	for text, reason := range map[string]refusal.Reason{
		`{"groups":[]}`:        refusal.BadSettings,
		`{"groups":["a","a"]}`: refusal.BadSettings,
		`{"groups":["a.b"]}`:   refusal.BadName,
		`{"groups":[{"name":"a","max_unconfirmed":0}]}`: refusal.BadSettings,
		`{"ack_wait":"0s"}`:                             refusal.BadSettings,
		`{"max_messages":-1}`:                           refusal.BadSettings,
		`{"max_bytes":-1}`:                              refusal.BadSettings,
		`{"max_deliveries":-1}`:                         refusal.BadSettings,
		`{"subjects":["a.*","a.b"]}`:                    refusal.SubjectOverlap,
		`{"backoff":[` + strings.Repeat(`"1s",`, MaxBackoff) + `"1s"]}`: refusal.Limit,
	} {
		require.ErrorIs(t, settingsOf(t, text).Check(), reason, text)
	}
	for _, subject := range []string{"", "a..b", "a b", "*.a", ">", "a.>.b", "a.b*", strings.Repeat("x", names.MaxPattern+1)} {
		require.ErrorIs(t, Settings{Subjects: &[]string{subject}}.Check(), refusal.BadSettings, subject)
	}
	require.NoError(t, Settings{Subjects: &[]string{"orders", "orders.*.eu", "events.>"}}.Check())
}
