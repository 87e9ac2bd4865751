// Package natsnet carries peer messages over core NATS. It needs no JetStream,
// and does not link the NATS server.
//
// Traffic runs on two connections, control and bulk, so that a heartbeat never
// waits behind a frame. A node listens on
//
//	<prefix>.peer.<control or bulk>.<node>.>
//
// Whoever may publish or subscribe under <prefix>.peer can forge or read all
// that the cluster stores: keep clients out with accounts or permissions.
//
// A message is cut into chunks that fit the server's max_payload. Each is
//
//	| version: 1 byte | n: 1 byte | protobuf Envelope: n bytes | data |
//
// A NATS server stalls the senders to a subscriber that has stopped reading, and
// with them their traffic to everyone else. So only a window of bytes is ever
// on its way to one peer, and the rest waits here, in a bounded queue. Requests
// have a queue of their own, whose chunks take turns with the others.
package natsnet

import (
	"errors"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/peernet"
)

// Version is that of the whole peer protocol. It starts every chunk, and a
// chunk of another version is refused.
const Version = peernet.Version

// Config says how a Transport reaches its peers.
type Config struct {
	// Node is this node's name.
	Node cluster.NodeID
	// Control and Bulk are two connections made with Options. They remain the
	// caller's to close, after the Transport. nats.go closes a connection for good after
	// some of the server's errors, and does not retry a refused subscription; a Dialer's
	// transport recovers from both.
	Control, Bulk *nats.Conn
	// Prefix starts every subject. The default is "hf".
	Prefix string
	// Logger hears of dropped messages. The default is slog.Default.
	Logger *slog.Logger
}

// Options returns the options that a peer connection needs. NATS's defaults give
// up reconnecting, and replay stale messages when they succeed.
func Options() []nats.Option { return peernet.Options() }

// Stats counts a Transport's traffic since it was made.
type Stats struct {
	SentBytes, ReceivedBytes uint64
	// Dropped counts messages that were not sent: their queue was full, their
	// peer took nothing for seconds, or NATS was away.
	Dropped uint64
	// Refused counts chunks that arrived malformed, of an unknown version, or from
	// another cluster.
	Refused uint64
}

// Transport is a cluster.Transport over NATS.
type Transport struct{ peers *peernet.Transport }

var _ cluster.Transport = (*Transport)(nil)

// New subscribes to the node's subjects. The connections need not be up yet.
func New(config Config) (*Transport, error) {
	if config.Control == nil || config.Bulk == nil {
		return nil, errors.New("the transport needs a control connection and a bulk connection")
	}
	peers, err := peernet.New(peernet.Config{
		Node: config.Node, Control: peernet.Plain(config.Control), Bulk: peernet.Plain(config.Bulk), Prefix: config.Prefix, Logger: config.Logger,
	})
	if err != nil {
		return nil, err
	}
	return &Transport{peers}, nil
}

// Self implements cluster.Transport.
func (t *Transport) Self() cluster.NodeID { return t.peers.Self() }

// Bind implements cluster.Transport.
func (t *Transport) Bind(id cluster.ID) { t.peers.Bind(id) }

// Send implements cluster.Transport.
func (t *Transport) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	t.peers.Send(to, topic, parts...)
}

// Handle implements cluster.Transport.
func (t *Transport) Handle(topic cluster.Topic, handler func(cluster.Message)) {
	t.peers.Handle(topic, handler)
}

// HandleUnreachable implements cluster.Transport.
func (t *Transport) HandleUnreachable(handler func(cluster.NodeID)) {
	t.peers.HandleUnreachable(handler)
}

// Stats returns the counters.
func (t *Transport) Stats() Stats { return Stats(t.peers.Stats()) }

// Strangers says whose messages are being refused, because they speak another
// version of the protocol or belong to another cluster: a sentence for each.
func (t *Transport) Strangers() []string { return t.peers.Strangers() }

// Close hands NATS what can be sent at once, drops the rest, and waits for
// running handlers, so a handler must not call it.
func (t *Transport) Close() error { return t.peers.Close() }
