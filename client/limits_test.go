package client

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// startConfigured runs a NATS server that has no Holdfast behind it.
func startConfigured(t *testing.T, text string) (*server.Server, *server.Options) {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte("listen: 127.0.0.1:-1\n"+text), 0o600))
	options, err := server.ProcessConfigFile(path)
	require.NoError(t, err)
	options.NoSigs, options.NoLog = true, true
	ns, err := server.NewServer(options.Clone())
	require.NoError(t, err)
	ns.Start()
	t.Cleanup(ns.WaitForShutdown)
	t.Cleanup(ns.Shutdown)
	require.True(t, ns.ReadyForConnections(soon))
	return ns, options
}

func TestAnAccountsMaxPayloadIsKnownFromTheFirstPut(t *testing.T) {
	ns, _ := startConfigured(t, `accounts { A { users: [{user: u, password: p}], limits { max_payload: 64KB } } }`)
	for range 20 {
		conn, err := nats.Connect(ns.ClientURL(), nats.UserInfo("u", "p"))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		c, err := New(conn)
		require.NoError(t, err)
		_, err = c.Put(t.Context(), "orders", Message{Body: make([]byte, 100<<10)})
		require.ErrorIs(t, err, ErrTooLarge)
		require.NotErrorIs(t, err, ErrOutcomeUnknown)
	}
}

func TestAConnectionThatNATSEndsSaysWhy(t *testing.T) {
	ns, options := startConfigured(t, "")
	conn, err := nats.Connect(ns.ClientURL())
	require.NoError(t, err)
	defer conn.Close()
	c, err := New(conn)
	require.NoError(t, err)
	options.MaxPayload = 100
	require.NoError(t, ns.ReloadOptions(options))

	require.NoError(t, conn.PublishRequest("any", "reply", make([]byte, 200)))
	require.Eventually(t, conn.IsClosed, soon, tick)
	_, err = c.Put(t.Context(), "orders", Message{})
	require.ErrorIs(t, err, nats.ErrConnectionClosed)
	require.ErrorContains(t, err, "Maximum Payload Violation")
}
