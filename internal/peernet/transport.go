// Package peernet carries peer messages over NATS. Package natsnet is its public form, and
// describes its subjects and chunks.
package peernet

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
)

// Config says how a Transport reaches its peers.
type Config struct {
	// Node is this node's name.
	Node cluster.NodeID
	// Control and Bulk are two connections made with Options. They remain the caller's to close.
	Control, Bulk Carrier
	// Prefix starts every subject. The default is "hf".
	Prefix string
	// Logger hears of dropped messages. The default is slog.Default.
	Logger *slog.Logger
}

// Options returns the options that a peer connection needs. NATS's defaults give
// up reconnecting, and replay stale messages when they succeed.
func Options() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1),
		nats.RetryOnFailedConnect(true),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1),
		nats.ReconnectWait(100 * time.Millisecond),
		nats.ReconnectJitter(50*time.Millisecond, 200*time.Millisecond),
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(4),
		nats.FlusherTimeout(3 * time.Second),
		nats.ReconnectOnFlusherError(),
	}
}

// Stats is as natsnet.Stats.
type Stats struct{ SentBytes, ReceivedBytes, Dropped, Refused uint64 }

// Transport is a cluster.Transport over NATS.
type Transport struct {
	self          cluster.NodeID
	control, bulk *connection
	errorLog      *errorLog

	cluster     atomic.Uint64
	handlers    [math.MaxUint8 + 1]atomic.Pointer[func(cluster.Message)]
	unreachable atomic.Pointer[func(cluster.NodeID)]

	sentBytes, receivedBytes, dropped, refused atomic.Uint64
}

var _ cluster.Transport = (*Transport)(nil)

// New subscribes to the node's subjects. The connections need not be up yet.
func New(config Config) (*Transport, error) {
	if err := config.Node.Validate(); err != nil {
		return nil, err
	}
	prefix := cmp.Or(config.Prefix, "hf")
	if strings.ContainsAny(prefix, "*> \t\r\n") || strings.Contains("."+prefix+".", "..") {
		return nil, fmt.Errorf("prefix %q is not a literal NATS subject", prefix)
	}
	t := &Transport{
		self:     config.Node,
		errorLog: newErrorLog(cmp.Or(config.Logger, slog.Default())),
	}
	var err error
	t.control, err = openConnection(t, config.Control, prefix+".peer.control.", controlLimits())
	if err != nil {
		return nil, err
	}
	t.bulk, err = openConnection(t, config.Bulk, prefix+".peer.bulk.", bulkLimits())
	if err != nil {
		t.control.close()
		return nil, err
	}
	return t, nil
}

// Self implements cluster.Transport.
func (t *Transport) Self() cluster.NodeID { return t.self }

// Bind implements cluster.Transport.
func (t *Transport) Bind(id cluster.ID) { t.cluster.Store(uint64(id)) }

// Send implements cluster.Transport.
func (t *Transport) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	m := newOutgoing(cluster.ID(t.cluster.Load()), topic, parts)
	via := t.control
	if topic.Bulk() {
		via = t.bulk
	}
	if err := via.outbox.add(to, m); err != nil {
		t.drop(to, 1, err)
	}
}

// Handle implements cluster.Transport.
func (t *Transport) Handle(topic cluster.Topic, handler func(cluster.Message)) {
	t.handlers[topic].Store(&handler)
}

// HandleUnreachable implements cluster.Transport.
func (t *Transport) HandleUnreachable(handler func(cluster.NodeID)) { t.unreachable.Store(&handler) }

// Stats returns the counters.
func (t *Transport) Stats() Stats {
	return Stats{
		SentBytes:     t.sentBytes.Load(),
		ReceivedBytes: t.receivedBytes.Load(),
		Dropped:       t.dropped.Load(),
		Refused:       t.refused.Load(),
	}
}

// Strangers says whose messages are being refused, because they speak another
// version of the protocol or belong to another cluster: a sentence for each.
func (t *Transport) Strangers() []string { return t.errorLog.describeRefused(time.Now()) }

// Close hands NATS what can be sent at once, drops the rest, and waits for
// running handlers, so a handler must not call it.
func (t *Transport) Close() error {
	t.control.close()
	t.bulk.close()
	return nil
}

func (t *Transport) drop(to cluster.NodeID, messages int, cause error) {
	t.dropped.Add(uint64(messages))
	if !errors.Is(cause, errClosed) && !errors.Is(cause, errDisconnected) {
		t.errorLog.log("dropping messages to a peer", to, cause)
	}
}

func (t *Transport) refuse(from cluster.NodeID, cause error) {
	t.refused.Add(1)
	t.errorLog.noteRefused(from, cause, time.Now())
	t.errorLog.log("refusing a peer message", from, cause)
}
