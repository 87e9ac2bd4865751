package importer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/importer"
	"github.com/holdfast/holdfast/internal/natstest"
	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const patience = 30 * time.Second

// sides is a real JetStream, and a Holdfast to move to.
type sides struct {
	*testing.T
	ctx            context.Context
	source, target jetstream.JetStream
}

func connect(t *testing.T, url string) jetstream.JetStream {
	conn, err := nats.Connect(url, nats.ReconnectWait(10*time.Millisecond), nats.MaxReconnects(-1))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return js
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func (s sides) config(streams ...string) importer.Config {
	return importer.Config{
		Source: s.source.Conn(), Target: request.Caller{Conn: s.target.Conn(), Prefix: wire.DefaultPrefix, Patience: patience},
		Streams: streams, Note: func(text string) { s.Log(text) }, Progress: func(string) {},
	}
}

func (s sides) try(stream string) importer.Result {
	results, err := importer.Run(s.ctx, s.config(stream))
	require.NoError(s, err)
	return results[0]
}

// carry imports a stream, and compares the copy with it.
func (s sides) carry(stream string) importer.Result {
	result := s.try(stream)
	require.Empty(s, result.Error)
	s.requireSame(stream)
	return result
}

func (s sides) requireSame(name string) {
	theirs, ours := must(s.source.Stream(s.ctx, name)), must(s.target.Stream(s.ctx, name))
	want, got := theirs.CachedInfo(), ours.CachedInfo()
	want.Config.Metadata, got.Config.Metadata = nil, nil
	require.Equal(s, want.Config, got.Config)
	numbers := func(state jetstream.StreamState) []uint64 {
		return []uint64{state.Msgs, state.Bytes, state.FirstSeq, state.LastSeq, state.NumSubjects}
	}
	require.Equal(s, numbers(want.State), numbers(got.State))
	for seq := want.State.FirstSeq; ; seq++ {
		m, err := theirs.GetMsg(s.ctx, max(seq, 1), jetstream.WithGetMsgSubject(">"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return
		}
		require.NoError(s, err)
		seq = m.Sequence
		copied := must(ours.GetMsg(s.ctx, seq, jetstream.WithGetMsgSubject(">")))
		// Time has the same, parsed. JetStream leaves out the zeros at the end of this one.
		m.Header.Del("Nats-Time-Stamp")
		copied.Header.Del("Nats-Time-Stamp")
		require.Equal(s, m, copied)
	}
}

func (s sides) create(config jetstream.StreamConfig) jetstream.Stream {
	config.Subjects = []string{config.Name + ".>"}
	return must(s.source.CreateStream(s.ctx, config))
}

func (s sides) publish(subject string, count int) {
	for i := range count {
		must(s.source.PublishAsync(subject, []byte(strconv.Itoa(i))))
	}
	<-s.source.PublishAsyncComplete()
}

// take fetches up to count messages, confirms those that are named, and returns the seqs of all.
// The source must have that many.
func (s sides) take(js jetstream.JetStream, stream, consumer string, count int, confirmed ...uint64) (seqs []uint64) {
	from := must(js.Consumer(s.ctx, stream, consumer))
	fetch := from.FetchNoWait
	if js == s.source {
		// JetStream acknowledges a publish before its consumers hear of it.
		fetch = func(count int) (jetstream.MessageBatch, error) { return from.Fetch(count) }
	}
	batch := must(fetch(count))
	for m := range batch.Messages() {
		seq := must(m.Metadata()).Sequence.Stream
		seqs = append(seqs, seq)
		for _, named := range confirmed {
			if named == seq {
				require.NoError(s, m.DoubleAck(s.ctx))
			}
		}
	}
	require.NoError(s, batch.Error())
	require.Subset(s, seqs, confirmed, "what was to be confirmed did not come")
	return seqs
}

func TestImport(t *testing.T) {
	t.Parallel()
	source := natstest.Start(t, fmt.Sprintf("jetstream { store_dir: %q }", t.TempDir())).ClientURL()
	target := brokertest.Start(t).URL()
	for name, test := range map[string]func(sides){
		"messages":         messagesKeepTheirSeqsTimesAndHeaders,
		"consumers":        consumersGoOnWhereTheyWere,
		"retention":        workQueuesAndInterestStreamsKeepWhatIsOwed,
		"buckets":          bucketsWork,
		"refusals":         whatCannotBeCarriedIsNamed,
		"another history":  aCopyWithAnotherHistoryIsLeftAlone,
		"consumers' kinds": everyKindOfDurableConsumerIsCarried,
		"largest":          theLargestMessagesCanBeRead,
		"interrupted":      anInterruptedImportGoesOn,
		"check":            theCheckFindsAMissingMessage,
		"old headers":      headersActOnlyWhereTheStreamAllows,
		"command":          theCommandReportsEachStream,
		"schedule":         aScheduleFiresHereOnceTheImportHasEnded,
		"missing":          aStreamThatIsMissingForAMomentIsStillFollowed,
		"follow":           followingEndsWithALastRound,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			test(sides{t, ctx, connect(t, source), connect(t, target)})
		})
	}
}

func messagesKeepTheirSeqsTimesAndHeaders(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "M", FirstSeq: 10, MaxMsgs: 60, AllowRollup: true, AllowMsgTTL: true, Description: "kept"})
	s.publish("M.a", 40)
	s.publish("M.gap", 20)
	require.NoError(s, stream.Purge(s.ctx, jetstream.WithPurgeSubject("M.gap")))
	must(s.source.PublishMsg(s.ctx, &nats.Msg{Subject: "M.b", Header: nats.Header{"B": {"2", "1"}, "a": {""}, "Nats-Rollup": {"sub"}}},
		jetstream.WithMsgID("once"), jetstream.WithMsgTTL(time.Hour), jetstream.WithExpectLastSequence(69)))
	must(s.source.Publish(s.ctx, "M.largest", bytes.Repeat([]byte("x"), 1<<20)))
	s.publish("M.c", 2)
	require.NoError(s, errors.Join(stream.DeleteMsg(s.ctx, 12), stream.DeleteMsg(s.ctx, 73)))
	require.Equal(s, importer.Result{Stream: "M", Messages: 42, Copied: 42, LastSeq: 73}, s.carry("M"))
	require.Zero(s, s.carry("M").Copied)

	// The copy would drop its oldest for these, if it still had the deleted one.
	require.NoError(s, stream.DeleteMsg(s.ctx, 30))
	s.publish("M.d", 19)
	require.EqualValues(s, 19, s.carry("M").Copied)
	require.True(s, must(s.target.Publish(s.ctx, "M.b", nil, jetstream.WithMsgID("once"))).Duplicate)

	config := stream.CachedInfo().Config
	config.Sealed = true
	must(s.source.UpdateStream(s.ctx, config))
	s.carry("M")
	s.carry("M")
}

func consumersGoOnWhereTheyWere(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "C"})
	s.publish("C.a", 3)
	for _, config := range []jetstream.ConsumerConfig{
		{Durable: "fresh"}, {Durable: "half", MaxDeliver: 7, AckWait: time.Minute}, {Durable: "holes"}, {Durable: "only-b", FilterSubject: "C.b"},
		{Durable: "new", DeliverPolicy: jetstream.DeliverNewPolicy}, {Durable: "new-b", DeliverPolicy: jetstream.DeliverNewPolicy, FilterSubject: "C.*"},
		{Name: "ephemeral", InactiveThreshold: time.Hour},
	} {
		must(stream.CreateConsumer(s.ctx, config))
	}
	s.publish("C.b", 3)
	s.take(s.source, "C", "half", 2, 1, 2)
	s.take(s.source, "C", "holes", 4, 1, 2, 4)
	s.take(s.source, "C", "only-b", 1, 4)
	s.take(s.source, "C", "new", 2)
	s.take(s.source, "C", "new-b", 2)
	result := s.carry("C")
	require.Equal(s, 6, result.Consumers)
	require.Contains(s, strings.Join(result.Notes, "\n"), "ephemeral consumers are left out")
	require.Equal(s, 7, must(s.target.Consumer(s.ctx, "C", "half")).CachedInfo().Config.MaxDeliver)

	s.take(s.source, "C", "half", 1, 3)
	require.Equal(s, []uint64{1}, s.take(s.target, "C", "fresh", 1, 1))
	s.carry("C")
	for consumer, want := range map[string][]uint64{
		"fresh": {2, 3, 4, 5, 6}, "half": {4, 5, 6}, "holes": {3, 4, 5, 6}, "only-b": {5, 6}, "new": {4, 5, 6}, "new-b": {4, 5, 6},
	} {
		require.Equal(s, want, s.take(s.target, "C", consumer, 9), consumer)
	}
}

func everyKindOfDurableConsumerIsCarried(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "K"})
	s.publish("K.a", 2)
	s.publish("K.b", 2)
	s.publish("K.c", 1)
	third, later := must(stream.GetMsg(s.ctx, 3)).Time, time.Now().Add(time.Hour).UTC()
	kinds := map[string]struct {
		config jetstream.ConsumerConfig
		// The source's consumer is sent so many, and confirms the last of them.
		sent int
		want []uint64
	}{
		"all":       {jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy}, 3, []uint64{4, 5}},
		"none":      {jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true}, 2, []uint64{3, 4, 5}},
		"filters":   {jetstream.ConsumerConfig{FilterSubjects: []string{"K.a", "K.c"}, HeadersOnly: true}, 1, []uint64{2, 5}},
		"backoff":   {jetstream.ConsumerConfig{BackOff: []time.Duration{time.Minute, time.Hour}, MaxDeliver: 3, Metadata: map[string]string{"a": "b"}}, 1, []uint64{2, 3, 4, 5}},
		"last":      {jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverLastPolicy}, 0, []uint64{5}},
		"of-each":   {jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: "K.>"}, 0, []uint64{2, 3, 4, 5}},
		"from-seq":  {jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4}, 0, []uint64{4, 5}},
		"from-then": {jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &third}, 0, []uint64{3, 4, 5}},
		"paused":    {jetstream.ConsumerConfig{PauseUntil: &later}, 0, nil},
	}
	for name, kind := range kinds {
		kind.config.Durable = name
		must(stream.CreateConsumer(s.ctx, kind.config))
		if kind.sent > 0 && kind.config.AckPolicy == jetstream.AckNonePolicy {
			s.take(s.source, "K", name, kind.sent)
		} else if kind.sent > 0 {
			s.take(s.source, "K", name, kind.sent, uint64(kind.sent))
		}
	}
	must(stream.CreatePushConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "push", DeliverSubject: "pushed", DeliverGroup: "workers", FilterSubject: "K.c"}))
	s.carry("K")

	for name, kind := range kinds {
		want, got := must(stream.Consumer(s.ctx, name)).CachedInfo(), must(s.target.Consumer(s.ctx, "K", name)).CachedInfo()
		require.Equal(s, want.Config, got.Config, name)
		require.Equal(s, kind.want, s.take(s.target, "K", name, 9), name)
	}
	pushed := must(must(s.target.Conn().QueueSubscribeSync("pushed", "workers")).NextMsgWithContext(s.ctx))
	require.Equal(s, "K.c", pushed.Subject)
}

func theLargestMessagesCanBeRead(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "L", AllowDirect: true})
	must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "worker"}))
	const maxPayload, framing = 1 << 20, len("NATS/1.0\r\nH: \r\n\r\n")
	sent := []*nats.Msg{
		{Subject: "L." + strings.Repeat("s", 2000), Data: make([]byte, maxPayload)},
		{Subject: "L.headers", Header: nats.Header{"H": {strings.Repeat("h", 60_000)}}, Data: make([]byte, maxPayload-framing-60_000)},
	}
	for _, m := range sent {
		must(s.source.PublishMsg(s.ctx, m))
	}
	require.Empty(s, s.carry("L").Notes)
	for _, want := range sent {
		m := must(must(s.target.Consumer(s.ctx, "L", "worker")).Next())
		require.True(s, m.Subject() == want.Subject && m.Headers().Get("H") == want.Header.Get("H") && bytes.Equal(m.Data(), want.Data))
	}
}

func anInterruptedImportGoesOn(s sides) {
	const count = 30
	s.create(jetstream.StreamConfig{Name: "P"})
	for range count {
		must(s.source.Publish(s.ctx, "P.a", make([]byte, 50<<10)))
	}
	ctx, interrupt := context.WithCancel(s.ctx)
	defer interrupt()
	config, shown := s.config("P"), ""
	config.Progress = func(text string) { shown = text; interrupt() }
	_, err := importer.Run(ctx, config)
	require.ErrorContains(s, err, "run the import again")
	require.Equal(s, "Copying P: 33%, at seq 10 of 30", shown)
	require.Equal(s, importer.Result{Stream: "P", Messages: count, Copied: 20, LastSeq: count}, s.carry("P"))
}

func theCheckFindsAMissingMessage(s sides) {
	for name, retention := range map[string]jetstream.RetentionPolicy{"XL": jetstream.LimitsPolicy, "XW": jetstream.WorkQueuePolicy, "XI": jetstream.InterestPolicy} {
		stream := s.create(jetstream.StreamConfig{Name: name, Retention: retention})
		must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "idle", FilterSubject: name + ".a"}))
		must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "moved", FilterSubject: name + ".b"}))
		s.publish(name+".a", 2)
		s.publish(name+".b", 1)
		s.carry(name)
		s.take(s.target, name, "moved", 1, 3)
		require.Empty(s, s.try(name).Error, "a consumer may move first")
		require.NoError(s, must(s.target.Stream(s.ctx, name)).DeleteMsg(s.ctx, 2))
		require.Contains(s, s.try(name).Error, "of the source's messages, such as seq 2")
	}
}

func aStreamThatIsMissingForAMomentIsStillFollowed(s sides) {
	s.create(jetstream.StreamConfig{Name: "G"})
	s.publish("G.a", 1)
	f := s.follow(s.config("G"))
	f.await("Following")
	require.NoError(s, s.source.DeleteStream(s.ctx, "G"))
	f.await("Not caught up, and trying again: stream G: the source has no such stream")
	s.create(jetstream.StreamConfig{Name: "G"})
	s.publish("G.a", 2)
	require.Contains(s, f.finish()[0].Error, "not the source's")
}

// A server that has TTLs and schedules refuses this message, so the page is made here.
func headersActOnlyWhereTheStreamAllows(s sides) {
	stream := must(s.target.CreateStream(s.ctx, jetstream.StreamConfig{Name: "OLD"}))
	page := wire.ImportPage{Through: 1, Messages: []wire.ImportedMessage{{
		Seq: 1, Time: time.Now().Add(-time.Hour).UnixNano(), Subject: []byte("OLD"),
		Headers: wire.Headers{}.Add(wire.HeaderTTL, "1s").Add(wire.HeaderSchedule, "on Mondays"),
	}}}
	must(s.config().Target.Exchange(s.ctx, wire.OpImportPage, page.Append(nil), "OLD"))
	must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "worker"}))
	require.Equal(s, []uint64{1}, s.take(s.target, "OLD", "worker", 1))
}

func theCommandReportsEachStream(s sides) {
	s.create(jetstream.StreamConfig{Name: "CMD"})
	s.publish("CMD.a", 2)
	run := func(args ...string) (status int, output string) {
		var out strings.Builder
		root := &cobra.Command{Use: "holdfast"}
		root.AddCommand(cli.Commands()...)
		root.SetArgs(append([]string{"import", "--server", s.target.Conn().ConnectedUrl(), "--from", s.source.Conn().ConnectedUrl()}, args...))
		root.SetOut(&out)
		root.SetErr(&out)
		return cli.Execute(s.ctx, root), out.String()
	}
	status, output := run("CMD", "ABSENT")
	require.Equal(s, 1, status)
	require.Regexp(s, `(?s)Stream ABSENT is not carried.*Checking CMD.*CMD +2 +2 +2 +0 +checked.*1 of 2 streams`, output)
	status, output = run("CMD", "--json")
	require.Zero(s, status)
	require.Regexp(s, `"messages": ?2,\s*"copied": ?0`, output)
}

func workQueuesAndInterestStreamsKeepWhatIsOwed(s sides) {
	for name, retention := range map[string]jetstream.RetentionPolicy{"W": jetstream.WorkQueuePolicy, "I": jetstream.InterestPolicy} {
		stream := s.create(jetstream.StreamConfig{Name: name, Retention: retention})
		must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "worker", FilterSubject: name + ".a"}))
		s.publish(name+".a", 5)
		s.publish(name+".unmatched", 1)
		before := must(stream.Info(s.ctx)).State.Msgs
		s.carry(name)
		s.take(s.source, name, "worker", 3, 1, 3)
		require.Eventually(s, func() bool { return must(stream.Info(s.ctx)).State.Msgs == before-2 }, patience, time.Millisecond)
		s.carry(name)
		require.Equal(s, []uint64{2, 4, 5}, s.take(s.target, name, "worker", 9))
	}
}

func bucketsWork(s sides) {
	bucket := must(s.source.CreateKeyValue(s.ctx, jetstream.KeyValueConfig{Bucket: "b", History: 2}))
	must(bucket.PutString(s.ctx, "old", "first"))
	must(bucket.PutString(s.ctx, "gone", "x"))
	require.NoError(s, bucket.Purge(s.ctx, "gone"))
	s.carry("KV_b")
	s.publish("$KV.b.hot", 1000) // so many gaps that the source is not asked to list them
	s.carry("KV_b")
	copied := must(s.target.KeyValue(s.ctx, "b"))
	require.Equal(s, []string{"hot", "old"}, must(copied.Keys(s.ctx)))
	watcher := must(copied.Watch(s.ctx, "hot", jetstream.IncludeHistory()))
	require.Equal(s, []string{"998", "999"}, []string{string((<-watcher.Updates()).Value()), string((<-watcher.Updates()).Value())})
	require.NoError(s, watcher.Stop())
	require.EqualValues(s, 1004, must(copied.Update(s.ctx, "old", nil, 1)))

	content := bytes.Repeat([]byte("object"), 100_000)
	must(must(s.source.CreateObjectStore(s.ctx, jetstream.ObjectStoreConfig{Bucket: "o"})).PutBytes(s.ctx, "file", content))
	s.carry("OBJ_o")
	require.Equal(s, content, must(must(s.target.ObjectStore(s.ctx, "o")).GetBytes(s.ctx, "file")))
}

func whatCannotBeCarriedIsNamed(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "R"})
	must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "pinned", PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"a"}}))
	must(s.source.CreateStream(s.ctx, jetstream.StreamConfig{Name: "MIRROR", Mirror: &jetstream.StreamSource{Name: "R"}}))
	s.publish("R.a", 1)

	config := s.config("R", "MIRROR", "NONE")
	var notes []string
	config.Note = func(text string) {
		require.Zero(s, must(s.target.Stream(s.ctx, "R")).CachedInfo().State.Msgs, "it is named before anything is copied")
		notes = append(notes, text)
	}
	results := must(importer.Run(s.ctx, config))
	require.Len(s, notes, 3)
	require.Contains(s, notes[0], "priority")
	require.Equal(s, "these consumers are not carried: pinned", results[0].Error)
	require.Contains(s, results[1].Error, "mirror")
	require.Equal(s, "the source has no such stream", results[2].Error)
	s.requireSame("R")
}

func aCopyWithAnotherHistoryIsLeftAlone(s sides) {
	s.create(jetstream.StreamConfig{Name: "H"})
	s.publish("H.a", 2)
	s.carry("H")
	require.NoError(s, s.source.DeleteStream(s.ctx, "H"))
	s.create(jetstream.StreamConfig{Name: "H"})
	s.publish("H.a", 3)
	require.Contains(s, s.try("H").Error, "not the source's")

	require.NoError(s, s.target.DeleteStream(s.ctx, "H"))
	s.carry("H")
	must(s.target.Publish(s.ctx, "H.a", []byte("own")))
	s.publish("H.a", 2)
	require.NoError(s, must(s.source.Stream(s.ctx, "H")).Purge(s.ctx))
	require.Contains(s, s.try("H").Error, "no import brought")
	require.EqualValues(s, 4, must(s.target.Stream(s.ctx, "H")).CachedInfo().State.Msgs)
}

func followingEndsWithALastRound(s sides) {
	stream := s.create(jetstream.StreamConfig{Name: "F", AllowMsgSchedules: true})
	s.publish("F.a", 3)
	f := s.follow(s.config("F"))
	f.await("Following")

	// The copy must not fire this too, or it would take the seqs that the source's firings have.
	must(s.source.PublishMsg(s.ctx, &nats.Msg{Subject: "F.schedule", Header: nats.Header{"Nats-Schedule": {"@every 1s"}, "Nats-Schedule-Target": {"F.fired"}}}))
	copied := must(s.target.Stream(s.ctx, "F"))
	require.Eventually(s, func() bool { return must(copied.Info(s.ctx)).State.LastSeq >= 5 }, patience, 10*time.Millisecond)
	require.NoError(s, stream.DeleteMsg(s.ctx, 4))
	must(stream.CreateConsumer(s.ctx, jetstream.ConsumerConfig{Durable: "late", FilterSubject: "F.a"}))
	s.take(s.source, "F", "late", 2, 1, 2)
	require.Empty(s, f.finish()[0].Error)
	s.requireSame("F")
	require.Equal(s, []uint64{3}, s.take(s.target, "F", "late", 9))
}

func aScheduleFiresHereOnceTheImportHasEnded(s sides) {
	s.create(jetstream.StreamConfig{Name: "T", AllowMsgSchedules: true})
	must(s.source.PublishMsg(s.ctx, &nats.Msg{Subject: "T.schedule", Header: nats.Header{"Nats-Schedule": {"@every 1s"}, "Nats-Schedule-Target": {"T.fired"}}}))
	result := s.try("T")
	require.Empty(s, result.Error)
	copied := must(s.target.Stream(s.ctx, "T"))
	require.Eventually(s, func() bool { return must(copied.Info(s.ctx)).State.LastSeq > result.LastSeq }, patience, 10*time.Millisecond)
}
