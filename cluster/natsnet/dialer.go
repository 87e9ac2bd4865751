package natsnet

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/peernet"
)

// flushLimit is how long a closing transport waits for NATS to take its last messages.
const flushLimit = 250 * time.Millisecond

// Dialer makes transports that own their connections. Its Open method suits
// storagemgr.NodeConfig:
//
//	OpenTransport: natsnet.Dialer{URL: "nats://127.0.0.1:4222"}.Open,
type Dialer struct {
	// URL is that of a NATS server, or several with commas between.
	URL string
	// Options are for credentials, TLS and the like. Those that the function Options
	// returns are applied after them.
	Options []nats.Option
	// Prefix is as in Config. Clusters that share a NATS each need their own.
	Prefix string
}

// Open connects a node to NATS. If NATS is not there yet, goes away, or refuses a connection
// or a subscription, the transport keeps trying, and tells the logger why.
func (d Dialer) Open(node cluster.NodeID, logger *slog.Logger) (cluster.TransportCloser, error) {
	if d.URL == "" {
		return nil, errors.New("natsnet: Dialer.URL is empty")
	}
	logger = cmp.Or(logger, slog.Default())
	control, err := d.connect(fmt.Sprintf("holdfast %s control", node), logger)
	if err != nil {
		return nil, err
	}
	bulk, err := d.connect(fmt.Sprintf("holdfast %s bulk", node), logger)
	if err != nil {
		control.Close()
		return nil, err
	}
	transport, err := peernet.New(peernet.Config{Node: node, Control: peernet.Kept(control), Bulk: peernet.Kept(bulk), Prefix: d.Prefix, Logger: logger})
	if err != nil {
		control.Close()
		bulk.Close()
		return nil, err
	}
	return dialed{&Transport{transport}, control, bulk}, nil
}

func (d Dialer) connect(name string, logger *slog.Logger) (*natsconn.Conn, error) {
	conn, err := natsconn.Open(natsconn.Config{Name: name, Logger: logger, Connect: func(last nats.Option) (*nats.Conn, error) {
		return nats.Connect(d.URL, slices.Concat([]nats.Option{nats.Name(name)}, d.Options, Options(), []nats.Option{last})...)
	}})
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		// The parser's error quotes the URL, which can hold a password.
		return nil, errors.New("natsnet: Dialer.URL is not a URL such as nats://127.0.0.1:4222")
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return conn, nil
}

// dialed is a Transport that closes its connections too.
type dialed struct {
	*Transport
	control, bulk *natsconn.Conn
}

func (t dialed) Close() error {
	err := t.Transport.Close()
	for _, conn := range []*natsconn.Conn{t.control, t.bulk} {
		conn.FlushFor(flushLimit)
		conn.Close()
	}
	return err
}
