package natsserver

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// patientRoutes keeps NATS from ending what a test holds up on purpose.
const patientRoutes = "write_deadline: 1m\ncluster { write_deadline: 1m, ping_interval: 20s }\n"

func smallLimits() limits {
	l := defaultLimits
	l.own, l.ownShared, l.route, l.client = 256<<10, 256<<10, 256<<10, 256<<10
	return l
}

// pause stops the reading of the connections that it wraps, while it is locked.
type pause struct {
	sync.RWMutex
	server nats.InProcessConnProvider
}

// begin returns what ends the pause, which may be called twice.
func (p *pause) begin(t *testing.T) (end func()) {
	p.Lock()
	end = sync.OnceFunc(p.Unlock)
	t.Cleanup(end)
	return end
}

func (p *pause) InProcessConn() (net.Conn, error) {
	conn, err := p.server.InProcessConn()
	return pausedConn{conn, p}, err
}

func (p *pause) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return pausedConn{conn, p}, conn.(*net.TCPConn).SetReadBuffer(256 << 10)
}

type pausedConn struct {
	net.Conn
	pause *pause
}

func (c pausedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.pause.RLock()
	defer c.pause.RUnlock()
	return n, err
}

func client(t *testing.T, s *Server, options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(s.URL(), append(options, nats.NoReconnect())...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// count subscribes, and returns once the subscription is known at from.
func count(t *testing.T, conn *nats.Conn, subject string, from *Server) *atomic.Int64 {
	var received atomic.Int64
	sub, err := conn.Subscribe(subject, func(*nats.Msg) { received.Add(1) })
	require.NoError(t, err)
	require.NoError(t, sub.SetPendingLimits(-1, -1))
	require.NoError(t, conn.Flush())
	eventually(t, func() bool { return from.server.GlobalAccount().SubscriptionInterest(subject) })
	return &received
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, time.Millisecond)
}

// pair starts two servers, whose routes can be paused in the direction from the first.
func pair(t *testing.T) (a, b *Server, link *pause) {
	config := Config{PeerAddress: "127.0.0.1:0", File: file(t, patientRoutes), limits: smallLimits()}
	a, link = start(t, config), &pause{}
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	carry := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := proxy.Accept(); err == nil; near, err = proxy.Accept() {
			if far, err := link.Dial("tcp", a.server.ClusterAddr().String()); err == nil {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	config.Peers = []string{proxy.Addr().String()}
	b = start(t, config)
	eventually(t, func() bool {
		return a.server.NumRoutes() == 3 && b.server.NumRoutes() == 3 && noticesPass(a) && noticesPass(b)
	})
	return a, b, link
}

func noticesPass(s *Server) bool {
	account, err := s.server.LookupAccount(controlAccount)
	return err == nil && account.Interest(noticeSubject) == 2
}

func TestPublishersWaitForTheNodeAndNothingIsLost(t *testing.T) {
	t.Parallel()
	lone := start(t, Config{File: file(t, "write_deadline: 1m\nmax_pending: 1MB"), limits: smallLimits()})
	a, b, _ := pair(t)
	for name, servers := range map[string][2]*Server{"at its own server": {lone, lone}, "at another": {a, b}} {
		t.Run(name, func(t *testing.T) {
			const publishers, most = 8, 200
			home, entry, reading := servers[0], servers[1], &pause{}
			node, err := home.Connect(Queues, nats.NoReconnect(), func(o *nats.Options) error {
				reading.server, o.InProcessServer = o.InProcessServer, reading
				return nil
			})
			require.NoError(t, err)
			t.Cleanup(node.Close)
			received := count(t, node, "puts", entry)
			answer(t, client(t, entry), "a light client")

			resume := reading.begin(t)
			body := make([]byte, 512<<10)
			var sent atomic.Int64
			var enough atomic.Bool
			var publishing sync.WaitGroup
			for range publishers {
				conn := client(t, entry)
				publishing.Go(func() {
					for i := 0; i < most && !enough.Load(); i++ {
						sent.Add(1)
						_ = conn.Publish("puts", body) // what fails does not arrive
					}
				})
			}
			eventually(t, func() bool {
				gate := entry.flow.gate
				return gate.queued.Load() == publishers && gatePosition(gate.position.Load()) != gateOpen && home.flow.measure().own > 1<<18
			})
			enough.Store(true)
			requireAnswer(t, client(t, entry), "a light client")
			require.Zero(t, received.Load())
			if home == entry {
				require.Less(t, home.flow.measure().own, 16<<20)
			}

			resume()
			publishing.Wait()
			eventually(t, func() bool { return received.Load() == sent.Load() })
		})
	}
}

// deliverUntilHeld publishes as the node does. It returns when there has been no room for a while.
func deliverUntilHeld(t *testing.T, s *Server, subject string) {
	conn, body := own(t, s, Queues), make([]byte, 256<<10)
	for tries := 0; ; tries++ {
		require.Less(t, tries, 200, "nothing holds the deliveries back")
		if wait := s.Reserve(subject, len(body)); wait != nil {
			select {
			case <-wait:
				continue
			case <-time.After(2 * reservationLife):
				return
			}
		}
		require.NoError(t, conn.Publish(subject, body))
		s.Published(len(body))
	}
}

func TestDeliveriesWaitForTheirOwnConsumerOrRouteOnly(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"a consumer here", "a consumer at another node", "the route"} {
		t.Run(slow, func(t *testing.T) {
			t.Parallel()
			here, there, link := pair(t)
			paused := &pause{}
			entry := there
			if slow == "a consumer here" {
				entry = here
			}
			consumer := client(t, entry, nats.SetCustomDialer(paused))
			received := count(t, consumer, "_INBOX.slow.*", here)
			count(t, client(t, here), "_INBOX.other.*", here)
			if slow == "the route" {
				paused = link
			}

			resume := paused.begin(t)
			deliverUntilHeld(t, here, "_INBOX.slow.1")
			require.Nil(t, here.Reserve("_INBOX.other.1", 1<<20))

			resume()
			eventually(t, func() bool { return received.Load() > 0 && here.Reserve("_INBOX.slow.1", 1<<20) == nil })
			require.True(t, consumer.IsConnected())
		})
	}
}

func TestClientsThatDoNotReadAreDisconnectedAtTheirLimits(t *testing.T) {
	t.Parallel()
	together := smallLimits()
	together.full = 2 << 20
	for name, config := range map[string]Config{
		"one alone":    {File: file(t, "write_deadline: 1m\nmax_pending: 2MB")},
		"all together": {File: file(t, "write_deadline: 1m"), limits: together},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, paused := start(t, config), &pause{}
			for range 2 {
				count(t, client(t, s, nats.SetCustomDialer(paused)), "replies", s)
			}
			bystander, node := client(t, s), own(t, s, Queues)
			paused.begin(t)
			body := make([]byte, 1<<20)
			for range 12 {
				require.NoError(t, node.Publish("replies", body))
			}
			eventually(t, func() bool { return s.server.NumClients() == 2 })
			require.NoError(t, bystander.Flush())
			eventually(t, func() bool {
				s.flow.clients.mu.Lock()
				defer s.flow.clients.mu.Unlock()
				return len(s.flow.clients.byAddress) == 1
			})
		})
	}
}

func TestOnlyAnInboxHasAKey(t *testing.T) {
	for subject, want := range map[string]string{
		"_INBOX.a.1": "_INBOX.a.1", "_INBOX.a.*": "_INBOX.a.", "_INBOX.a.>": "_INBOX.a.", "mine.*.*": "mine.", "mine.*.>": "mine.",
		">": "", "*": "", "*.>": "", "_INBOX.>": "", "_INBOX.*.*": "", "hf.*.orders.>": "",
	} {
		key, ok := keyOf(subject)
		require.Equal(t, want != "", ok, subject)
		require.True(t, !ok || key == want, "%s has the key %s", subject, key)
	}
}

func TestTheBacklogShrinksForASlowNodeAndGrowsAgain(t *testing.T) {
	const limit = 800
	var i intake
	now := time.Now()
	look := func(after time.Duration, backlog int) bool {
		now = now.Add(after)
		return i.behind(backlog, limit, now)
	}
	require.False(t, look(0, limit))
	for range 10 {
		require.True(t, look(slowDrain+1, limit+1))
	}
	require.Equal(t, limit>>maxHalvings, i.scale(limit))
	for range 10 {
		require.False(t, look(slowDrain+1, 0))
	}
	require.Equal(t, limit, i.scale(limit))
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	unwritable := file(t, fmt.Sprintf("pid_file: %q", t.TempDir()))
	_, err := Start(Config{Node: "n", Listen: "127.0.0.1:0", File: unwritable, Logger: slog.New(slog.DiscardHandler)})
	require.ErrorContains(t, err, "which cannot be written")

	_, err = Start(Config{Node: "n", Listen: "127.0.0.1:0", File: file(t, "max_pending: 1KB")})
	require.ErrorContains(t, err, "max_pending")
}
