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
	s := startServer(t)
	conn := connect(t, s)
	b, err := New(Config{Node: "b", Control: conn, Bulk: conn})
	require.NoError(t, err)
	defer func() { require.NoError(t, b.Close()) }()
	got := make(chan string, 1)
	b.Bind(7)
	b.Handle(cluster.TopicRequest, func(m cluster.Message) { got <- string(m.Payload) })
	require.NoError(t, conn.Flush())

	applied := 0
	count := func(*nats.Options) error { applied++; return nil }
	a, err := Dialer{URL: s.ClientURL(), Options: []nats.Option{count}}.Open("a", nil)
	require.NoError(t, err)
	require.Equal(t, 2, applied)

	a.Bind(7)
	a.Send("b", cluster.TopicRequest, []byte("last"))
	require.NoError(t, a.Close())
	require.Equal(t, "last", <-got)

	_, err = Dialer{URL: s.ClientURL(), Prefix: "a b"}.Open("a", nil)
	require.ErrorContains(t, err, "prefix")
	require.Eventually(t, func() bool { return s.NumClients() == 1 }, patience, time.Millisecond)
}

// lines keeps as many log lines as it has room for.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestADialedTransportSaysWhyItCannotConnect(t *testing.T) {
	s := startServer(t)
	log := make(lines, 1)
	a, err := Dialer{URL: s.ClientURL()}.Open("a", slog.New(slog.NewTextHandler(log, nil)))
	require.NoError(t, err)
	s.Shutdown()
	require.Contains(t, <-log, "trouble with the connection to NATS")
	require.NoError(t, a.Close())
}

func TestABadURLIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, url := range []string{"", "nats://user:secret@127.0.0.1:port"} {
		_, err := Dialer{URL: url}.Open("a", nil)
		require.ErrorContains(t, err, "Dialer.URL")
		require.NotContains(t, err.Error(), "secret")
	}
}
