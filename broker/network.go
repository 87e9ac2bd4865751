package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/natsapi"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/natsurl"
	"github.com/holdfast/holdfast/internal/peernet"
)

// network is a node's NATS: its three connections, its leaf connection, and the server if it is embedded.
type network struct {
	// server is nil unless this node runs it.
	server                *natsserver.Server
	control, bulk, queues *natsconn.Conn
	// login is nil unless NATS is an existing one.
	login atomic.Pointer[login]
	// embedded is the server that the node uses, its own or a shared one, or is nil.
	embedded *natsserver.Server
	// valve is on queues.
	valve *natsapi.Valve
	// jetStream is nil unless the node serves JetStream's API.
	jetStream *jetStreamLink
	// ledger is nil until the storage has opened.
	ledger atomic.Pointer[csl.Ledger]
	// transport is on control and bulk.
	transport *peernet.Transport
	// url is where clients connect, with no credentials.
	url string
}

func openNetwork(config Config) (*network, error) {
	n := &network{valve: natsapi.NewValve(), url: natsurl.Redact(config.NATS)}
	connect := func(_ natsserver.Purpose, options ...nats.Option) (*nats.Conn, error) {
		return n.login.Load().connect(options...)
	}
	var err error
	if config.NATS != "" {
		n.login.Store(newLogin(config))
	} else {
		if config.Hooks.Server == nil {
			n.server, err = natsserver.Start(config.embedded())
			if err != nil {
				return nil, err
			}
		}
		n.embedded = cmp.Or(config.Hooks.Server, n.server)
		connect, n.url = n.embedded.Connect, n.embedded.URL()
		n.valve.SetPacer(n.embedded)
	}
	for purpose, conn := range map[natsserver.Purpose]**natsconn.Conn{
		natsserver.Control: &n.control, natsserver.Bulk: &n.bulk, natsserver.Queues: &n.queues,
	} {
		name := fmt.Sprintf("holdfast %s %s", config.Name, purpose)
		options := append(peernet.Options(), nats.Name(name))
		if purpose == natsserver.Queues {
			options = append(options, n.valve.Fit)
		}
		*conn, err = natsconn.Open(natsconn.Config{
			Name: name, Requests: purpose == natsserver.Queues, PayloadCap: n.payloadCap, Logger: config.Logger,
			Connect: func(last nats.Option) (*nats.Conn, error) { return connect(purpose, append(options, last)...) },
		})
		if err != nil {
			n.close()
			return nil, fmt.Errorf("connect to NATS at %s: %w", n.url, err)
		}
	}
	n.jetStream = n.openJetStreamLink(config)
	return n, nil
}

// payloadCap keeps the node to the first release's max_payload while nodes of that release may
// have to pass on what it stores or sends.
func (n *network) payloadCap() int64 {
	if n.embedded == nil {
		return 0
	}
	if ledger := n.ledger.Load(); ledger != nil {
		if view, _ := ledger.Watch(); view.Level >= cluster.Level2 {
			return 0
		}
	}
	return n.embedded.FirstPayload()
}

// conns returns the connections that have been opened.
func (n *network) conns() []*natsconn.Conn {
	return slices.DeleteFunc([]*natsconn.Conn{n.control, n.bulk, n.queues}, func(conn *natsconn.Conn) bool { return conn == nil })
}

// openTransport returns the node's way to its peers.
func (n *network) openTransport(config Config) (_ cluster.TransportCloser, err error) {
	n.transport, err = peernet.New(peernet.Config{
		Node: config.Name, Control: peernet.Kept(n.control), Bulk: peernet.Kept(n.bulk), Prefix: config.Prefix, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	if wrap := config.Hooks.WrapTransport; wrap != nil {
		return wrappedTransport{wrap(n.transport), n.transport}, nil
	}
	return n.transport, nil
}

// wrappedTransport sends through a wrapper, and closes what is inside it.
type wrappedTransport struct {
	cluster.Transport
	io.Closer
}

// serving returns nil if every connection is up, with the subscriptions that the whole node
// needs. It never waits.
func (n *network) serving() error {
	for _, conn := range n.conns() {
		err := conn.Serving()
		if _, refused := errors.AsType[natsconn.Refusal](err); refused {
			return err
		}
		if err != nil {
			return fmt.Errorf("not connected to NATS at %s: %w", n.url, err)
		}
	}
	return n.jetStream.serving()
}

// explain adds to the reason for which a node waits whatever NATS has to do with it.
func (n *network) explain(waiting error) error {
	// The cause comes first: without it the rest reads as if the peers were at fault.
	certificates := n.certificates()
	for _, fault := range append(certificates.Mismatched(), certificates.Invalid(time.Now())...) {
		waiting = fmt.Errorf("%w; %w", fault, waiting)
	}
	if strangers := n.transport.Strangers(); len(strangers) > 0 {
		waiting = fmt.Errorf("%w; %s", waiting, strings.Join(strangers, "; "))
	}
	if denial := cmp.Or(n.control.Denial(), n.bulk.Denial(), n.queues.Denial()); denial != nil {
		return fmt.Errorf("%w; and this node's NATS user lacks a permission: %w", waiting, denial)
	}
	return waiting
}

// certificates returns those in force. It never waits.
func (n *network) certificates() certs.List {
	if n.embedded != nil {
		return n.embedded.Certificates()
	}
	return n.login.Load().certificates()
}

// flush gives NATS a moment to take the node's last messages.
func (n *network) flush() {
	const patience = 250 * time.Millisecond
	if n.jetStream != nil {
		n.jetStream.flush(patience)
	}
	n.queues.FlushFor(patience)
	n.control.FlushFor(patience)
}

// close may be called more than once.
func (n *network) close() {
	for _, conn := range n.conns() {
		conn.Close()
	}
	if n.jetStream != nil {
		n.jetStream.conn.Close()
	}
	if n.server != nil {
		n.server.Close()
	}
}
