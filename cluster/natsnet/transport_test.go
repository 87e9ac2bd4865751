package natsnet

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

const patience = 20 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startServer(t *testing.T) *server.Server {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, NoSigs: true, NoLog: true})
	require.NoError(t, err)
	s.Start()
	require.True(t, s.ReadyForConnections(patience))
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	return s
}

func connect(t *testing.T, s *server.Server) *nats.Conn {
	conn, err := nats.Connect(s.ClientURL(), Options()...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func TestBadConfigurationIsRefused(t *testing.T) {
	conn := connect(t, startServer(t))
	for want, config := range map[string]Config{
		"node name":       {Node: "a.b", Control: conn, Bulk: conn},
		"bulk connection": {Node: "a", Control: conn},
		"not a literal":   {Node: "a", Control: conn, Bulk: conn, Prefix: "hf.>"},
	} {
		_, err := New(config)
		require.ErrorContains(t, err, want)
	}
}
