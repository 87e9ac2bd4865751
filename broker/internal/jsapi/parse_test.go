package jsapi

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// The requests are decoded into nats-server's types. So a field that an upgrade adds to one would
// be accepted and ignored, unless it is honoured or refused, and then listed here.
func TestEveryFieldOfARequestIsKnown(t *testing.T) {
	for request, known := range map[reflect.Type]string{
		reflect.TypeFor[server.StreamConfigRequest](): "name description subjects retention max_consumers max_msgs max_bytes max_age " +
			"max_msgs_per_subject max_msg_size discard storage num_replicas no_ack duplicate_window placement mirror sources compression " +
			"first_seq subject_transform republish allow_direct mirror_direct discard_new_per_subject sealed deny_delete deny_purge " +
			"allow_rollup_hdrs consumer_limits allow_msg_ttl subject_delete_marker_ttl allow_msg_counter allow_atomic allow_msg_schedules " +
			"persist_mode allow_batched metadata pedantic",
		reflect.TypeFor[server.StreamConsumerLimits]():    "inactive_threshold max_ack_pending",
		reflect.TypeFor[server.Placement]():               "cluster tags preferred",
		reflect.TypeFor[server.JSApiStreamInfoRequest]():  "offset deleted_details subjects_filter",
		reflect.TypeFor[server.JSApiStreamNamesRequest](): "offset subject",
		reflect.TypeFor[server.JSApiStreamListRequest]():  "offset subject",
		reflect.TypeFor[server.JSApiStreamPurgeRequest](): "seq filter keep",
		reflect.TypeFor[server.JSApiMsgDeleteRequest]():   "seq no_erase",
		reflect.TypeFor[getRequest]():                     "seq last_by_subj next_by_subj batch max_bytes start_time multi_last up_to_seq up_to_time no_hdr",
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(request) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				fields = append(fields, name)
			}
		}
		require.ElementsMatch(t, strings.Fields(known), fields, request)
	}
	require.Equal(t, server.JSApiLevel, apiLevel)
}

func TestEveryRouteIsUnderASharedSubject(t *testing.T) {
	for _, r := range append(new(streamAPI).routes(), new(consumerAPI).routes()...) {
		subject := r.verb + map[nameShape]string{streamName: ".s", consumerName: ".s.c", optionalNames: ".s.c.a.b"}[r.names]
		require.True(t, isShared(subject), subject)
	}
	for _, subject := range []string{"CONSUMER.MSG.NEXT.s.c", "DIRECT.GET.s", "DIRECT.GET.s.a"} {
		require.False(t, isShared(subject), subject)
	}
}

func isShared(subject string) bool {
	for _, pattern := range sharedSubjects {
		if server.SubjectMatchesFilter(subject, pattern) {
			return true
		}
	}
	return false
}

func TestErrorsThatSayNothingWasChangedAreKeptApart(t *testing.T) {
	require.Equal(t, 429, apiError(refusal.Busy.Errorf("slow down")).Code)
	unknown := apiError(refusal.OutcomeUnknown.Errorf("it may yet happen"))
	require.Equal(t, server.ApiError{Code: 503, ErrCode: 10008, Description: "it may yet happen"}, *unknown)
	require.Equal(t, "JetStream system temporarily unavailable", server.ApiErrors[server.JSClusterNotAvailErr].Description)
}

// ledgerAt is a cluster at one feature level.
type ledgerAt cluster.Level

func (l ledgerAt) Watch() (cluster.View, <-chan struct{}) {
	return cluster.View{Level: cluster.Level(l)}, nil
}
func (ledgerAt) Peers() []cluster.Peer { return nil }

func TestLevelsAreRefusedByName(t *testing.T) {
	check := func(level cluster.Level, apiLevel string) error {
		return newDispatcher("", nil, ledgerAt(level), nil).check(&nats.Msg{Header: nats.Header{server.JSRequiredApiLevel: {apiLevel}}})
	}
	require.ErrorContains(t, check(cluster.Level1, ""), "needs feature level 2")
	require.NoError(t, check(cluster.Level2, "5"))
	require.ErrorContains(t, check(cluster.Level2, "6"), "api level")
}

func FuzzRoute(f *testing.F) {
	for _, seed := range []string{"INFO", "STREAM.INFO.a", "STREAM.INFO.a.b", "STREAM.MSG.GET.a", "CONSUMER.CREATE.a.b.c.d", "STREAM", "..", ""} {
		f.Add(seed)
	}
	table := newDispatcher("", nil, nil, append(new(streamAPI).routes(), new(consumerAPI).routes()...)).routes
	f.Fuzz(func(t *testing.T, ending string) {
		found, r, ok := table.find(ending)
		if ok && server.IsValidSubject(ending) {
			require.Equal(t, ending, strings.TrimRight(strings.Join([]string{found.verb, r.stream, r.consumer, r.filter}, "."), "."))
		}
	})
}

// A configuration that is accepted can be stored and read again, and is then shown as it was.
func FuzzStreamConfig(f *testing.F) {
	for _, seed := range []string{
		`{"name":"a"}`,
		`{"name":"a","subjects":["b.>","hf.put.a","a"],"retention":"workqueue","discard":"new","max_msgs_per_subject":2,"discard_new_per_subject":true}`,
		`{"name":"a","storage":"memory","retention":"interest","max_age":1000000000,"metadata":{"_nats.ver":"1","_holdfast.retain":"1s"}}`,
		`{"name":"a","subject_delete_marker_ttl":2000000000,"allow_msg_schedules":true,"placement":{},"sources":[],"first_seq":7}`,
		`{"name":"a","max_age":9223372036854775807}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var asked server.StreamConfigRequest
		if decode(body, &asked) != nil {
			return
		}
		c, err := completeStream(asked)
		if err != nil {
			require.NotEmpty(t, apiError(err).Description)
			return
		}
		settings := settingsOf("hf", &c)
		settings.Groups = []queueconf.Group{}
		spec := queue.NewSpec(settings, nil)
		spec.Stream = new(storedStream(&c))
		stored, err := queue.ReadSpec(spec.Encode())
		require.NoError(t, err)
		shown, err := specConfig("hf", c.Name, stored)
		require.NoError(t, err)
		require.JSONEq(t, string(plainjson.Encode(c)), string(plainjson.Encode(shown)))
		require.True(t, json.Valid(encodeReply("kind", shown)))
	})
}

func FuzzDirectGet(f *testing.F) {
	f.Add("a.b", []byte(nil))
	for _, seed := range []string{
		`{"seq":1}`, `{"batch":3,"next_by_subj":"a.*","start_time":"0001-01-01T00:00:00Z"}`,
		`{"multi_last":["a"],"up_to_time":"9999-01-01T00:00:00Z"}`, `{"seq":1,"batch":-1}`,
	} {
		f.Add("", []byte(seed))
	}
	f.Fuzz(func(t *testing.T, subject string, body []byte) {
		asked, refused := parseDirectGet(subject, nil, body)
		if refused != "" {
			return
		}
		get := asked.get()
		require.GreaterOrEqual(t, get.Limit, 0)
		require.Equal(t, asked.StartTime != nil, get.Time > 0)
		require.Equal(t, asked.UpToTime != nil, get.UpTo.Time > 0)
		if subject != "" {
			require.Equal(t, engine.Get{Kind: engine.GetLast, Subjects: []string{subject}}, get)
		}
	})
}
