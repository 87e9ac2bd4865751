package itests

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/memnet"
)

// everyConsumer runs one of each kind on the bucket's stream, whose nth message has the body n.
// None but the watcher, and an ordered push consumer with a short heartbeat, would notice missed
// ones within a test's patience. So each goes on after a failover only if the cluster tells it to.
type everyConsumer struct {
	t testing.TB

	mu  sync.Mutex
	got map[string][]int
	// ordered has those that must get each message once, and in order.
	ordered map[string]bool
}

const bucketStream, bucketSubject = "KV_b", "$KV.b.>"

func (e *everyConsumer) add(name string, ordered bool) (note func(body []byte)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.got[name], e.ordered[name] = nil, ordered
	return func(body []byte) {
		n, _ := strconv.Atoi(string(body))
		e.mu.Lock()
		defer e.mu.Unlock()
		e.got[name] = append(e.got[name], n)
	}
}

func (e *everyConsumer) start(client string, conn *nats.Conn, pushHeartbeat time.Duration) {
	t, js := e.t, stockClient(e.t, conn)
	durable, err := js.CreateConsumer(t.Context(), bucketStream, jetstream.ConsumerConfig{Durable: client, AckWait: time.Second})
	require.NoError(t, err)
	ordered, err := js.OrderedConsumer(t.Context(), bucketStream, jetstream.OrderedConsumerConfig{})
	require.NoError(t, err)
	for consumer, note := range map[jetstream.Consumer]func([]byte){durable: e.add(client+" durable", false), ordered: e.add(client+" ordered", true)} {
		consuming, err := consumer.Consume(func(m jetstream.Msg) {
			note(m.Data())
			if consumer == durable {
				_ = m.Ack() // if it is lost, the message comes again
			}
		}, jetstream.PullExpiry(time.Hour), jetstream.PullHeartbeat(30*time.Second))
		require.NoError(t, err)
		t.Cleanup(consuming.Stop)
	}

	older, err := conn.JetStream(nats.MaxWait(Patience))
	require.NoError(t, err)
	handle := func(note func([]byte)) nats.MsgHandler { return func(m *nats.Msg) { note(m.Data) } }
	_, err = older.Subscribe(bucketSubject, handle(e.add(client+" ordered push", true)), nats.OrderedConsumer(), nats.IdleHeartbeat(pushHeartbeat))
	require.NoError(t, err)
	_, err = older.Subscribe(bucketSubject, handle(e.add(client+" ephemeral push", false)), nats.AckWait(time.Second), nats.InactiveThreshold(time.Hour))
	require.NoError(t, err)
	_, err = older.QueueSubscribe(bucketSubject, client+"-group", handle(e.add(client+" queue group", false)), nats.AckWait(time.Second))
	require.NoError(t, err)

	bucket, err := js.KeyValue(t.Context(), "b")
	require.NoError(t, err)
	watcher, err := bucket.WatchAll(t.Context())
	require.NoError(t, err)
	note := e.add(client+" watcher", true)
	var watching sync.WaitGroup
	watching.Go(func() {
		for entry := range watcher.Updates() {
			if entry != nil {
				note(entry.Value())
			}
		}
	})
	t.Cleanup(func() {
		conn.Close()
		watching.Wait()
	})
}

func (e *everyConsumer) await(count int) {
	e.t.Helper()
	Eventually(e.t, func() (err error) {
		e.mu.Lock()
		defer e.mu.Unlock()
		for name, got := range e.got {
			distinct := slices.Compact(slices.Sorted(slices.Values(got)))
			err = errors.Join(err, Unless(len(distinct) == count && (!e.ordered[name] || slices.Equal(got, distinct)), "%s has %v, of %d", name, got, count))
		}
		return err
	})
}

func TestEveryKindOfConsumerGoesOnAfterAFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(c *Cluster, primary *Node, survivor *nats.Conn){
		"kill": func(c *Cluster, primary *Node, _ *nats.Conn) { c.Kill(primary) },
		"stop": func(c *Cluster, primary *Node, _ *nats.Conn) { c.Stop(primary) },
		// The next primary finds a change in the ledger that its log lacks, and must not take the stream for deleted.
		"kill, with a change under way": func(c *Cluster, primary *Node, survivor *nats.Conn) {
			before, _ := primary.Parts().Ledger.Catalog()
			primary.OnSend(when(betweenReplicas, memnet.Drop))
			require.NoError(c.t, survivor.PublishRequest("hf.admin.group.add."+bucketStream+".later", nats.NewInbox(), nil))
			Eventually(c.t, func() error {
				now, _ := primary.Parts().Ledger.Catalog()
				return Unless(now.Revision() > before.Revision(), "the ledger lacks the change")
			})
			c.Kill(primary)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3)
			_, err := stockClient(t, Connect(t, c.URLs())).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"})
			require.NoError(t, err)
			primary := c.Node(c.Assignment(0).Primary)
			survivor := Connect(t, c.Except(primary)[0].URL())
			all := &everyConsumer{t: t, got: map[string][]int{}, ordered: map[string]bool{}}
			nearHeartbeat := time.Hour
			if name == "stop" {
				// The client may be told before its server has stopped, and then lose its request for a
				// new consumer. It asks again only when it has missed heartbeats.
				nearHeartbeat = time.Second
			}
			all.start("near", Connect(t, primary.URL()+","+c.Except(primary)[1].URL(), nats.DontRandomize()), nearHeartbeat)
			all.start("far", Connect(t, c.Except(primary)[0].URL()), time.Hour)

			js, err := jetstream.New(survivor, jetstream.WithDefaultTimeout(attempt))
			require.NoError(t, err)
			count := 0
			publish := func() {
				for range 10 {
					count++
					Eventually(t, func() error {
						_, err := js.Publish(t.Context(), fmt.Sprint("$KV.b.", count), fmt.Append(nil, count), jetstream.WithMsgID(fmt.Sprint(count)))
						return err
					})
				}
			}
			publish()
			all.await(count)
			publish()
			fail(c, primary, survivor)
			publish()
			all.await(count)

			for _, durable := range []string{"near", "far"} {
				Eventually(t, func() error {
					consumer, err := js.Consumer(t.Context(), bucketStream, durable)
					if err != nil {
						return err
					}
					info := consumer.CachedInfo()
					return Unless(info.AckFloor.Stream == uint64(count) && info.NumAckPending == 0 && info.NumPending == 0, "%+v", info)
				})
			}
		})
	}
}

func TestANativeGroupTakesAnAckAfterAFailoverThoughNobodyPulls(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	primary := c.Node(c.Assignment(0).Primary)
	conn := Connect(t, c.Except(primary)[0].URL())
	request := func(subject string) *nats.Msg {
		reply, err := conn.Request(subject, nil, Patience)
		require.NoError(t, err)
		return reply
	}
	request("hf.admin.queue.create.jobs")
	request("hf.put.jobs")
	worker := Connect(t, c.Except(primary)[0].URL())
	job, err := worker.Request("$JS.API.CONSUMER.MSG.NEXT.jobs.default", nil, Patience)
	require.NoError(t, err)
	worker.Close() // so that the next primary has nobody to tell
	c.Kill(primary)
	Eventually(t, func() error {
		_, err := conn.Request(job.Reply, nil, attempt)
		return err
	})
}
