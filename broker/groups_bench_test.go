package broker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/internal/wire"
)

// benchNode is a node and a connection to it.
type benchNode struct {
	b    *testing.B
	conn *nats.Conn
}

func startBenchNode(b *testing.B, changes ...func(*broker.Config)) benchNode {
	conn, err := nats.Connect(brokertest.Start(b, changes...).URL())
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	return benchNode{b, conn}
}

func (n benchNode) admin(op wire.Op, body string, names ...string) {
	reply, err := n.conn.Request(wire.DefaultPrefix.Admin(op, names...), []byte(body), time.Minute)
	require.NoError(n.b, err)
	require.NoError(n.b, wire.ReplyError(reply.Data))
}

// BenchmarkAddGroup adds b.N groups to one queue, each with a filter, and compares the first hundred with
// the last. Run it with -benchtime 10000x.
func BenchmarkAddGroup(b *testing.B) {
	n := startBenchNode(b)
	n.admin(wire.OpQueueCreate, `{"subjects":["events.>"],"groups":[]}`, "events")
	b.ReportAllocs()
	times := []time.Time{time.Now()}
	for i := 0; b.Loop(); i++ {
		n.admin(wire.OpGroupAdd, fmt.Sprintf(`{"filters":["events.%d"]}`, i), "events", fmt.Sprint("g", i))
		times = append(times, time.Now())
	}
	last := len(times) - 1
	sample := min(100, last)
	b.ReportMetric(float64(times[sample].Sub(times[0]).Microseconds())/float64(sample), "µs/first")
	b.ReportMetric(float64(times[last].Sub(times[last-sample]).Microseconds())/float64(sample), "µs/last")
}
