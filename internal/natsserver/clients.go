package natsserver

import (
	"context"
	"net"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/fdlimit"
	"github.com/holdfast/holdfast/internal/setting"
)

// clientListener accepts the server's clients, and puts the gate on each.
type clientListener struct {
	*net.TCPListener
	gate    *gate
	sockets sockets
	// adopted is set once the server has asked for the address, as it does before it accepts.
	adopted atomic.Bool

	// admitting is held while no new client may reach the server.
	admitting sync.Mutex

	mu        sync.Mutex
	byAddress map[string]*gatedConn
}

// listenerField returns where the server keeps its listener, or nil if this version of it has
// no such field. NATS uses a listener that it finds there, but has no option to give it one.
func listenerField(inner *server.Server) *net.Listener {
	field := reflect.ValueOf(inner).Elem().FieldByName("listener")
	if !field.IsValid() || field.Type() != reflect.TypeFor[net.Listener]() {
		return nil
	}
	return (*net.Listener)(field.Addr().UnsafePointer())
}

// startServer starts the server, with the gate on its clients.
func (f *flow) startServer(inner *server.Server, log *logAdapter, address string) error {
	f.server, f.log = inner, log
	defer f.start()
	field := listenerField(inner)
	if field == nil {
		log.logger.Warn("this version of nats-server takes no listener, so publishers cannot be slowed; build with the one in Holdfast's go.mod")
		inner.Start()
		return nil
	}
	// NATS has pings of its own.
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", address)
	if err != nil {
		return ListenError("clients", setting.Listen, address, err)
	}
	f.clients = &clientListener{TCPListener: listener.(*net.TCPListener), gate: f.gate, byAddress: map[string]*gatedConn{}}
	f.clients.sockets = make(sockets, fdlimit.Process().Clients+refusalSockets)
	*field = f.clients
	inner.Start()
	if !f.clients.adopted.Load() {
		// The server gave up early, and has logged why. It would wait for its accepting to end.
		*field = nil
		return listener.Close()
	}
	return nil
}

func (l *clientListener) Addr() net.Addr {
	l.adopted.Store(true)
	return l.TCPListener.Addr()
}

func (l *clientListener) Accept() (net.Conn, error) {
	conn, closed, err := l.sockets.accept(l.TCPListener)
	if err != nil {
		return nil, err
	}
	l.admitting.Lock()
	defer l.admitting.Unlock()
	gated := &gatedConn{TCPConn: conn, listener: l, closed: closed, accepted: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byAddress[conn.RemoteAddr().String()] = gated
	return gated, nil
}

// greetingPatience is half of the time for which clients usually wait for a server.
const greetingPatience = time.Second

// pauseUntilGreeted keeps new clients waiting until resume is called. It returns when those that
// came just before have logged in, or have had greetingPatience to. The listener may be nil.
func (l *clientListener) pauseUntilGreeted(inner *server.Server) (resume func()) {
	if l == nil {
		return func() {}
	}
	l.admitting.Lock()
	for l.anyGreeting(inner) {
		time.Sleep(5 * time.Millisecond)
	}
	return l.admitting.Unlock
}

func (l *clientListener) anyGreeting(inner *server.Server) bool {
	known, _ := inner.Connz(&server.ConnzOptions{Username: true, Limit: inner.NumClients() + 1024}) // fails only for bad options
	loggedIn := map[string]bool{}
	for _, c := range known.Conns {
		loggedIn[addressOf(c)] = c.AuthorizedUser != ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for address, conn := range l.byAddress {
		if !loggedIn[address] && time.Since(conn.accepted) < greetingPatience {
			return true
		}
	}
	return false
}

func addressOf(c *server.ConnInfo) string { return net.JoinHostPort(c.IP, strconv.Itoa(c.Port)) }

// abort closes a client's socket, and discards what is unsent. The listener may be nil.
func (l *clientListener) abort(address string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	conn := l.byAddress[address]
	l.mu.Unlock()
	if conn != nil {
		// These fail only if it is closed already.
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}

// gatedConn embeds the TCP connection itself, which keeps the server's writes vectored.
type gatedConn struct {
	*net.TCPConn
	listener *clientListener
	closed   func()
	accepted time.Time
	rate     sendRate
}

func (c *gatedConn) Read(buffer []byte) (int, error) {
	n, err := c.TCPConn.Read(buffer)
	if n > 0 {
		c.listener.gate.pass(&c.rate, n)
	}
	return n, err
}

func (c *gatedConn) Close() error {
	l, address := c.listener, c.RemoteAddr().String()
	l.mu.Lock()
	if l.byAddress[address] == c {
		delete(l.byAddress, address)
	}
	l.mu.Unlock()
	defer c.closed()
	return c.TCPConn.Close()
}
