package leaf

import (
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/natstest"
)

// If this fails after an upgrade of nats-server, the server has changed how a leaf's message names
// the subject that a client sees.
func TestServerShowsDeliveriesAsJetStreamsOwn(t *testing.T) {
	t.Parallel()
	near := natstest.Start(t, anyPort+"cluster { name: c, listen: 127.0.0.1:-1 }")
	far := natstest.Start(t, fmt.Sprintf("cluster { name: c, listen: 127.0.0.1:-1, routes: [\"nats://%s\"] }", near.ClusterAddr()))
	c := open(t, loginAt(leafURL(t, near), nats.Options{}))
	for name, ns := range map[string]*natstest.Server{"near": near, "far": far} {
		for _, group := range []string{"", "workers"} {
			t.Run(name+" "+group, func(t *testing.T) {
				to := "inbox." + name + group
				sub := subscribe(t, c, client(t, ns.ClientURL()), to, group)
				await(t, func() bool { return c.Listens(to, group) })
				odd := Message{Subject: []byte("a@b.c"), Reply: []byte(strings.Replace(ack, "orders", "x@y", 1)), Header: []byte("NATS/1.0\r\nKey: v\r\n\r\n")}
				batch := c.Batch(to)
				require.NoError(t, batch.Add(delivery("first")))
				require.NoError(t, batch.Add(odd))
				require.NoError(t, batch.Send())
				require.NoError(t, c.Post(to, Message{Header: []byte("NATS/1.0 409 Leadership Change\r\n\r\n")}))
				require.NoError(t, c.Post(to, Message{Reply: []byte("$JS.FC.orders.workers.1"), Header: []byte("NATS/1.0 100 FlowControl Request\r\n\r\n")}))

				m := next(t, sub)
				require.Equal(t, []string{"orders.new", ack, "first"}, []string{m.Subject, m.Reply, string(m.Data)})
				m = next(t, sub)
				require.Equal(t, []string{"a@b.c", string(odd.Reply), "v"}, []string{m.Subject, m.Reply, m.Header.Get("Key")})
				m = next(t, sub)
				require.Equal(t, []string{to, "", "409"}, []string{m.Subject, m.Reply, m.Header.Get("Status")})
				m = next(t, sub)
				require.Equal(t, []string{to, "$JS.FC.orders.workers.1", "100"}, []string{m.Subject, m.Reply, m.Header.Get("Status")})
			})
		}
	}
}

func TestWhatWouldCloseTheConnectionIsRefused(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, anyPort+`max_payload: 2000
		accounts { A { users: [{user: u, password: p, permissions: {publish: {deny: "secret.>"}}}], limits { max_payload: 1000 } } }`)
	conn := client(t, ns.ClientURL(), nats.UserInfo("u", "p"))
	require.NoError(t, conn.FlushTimeout(patience))
	c := open(t, loginAt(leafURL(t, ns), nats.Options{User: "u", Password: "p"}), func(config *Config) {
		config.AccountPayload, config.Barred = conn.MaxPayload, []string{"hf."}
	})
	var losses atomic.Int32
	c.WatchLoss(func() { losses.Add(1) })
	sub := subscribe(t, c, conn, "inbox", "")
	subscribe(t, c, conn, "*.x", "")
	for i := range 40 {
		subscribe(t, c, conn, "inbox", strings.Repeat("g", 3000+i))
	}

	require.ErrorIs(t, c.Post("inbox", delivery(strings.Repeat("x", 1001))), ErrTooLarge)
	for _, to := range []string{"", "a b", "a\r\nPING", "secret.x", "hf.x", strings.Repeat("a", 70_000)} {
		require.ErrorIs(t, c.Post(to, delivery("")), ErrBadSubject, "%.20q", to)
		require.False(t, c.Reaches(to))
	}
	for _, m := range []Message{
		{Subject: []byte("a b"), Reply: []byte(ack)},
		{Subject: []byte("a")},
		{Subject: []byte("a"), Reply: []byte("$JS.ACK.too.short")},
		{Subject: []byte("a"), Reply: []byte(ack + "@b")},
		{Reply: []byte("a\nb")},
	} {
		require.ErrorIs(t, c.Post("inbox", m), ErrBadSubject, "%q", m)
	}
	require.NoError(t, c.Post("inbox", delivery(strings.Repeat("x", 1000))))
	require.Len(t, next(t, sub).Data, 1000)
	require.Zero(t, losses.Load())
}

func TestSubscriberThatNeverReadsHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	ns, err := natsserver.Start(natsserver.Config{Node: "n1", Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(ns.Close)
	c := open(t, loginAt(ns.Leaf().URL, nats.Options{}), func(config *Config) { config.Pacer = ns })
	stuck, err := net.Dial("tcp", strings.TrimPrefix(ns.URL(), "nats://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = stuck.Close() })
	_, err = fmt.Fprint(stuck, "CONNECT {\"verbose\":false}\r\nSUB stuck 1\r\n")
	require.NoError(t, err)
	await(t, func() bool { return c.Reaches("stuck") })

	turn, sent := delivery(strings.Repeat("x", 256<<10)), 0
	// A small delivery would still have room when the turns are held back.
	for ns.Reserve("stuck", len(turn.Body)) == nil {
		if wait := c.Reserve("stuck", len(turn.Body)); wait != nil {
			select {
			case <-wait:
			case <-time.After(10 * time.Millisecond):
			}
			continue
		}
		batch := c.Batch("stuck")
		require.NoError(t, batch.Add(turn))
		require.NoError(t, batch.Send())
		sent += len(turn.Body)
		require.Less(t, sent, 48<<20, "nothing holds the deliveries back")
	}

	sub := subscribe(t, c, client(t, ns.URL()), "other", "")
	await(t, func() bool { return c.Reserve("other", len(turn.Body)) == nil })
	require.NoError(t, c.Post("other", turn))
	require.Len(t, next(t, sub).Data, len(turn.Body))
	require.True(t, c.Reaches("stuck"))
}

func TestServerThatStopsReadingIsBoundedAndThenLeft(t *testing.T) {
	t.Parallel()
	ours, theirs := net.Pipe()
	t.Cleanup(func() { _ = theirs.Close() })
	go func() {
		fmt.Fprint(theirs, "INFO {\"headers\":true,\"max_payload\":1048576}\r\n")
		_, _ = theirs.Read(make([]byte, 4<<10))
		fmt.Fprint(theirs, "LS+ inbox\r\nPONG\r\n")
	}()
	// The pings wait for this, so the test decides when the silence has lasted too long.
	resume, calls := make(chan struct{}), 0
	dialer := make(pipeDialer, 1)
	dialer <- ours
	c := open(t, loginAt(&url.URL{Host: "pipe"}, nats.Options{CustomDialer: dialer}), func(config *Config) {
		config.pingInterval = time.Millisecond
		config.AccountPayload = func() int64 {
			if calls++; calls > 1 {
				<-resume
			}
			return 0
		}
	})
	large, posted := delivery(strings.Repeat("x", 1<<20)), 0
	for ; c.Post("inbox", large) == nil; posted++ {
		require.LessOrEqual(t, posted, maxOutbox>>20)
	}
	require.ErrorIs(t, c.Post("inbox", large), ErrFull)
	wait := c.Reserve("inbox", 1)
	require.NotNil(t, wait)
	batch := c.Batch("inbox")
	require.NoError(t, batch.Add(large))
	close(resume)
	require.ErrorIs(t, batch.Send(), ErrDown)
	<-wait
	require.Error(t, c.Serving())
}

// pipeDialer gives out the connections that are in it.
type pipeDialer chan net.Conn

func (d pipeDialer) Dial(string, string) (net.Conn, error) {
	select {
	case conn := <-d:
		return conn, nil
	default:
		return nil, net.ErrClosed
	}
}

func TestBatchesAndStatusesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, anyPort)
	c := open(t, loginAt(leafURL(t, ns), nats.Options{}))
	sub := subscribe(t, c, client(t, ns.ClientURL()), "inbox", "")
	count := 0
	for round := range 100 {
		batch := c.Batch("inbox")
		for range round {
			require.NoError(t, batch.Add(delivery(strconv.Itoa(count)+strings.Repeat(" ", 500))))
			count++
		}
		require.NoError(t, batch.Send())
		require.NoError(t, c.Post("inbox", Message{Body: []byte(strconv.Itoa(count))}))
		count++
	}
	for i := range count {
		require.Equal(t, strconv.Itoa(i), strings.TrimSpace(string(next(t, sub).Data)))
	}
}
