package csl

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// overNATS returns a rig whose nodes talk through a real server, in real time.
func overNATS(t *testing.T, maxPayload int) *rig {
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, MaxPayload: int32(maxPayload), NoSigs: true, NoLog: true,
	})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	require.True(t, s.ReadyForConnections(time.Minute))

	connect := func() *nats.Conn {
		conn, err := nats.Connect(s.ClientURL(), natsnet.Options()...)
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
	transports := map[cluster.NodeID]*natsnet.Transport{}
	for _, name := range []cluster.NodeID{"n1", "n2", "n3"} {
		transports[name], err = natsnet.New(natsnet.Config{Node: name, Control: connect(), Bulk: connect()})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, transports[name].Close()) })
	}
	r := newRig(t, len(transports))
	r.configure = func(c *Config) {
		c.Transport, c.Tuning.CompactAfter = transports[c.Node], 4
	}
	return r
}

// A laggard gets its snapshot from Raft, and a node with an empty folder in a welcome.
func TestSnapshotLargerThanMaxPayloadReachesALaggardAndANewcomer(t *testing.T) {
	for _, maxPayload := range []int{64 << 10, 1 << 20} {
		t.Run(fmt.Sprint(maxPayload), func(t *testing.T) {
			r := overNATS(t, maxPayload)
			r.found()
			r.kill("n3")
			large := numbered("large", maxPayload/ledgerstate.MaxSettings+1)
			for _, name := range large {
				_, err := r.nodes["n1"].CreateQueue(r.ctx(), name, make([]byte, ledgerstate.MaxSettings), 0)
				require.NoError(t, err)
			}
			small := numbered("small", 5) // enough for the log to forget the large ones
			r.create("n2", small...)
			r.start("n3")
			r.settle()

			r.kill("n2")
			r.wipe("n2")
			r.start("n2")
			r.settle()
			r.requireQueues(append(large, small...)...)
		})
	}
}
