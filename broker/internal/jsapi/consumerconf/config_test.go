package consumerconf

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Requests are decoded into nats-server's types. So a field that an upgrade adds to one would be
// accepted and ignored, unless it is honoured or refused, and then listed here.
func TestEveryFieldIsKnown(t *testing.T) {
	for request, known := range map[reflect.Type]string{
		reflect.TypeFor[server.ConsumerConfig](): "durable_name name description deliver_policy opt_start_seq opt_start_time ack_policy ack_wait " +
			"max_deliver backoff filter_subject filter_subjects replay_policy rate_limit_bps sample_freq max_waiting max_ack_pending flow_control " +
			"headers_only max_batch max_expires max_bytes deliver_subject deliver_group idle_heartbeat inactive_threshold num_replicas mem_storage " +
			"direct sourcing metadata pause_until priority_groups priority_policy priority_timeout",
		reflect.TypeFor[server.CreateConsumerRequest]():       "stream_name config action pedantic",
		reflect.TypeFor[server.JSApiConsumerGetNextRequest](): "expires batch max_bytes no_wait idle_heartbeat group min_pending min_ack_pending id priority",
		reflect.TypeFor[server.JSApiConsumerPauseRequest]():   "pause_until",
		reflect.TypeFor[server.JSApiConsumerResetRequest]():   "seq",
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(request) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				fields = append(fields, name)
			}
		}
		require.ElementsMatch(t, strings.Fields(known), fields, request)
	}
}

// FuzzConfig checks that a configuration is refused in JetStream's form, or else makes a group that
// can be stored, and gives the same configuration back.
func FuzzConfig(f *testing.F) {
	for _, seed := range []string{
		`{}`,
		`{"durable_name":"c","ack_policy":"all","ack_wait":1,"max_deliver":9223372036854775807,"max_ack_pending":9223372036854775807}`,
		`{"ack_policy":"explicit","backoff":[0,5],"max_deliver":2,"filter_subjects":["b.*","a.>"],"inactive_threshold":9223372036854775807}`,
		`{"deliver_subject":"to","deliver_group":"g","flow_control":true,"idle_heartbeat":100000000,"rate_limit_bps":1,"headers_only":true}`,
		`{"deliver_policy":"by_start_time","opt_start_time":"9999-01-01T00:00:00+01:00","metadata":{"a":"b"}}`,
		`{"deliver_policy":"by_start_sequence","opt_start_seq":18446744073709551615,"max_ack_pending":5,"mem_storage":true}`,
		`{"pause_until":"9999-12-31T23:59:59-01:00"}`,
	} {
		f.Add([]byte(seed), false)
	}
	stream := &server.StreamConfig{Name: "s", Subjects: []string{"a.>", "b.*"}}
	f.Fuzz(func(t *testing.T, body []byte, pedantic bool) {
		c := server.ConsumerConfig{Name: "c"}
		if json.Unmarshal(body, &c) != nil || c.Name == "" {
			return
		}
		if _, err := json.Marshal(c); err != nil {
			return // it does not reach the primary
		}
		if err := Complete(&c, stream, pedantic); err != nil {
			_, isAPIError := errors.AsType[*server.ApiError](err)
			require.True(t, isAPIError, err)
			return
		}
		g := NewGroup(&c, time.Now().UTC())
		g.ID = 1
		settings := queueconf.Defaults()
		settings.Groups = []queueconf.Group{g.Group}
		require.NoError(t, settings.Check())
		stored, err := queue.ReadGroupSpec(g.Encode())
		require.NoError(t, err)
		shown, err := Describe(stored, settings.Policy)
		require.NoError(t, err)
		require.True(t, Equal(&c, &shown), "%+v became %+v", c, shown)
		require.NoError(t, Complete(&shown, stream, false))
		require.True(t, Equal(&c, &shown), "a client that sends back what it was given must change nothing")
	})
}
