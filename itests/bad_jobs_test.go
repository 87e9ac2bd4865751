package itests

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestOneBadJobHarmsNoOther(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	var stories sync.WaitGroup
	for name, story := range map[string]func(*testing.T, *Cluster){
		"poison with a limit of 1":     crashes{messages: 300, poisons: 1, limit: 1, concurrency: 1}.goConsumer,
		"poisons with a limit of 2":    crashes{messages: 300, poisons: 2, limit: 2, concurrency: 8}.goConsumer,
		"poison in a plain batch":      crashes{messages: 100, poisons: 1, limit: 2}.plainConsumer,
		"a rate limit":                 deferredJobsDoNotDie,
		"a plain -NAK":                 plainNaksTakeOptions,
		"a job that always fails":      aFailingJobLetsOthersPass,
		"a long job":                   quickJobsLeaveALongOne,
		"ack_wait lowered under a job": aJobOutlivesALoweredAckWait,
		"a consumer that is cut off":   aJobStopsWhenItsConsumerIsCutOff,
		"a purge and a pause":          aJobOutlivesAPurgeButNotItsQueue,
	} {
		// They mostly wait, so all run at once.
		stories.Go(func() { t.Run(name, func(t *testing.T) { story(t, c) }) })
	}
	stories.Wait()
}

func newJobQueue(t *testing.T, c *Cluster, settings string) (clientQueue, plainQueue) {
	plain := newPlainQueue(t, c.Conn, settings)
	return clientQueue{newClient(t, c.Conn), t, plain.name}, plain
}

// consumeAside runs a consumer until the test ends.
func (q clientQueue) consumeAside(handler client.Handler, options client.ConsumeOptions) {
	ended := make(chan error, 1)
	go func() { ended <- q.Consume(q.t.Context(), q.name, handler, options) }()
	q.t.Cleanup(func() { require.NoError(q.t, <-ended) })
}

// crashes is a queue in which a few messages kill their consumers, which are started again.
// A consumer dies by closing its connection, with nothing more said.
type crashes struct{ messages, poisons, limit, concurrency int }

func (s crashes) fill(t *testing.T, c *Cluster) (clientQueue, plainQueue) {
	q, plain := newJobQueue(t, c, fmt.Sprintf(`{"ack_wait":"1s","max_deliveries":%d}`, s.limit))
	bodies := make([]string, s.messages)
	for i := range s.poisons {
		bodies[s.messages/2+3*i] = "poison"
	}
	q.put(bodies...)
	return q, plain
}

// repeat starts a consumer again and again until nothing is pending, and then checks what is dead.
func (s crashes) repeat(q clientQueue, c *Cluster, consume func(*nats.Conn)) {
	Eventually(q.t, func() error {
		conn := Connect(q.t, c.URLs())
		consume(conn)
		conn.Close()
		g := q.info().Groups[0]
		return Unless(g.Ready+g.InFlight == 0, "the group has %+v", g)
	})
	dead := q.list(q.Dead(q.t.Context(), q.name, "default"))
	require.Len(q.t, dead, s.poisons)
	for _, m := range dead {
		require.Equal(q.t, "poison", string(m.Body))
		require.Equal(q.t, max(s.limit, 2), max(m.Deliveries, 2))
	}
}

func (s crashes) goConsumer(t *testing.T, c *Cluster) {
	q, _ := s.fill(t, c)
	s.repeat(q, c, func(conn *nats.Conn) {
		err := newClient(t, conn).Consume(t.Context(), q.name, func(_ context.Context, d *client.Delivery) error {
			if len(d.Body) > 0 {
				conn.Close()
			}
			return nil
		}, client.ConsumeOptions{Concurrency: s.concurrency, Idle: 300 * time.Millisecond})
		if !conn.IsClosed() {
			require.NoError(t, err)
		}
	})
}

func (s crashes) plainConsumer(t *testing.T, c *Cluster) {
	q, plain := s.fill(t, c)
	s.repeat(q, c, func(conn *nats.Conn) {
		plain.conn = conn
		for more := true; more; {
			batch, _ := plain.collect(plain.ask("default", `{"batch":40,"wait":"300ms"}`), 40)
			for _, m := range batch {
				if len(m.Data) > 0 {
					return
				}
				require.NoError(t, m.Respond([]byte("+ACK")))
			}
			more = len(batch) > 0
		}
	})
}

func deferredJobsDoNotDie(t *testing.T, c *Cluster) {
	q, plain := newJobQueue(t, c, `{"max_deliveries":1}`)
	q.put(make([]string, 100)...)
	for _, d := range q.take("", 500, client.Defer(time.Millisecond)) {
		require.Equal(t, 1, d.Deliveries)
	}
	q.take("", 99, nil)
	q.take("", 1, errors.New("no such user"))
	plain.awaitGroup(wire.GroupInfo{Name: "default", Dead: 1})
	require.Equal(t, "no such user", q.list(q.Dead(t.Context(), q.name, "default"))[0].Reason)
}

func plainNaksTakeOptions(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_deliveries":2}`)
	q.put("a")
	for _, word := range []string{`-NAK {"uncounted":true}`, `-NAK {"uncounted":true,"delay":1000000}`, `-NAK {"reason":"disk full"}`} {
		m := q.next("default")
		require.Equal(t, 1, plainCount(m))
		q.say(m, word)
	}
	q.say(q.next("default"), "-NAK")
	require.Equal(t, "disk full (then max_deliveries: the last delivery was refused with -NAK)", q.page("dead.list", "", "default").Messages[0].Reason)
}

func aFailingJobLetsOthersPass(t *testing.T, c *Cluster) {
	q, _ := newJobQueue(t, c, "")
	q.put(append([]string{"bad"}, make([]string, 20)...)...)
	require.NoError(t, q.Consume(t.Context(), q.name, func(_ context.Context, d *client.Delivery) error {
		return Unless(len(d.Body) == 0, "failed")
	}, client.ConsumeOptions{Prefetch: -1, Limit: 41}))
	require.Equal(t, uint64(1), q.info().Messages)
}

func quickJobsLeaveALongOne(t *testing.T, c *Cluster) {
	q, _ := newJobQueue(t, c, `{"ack_wait":"1h"}`)
	bodies := make([]string, 3000)
	bodies[1500] = "long"
	q.put(bodies...)
	for range 2 {
		q.consumeAside(func(ctx context.Context, d *client.Delivery) error {
			if len(d.Body) > 0 {
				<-ctx.Done()
			}
			return nil
		}, client.ConsumeOptions{})
	}
	Eventually(t, func() error { return Unless(q.info().Messages == 1, "quick jobs are waiting") })
}

// longJob runs one job until its context ends. It returns once that has started, and gives the cause.
func (q clientQueue) longJob() (ended <-chan error) {
	q.put("long")
	started, cause := make(chan struct{}), make(chan error, 1)
	go func() {
		_ = q.Consume(q.t.Context(), q.name, func(ctx context.Context, _ *client.Delivery) error {
			close(started)
			<-ctx.Done()
			cause <- context.Cause(ctx)
			return ctx.Err()
		}, client.ConsumeOptions{Limit: 1})
	}()
	<-started
	return cause
}

// requireNothingFor fetches for so long, in vain.
func (q plainQueue) requireNothingFor(wait time.Duration) {
	q.t.Helper()
	deliveries, _ := q.collect(q.ask("default", fmt.Sprintf(`{"wait":%q}`, wait)), 1)
	require.Empty(q.t, deliveries)
}

func aJobOutlivesALoweredAckWait(t *testing.T, c *Cluster) {
	q, plain := newJobQueue(t, c, `{"ack_wait":"4s"}`)
	ended := q.longJob()
	require.NoError(t, plain.admin("queue.update", `{"ack_wait":"100ms"}`, nil))
	plain.requireNothingFor(2 * time.Second)
	require.Empty(t, ended)
}

// cuttableDialer refuses to dial once it is cut.
type cuttableDialer struct{ cut atomic.Bool }

func (d *cuttableDialer) Dial(network, address string) (net.Conn, error) {
	if d.cut.Load() {
		return nil, errors.New("the link is cut")
	}
	return net.Dial(network, address)
}

func aJobStopsWhenItsConsumerIsCutOff(t *testing.T, c *Cluster) {
	q, plain := newJobQueue(t, c, `{"ack_wait":"1s"}`)
	var dialer cuttableDialer
	conn := Connect(t, c.URLs(), nats.SetCustomDialer(&dialer))
	q.Client = newClient(t, conn)
	ended := q.longJob()
	dialer.cut.Store(true)
	require.NoError(t, conn.ForceReconnect())
	require.ErrorIs(t, <-ended, client.ErrDeliveryLost)
	require.Equal(t, "long", string(plain.next("default").Data))
}

func aJobOutlivesAPurgeButNotItsQueue(t *testing.T, c *Cluster) {
	q, plain := newJobQueue(t, c, `{"ack_wait":"1s"}`)
	ended := q.longJob()
	require.NoError(t, q.PauseGroup(t.Context(), q.name, "default"))
	require.Equal(t, 1, plain.count("queue.purge", ""))
	plain.requireNothingFor(time.Second)
	require.Empty(t, ended)
	require.NoError(t, q.DeleteQueue(t.Context(), q.name))
	cause := <-ended
	require.True(t, errors.Is(cause, client.ErrNoQueue) || errors.Is(cause, client.ErrNoGroup), cause)
}
