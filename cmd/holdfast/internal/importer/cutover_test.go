package importer_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/importer"
	"github.com/holdfast/holdfast/internal/natstest"
)

// follower is an import that follows.
type follower struct {
	sides
	shown   chan string
	ended   chan []importer.Result
	cutOver context.CancelFunc
}

func (s sides) follow(config importer.Config) follower {
	ctx, cutOver := context.WithCancel(s.ctx)
	s.Cleanup(cutOver)
	f := follower{s, make(chan string), make(chan []importer.Result, 1), cutOver}
	config.Follow, config.Progress = true, func(text string) {
		select {
		case f.shown <- text:
		default:
		}
	}
	go func() { f.ended <- must(importer.Run(ctx, config)) }()
	return f
}

// await waits until the progress is shown to start so.
func (f follower) await(start string) {
	for {
		select {
		case text := <-f.shown:
			if strings.HasPrefix(text, start) {
				return
			}
		case <-f.ctx.Done():
			require.FailNow(f, "the import never says "+start)
		}
	}
}

func (f follower) finish() []importer.Result {
	f.cutOver()
	return <-f.ended
}

func TestFollowingOutlastsAnOutageAndFindsNewStreams(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	file := fmt.Sprintf("jetstream { store_dir: %q }", t.TempDir())
	source := natstest.Start(t, file)
	s := sides{t, ctx, connect(t, source.ClientURL()), connect(t, brokertest.Start(t).URL())}
	s.create(jetstream.StreamConfig{Name: "A"})
	s.publish("A.a", 3)
	f := s.follow(s.config())
	f.await("Following, with 3 copied")

	source.Stop()
	source.Restart(file)
	// What is sent before the client has noticed the stop is lost.
	require.Eventually(t, func() bool { return s.source.Conn().ConnectedServerId() == source.ID() }, patience, time.Millisecond)
	s.publish("A.a", 1)
	s.create(jetstream.StreamConfig{Name: "B", AllowMsgSchedules: true})
	due := time.Now().Add(time.Hour).Format(time.RFC3339)
	must(s.source.PublishMsg(ctx, &nats.Msg{Subject: "B.schedule", Header: nats.Header{"Nats-Schedule": {"@at " + due}, "Nats-Schedule-Target": {"B.fired"}}}))
	f.await("Following, with 5 copied")
	for i, result := range f.finish() {
		require.Equal(t, []string{"A", "B"}[i], result.Stream)
		require.Empty(t, result.Error)
		s.requireSame(result.Stream)
	}
}

func TestAStreamMovesWithinOneAccount(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	existing := natstest.Start(t, fmt.Sprintf("jetstream { store_dir: %q }\nleafnodes { listen: \"127.0.0.1:-1\" }", t.TempDir()))
	brokertest.Start(t, func(c *broker.Config) {
		c.Listen, c.NATS, c.JetStream = "", existing.ClientURL(), broker.JetStreamMapped
		c.LeafURL = fmt.Sprint("127.0.0.1:", must(existing.Varz(nil)).LeafNode.Port)
	})
	source := connect(t, existing.ClientURL())
	s := sides{t, ctx, source, must(jetstream.NewWithAPIPrefix(connect(t, existing.ClientURL()).Conn(), "$JS.hf.API"))}
	stream := s.create(jetstream.StreamConfig{Name: "S"})
	must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "pull"}))
	must(stream.CreatePushConsumer(ctx, jetstream.ConsumerConfig{Durable: "push", DeliverSubject: "pushed"}))
	s.publish("S.a", 2)
	f := s.follow(s.config("S"))
	f.await("Following")

	// The source's clients hear only from the source.
	require.EqualValues(t, 3, must(source.Publish(ctx, "S.a", nil)).Sequence)
	require.Equal(t, []uint64{1, 2}, s.take(source, "S", "pull", 2, 1, 2))
	result := f.finish()[0]
	require.Empty(t, result.Error)
	require.Contains(t, result.Notes[len(result.Notes)-1], "one NATS account")
	require.True(t, must(s.target.PushConsumer(ctx, "S", "push")).CachedInfo().Paused)

	config := must(s.target.Stream(ctx, "S")).CachedInfo().Config
	require.Equal(t, []string{"holdfast-import.S"}, config.Subjects)
	require.NoError(t, source.DeleteStream(ctx, "S"))
	config.Subjects = []string{"S.>"}
	must(s.target.UpdateStream(ctx, config))
	require.EqualValues(t, 4, must(s.target.Publish(ctx, "S.a", nil)).Sequence)
	require.Equal(t, []uint64{3, 4}, s.take(s.target, "S", "pull", 9))
}
