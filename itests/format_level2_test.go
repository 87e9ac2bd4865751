package itests

import (
	"maps"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
)

// These add to a sample what needs feature level 2.

var (
	keptGroup    = client.Group{Name: "filtered", Filters: []string{"*.a", "*.b"}, Policy: client.Policy{Rate: client.Rate{Count: 1000, Per: time.Second}, OnDead: client.HoldKey}}
	keptSchedule = client.Schedule{Name: "rarely", Every: century / 2, Message: client.Message{Body: []byte("scheduled")}}
)

func (s sample) writeLevel2() {
	s.writeKept()
	s.writeStream()
}

// checkLevel2 requires all that writeLevel2 left, and deletes it.
func (s sample) checkLevel2() {
	s.checkKept()
	s.checkStream()
	require.NoError(s.t, s.DeleteQueue(s.t.Context(), s.queue("kept")))
	require.NoError(s.t, s.DeleteQueue(s.t.Context(), s.queue("stream")))
}

// checkIndexed waits until what write put, at whichever level, can be found by its subject.
func (s sample) checkIndexed() {
	Eventually(s.t, func() error {
		counts, err := s.Subjects(s.t.Context(), s.queue("events"), ">")
		return Unless(maps.Equal(counts, map[string]uint64{s.name + ".login": 1}), "the subjects are %v (%v)", counts, err)
	})
}

func (s sample) writeKept() {
	t, ctx, name := s.t, s.t.Context(), s.queue("kept")
	settings := client.Settings{Subjects: []string{name + ".*"}, Retain: client.Forever, MaxPerSubject: 2, WhenFull: client.Refuse, KeepUnmatched: true}
	require.NoError(t, s.CreateQueueWithoutGroups(ctx, name, settings))
	require.NoError(t, s.AddGroupAt(ctx, name, keptGroup, client.Point{Seq: 2}))
	for _, m := range []client.Message{
		{Subject: "a", Body: []byte("over its subject's limit")},
		{Subject: "a", Body: []byte("retained")},
		{Subject: "c", Body: []byte("rolled up")},
		{Subject: "c", Body: []byte("unmatched"), Rollup: true, ExpectSubjectSeq: new(uint64(3))},
		{Subject: "b", Body: []byte("released"), Delay: century / 2, TTL: century},
		{Subject: "b", Body: []byte("deleted")},
		{Subject: "a", Body: []byte("urgent"), Priority: 9},
	} {
		m.Subject = name + "." + m.Subject
		s.put("kept", m)
	}
	_, err := s.DeleteMessages(ctx, name, 6)
	require.NoError(t, err)
	s.take("kept", keptGroup.Name, 2, nil)
	_, err = s.SeekGroup(ctx, name, keptGroup.Name, client.Point{Seq: 3})
	require.NoError(t, err)
	_, err = s.ReleaseMessages(ctx, name, 5)
	require.NoError(t, err)
	require.NoError(t, s.AddSchedule(ctx, name, keptSchedule))
	require.NoError(t, s.AddSchedule(ctx, name, client.Schedule{Name: "deleted", Cron: "0 0 29 2 *", TimeZone: "Europe/Oslo"}))
	require.NoError(t, s.DeleteSchedule(ctx, name, "deleted"))
}

func (s sample) checkKept() {
	t, ctx, name := s.t, s.t.Context(), s.queue("kept")
	info := s.info("kept")
	require.Equal(t, []any{client.Forever, int64(2), client.Refuse, true},
		[]any{info.Settings.Retain, info.Settings.MaxPerSubject, info.Settings.WhenFull, info.Settings.KeepUnmatched})
	require.Equal(t, keptGroup, info.Groups[0].Group)
	require.Equal(t, "retained", string(s.only(s.Find(ctx, name, client.Query{State: client.StateRetained})).Body))

	counts, err := s.Subjects(ctx, name, ">")
	require.NoError(t, err)
	require.Equal(t, map[string]uint64{name + ".a": 2, name + ".b": 1, name + ".c": 1}, counts)
	require.Equal(t, "unmatched", string(s.only(s.Replay(ctx, name, client.ReplayOptions{Subject: "*.c"})).Body))
	taken := s.take("kept", keptGroup.Name, 2, nil)
	require.Equal(t, []string{"urgent", "released"}, []string{string(taken[0].Body), string(taken[1].Body)})

	schedules, err := s.Schedules(ctx, name)
	require.NoError(t, err)
	require.Len(t, schedules, 1)
	require.Equal(t, []any{keptSchedule.Name, keptSchedule.Every, keptSchedule.Message.Body}, []any{schedules[0].Name, schedules[0].Every, schedules[0].Message.Body})
}

func (s sample) writeStream() {
	t, ctx, name, js := s.t, s.t.Context(), s.queue("stream"), stockClient(s.t, s.conn)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".*"}, Description: "a sample", FirstSeq: 100, AllowMsgSchedules: true})
	require.NoError(t, err)
	for _, body := range []string{"confirmed", "pending"} {
		_, err = js.Publish(ctx, name+".a", []byte(body))
		require.NoError(t, err)
	}
	_, err = js.Publish(ctx, name+".plan", nil, jetstream.WithScheduleAt(time.Now().Add(century/2)), jetstream.WithScheduleTarget(name+".a"))
	require.NoError(t, err)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker", FilterSubject: name + ".a", MaxDeliver: 5})
	require.NoError(t, err)
	m, err := consumer.Next(jetstream.FetchMaxWait(Patience))
	require.NoError(t, err)
	require.NoError(t, m.DoubleAck(ctx))
}

func (s sample) checkStream() {
	t, ctx, name := s.t, s.t.Context(), s.queue("stream")
	stream, err := stockClient(t, s.conn).Stream(ctx, name)
	require.NoError(t, err)
	info := stream.CachedInfo()
	require.Equal(t, []any{"a sample", uint64(100), uint64(3)}, []any{info.Config.Description, info.State.FirstSeq, info.State.Msgs})

	consumer, err := stream.Consumer(ctx, "worker")
	require.NoError(t, err)
	require.Equal(t, 5, consumer.CachedInfo().Config.MaxDeliver)
	m, err := consumer.Next(jetstream.FetchMaxWait(Patience))
	require.NoError(t, err)
	metadata, err := m.Metadata()
	require.NoError(t, err)
	require.Equal(t, jetstream.SequencePair{Consumer: 2, Stream: 101}, metadata.Sequence)
	require.Equal(t, "pending", string(m.Data()))
}
