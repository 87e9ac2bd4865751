package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

func specOf(t *testing.T, settings string) *Spec {
	var last GroupID
	var given queueconf.Settings
	require.NoError(t, plainjson.Decode([]byte(settings), &given))
	return NewSpec(given, func() GroupID { last++; return last })
}

// The first release compares these bytes, to see whether a request changes anything.
func TestASpecIsStoredAsTheFirstReleaseStoresIt(t *testing.T) {
	require.Equal(t, `{"version":1,"settings":{"groups":["a",{"name":"b","ack_wait":"1m"}],"subjects":["x.>"],"dedup_window":"2m","max_age":"0s",`+
		`"max_messages":0,"max_bytes":0,"ack_wait":"30s","backoff":[],"max_unconfirmed":10000,"max_deliveries":0},"groups":{"a":{"id":1},"b":{"id":2}}}`,
		string(specOf(t, `{"groups":[{"name":"b","ack_wait":"60s"},{"name":"a"}],"subjects":["x.>"]}`).Encode()))
}

func TestADefinitionResolvesEachGroupsOverrides(t *testing.T) {
	spec, err := ReadSpec(specOf(t, `{"backoff":["1s"],"max_deliveries":3,"groups":[{"name":"b","backoff":[],"max_deliveries":0},"a"]}`).Encode())
	require.NoError(t, err)
	require.Equal(t, []GroupDefinition{
		{ID: 1, Name: "a", Rules: queueconf.Rules{AckWait: 30 * time.Second, MaxUnconfirmed: 10_000, Backoff: []time.Duration{time.Second}, MaxDeliveries: 3}},
		{ID: 2, Name: "b", Rules: queueconf.Rules{AckWait: 30 * time.Second, MaxUnconfirmed: 10_000}},
	}, spec.Definition("q", 1).Groups)
}

func TestASpecFromANewerProgramIsRefusedByName(t *testing.T) {
	_, err := ReadSpec([]byte(`{"version":2,"novel":1}`))
	require.ErrorContains(t, err, "format version 2")
	_, err = ReadSpec([]byte(`{"version":1,"settings":{"max_wishes":3}}`))
	require.ErrorContains(t, err, `"max_wishes"`)
}

func TestATimeThatCouldNotBeWrittenAgainIsRefused(t *testing.T) {
	const odd = `"2030-01-01T00:00:00+24:00"`
	for _, spec := range []string{
		`{"version":1,"settings":{"groups":[]},"created":` + odd + `}`,
		`{"version":1,"settings":{},"groups":{"default":{"id":1,"consumer":{"paused_until":` + odd + `}}}}`,
	} {
		_, err := ReadSpec([]byte(spec))
		require.ErrorContains(t, err, "cannot be stored")
	}
	_, err := ReadGroupSpec([]byte(`{"settings":"g","id":1,"from_time":` + odd + `}`))
	require.ErrorContains(t, err, "cannot be stored")
}

// A spec can come from a client, in a backup. One that is taken must give a record
// that every replica can apply.
func FuzzSpec(f *testing.F) {
	f.Add([]byte(`{"version":1,"settings":{"groups":[{"name":"g","backoff":["1s"]}],"max_bytes":9},"groups":{"g":{"id":1}}}`))
	f.Add([]byte(`{"version":1,"settings":{"subjects":["a.>"]},"groups":{"default":{"id":7,"paused":true}}}`))
	f.Add([]byte(`{"version":1,"settings":{"retain":"1h","max_per_subject":2,"groups":[{"name":"g","filters":["a.*"],"rate":"5/s"}]},` +
		`"groups":{"g":{"id":1,"from_seq":3,"consumer":{"config":{},"created":"2030-01-01T00:00:00Z","ack_waits":[5]}}},"stream":{"config":{},"first_seq":9}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		spec, err := ReadSpec(data)
		if err != nil || spec.AllSettings().Check() != nil {
			return
		}
		for level := cluster.Level1; level <= cluster.NewestLevel; level++ {
			newRigAt(t, level, func(def *Definition) { *def = spec.Definition("q", 1) }).restart()
		}
		again, err := ReadSpec(spec.Encode())
		require.NoError(t, err)
		require.Equal(t, spec.Encode(), again.Encode())
	})
}
