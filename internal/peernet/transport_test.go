package peernet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/cluster"
)

const patience = 20 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startServer(t *testing.T, port int, maxPayload int32) *server.Server {
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: port, MaxPayload: maxPayload, NoSigs: true, NoLog: true})
	require.NoError(t, err)
	s.Start()
	require.True(t, s.ReadyForConnections(patience))
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	return s
}

type testNode struct {
	*Transport
	got chan cluster.Message

	mu  sync.Mutex
	log strings.Builder
}

func (n *testNode) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *testNode) logged() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.String()
}

func connect(t *testing.T, s *server.Server) *nats.Conn {
	conn, err := nats.Connect(s.ClientURL(), Options()...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func startNode(t *testing.T, s *server.Server, name cluster.NodeID) *testNode {
	n := &testNode{got: make(chan cluster.Message, 4096)}
	control, bulk := connect(t, s), connect(t, s)
	var err error
	n.Transport, err = New(Config{Node: name, Control: Plain(control), Bulk: Plain(bulk), Logger: slog.New(slog.NewTextHandler(n, nil))})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	n.Bind(7)
	for topic := cluster.TopicDiscovery; topic <= cluster.TopicRequest; topic++ {
		n.Handle(topic, func(m cluster.Message) { n.got <- m })
	}
	require.NoError(t, control.Flush())
	require.NoError(t, bulk.Flush())
	return n
}

func await[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func TestMessagesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	for _, maxPayload := range []int{64 << 10, 1 << 20, 8 << 20} {
		t.Run(fmt.Sprint(maxPayload), func(t *testing.T) {
			s := startServer(t, -1, int32(maxPayload))
			a, b := startNode(t, s, "a"), startNode(t, s, "b")
			capacity := min(maxPayload, maxChunk) - maxOverhead
			sizes := []int{0, 1, capacity - 1, capacity, capacity + 1, 2 * capacity, maxPayload, 10 << 20, 3}
			for _, size := range sizes {
				data := randomBytes(size)
				a.Send("b", cluster.TopicPartitionBulk, data[:size/3], nil, data[size/3:])
			}
			for _, size := range sizes {
				m := await(t, b.got)
				require.Equal(t, cluster.NodeID("a"), m.From)
				require.Equal(t, cluster.ID(7), m.Cluster)
				require.True(t, bytes.Equal(randomBytes(size), m.Payload), "the message of %d bytes", size)
			}
			require.Empty(t, a.logged()+b.logged())
		})
	}
}

func TestHeartbeatToNobodyIsHinted(t *testing.T) {
	s := startServer(t, -1, 0)
	a, b := startNode(t, s, "a"), startNode(t, s, "b")
	hints := make(chan cluster.NodeID, 4)
	a.HandleUnreachable(func(node cluster.NodeID) { hints <- node })
	a.Send("b", cluster.TopicHeartbeat)
	await(t, b.got)
	a.Send("quiet", cluster.TopicLedger)
	a.Send("gone", cluster.TopicHeartbeat)
	require.Equal(t, cluster.NodeID("gone"), await(t, hints))
}

func TestForeignAndUnknownMessagesAreRefusedByName(t *testing.T) {
	s := startServer(t, -1, 0)
	a, b := startNode(t, s, "a"), startNode(t, s, "b")
	a.Bind(8)
	for range 50 {
		a.Send("b", cluster.TopicLedger, []byte("foreign"))
		require.NoError(t, a.control.nats.Publish("hf.peer.control.b.chunk.a", []byte{2, 0}))
	}
	require.NoError(t, a.control.nats.Publish("hf.peer.control.b.chunk.a", []byte{1, 200}))
	a.Send("b", cluster.TopicDiscovery, []byte("hello"))

	require.Equal(t, cluster.Message{From: "a", Cluster: 8, Payload: []byte("hello")}, await(t, b.got))
	require.Equal(t, uint64(101), b.Stats().Refused)
	for _, cause := range []string{"another cluster: it is of 0000000000000008", "protocol version 2", "malformed"} {
		require.Equal(t, 1, strings.Count(b.logged(), cause), b.logged())
	}
	require.Len(t, b.Strangers(), 1)
	require.Contains(t, b.Strangers()[0], "refusing node a: ")
	require.Empty(t, b.errorLog.describeRefused(time.Now().Add(2*refusedLifetime)))
}

func TestFrozenPeerHoldsUpNeitherOthersNorControl(t *testing.T) {
	s := startServer(t, -1, 0)
	a, frozen, well := startNode(t, s, "a"), startNode(t, s, "frozen"), startNode(t, s, "well")
	thaw := make(chan struct{})
	thawOnce := sync.OnceFunc(func() { close(thaw) })
	defer thawOnce()
	frozen.Handle(cluster.TopicPartitionBulk, func(cluster.Message) { <-thaw })

	frame := randomBytes(512 << 10)
	for range 400 {
		a.Send("frozen", cluster.TopicPartitionBulk, frame)
	}
	require.NotZero(t, a.Stats().Dropped, "the queue is bounded")
	require.Contains(t, a.logged(), "queue is full")

	const frames = 24 // more than a window
	for i := range uint32(frames) {
		a.Send("well", cluster.TopicPartitionBulk, binary.BigEndian.AppendUint32(nil, i), frame)
	}
	for i := range uint32(frames) {
		require.Equal(t, i, binary.BigEndian.Uint32(await(t, well.got).Payload))
	}
	a.Send("frozen", cluster.TopicHeartbeat, []byte("beat"))
	require.Equal(t, "beat", string(await(t, frozen.got).Payload))
	require.Less(t, a.Stats().SentBytes, frames*uint64(len(frame))+bulkLimits().window+maxChunk, "NATS holds one window for the frozen peer")

	thawOnce()
	require.Eventually(t, func() bool {
		a.Send("frozen", cluster.TopicLedgerBulk)
		return len(frozen.got) > 0
	}, patience, 10*time.Millisecond)
}

func TestWindowReopensAfterTheServerLosesItsContents(t *testing.T) {
	s := startServer(t, -1, 0)
	port := s.Addr().(*net.TCPAddr).Port
	a, b := startNode(t, s, "a"), startNode(t, s, "b")
	s.Shutdown()
	s.WaitForShutdown()
	for range 20 {
		a.Send("b", cluster.TopicPartitionBulk, make([]byte, 512<<10))
	}
	startServer(t, port, 64<<10)
	large := randomBytes(1 << 20)
	b.Handle(cluster.TopicPartitionBulk, nil)
	require.Eventually(t, func() bool {
		a.Send("b", cluster.TopicLedgerBulk, large)
		return len(b.got) > 0
	}, patience, 50*time.Millisecond)
	require.True(t, bytes.Equal(large, await(t, b.got).Payload))
}

func TestCloseSendsWhatIsQueued(t *testing.T) {
	s := startServer(t, -1, 0)
	a, b := startNode(t, s, "a"), startNode(t, s, "b")
	a.Send("b", cluster.TopicPartition, []byte("farewell"))
	require.NoError(t, a.Close())
	require.Equal(t, "farewell", string(await(t, b.got).Payload))
	a.Send("b", cluster.TopicPartition, []byte("late"))
	require.Equal(t, uint64(1), a.Stats().Dropped)
}

func TestLargeRequestsNeitherCrowdOutFramesNorHoldThemUp(t *testing.T) {
	s := startServer(t, -1, 0)
	a, b := startNode(t, s, "a"), startNode(t, s, "b")
	thaw := make(chan struct{})
	thawOnce := sync.OnceFunc(func() { close(thaw) })
	defer thawOnce()
	b.Handle(cluster.TopicLedgerBulk, func(cluster.Message) { <-thaw })
	a.Send("b", cluster.TopicLedgerBulk)

	request, frames := randomBytes(bulkLimits().queue), randomBytes(3*maxChunk)
	a.Send("b", cluster.TopicRequest, request)
	a.Send("b", cluster.TopicPartitionBulk, frames)
	require.Zero(t, a.Stats().Dropped)
	a.Send("b", cluster.TopicRequest, request)
	require.Equal(t, uint64(1), a.Stats().Dropped, "requests are bounded too")

	thawOnce()
	require.True(t, bytes.Equal(frames, await(t, b.got).Payload), "the frames come first")
	require.True(t, bytes.Equal(request, await(t, b.got).Payload))
}
