package memnet_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/memnet"
)

func attach(t *testing.T, n *memnet.Network, node cluster.NodeID) *memnet.Endpoint {
	e := n.Attach(node)
	e.Bind(7)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func listen(transport cluster.Transport, topics ...cluster.Topic) <-chan string {
	got := make(chan string, 1000)
	for _, topic := range topics {
		transport.Handle(topic, func(m cluster.Message) { got <- string(m.From) + ":" + string(m.Payload) })
	}
	return got
}

func TestOneSendersMessagesArriveInOrder(t *testing.T) {
	n := memnet.New()
	a, got := attach(t, n, "a"), listen(attach(t, n, "b"), cluster.TopicPartitionBulk)
	for i := range 500 {
		a.Send("b", cluster.TopicPartitionBulk, []byte("m"), []byte(strconv.Itoa(i)))
	}
	for i := range 500 {
		require.Equal(t, "a:m"+strconv.Itoa(i), <-got)
	}
}

func TestLatencyDelaysMessagesTogether(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		n, began := memnet.NewWithLatency(time.Second), time.Now()
		a, got := attach(t, n, "a"), listen(attach(t, n, "b"), cluster.TopicLedger)
		a.Send("b", cluster.TopicLedger, []byte("first"))
		a.Send("b", cluster.TopicLedger, []byte("second"))
		for _, want := range []string{"a:first", "a:second"} {
			require.Equal(t, want, <-got)
			require.Equal(t, time.Second, time.Since(began))
		}
	})
}

func TestOnlyDiscoveryCrossesClusters(t *testing.T) {
	n := memnet.New()
	a, got := attach(t, n, "a"), listen(attach(t, n, "b"), cluster.TopicLedger, cluster.TopicDiscovery)
	a.Bind(8)
	a.Send("b", cluster.TopicLedger, []byte("foreign"))
	a.Send("b", cluster.TopicDiscovery, []byte("hello"))
	require.Equal(t, "a:hello", <-got)
}

func TestBlockCutsOneDirectionUntilHealed(t *testing.T) {
	n := memnet.New()
	a, b := attach(t, n, "a"), attach(t, n, "b")
	atA, atB := listen(a, cluster.TopicLedger), listen(b, cluster.TopicLedger)
	n.Block("a", "b")
	a.Send("b", cluster.TopicLedger, []byte("lost"))
	b.Send("a", cluster.TopicLedger, []byte("back"))
	require.Equal(t, "b:back", <-atA)
	n.Heal()
	a.Send("b", cluster.TopicLedger, []byte("healed"))
	require.Equal(t, "a:healed", <-atB)
}

func TestDeathIsHintedButASplitIsSilent(t *testing.T) {
	n := memnet.New()
	a := attach(t, n, "a")
	hints := make(chan cluster.NodeID, 2)
	a.HandleUnreachable(func(node cluster.NodeID) { hints <- node })
	require.NoError(t, attach(t, n, "dead").Close())
	n.Split([]cluster.NodeID{"far"}, []cluster.NodeID{"a"})
	a.Send("far", cluster.TopicHeartbeat)
	a.Send("dead", cluster.TopicHeartbeat)
	require.Equal(t, cluster.NodeID("dead"), <-hints)
}

func TestFilterReordersDropsAndInjects(t *testing.T) {
	n := memnet.New()
	a, b := memnet.NewFilter(attach(t, n, "a")), memnet.NewFilter(attach(t, n, "b"))
	got := listen(b, cluster.TopicPartition)
	is := func(payload string) memnet.Match {
		return func(p memnet.Packet) bool { return string(p.Payload) == payload }
	}
	a.Outgoing(func(p memnet.Packet) memnet.Verdict {
		if is("2")(p) {
			return memnet.Drop
		}
		return memnet.Pass
	})
	b.Incoming(func(memnet.Packet) memnet.Verdict { return memnet.Hold })
	for _, payload := range []string{"1", "2", "3"} {
		a.Send("b", cluster.TopicPartition, []byte(payload))
	}
	_, err := b.Await(t.Context(), is("3"))
	require.NoError(t, err)
	require.Empty(t, got)

	require.Equal(t, 1, b.Release(is("3")))
	b.Inject(memnet.Packet{From: "c", Topic: cluster.TopicPartition, Payload: []byte("made up")})
	require.Equal(t, 1, b.Release(nil))
	require.Equal(t, []string{"a:3", "c:made up", "a:1"}, []string{<-got, <-got, <-got})
}
