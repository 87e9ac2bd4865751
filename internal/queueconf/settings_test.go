package queueconf

import (
	"reflect"
	"strings"
	"testing"
	"time"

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
	given := settingsOf(t, `{"dedup_window":"1s","max_age":"1s","max_messages":1,"max_bytes":1,"retain":"forever","when_full":"refuse","max_per_subject":1,
		"keep_unmatched":true,"ack_wait":"1s","backoff":["1s"],"max_unconfirmed":1,"max_deliveries":1,"rate":"600/m","on_dead":"hold"}`)
	for part, resolved := range map[reflect.Type]reflect.Value{
		reflect.TypeFor[Limits](): reflect.ValueOf(given.Limits.Resolve()), reflect.TypeFor[Policy](): reflect.ValueOf(given.Policy.Resolve()),
	} {
		for field := range part.Fields() {
			value := resolved.FieldByName(strings.Replace(field.Name, "OnDead", "HoldOnDead", 1))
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
		`{"when_full":"drop"}`:                         refusal.BadSettings,
		`{"on_dead":""}`:                               refusal.BadSettings,
		`{"max_per_subject":-1}`:                       refusal.BadSettings,
		`{"groups":[{"name":"a","filters":["a..b"]}]}`: refusal.BadSettings,
		`{"groups":[{"name":"a","filters":[` + strings.Repeat(`"a",`, MaxFilters) + `"a"]}]}`: refusal.Limit,
		`{"groups":["a","a"]}`:                          refusal.BadSettings,
		`{"groups":["a.b"]}`:                            refusal.BadName,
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
	for _, subject := range []string{"", "a..b", "a b", "a.>.b", "a.b*", strings.Repeat("x", names.MaxPattern+1)} {
		require.ErrorIs(t, Settings{Subjects: &[]string{subject}}.Check(), refusal.BadSettings, subject)
	}
	require.NoError(t, Settings{Subjects: &[]string{"orders", "orders.*.eu", "events.>"}}.Check())
}

func TestTheDefaultsAreStoredAsTheFirstReleaseStoresThem(t *testing.T) {
	require.Equal(t, `{"groups":["default"],"subjects":[],"dedup_window":"2m","max_age":"0s","max_messages":0,"max_bytes":0,`+
		`"ack_wait":"30s","backoff":[],"max_unconfirmed":10000,"max_deliveries":0}`, string(plainjson.Encode(Defaults())))
	require.Empty(t, Defaults().NeedsLevel2())
}

func TestWhatIsNewIsStoredAndNamed(t *testing.T) {
	for text, name := range map[string]string{
		`{"retain":"forever"}`:                          "retain",
		`{"retain":"1h"}`:                               "retain",
		`{"when_full":"refuse"}`:                        "when_full",
		`{"max_per_subject":1}`:                         "max_per_subject",
		`{"keep_unmatched":true}`:                       "keep_unmatched",
		`{"rate":"10/s"}`:                               "rate",
		`{"on_dead":"hold"}`:                            "on_dead",
		`{"groups":[]}`:                                 "no group",
		`{"subjects":["$KV.a.>"]}`:                      "$KV.a.>",
		`{"groups":[{"name":"a","filters":["a.>"]}]}`:   "filters",
		`{"groups":[{"name":"a","on_dead":"release"}]}`: "on_dead",
		`{"groups":[{"name":"a","rate":"none"}]}`:       "rate",
	} {
		settings := settingsOf(t, text)
		require.NoError(t, settings.Check(), text)
		require.Equal(t, text, string(plainjson.Encode(settings)))
		require.Contains(t, settings.Over(Defaults()).NeedsLevel2(), name)
	}
}

func TestValuesThatCannotBeReadAreRefusedByName(t *testing.T) {
	for name, values := range map[string][]string{
		"retain": {`"always"`, `"-1s"`, `5`, `""`},
		"rate":   {`"10"`, `"0/s"`, `"-1/s"`, `"1.5/s"`, `"10/d"`, `10`, `"9999999999/s"`},
	} {
		for _, value := range values {
			require.ErrorContains(t, plainjson.Decode([]byte(`{"`+name+`":`+value+`}`), &Settings{}), name, value)
		}
	}
}

func TestPoints(t *testing.T) {
	for text, want := range map[string]Point{
		"oldest": {}, "now": {Now: true}, "17": {Seq: 17}, "24h": {Ago: 24 * time.Hour},
		"2030-01-02T15:04:05.5Z": {Time: time.Date(2030, 1, 2, 15, 4, 5, 5e8, time.UTC)},
	} {
		point, err := ParsePoint(text)
		require.NoError(t, err)
		require.Equal(t, want, point)
		require.Equal(t, text, point.String())
	}
	for _, text := range []string{"yesterday", "-1", "-1h", "2030-01-02", "18446744073709551615"} {
		_, err := ParsePoint(text)
		require.ErrorContains(t, err, "RFC 3339", text)
	}
	var point Point
	require.NoError(t, plainjson.Decode([]byte("17"), &point))
	require.Equal(t, Point{Seq: 17}, point)

	at, byTime := Point{Time: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}.When(time.Now())
	require.True(t, byTime)
	require.Greater(t, at.UnixNano(), time.Now().UnixNano())
}
