package jsapi_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
)

// user is a client of one node, through both APIs.
type user struct {
	*testing.T
	conn *nats.Conn
	js   jetstream.JetStream
}

func newUser(t *testing.T, url string) user {
	conn := connect(t, url)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	require.NoError(t, err)
	return user{t, conn, js}
}

// ask sends JSON, and returns the reply's.
func (u user) ask(subject, body string) (reply object) {
	u.Helper()
	m, err := u.conn.Request(subject, []byte(body), patience)
	require.NoError(u, err, subject)
	require.NoError(u, json.Unmarshal(m.Data, &reply))
	return reply
}

// must is ask for a request that has to succeed.
func (u user) must(subject, body string) object {
	u.Helper()
	reply := u.ask(subject, body)
	require.NotContains(u, reply, "error", subject)
	return reply
}

// refusal is ask for a request that has to fail. It returns the description.
func (u user) refusal(subject, body string) string {
	u.Helper()
	reply := u.ask(subject, body)
	require.Contains(u, reply, "error", "%s %s", subject, body)
	return reply["error"].(object)["description"].(string)
}

func (u user) create(config jetstream.StreamConfig) jetstream.Stream {
	u.Helper()
	stream, err := u.js.CreateStream(u.Context(), config)
	require.NoError(u, err)
	return stream
}

func (u user) info(name string) *jetstream.StreamInfo {
	u.Helper()
	stream, err := u.js.Stream(u.Context(), name)
	require.NoError(u, err)
	return stream.CachedInfo()
}

func (u user) publish(subject, body string) {
	u.Helper()
	_, err := u.js.Publish(u.Context(), subject, []byte(body))
	require.NoError(u, err)
}

func TestStreams(t *testing.T) {
	t.Parallel()
	url := brokertest.Start(t).URL()
	for name, story := range map[string]func(user){
		"a native queue shows as a stream":       nativeQueueShowsAsStream,
		"a config follows native changes":        configFollowsNativeChanges,
		"what is unsupported is refused by name": unsupportedIsRefusedByName,
		"malformed requests change nothing":      malformedRequestsChangeNothing,
		"a reply subject cannot put":             replySubjectCannotPut,
		"no_ack stores and does not answer":      noAckStoresSilently,
		"both APIs obey deny_purge":              bothAPIsObeyDenyPurge,
		"long replies come in pages":             longRepliesComeInPages,
		"an empty request has several spellings": emptyRequestHasSeveralSpellings,
		"extreme numbers find nothing":           extremeNumbersFindNothing,
		"a header may have any name":             headerMayHaveAnyName,
		"a message's time has nine digits":       messageTimeHasNineDigits,
		"buckets work":                           bucketsWork,
		"a large batch comes whole":              largeBatchComesWhole,
	} {
		t.Run(name, func(t *testing.T) { story(newUser(t, url)) })
	}
}

func nativeQueueShowsAsStream(u user) {
	u.must("hf.admin.queue.create.native", `{"retain":"48h","dedup_window":"0s","max_messages":7}`)
	u.publish("hf.put.native", "one")
	name, err := u.js.StreamNameBySubject(u.Context(), "hf.put.native")
	require.NoError(u, err)
	info := u.info(name)
	require.Equal(u, []string{"hf.put.native"}, info.Config.Subjects)
	require.Equal(u, jetstream.InterestPolicy, info.Config.Retention)
	require.Equal(u, "48h", info.Config.Metadata["_holdfast.retain"])
	require.EqualValues(u, 7, info.Config.MaxMsgs)
	require.Equal(u, 1, info.State.Consumers)
	require.Equal(u, "n1", info.Cluster.Leader)
	got := u.must("$JS.API.STREAM.MSG.GET.native", `{"last_by_subj":"hf.put.native"}`)
	require.Equal(u, "hf.put.native", got["message"].(object)["subject"])

	// An edit changes only what it asks for, even where JetStream has no field for a setting.
	before := u.must("hf.admin.queue.info.native", "")
	info.Config.Description = "edited"
	_, err = u.js.UpdateStream(u.Context(), info.Config)
	require.NoError(u, err)
	require.Equal(u, before["settings"], u.must("hf.admin.queue.info.native", "")["settings"])
	require.Equal(u, info.Config, u.info("native").Config)
}

func configFollowsNativeChanges(u user) {
	u.create(jetstream.StreamConfig{Name: "both", Subjects: []string{"both.z", "both.a"}, Description: "kept"})
	u.must("hf.admin.queue.update.both", `{"subjects":["both.a","both.m","both.z"],"max_age":"1h","retain":"0s","when_full":"refuse","max_per_subject":3}`)
	config := u.info("both").Config
	require.Equal(u, []string{"both.z", "both.a", "both.m"}, config.Subjects)
	require.Equal(u, time.Hour, config.MaxAge)
	require.Equal(u, jetstream.InterestPolicy, config.Retention)
	require.Equal(u, jetstream.DiscardNew, config.Discard)
	require.EqualValues(u, 3, config.MaxMsgsPerSubject)
	require.Equal(u, "kept", config.Description)
	u.create(config) // the same as what there is
}

func unsupportedIsRefusedByName(u user) {
	for field, value := range map[string]string{
		"mirror": `{"name":"a"}`, "sources": `[{"name":"a"}]`, "republish": `{"dest":"a"}`, "subject_transform": `{"src":"a","dest":"b"}`,
		"placement": `{"tags":["a"]}`, "compression": `"s2"`, "persist_mode": `"async"`, "mirror_direct": "true",
		"allow_msg_counter": "true", "allow_atomic": "true", "allow_batched": "true", "a_later_field": "1",
	} {
		require.Contains(u, u.refusal("$JS.API.STREAM.CREATE.no", fmt.Sprintf(`{"name":"no",%q:%s}`, field, value)), field)
	}
	for _, subject := range []string{"hf.>", "$JS.API.>", "_INBOX.>", ">"} {
		require.Contains(u, u.refusal("$JS.API.STREAM.CREATE.no", fmt.Sprintf(`{"name":"no","subjects":[%q]}`, subject)), subject)
	}
	for _, verb := range []string{"STREAM.SNAPSHOT", "STREAM.LEADER.STEPDOWN", "STREAM.LATER", "ACCOUNT.PURGE"} {
		require.Contains(u, u.refusal("$JS.API."+verb+".no", ""), verb)
	}
}

func malformedRequestsChangeNothing(u user) {
	u.create(jetstream.StreamConfig{Name: "safe", AllowDirect: true})
	u.publish("safe", "one")
	_, err := u.js.CreateConsumer(u.Context(), "safe", jetstream.ConsumerConfig{Durable: "c"})
	require.NoError(u, err)
	look := func() (all []object) {
		for _, ending := range []string{"STREAM.INFO.safe", "CONSUMER.LIST.safe", "STREAM.NAMES"} {
			all = append(all, u.must("$JS.API."+ending, ""))
			forgive(all[len(all)-1])
		}
		return all
	}
	before := look()

	bodies := []string{
		"x", "1", `"safe"`, "[1]", "{", `{"seq":1}}`, `{"seq":1}{"seq":1}`, `{"seq":-1}`, `{"seq":"1"}`, `{"seq":1,"typo":1}`, `{"keep":1.5}`,
		`{"name":"safe","max_msgs":"1"}`, `{"name":"safe","retention":"other"}`, `{"filter":"a..b"}`, "\xff\x00",
		strings.Repeat("[", 20_000), `{"seq":1` + strings.Repeat(" ", 300_000) + "}",
	}
	for _, ending := range []string{
		"INFO", "STREAM.NAMES", "STREAM.LIST", "STREAM.CREATE.new", "STREAM.UPDATE.safe", "STREAM.INFO.safe", "STREAM.DELETE.safe",
		"STREAM.PURGE.safe", "STREAM.MSG.GET.safe", "STREAM.MSG.DELETE.safe", "CONSUMER.CREATE.safe", "CONSUMER.CREATE.safe.new",
		"CONSUMER.DURABLE.CREATE.safe.new", "CONSUMER.DELETE.safe.c", "CONSUMER.PAUSE.safe.c", "CONSUMER.RESET.safe.c",
	} {
		for _, body := range bodies {
			u.refusal("$JS.API."+ending, body)
		}
	}
	for _, ending := range []string{
		"STREAM", "STREAM.DELETE", "STREAM.DELETE.safe.more", "STREAM.DELETE.*", "STREAM.PURGE.>", "STREAM.PURGE.safe.more",
		"STREAM.delete.safe", "CONSUMER.DELETE.safe", "CONSUMER.DELETE.safe.*", "STREAM.MSG.DELETE.safe",
	} {
		u.refusal("$JS.API."+ending, "")
	}
	for _, body := range bodies {
		reply, err := u.conn.Request("$JS.API.DIRECT.GET.safe", []byte(body), patience)
		require.NoError(u, err)
		require.Equal(u, "408", reply.Header.Get("Status"), "%.40s", body)
	}
	require.Equal(u, before, look())
}

func extremeNumbersFindNothing(u user) {
	const most, mostSigned = "18446744073709551615", "9223372036854775807"
	u.create(jetstream.StreamConfig{Name: "extreme", AllowDirect: true})
	u.publish("extreme", "one")
	for _, seq := range []string{"0", mostSigned, most} {
		u.refusal("$JS.API.STREAM.MSG.DELETE.extreme", `{"seq":`+seq+`}`)
		u.refusal("$JS.API.STREAM.MSG.GET.extreme", `{"seq":`+seq+`}`)
	}
	for _, body := range []string{
		`{"seq":` + most + `,"batch":` + mostSigned + `}`, `{"seq":` + most + `,"multi_last":[">"],"up_to_seq":` + most + `}`,
		`{"start_time":"9999-12-31T23:59:59-23:59","next_by_subj":">"}`, `{"multi_last":[">"],"up_to_time":"0000-01-01T00:00:00+23:59"}`,
	} {
		reply, err := u.conn.Request("$JS.API.DIRECT.GET.extreme", []byte(body), patience)
		require.NoError(u, err)
		require.Contains(u, []string{"404", "204"}, reply.Header.Get("Status"), body)
	}
	for _, verb := range []string{"NAMES", "LIST"} {
		require.Empty(u, u.must("$JS.API.STREAM."+verb, `{"offset":`+mostSigned+`}`)["streams"])
	}
	require.NotContains(u, u.must("$JS.API.STREAM.INFO.extreme", `{"subjects_filter":">","offset":`+mostSigned+`}`)["state"], "subjects")
	require.Zero(u, u.must("$JS.API.STREAM.PURGE.extreme", `{"keep":`+most+`}`)["purged"])
	u.refusal("$JS.API.STREAM.PURGE.extreme", `{"seq":`+most+`}`)
	require.EqualValues(u, 1, u.info("extreme").State.Msgs)
}

// The Rust client sends null for no body, and an empty array for the account's info.
func emptyRequestHasSeveralSpellings(u user) {
	u.must("$JS.API.INFO", "[]")
	for _, body := range []string{"", "{}", "null"} {
		u.create(jetstream.StreamConfig{Name: "spelled"})
		for _, ending := range []string{"INFO", "STREAM.NAMES", "STREAM.LIST", "STREAM.INFO.spelled", "STREAM.PURGE.spelled", "STREAM.DELETE.spelled"} {
			u.must("$JS.API."+ending, body)
		}
	}
}

func replySubjectCannotPut(u user) {
	u.create(jetstream.StreamConfig{Name: "target", Subjects: []string{"target.>"}, AllowDirect: true})
	u.create(jetstream.StreamConfig{Name: "victim"})
	u.publish("target.a", "{}")
	heard := make(chan *nats.Msg, 100)
	for _, reply := range []string{"target.b", "hf.put.target", "hf.admin.queue.delete.victim", "$KV.bucket.key"} {
		_, err := u.conn.ChanSubscribe(reply, heard)
		require.NoError(u, err)
		require.NoError(u, u.conn.PublishRequest("$JS.API.STREAM.DELETE.victim", reply, nil))
		require.NoError(u, u.conn.PublishRequest("$JS.API.DIRECT.GET.target.target.a", reply, nil))
	}
	// These follow the others through the same inboxes.
	_, err := u.conn.Request("$JS.API.DIRECT.GET.target.target.a", nil, patience)
	require.NoError(u, err)
	u.must("$JS.API.INFO", "")
	require.EqualValues(u, 1, u.info("target").State.Msgs)
	require.Equal(u, "victim", u.info("victim").Config.Name)
	require.Empty(u, heard)
}

func noAckStoresSilently(u user) {
	u.create(jetstream.StreamConfig{Name: "silent", NoAck: true})
	answers, err := u.conn.SubscribeSync(nats.NewInbox())
	require.NoError(u, err)
	require.NoError(u, u.conn.PublishRequest("silent", answers.Subject, []byte("one")))
	require.NoError(u, u.conn.PublishRequest("hf.put.silent", answers.Subject, []byte("two")))
	answer, err := answers.NextMsg(patience)
	require.NoError(u, err)
	require.Contains(u, string(answer.Data), `"seq":2`)
}

// Other clients send names that nats.go only reads, so this speaks NATS's protocol itself.
func headerMayHaveAnyName(u user) {
	const block = "NATS/1.0\r\nplain: 1\r\napp/id[0]: 2\r\ntwo wörds: 3\r\n\r\n"
	stream := u.create(jetstream.StreamConfig{Name: "named"})
	consumer, err := stream.CreateConsumer(u.Context(), jetstream.ConsumerConfig{Durable: "stock"})
	require.NoError(u, err)
	u.must("hf.admin.group.add.named.native", "")
	raw, err := net.Dial("tcp", u.conn.ConnectedAddr())
	require.NoError(u, err)
	defer func() { require.NoError(u, raw.Close()) }()
	fmt.Fprintf(raw, "CONNECT {\"headers\":true}\r\nHPUB named %d %[1]d\r\n%s\r\n", len(block), block)

	m, err := consumer.Next(jetstream.FetchMaxWait(patience))
	require.NoError(u, err)
	require.Equal(u, nats.Header{"plain": {"1"}, "app/id[0]": {"2"}, "two wörds": {"3"}}, m.Headers())
	fetched, err := u.conn.Request("hf.fetch.named.native", nil, patience)
	require.NoError(u, err)
	require.Equal(u, "1", fetched.Header.Get("plain"))
}

func messageTimeHasNineDigits(u user) {
	const nineDigits = `:\d\d\.\d{9}Z$`
	u.create(jetstream.StreamConfig{Name: "TIMES", AllowDirect: true})
	u.publish("TIMES", "one")
	require.Regexp(u, nineDigits, u.must("$JS.API.STREAM.MSG.GET.TIMES", `{"seq":1}`)["message"].(object)["time"])
	m, err := u.conn.Request("$JS.API.DIRECT.GET.TIMES", []byte(`{"seq":1}`), patience)
	require.NoError(u, err)
	require.Regexp(u, nineDigits, m.Header.Get("Nats-Time-Stamp"))
}

func bothAPIsObeyDenyPurge(u user) {
	u.create(jetstream.StreamConfig{Name: "denied", DenyPurge: true})
	u.publish("denied", "one")
	require.Equal(u, "stream purge not permitted", u.refusal("$JS.API.STREAM.PURGE.denied", ""))
	u.refusal("hf.admin.queue.purge.denied", "")
	require.EqualValues(u, 1, u.info("denied").State.Msgs)
}

// JetStream's own replies may be longer than max_payload, and Holdfast's may not.
func longRepliesComeInPages(u user) {
	const subjects, streams = 1500, 20
	stream := u.create(jetstream.StreamConfig{Name: "wide", Subjects: []string{"wide.*"}})
	for i := range subjects {
		_, err := u.js.PublishAsync(fmt.Sprintf("wide.%01500d", i), nil)
		require.NoError(u, err)
	}
	<-u.js.PublishAsyncComplete()
	require.Less(u, u.must("$JS.API.STREAM.INFO.wide", `{"subjects_filter":">"}`)["limit"], float64(subjects))
	info, err := stream.Info(u.Context(), jetstream.WithSubjectFilter(">"))
	require.NoError(u, err)
	require.Len(u, info.State.Subjects, subjects)

	for i := range streams {
		u.create(jetstream.StreamConfig{
			Name: fmt.Sprint("long", i), Subjects: []string{fmt.Sprint("long.", i)}, Metadata: map[string]string{"a": strings.Repeat("x", 120<<10)},
		})
	}
	require.Less(u, u.must("$JS.API.STREAM.LIST", `{"subject":"long.*"}`)["limit"], float64(streams))
	listed, list := map[string]bool{}, u.js.ListStreams(u.Context(), jetstream.WithStreamListSubject("long.*"))
	for info := range list.Info() {
		listed[info.Config.Name] = true
	}
	require.NoError(u, list.Err())
	require.Len(u, listed, streams)
}

func bucketsWork(u user) {
	ctx, key := u.Context(), strings.Repeat("k", 1000)
	kv, err := u.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", History: 2})
	require.NoError(u, err)
	revision, err := kv.Create(ctx, key, []byte("one"))
	require.NoError(u, err)
	_, err = kv.Create(ctx, key, []byte("again"))
	require.ErrorIs(u, err, jetstream.ErrKeyExists)
	_, err = kv.Update(ctx, key, []byte("two"), revision)
	require.NoError(u, err)
	entry, err := kv.Get(ctx, key)
	require.NoError(u, err)
	require.Equal(u, "two", string(entry.Value()))
	history, err := kv.History(ctx, key)
	require.NoError(u, err)
	require.Len(u, history, 2)
	require.NoError(u, kv.Purge(ctx, key))
	_, err = kv.Get(ctx, key)
	require.ErrorIs(u, err, jetstream.ErrKeyNotFound)

	objects, err := u.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"})
	require.NoError(u, err)
	content := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	_, err = objects.PutBytes(ctx, "file", content)
	require.NoError(u, err)
	got, err := objects.GetBytes(ctx, "file")
	require.NoError(u, err)
	require.True(u, bytes.Equal(content, got))
}

func largeBatchComesWhole(u user) {
	const count = 6
	stream := u.create(jetstream.StreamConfig{Name: "large"})
	body := strings.Repeat("x", 1<<20-1024)
	for range count {
		u.publish("large", body)
	}
	m, err := stream.GetMsg(u.Context(), 1)
	require.NoError(u, err)
	require.Len(u, m.Data, len(body))

	_, err = u.conn.Request("$JS.API.DIRECT.GET.large", []byte(`{"seq":1}`), patience)
	require.ErrorIs(u, err, nats.ErrNoResponders)
	u.must("$JS.API.STREAM.UPDATE.large", `{"name":"large","allow_direct":true}`)
	replies, err := u.conn.SubscribeSync(nats.NewInbox())
	require.NoError(u, err)
	require.NoError(u, u.conn.PublishRequest("$JS.API.DIRECT.GET.large", replies.Subject, []byte(`{"seq":1,"batch":2147483647}`)))
	for i := range count + 1 {
		reply, err := replies.NextMsg(patience)
		require.NoError(u, err)
		require.Equal(u, fmt.Sprint(i), reply.Header.Get("Nats-Last-Sequence"))
		require.Equal(u, i == count, reply.Header.Get("Status") == "204")
	}
}
