package leaf

import (
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/natstest"
)

const (
	patience = time.Minute
	ack      = "$JS.ACK.orders.workers.1.7.3.1700000000000000000.0"
	anyPort  = "leafnodes { listen: 127.0.0.1:-1 }\n"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func leafURL(t *testing.T, ns *natstest.Server) *url.URL {
	varz, err := ns.Varz(nil)
	require.NoError(t, err)
	return &url.URL{Scheme: "nats", Host: net.JoinHostPort("127.0.0.1", strconv.Itoa(varz.LeafNode.Port))}
}

func loginAt(to *url.URL, options nats.Options) Login {
	return Login{URLs: []*url.URL{to}, Options: options}
}

// open returns a connection that is up.
func open(t *testing.T, login Login, changes ...func(*Config)) *Conn {
	config := Config{Name: "test", Login: func() Login { return login }, Logger: slog.New(slog.DiscardHandler)}
	for _, change := range changes {
		change(&config)
	}
	c := Open(config)
	t.Cleanup(c.Close)
	await(t, func() bool { return c.Serving() == nil })
	return c
}

func await(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, time.Millisecond)
}

func client(t *testing.T, url string, options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(url, append(options, nats.ReconnectWait(time.Millisecond), nats.MaxReconnects(-1))...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// subscribe returns once the leaf knows of the subscription, if the two share a server.
func subscribe(t *testing.T, c *Conn, conn *nats.Conn, subject, group string) *nats.Subscription {
	sub, err := conn.QueueSubscribeSync(subject, group)
	require.NoError(t, err)
	require.NoError(t, conn.FlushTimeout(patience))
	require.NoError(t, c.Settle(t.Context()))
	return sub
}

func next(t *testing.T, sub *nats.Subscription) *nats.Msg {
	m, err := sub.NextMsg(patience)
	require.NoError(t, err)
	return m
}

func delivery(body string) Message {
	return Message{Subject: []byte("orders.new"), Reply: []byte(ack), Body: []byte(body)}
}

func resolve(c *Conn, subject string) bool {
	answer := make(chan bool, 1)
	c.Resolve(subject, func(reaches bool) { answer <- reaches })
	return <-answer
}
