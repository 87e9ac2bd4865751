package natsserver

import (
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestClientsThatFillTheServerCannotLockTheNodeOut(t *testing.T) {
	for text, left := range map[string]int{
		`max_connections: 5`: 2,
		`accounts { HOLDFAST { limits { max_connections: 5 } } }`: 4,
	} {
		s := start(t, Config{File: file(t, text)})
		var clients []*nats.Conn
		for range 5 {
			client, err := nats.Connect(s.URL(), nats.NoReconnect())
			require.NoError(t, err, text)
			t.Cleanup(client.Close)
			clients = append(clients, client)
		}
		_, err := nats.Connect(s.URL())
		require.Error(t, err, text)

		conns := []*nats.Conn{own(t, s, Control), own(t, s, Bulk), own(t, s, Queues)}
		for _, conn := range conns {
			require.NoError(t, conn.Flush(), text)
		}
		require.Eventually(t, func() bool {
			connected := 0
			for _, client := range clients {
				if client.IsConnected() {
					connected++
				}
			}
			return connected == left
		}, patience, time.Millisecond, text)
	}
}

func TestClientsGetNoMoreThanTheirShareOfDescriptors(t *testing.T) {
	require.Equal(t, 104, connectionLimit(0, 100))
	require.Equal(t, 104, connectionLimit(5000, 100))
	require.Equal(t, 50, connectionLimit(50, 100))
}

func TestASocketIsAcceptedOnlyWhenThereIsAPlaceForIt(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	places := make(sockets, 1)
	for range 2 {
		client, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer func() { require.NoError(t, client.Close()) }()
		conn, closed, err := places.accept(listener)
		require.NoError(t, err)
		require.Len(t, places, 1)
		require.NoError(t, conn.Close())
		closed()
		closed()
	}
	require.NoError(t, listener.Close())
	_, _, err = places.accept(listener)
	require.ErrorIs(t, err, net.ErrClosed)
	require.Empty(t, places)
}
