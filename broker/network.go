package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/broker/internal/natsapi"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/natsurl"
	"github.com/holdfast/holdfast/internal/setting"
)

const complaintInterval = 30 * time.Second

// network is a node's NATS: its three connections, and the server if it is embedded.
type network struct {
	// server is nil unless this node runs it.
	server                *natsserver.Server
	control, bulk, queues *nats.Conn
	// valve is on queues.
	valve *natsapi.Valve
	// transport is on control and bulk.
	transport *natsnet.Transport
	// url is where clients connect, with no credentials.
	url    string
	logger *slog.Logger

	complaints rate.Sometimes
	mu         sync.Mutex
	// trouble is the latest reason for which a connection could not be made.
	trouble error
	// denial is the latest thing that NATS's permissions refused this node.
	denial error
}

func openNetwork(config Config) (*network, error) {
	n := &network{valve: natsapi.NewValve(), logger: config.Logger, complaints: rate.Sometimes{First: 1, Interval: complaintInterval}}
	connect := func(_ natsserver.Purpose, options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(config.NATS, slices.Concat(config.NATSOptions, options)...)
	}
	n.url = natsurl.Redact(config.NATS)
	var err error
	if config.NATS == "" {
		if config.Hooks.Server == nil {
			n.server, err = natsserver.Start(config.embedded())
			if err != nil {
				return nil, err
			}
		}
		server := cmp.Or(config.Hooks.Server, n.server)
		connect, n.url = server.Connect, server.URL()
	}
	for purpose, conn := range map[natsserver.Purpose]**nats.Conn{
		natsserver.Control: &n.control, natsserver.Bulk: &n.bulk, natsserver.Queues: &n.queues,
	} {
		options := append(n.options(), nats.Name(fmt.Sprintf("holdfast %s %s", config.Name, purpose)))
		if purpose == natsserver.Queues {
			options = append(options, n.valve.Fit)
		}
		*conn, err = connect(purpose, options...)
		if err != nil {
			n.close()
			return nil, fmt.Errorf("connect to NATS at %s: %w", n.url, err)
		}
	}
	return n, nil
}

// openTransport returns the node's way to its peers.
func (n *network) openTransport(config Config) (_ cluster.TransportCloser, err error) {
	n.transport, err = natsnet.New(natsnet.Config{Node: config.Name, Control: n.control, Bulk: n.bulk, Prefix: config.Prefix, Logger: n.logger})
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

// options keep a connection trying for ever, since NATS may start after the node.
func (n *network) options() []nats.Option {
	return append(natsnet.Options(),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { n.lost(err) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { n.lost(err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			n.note(&n.denial, nil)
			n.logger.Info("connected to NATS again", "connection", conn.Opts.Name)
		}),
		nats.ErrorHandler(func(conn *nats.Conn, _ *nats.Subscription, err error) {
			switch {
			case errors.Is(err, nats.ErrPermissionViolation):
				n.note(&n.denial, err)
			case errors.Is(err, nats.ErrAuthorization):
				n.note(&n.trouble, err)
			}
			n.complaints.Do(func() { n.logger.Warn("NATS reports an error", "connection", conn.Opts.Name, "error", err) })
		}),
	)
}

func (n *network) lost(err error) {
	if err != nil {
		n.note(&n.trouble, err)
		n.complaints.Do(func() { n.logger.Warn("not connected to NATS; still trying", "url", n.url, "error", err) })
	}
}

func (n *network) note(field *error, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	*field = err
}

// explain adds to the reason for which a node waits whatever NATS has to do with it.
func (n *network) explain(waiting error) error {
	if strangers := n.transport.Strangers(); len(strangers) > 0 {
		waiting = fmt.Errorf("%w; %s", waiting, strings.Join(strangers, "; "))
	}
	connected := n.control.IsConnected() && n.bulk.IsConnected() && n.queues.IsConnected()
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !connected:
		return fmt.Errorf("not connected to NATS at %s: %w", n.url, cmp.Or(n.trouble, nats.ErrNoServers))
	case n.denial != nil:
		return fmt.Errorf("%w; and this node's NATS user lacks a permission: %w", waiting, n.denial)
	}
	return waiting
}

// flush gives NATS a moment to take the node's last messages.
func (n *network) flush() {
	for _, conn := range []*nats.Conn{n.queues, n.control} {
		// Nobody is owed these: a client that hears nothing tries again.
		_ = conn.FlushTimeout(250 * time.Millisecond)
	}
}

// close may be called more than once.
func (n *network) close() {
	for _, conn := range []*nats.Conn{n.control, n.bulk, n.queues} {
		conn.Close()
	}
	if n.server != nil {
		n.server.Close()
	}
}

// checkURLs never quotes a URL, nor the parser's complaint: both can hold a password.
func checkURLs(urls string) error {
	for i, text := range strings.Split(urls, ",") {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		parsed, err := url.Parse(text)
		if err != nil || parsed.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, parsed.Scheme) {
			return setting.Errorf("%s: entry %d is not a URL such as nats://127.0.0.1:4222", setting.NATS, i+1)
		}
	}
	return nil
}
