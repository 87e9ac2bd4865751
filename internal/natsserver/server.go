// Package natsserver runs the NATS server inside a node.
//
// Clients and the node's queues share one account. Peer traffic has two more,
// control and bulk, each pinned to a route of its own, so that heartbeats wait
// behind neither frames nor puts. Those two admit only in-process connections
// that hold a key made at start and kept in memory.
package natsserver

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/fdlimit"
	"github.com/holdfast/holdfast/internal/setting"
)

// Config describes an embedded server.
type Config struct {
	Node cluster.NodeID
	// Listen is the address for clients. Port 0 picks a free one.
	Listen string
	// PeerAddress is where the other members reach this one. Without it the
	// server stands alone.
	PeerAddress string
	// PeerListen is the address to bind for them, if it is not PeerAddress.
	PeerListen string
	// Peers are the other members' addresses. They are dialled for ever. A member
	// that joins later need not be among them, since it dials this one.
	Peers []string
	// File names a NATS configuration file with TLS settings, users and limits.
	File string
	// Prefix starts the node's subjects. Check tries subjects under it.
	Prefix string
	// PeerSecret, if set, must be the same on every member.
	PeerSecret string
	// Insecure allows listening beyond loopback with no authentication.
	Insecure bool
	Leaf     LeafPolicy
	Logger   *slog.Logger

	// limits is zero, except in tests.
	limits limits
}

// Purpose says what one of a node's own connections is for.
type Purpose string

// The purposes.
const (
	Control Purpose = "control"
	Bulk    Purpose = "bulk"
	Queues  Purpose = "queues"
)

var purposes = []Purpose{Control, Bulk, Queues}

// Server is a running NATS server.
type Server struct {
	server *server.Server
	flow   *flow
	log    *logAdapter
	self   identity
	scheme string
	// maxConnections is the limit in force.
	maxConnections int
	// tlsFirstWait is how many nanoseconds the server waits for a TLS handshake before it greets.
	tlsFirstWait atomic.Int64
	certificates atomic.Pointer[certs.List]
	leaf         atomic.Pointer[LeafPort]
	firstPayload int64

	// reloading guards the rest. configured is the options as the file and the node gave them, and
	// started is those with the limits that the node put in their place.
	reloading           sync.Mutex
	config              Config
	configured, started *server.Options
	leafUsers           []func()
}

const startTimeout = 10 * time.Second

func newServer(inner *server.Server, options *server.Options, self identity, logger *slog.Logger) *Server {
	s := &Server{server: inner, log: newLogAdapter(logger), self: self, scheme: "nats", maxConnections: options.MaxConn}
	s.tlsFirstWait.Store(int64(options.TLSHandshakeFirstFallback))
	if options.TLSConfig != nil {
		s.scheme = "tls"
	}
	// NATS's debug and trace output can hold credentials and message bodies.
	inner.SetLoggerV2(s.log, false, false, false)
	return s
}

// Start returns once the server listens. Routes come up in the background.
func Start(config Config) (*Server, error) {
	self, err := newIdentity(config.Node)
	if err != nil {
		return nil, err
	}
	options, err := buildOptions(config, self)
	if err != nil {
		return nil, err
	}
	certificates, err := certificatesIn(options, config)
	if err != nil {
		return nil, err
	}
	configured := options.Clone()
	configured.Accounts = slices.Clone(options.Accounts)
	if err := addLeafPort(options, config.Leaf); err != nil {
		return nil, err
	}
	firstPayload := raisePayload(options)
	options.MaxConn = connectionLimit(configured.MaxConn, fdlimit.Process().Clients)
	flow := newFlow(options, cmp.Or(config.limits, defaultLimits.within(debug.SetMemoryLimit(-1))))
	started := options.Clone()
	inner, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	s := newServer(inner, options, self, cmp.Or(config.Logger, slog.Default()))
	s.config, s.configured, s.started, s.firstPayload = config, configured, started, firstPayload
	s.certificates.Store(&certificates)
	if configured.MaxConn > options.MaxConn {
		s.log.logger.Warn("the limit on open files is too low for max_connections; raise it", "max_connections", configured.MaxConn, "in_force", options.MaxConn)
	}
	if peersUnguarded(options) {
		s.log.logger.Warn("clients need credentials but peers need none, so whoever reaches the peer port can read and change everything; pass --peer-secret-file, or in Go set Config.PeerSecret")
	}
	s.flow, err = flow, flow.startServer(inner, s.log, config.Listen)
	if err == nil {
		err = s.awaitListeners(config)
	}
	if err == nil {
		err = s.noteLeafPort(options)
	}
	if err == nil {
		err = s.exchangeNotices(config)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) awaitListeners(config Config) error {
	deadline := time.After(startTimeout)
	poll := time.NewTicker(time.Millisecond)
	defer poll.Stop()
	for s.server.Addr() == nil || config.PeerAddress != "" && s.server.ClusterAddr() == nil {
		select {
		case err := <-s.log.fatal:
			if s.server.Addr() == nil {
				return ListenError("clients", setting.Listen, config.Listen, err)
			}
			return ListenError("peers", setting.Members, cmp.Or(config.PeerListen, config.PeerAddress), err)
		case <-deadline:
			return fmt.Errorf("NATS did not start listening within %v", startTimeout)
		case <-poll.C:
		}
	}
	return nil
}

// ListenError explains a failure to listen on the address that a setting gave.
func ListenError(whom string, field setting.Field, address string, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return setting.Errorf("cannot listen for %s on %s: %w; stop what holds the port, or choose another with %s", whom, address, syscall.EADDRINUSE, field)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return setting.Errorf("cannot listen for %s on %s: it is not an address of this machine; check %s", whom, address, field)
	}
	return setting.Errorf("cannot listen for %s on %s: %w; check %s", whom, address, err, field)
}

// URL is where clients connect.
func (s *Server) URL() string { return s.scheme + "://" + s.server.Addr().String() }

// Connect opens one of the node's own connections, through a pipe.
func (s *Server) Connect(purpose Purpose, options ...nats.Option) (*nats.Conn, error) {
	key := s.self.keys[purpose]
	public, err := key.PublicKey()
	if err != nil {
		return nil, err
	}
	dialer := &ownDialer{server: s}
	if purpose == Queues {
		dialer.account, _ = s.server.LookupAccount(queueAccount) // nil unless the configuration defines it
	}
	own := []nats.Option{
		nats.InProcessServer(dialer), nats.Nkey(public, key.Sign), nats.IgnoreDiscoveredServers(),
		nats.Timeout(nats.DefaultTimeout + time.Duration(s.tlsFirstWait.Load())),
	}
	return nats.Connect("", append(own, options...)...)
}

// Close disconnects everyone and frees the ports.
func (s *Server) Close() {
	s.log.silence()
	s.flow.close()
	s.server.Shutdown()
	s.server.WaitForShutdown()
}

// IsLoopback reports whether a host:port can be reached only from this machine.
// It asks no resolver: what a name means can change.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback())
}
