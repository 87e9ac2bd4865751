package broker_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
)

const publishPatience = 30 * time.Second

// publisher publishes on one server, and notes all that it is told.
type publisher struct {
	t      *testing.T
	conn   *nats.Conn
	stream jetstream.Stream
	name   string
	told   []string
}

func newPublisher(t *testing.T, url string, config jetstream.StreamConfig) *publisher {
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	config.Subjects = []string{config.Name + ".>"}
	stream, err := js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	return &publisher{t: t, conn: conn, stream: stream, name: config.Name}
}

// publish takes headers as names and values in turn. In a value, ~ stands for the stream's name.
func (p *publisher) publish(token, body string, headers ...string) {
	m := nats.NewMsg(p.name + "." + token)
	m.Data = []byte(body)
	for i := 0; i < len(headers); i += 2 {
		m.Header.Add(headers[i], strings.ReplaceAll(headers[i+1], "~", p.name))
	}
	reply, err := p.conn.RequestMsg(m, publishPatience)
	require.NoError(p.t, err)
	var ack struct {
		Error *server.ApiError
		server.PubAck
	}
	require.NoError(p.t, json.Unmarshal(reply.Data, &ack))
	told := fmt.Sprint(ack.PubAck)
	if ack.Error != nil {
		told = fmt.Sprint(ack.Error.Code, ack.Error.ErrCode, ack.Error.Description)
	}
	p.told = append(p.told, fmt.Sprintf("%.80q: %s", headers, told))
}

func (p *publisher) awaitLast(seq uint64) {
	require.Eventually(p.t, func() bool {
		info, err := p.stream.Info(p.t.Context())
		return err == nil && info.State.LastSeq >= seq
	}, publishPatience, 20*time.Millisecond)
}

// story returns the answers, and then all that the stream holds.
func (p *publisher) story() []string {
	info, err := p.stream.Info(p.t.Context())
	require.NoError(p.t, err)
	for seq := uint64(1); seq <= info.State.LastSeq; seq++ {
		if m, err := p.stream.GetMsg(p.t.Context(), seq); err == nil {
			p.told = append(p.told, fmt.Sprintf("%d %s %v %d %.20q", seq, m.Subject, m.Header, len(m.Data), m.Data))
		}
	}
	return append(p.told, fmt.Sprint(info.State.Msgs, " messages, ", info.State.Bytes, " bytes"))
}

func TestPublishesAreTakenAsJetStreamTakesThem(t *testing.T) {
	theirs, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	require.NoError(t, err)
	theirs.Start()
	t.Cleanup(func() { theirs.Shutdown(); theirs.WaitForShutdown() })
	require.True(t, theirs.ReadyForConnections(publishPatience))
	ours := brokertest.Start(t)

	const later, target = "@at 2200-01-01T00:00:00Z", "Nats-Schedule-Target"
	all := jetstream.StreamConfig{AllowRollup: true, AllowMsgTTL: true, AllowMsgSchedules: true}
	for name, c := range map[string]struct {
		config jetstream.StreamConfig
		story  func(*publisher)
	}{
		"expectations": {jetstream.StreamConfig{}, func(p *publisher) {
			p.publish("a", "1", "Nats-Msg-Id", "x", "Nats-Expected-Stream", "~", "Nats-Expected-Last-Sequence", "0")
			p.publish("a", "2", "Nats-Msg-Id", "x")
			p.publish("a", "", "nats-msg-id", "x", "Status", "active", "Nats-Expected-Other", "1", "Nats-Rollup", "")
			p.publish("a", "", "Nats-Expected-Stream", "other")
			p.publish("a", "", "Nats-Expected-Last-Sequence", "1")
			p.publish("a", "", "Nats-Expected-Last-Sequence", "two")
			p.publish("b", "", "Nats-Expected-Last-Subject-Sequence", "2")
			p.publish("b", "3", "Nats-Expected-Last-Subject-Sequence", "2", "Nats-Expected-Last-Subject-Sequence-Subject", "~.*", "Nats-Msg-Id", "y")
			p.publish("b", "", "Nats-Expected-Last-Subject-Sequence-Subject", "~.a")
			p.publish("b", "4", "Nats-Expected-Last-Msg-Id", "y")
		}},
		"off": {jetstream.StreamConfig{MaxMsgSize: 200, Storage: jetstream.MemoryStorage}, func(p *publisher) {
			p.publish("a", strings.Repeat("x", 200))
			p.publish("a", strings.Repeat("x", 190), "A", "b")
			p.publish("a", "", "A", "b", "A", "c")
			for _, header := range [][]string{
				{"Nats-TTL", "1h"}, {"Nats-Rollup", "sub"}, {"Nats-Schedule", "never"}, {"Nats-Incr", "+1"}, {"Nats-Stream-Source", "S 1"},
				{"Nats-Batch-Id", "1", "Nats-Batch-Sequence", "1"}, {"Nats-Scheduler", "~.b", "Nats-Schedule-Next", "purge"},
			} {
				p.publish("a", "", header...)
			}
		}},
		"limits": {jetstream.StreamConfig{Discard: jetstream.DiscardNew, DiscardNewPerSubject: true, MaxMsgsPerSubject: 1, MaxMsgs: 2, MaxBytes: 200}, func(p *publisher) {
			p.publish("a", "1")
			p.publish("a", "2")
			p.publish("b", strings.Repeat("x", 150))
			p.publish("b", "3")
			p.publish("c", "4")
		}},
		"unanswered": {jetstream.StreamConfig{NoAck: true}, func(p *publisher) {
			require.NoError(p.t, p.conn.PublishRequest(p.name+".a", nats.NewInbox(), []byte("1")))
			require.NoError(p.t, p.conn.PublishRequest(p.name+".a", p.name+".reply", []byte("2")))
			p.awaitLast(2)
		}},
		"largest": {jetstream.StreamConfig{}, func(p *publisher) {
			p.publish("a", strings.Repeat("x", 1<<20))
			p.publish("a", "", "Long", strings.Repeat("x", 1<<16))
		}},
		"rollups": {all, func(p *publisher) {
			p.publish("a", "1")
			p.publish("b", "2", "Nats-Rollup", "ALL")
			p.publish("a", "3", "Nats-TTL", "never")
			p.publish("a", "4", "Nats-Rollup", "sub", "Nats-TTL", "3600")
			for _, header := range [][]string{{"Nats-Rollup", "some"}, {"Nats-TTL", "10ms"}, {"Nats-TTL", "-1"}} {
				p.publish("a", "", header...)
			}
		}},
		"schedules": {all, func(p *publisher) {
			for _, header := range [][]string{
				{"* * * * *", target, "~.out"}, {"@every 1ms", target, "~.out"}, {"0 0 0 30 2 *", target, "~.out"},
				{later}, {later, target, "~.plan"}, {later, target, "elsewhere"}, {later, target, "~.*"},
				{later, target, "~.out", "Nats-Schedule-Source", "~.out"}, {later, target, "~.out", "Nats-Schedule-TTL", "soon"},
				{later, target, "~.out", "Nats-Schedule-Rollup", "all"}, {later, target, "~.out", "Nats-Rollup", "all"},
				{later, target, "~.out", "Nats-Schedule-Time-Zone", "UTC"}, {"@daily", target, "~.out", "Nats-Schedule-Time-Zone", "Mars"},
				{later, target, "~.out"}, {"@yearly", target, "~.out", "Nats-Schedule-Time-Zone", "Asia/Tokyo"},
			} {
				p.publish("plan", "", append([]string{"Nats-Schedule"}, header...)...)
			}
			p.publish("other", "", "Nats-Schedule", later, target, "~.out")
			p.publish("a", "", "Nats-Scheduler", "~.other")
			p.publish("a", "", "Nats-Scheduler", "~.other", "Nats-Schedule-Next", "purge")
			p.publish("b", "", "Nats-Scheduler", "~.a", "Nats-Schedule-Next", "purge")
		}},
		"firings": {all, func(p *publisher) {
			const past = "@at 2020-01-01T00:00:00Z"
			p.publish("out", "old")
			p.publish("source", "sampled", "Nats-Msg-Id", "x", "From", "source")
			p.publish("plan", "own", "Nats-Schedule", past, target, "~.out", "Nats-Schedule-Source", "~.source", "Nats-Schedule-Rollup", "sub")
			p.awaitLast(4)
			p.publish("plan", "own", "Nats-Schedule", past, target, "~.out", "Nats-Schedule-Source", "~.none", "Nats-Schedule-TTL", "1h", "A", "b")
			p.awaitLast(6)
		}},
		"markers": {jetstream.StreamConfig{MaxMsgsPerSubject: 1, SubjectDeleteMarkerTTL: time.Hour}, func(p *publisher) {
			p.publish("a", "", "Nats-TTL", "1s")
			p.awaitLast(2)
		}},
		"leastTTL": {jetstream.StreamConfig{SubjectDeleteMarkerTTL: time.Hour}, func(p *publisher) {
			p.publish("a", "", "Nats-TTL", "1s")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.config.Name = name
			var stories [2][]string
			for i, url := range []string{theirs.ClientURL(), ours.URL()} {
				p := newPublisher(t, url, c.config)
				c.story(p)
				stories[i] = p.story()
			}
			require.Equal(t, stories[0], stories[1])
		})
	}
}
