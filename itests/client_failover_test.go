package itests

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
)

func newClient(t *testing.T, conn *nats.Conn, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(conn, options...)
	require.NoError(t, err)
	return c
}

// numberedStream puts the numbers from 0, each under one of a hundred keys, as far as it is allowed.
type numberedStream struct {
	allowed, acknowledged atomic.Int64
	done                  sync.WaitGroup
}

const streamKeys = 100

func startNumberedStream(t *testing.T, c *client.Client, queue string, total int64) *numberedStream {
	producer, err := c.Producer(queue, client.ProducerOptions{MaxPendingBytes: 32 << 10})
	require.NoError(t, err)
	s, pending := &numberedStream{}, make(chan client.Pending, total)
	t.Cleanup(s.done.Wait)
	s.done.Go(func() {
		defer close(pending)
		for i := range total {
			if i >= s.allowed.Load() && until(t.Context(), func() error { return Unless(i < s.allowed.Load(), "held") }) != nil {
				return
			}
			put, err := producer.PutAsync(t.Context(), client.Message{Body: strconv.AppendInt(nil, i, 10), Key: fmt.Sprint("k", i%streamKeys)})
			if !assert.NoError(t, err) {
				return
			}
			pending <- put
		}
	})
	s.done.Go(func() {
		for put := range pending {
			receipt, err := put.Wait(t.Context())
			if !assert.NoError(t, err) || !assert.Equal(t, client.Receipt{Seq: uint64(s.acknowledged.Add(1))}, receipt) {
				return
			}
		}
	})
	return s
}

// run allows puts up to a number, and returns as soon as some are flowing, with most still to come.
func (s *numberedStream) run(t *testing.T, upTo int64) {
	from := s.allowed.Swap(upTo)
	for deadline := time.Now().Add(Patience); s.acknowledged.Load() <= from; <-time.After(100 * time.Microsecond) {
		require.True(t, time.Now().Before(deadline) && !t.Failed(), "the puts stopped at %d", s.acknowledged.Load())
	}
}

// keyOrder checks that each key's numbers are first seen in order.
type keyOrder struct {
	mu   sync.Mutex
	next [streamKeys]int
	// distinct and repeats count the deliveries.
	distinct, repeats int
}

func (o *keyOrder) see(t *testing.T, d *client.Delivery) (distinct int) {
	number, err := strconv.Atoi(string(d.Body))
	assert.NoError(t, err)
	o.mu.Lock()
	defer o.mu.Unlock()
	key, turn := number%streamKeys, number/streamKeys
	switch {
	case d.Seq != uint64(number+1) || d.Key != fmt.Sprint("k", key):
		t.Errorf("number %d came as seq %d with key %q", number, d.Seq, d.Key)
	case turn == o.next[key]:
		o.next[key]++
		o.distinct++
	case turn < o.next[key]:
		o.repeats++
	default:
		t.Errorf("number %d overtook %d", number, o.next[key]*streamKeys+key)
	}
	return o.distinct
}

func TestClientKeyedPutsThroughThreeKillsOfThePrimary(t *testing.T) {
	const total = 100_000
	p := StartProcesses(t, 3, "--partitions", "1")
	p.CreateQueue("orders", "")
	c := newClient(t, Connect(t, p.URLs()))

	stream := startNumberedStream(t, c, "orders", total)
	for kill := range int64(3) {
		primary := p.Primary("orders")
		stream.run(t, (kill+1)*total/3)
		primary.Kill()
		t.Logf("killed %s at %d puts", primary.Name, stream.acknowledged.Load())
		p.Start(primary)
		p.AwaitAvailable(p.Nodes...)
	}
	stream.done.Wait()
	require.EqualValues(t, total, stream.acknowledged.Load())
	require.EqualValues(t, total, p.Info("orders").Messages)

	var order keyOrder
	require.NoError(t, c.Consume(t.Context(), "orders", func(_ context.Context, d *client.Delivery) error {
		order.see(t, d)
		return nil
	}, client.ConsumeOptions{Concurrency: 8, Limit: total, Idle: Patience}))
	require.Equal(t, []int{total, 0}, []int{order.distinct, order.repeats})
	require.Zero(t, p.Info("orders").Messages)
}

func TestClientRidesOutEveryKindOfFailover(t *testing.T) {
	const total = 8000
	cluster := Start(t, 3, MemDisks())
	cluster.CreateQueue("orders", `{"ack_wait":"1s"}`)
	c := newClient(t, Connect(t, cluster.URLs()))

	var order keyOrder
	consuming, stop := context.WithTimeout(t.Context(), 2*Patience)
	defer stop()
	consumed := make(chan error, 1)
	go func() {
		consumed <- c.Consume(consuming, "orders", func(_ context.Context, d *client.Delivery) error {
			if order.see(t, d) == total {
				stop()
			}
			return nil
		}, client.ConsumeOptions{Concurrency: 4})
	}()

	stream := startNumberedStream(t, c, "orders", total)
	faults := []func(primary *Node){
		func(primary *Node) { cluster.Stop(primary) },
		func(primary *Node) { cluster.PowerCut(primary) },
		func(*Node) { cluster.PowerCut(cluster.Nodes...) },
		func(primary *Node) {
			cluster.Isolate(primary)
			Eventually(t, func() error { return Unless(cluster.Assignment(0).Primary != primary.Name, "it is still the primary") })
			cluster.Mend()
		},
	}
	for i, fault := range faults {
		primary := cluster.Primary("orders")
		stream.run(t, int64((i+1)*total/len(faults)))
		fault(primary)
		cluster.RestartAll()
	}
	stream.done.Wait()
	require.NoError(t, <-consumed)
	require.Equal(t, total, order.distinct)
	require.EqualValues(t, total, cluster.Info("orders").LastSeq)
}

func TestClientSaysWhatItKnowsWhenThereIsNoMajority(t *testing.T) {
	cluster := Start(t, 3)
	cluster.CreateQueue("orders", "")
	primary, replicas := cluster.Primary("orders"), cluster.Replicas("orders")
	c := newClient(t, Connect(t, primary.URL(), nats.IgnoreDiscoveredServers()), client.WithPatience(500*time.Millisecond))

	cluster.Kill(replicas...)
	_, err := c.Put(t.Context(), "orders", client.Message{Body: []byte("a"), ID: "a"})
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.NotErrorIs(t, err, client.ErrNoQueue)
	inDoubt := errors.Is(err, client.ErrOutcomeUnknown)

	cluster.RestartAll()
	receipt, err := newClient(t, cluster.Conn).Put(t.Context(), "orders", client.Message{Body: []byte("a"), ID: "a"})
	require.NoError(t, err)
	require.Equal(t, uint64(1), receipt.Seq)
	require.True(t, inDoubt || !receipt.Duplicate, "a put that was stored had been reported as certainly not")
}
