package jsapi

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/internal/natstest"
)

// noRoom is a leaf.Pacer for a subscriber that does not catch up.
type noRoom struct{}

func (noRoom) Reserve(string, int) <-chan struct{} { return make(chan struct{}) }
func (noRoom) Published(int)                       {}

func TestABatchThatRunsOutOfTimeEndsWithAnError(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, "leafnodes { listen: 127.0.0.1:-1 }")
	varz, err := ns.Varz(nil)
	require.NoError(t, err)
	login := leaf.Login{URLs: []*url.URL{{Host: fmt.Sprint("127.0.0.1:", varz.LeafNode.Port)}}}
	out := leaf.Open(leaf.Config{Name: "test", Login: func() leaf.Login { return login }, Pacer: noRoom{}, Logger: slog.New(slog.DiscardHandler)})
	defer out.Close()
	client, err := nats.Connect(ns.ClientURL())
	require.NoError(t, err)
	defer client.Close()
	inbox, err := client.SubscribeSync("inbox")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return out.Reaches("inbox") }, time.Minute, time.Millisecond)

	a := &directAPI{config: Config{Leaf: out}, replies: &replier{}}
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	a.noteSent("inbox", a.sendMessages(ctx, "S", "inbox", true, engine.Found{List: []engine.Message{{Body: make([]byte, batchStride)}, {}}}))
	for _, want := range []string{"", "408"} {
		m, err := inbox.NextMsg(time.Minute)
		require.NoError(t, err)
		require.Equal(t, want, m.Header.Get("Status"))
	}
}
