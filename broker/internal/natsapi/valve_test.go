package natsapi

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

func TestABurstWaitsInNATSUntilItsInboxHasRoom(t *testing.T) {
	const patience = time.Minute
	ns, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, WriteDeadline: patience})
	require.NoError(t, err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	require.True(t, ns.ReadyForConnections(patience))

	for subject, options := range map[string][]nats.Option{"socket": nil, "process": {nats.InProcessServer(ns)}} {
		t.Run(subject, func(t *testing.T) {
			const room, burst = 2500, 15_000 // the room is a few strides
			valve, inbox := NewValve(), make(chan *nats.Msg, room)
			valve.patience = patience
			defer valve.watch(inbox, putStrides)()
			conn, err := nats.Connect(ns.ClientURL(), append(options, valve.Fit)...)
			require.NoError(t, err)
			defer conn.Close()
			sub, err := conn.ChanSubscribe(subject, inbox)
			require.NoError(t, err)
			require.NoError(t, conn.Flush())

			publisher, err := nats.Connect(ns.ClientURL())
			require.NoError(t, err)
			defer publisher.Close()
			body := make([]byte, 128)
			for range burst {
				if err := publisher.Publish(subject, body); err != nil {
					t.Fatal(err)
				}
			}
			require.NoError(t, publisher.FlushTimeout(patience))

			deadline := time.After(patience)
			for taken := 0; taken < burst; taken++ {
				if len(inbox) == 0 {
					dropped, err := sub.Dropped()
					require.NoError(t, err)
					require.Zero(t, dropped)
					valve.ease()
				}
				select {
				case <-inbox:
				case <-deadline:
					t.Fatalf("only %d messages came", taken)
				}
			}
		})
	}
}

func TestAStuckInboxHoldsTheReadingUpOnlyOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		valve, inbox := NewValve(), make(chan *nats.Msg, 1000)
		defer valve.watch(inbox, putStrides)()
		// stride adds a message, as large as need be, and returns how long the reading then waits.
		stride := func() time.Duration {
			inbox <- nil
			began := time.Now()
			valve.await()
			return time.Since(began)
		}
		for range putStrides {
			require.Zero(t, stride())
		}
		require.Equal(t, valvePatience, stride())
		require.Zero(t, stride())

		<-inbox
		<-inbox
		require.Equal(t, valvePatience, stride(), "it has moved, so it is heeded again")
	})
}
