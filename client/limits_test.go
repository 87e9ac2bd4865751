package client

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/natstest"
)

func TestAnAccountsMaxPayloadIsKnownFromTheFirstPut(t *testing.T) {
	ns := natstest.Start(t, `accounts { A { users: [{user: u, password: p}], limits { max_payload: 64KB } } }`)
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
	ns := natstest.Start(t, "")
	conn, err := nats.Connect(ns.ClientURL())
	require.NoError(t, err)
	defer conn.Close()
	c, err := New(conn)
	require.NoError(t, err)
	ns.Reconfigure("max_payload: 100")

	require.NoError(t, conn.PublishRequest("any", "reply", make([]byte, 200)))
	require.Eventually(t, conn.IsClosed, soon, tick)
	_, err = c.Put(t.Context(), "orders", Message{})
	require.ErrorIs(t, err, nats.ErrConnectionClosed)
	require.ErrorContains(t, err, "Maximum Payload Violation")
}
