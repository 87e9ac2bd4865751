package natsnet

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestADialedTransportSendsItsLastMessageAndClosesItsConnections(t *testing.T) {
	s := startServer(t, -1, 0)
	b := startNode(t, s, "b")
	applied := 0
	count := func(*nats.Options) error { applied++; return nil }
	a, err := Dialer{URL: s.ClientURL(), Options: []nats.Option{count}}.Open("a", nil)
	require.NoError(t, err)
	require.Equal(t, 2, applied)

	a.Bind(7)
	a.Send("b", cluster.TopicRequest, []byte("last"))
	require.NoError(t, a.Close())
	require.Equal(t, "last", string(await(t, b.got).Payload))

	_, err = Dialer{URL: s.ClientURL(), Prefix: "a b"}.Open("a", nil)
	require.ErrorContains(t, err, "prefix")
	require.Eventually(t, func() bool { return s.NumClients() == 2 }, patience, time.Millisecond)
}

func TestADialedTransportSaysWhyItCannotConnect(t *testing.T) {
	s := startServer(t, -1, 0)
	log := &testNode{}
	a, err := Dialer{URL: s.ClientURL()}.Open("a", slog.New(slog.NewTextHandler(log, nil)))
	require.NoError(t, err)
	s.Shutdown()
	require.Eventually(t, func() bool { return log.logged() != "" }, patience, time.Millisecond)
	require.Contains(t, log.logged(), "trouble with the connection to NATS")
	require.NoError(t, a.Close())
}

func TestABadURLIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, url := range []string{"", "nats://user:secret@127.0.0.1:port"} {
		_, err := Dialer{URL: url}.Open("a", nil)
		require.ErrorContains(t, err, "Dialer.URL")
		require.NotContains(t, err.Error(), "secret")
	}
}
