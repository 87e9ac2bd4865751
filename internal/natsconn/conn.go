// Package natsconn keeps one of a node's connections to NATS working, and says when it is not.
//
// nats.go reconnects after a network failure, but leaves two things to its caller. It closes
// a connection for good when the server sends an error that it does not know. And it counts
// a subscription as made even if the server refuses it. A Conn replaces a closed connection,
// makes its subscriptions again, and retries those that are refused.
package natsconn

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// The wait before a retry doubles from firstRetry to longestRetry. NATS logs each refusal.
	firstRetry   = 100 * time.Millisecond
	longestRetry = 4 * time.Second
	// settlePatience is how long one attempt to settle the subscriptions may take.
	settlePatience = 5 * time.Second
	// maxServers bounds the servers that a new connection inherits from a closed one.
	maxServers = 64
)

// Config says how to connect.
type Config struct {
	// Name is the connection's, in the log.
	Name string
	// Connect makes a connection that reconnects for ever. It must apply the given option last.
	Connect func(last nats.Option) (*nats.Conn, error)
	// Requests makes the subscription that RequestWithContext needs.
	Requests bool
	// PayloadCap, if not nil, returns a limit of the node's own on messages, or zero for none.
	PayloadCap func() int64
	Logger     *slog.Logger
}

// Conn is a connection that only Close ends. Its methods are safe for concurrent use. Those
// that *nats.Conn has too mean the same.
type Conn struct {
	config   Config
	current  atomic.Pointer[nats.Conn]
	state    *state
	subs     *subscriptions
	requests *requests
	// lastMaxPayload is that of the connection which the current one replaced.
	lastMaxPayload atomic.Int64

	// outdated is set while the current connection has options that Connect no longer gives.
	outdated atomic.Bool

	// wake tells keep that there is something to settle, and ended that nats.go has closed the
	// current connection.
	wake, ended wake.Signal
	// denialHandled is raised when a refused subscription has been noted.
	denialHandled wake.Signal
	// settling has a token while Settle runs.
	settling chan struct{}

	stop    context.CancelFunc
	stopped chan struct{}
}

// Open connects. The server need not be there yet.
func Open(config Config) (*Conn, error) {
	c := &Conn{
		config: config, state: newState(config.Logger.With("connection", config.Name)), subs: newSubscriptions(), requests: &requests{},
		wake: wake.New(), ended: wake.New(), denialHandled: wake.New(),
		settling: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	if err := c.connect(nil); err != nil {
		return nil, err
	}
	if config.Requests {
		c.requests.listen(c)
	}
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	go c.keep(ctx)
	return c, nil
}

// Close may be called more than once.
func (c *Conn) Close() {
	c.stop()
	c.current.Load().Close()
	<-c.stopped
	// keep may have been making another.
	c.current.Load().Close()
	c.state.down(nats.ErrConnectionClosed)
}

// Renew says that Config.Connect gives other options now. A connection that works is kept, since
// replacing it would lose the messages on their way. It is replaced when it next fails.
func (c *Conn) Renew() { c.outdated.Store(true) }

// connect makes the current connection. It also tries the servers that an earlier one knew.
func (c *Conn) connect(servers []string) error {
	c.outdated.Store(false)
	conn, err := c.config.Connect(func(options *nats.Options) error {
		c.handleEvents(options)
		options.Servers = withServers(options.Servers, servers)
		return nil
	})
	if err != nil {
		return err
	}
	if conn.IsConnected() {
		// An account's max_payload comes after the handshake. If this fails, the connection is
		// down, and says so.
		_ = conn.FlushTimeout(settlePatience)
	}
	if c.current.Load() != nil {
		c.lastMaxPayload.Store(c.MaxPayload())
	}
	c.subs.moveTo(conn)
	c.current.Store(conn)
	return nil
}

// withServers adds servers to those that are configured, with the credentials in those URLs.
func withServers(configured, more []string) []string {
	var hosts []string
	var user *url.Userinfo
	for _, text := range configured {
		if server, err := url.Parse(text); err == nil {
			hosts = append(hosts, server.Host)
			if user == nil {
				user = server.User
			}
		}
	}
	all := slices.Clone(configured)
	for _, text := range more {
		if server, err := url.Parse(text); err == nil && !slices.Contains(hosts, server.Host) && len(all) < maxServers {
			server.User = user
			all = append(all, server.String())
		}
	}
	return all
}

// handleEvents sets the connection's handlers, which nats.go calls one at a time and in order.
// Any that are set already are called too.
func (c *Conn) handleEvents(options *nats.Options) {
	given := *options
	onConnection := func(handle func(*nats.Conn), next nats.ConnHandler) nats.ConnHandler {
		return func(conn *nats.Conn) {
			handle(conn)
			if next != nil {
				next(conn)
			}
		}
	}
	onFailure := func(next nats.ConnErrHandler) nats.ConnErrHandler {
		return func(conn *nats.Conn, err error) {
			c.state.down(err)
			c.dropIfOutdated(conn)
			if next != nil {
				next(conn, err)
			}
		}
	}
	options.NoCallbacksAfterClientClose = true
	options.ConnectedCB = onConnection(c.connected, given.ConnectedCB)
	options.ReconnectedCB = onConnection(c.connected, given.ReconnectedCB)
	options.ClosedCB = onConnection(c.closed, given.ClosedCB)
	options.DisconnectedErrCB = onFailure(given.DisconnectedErrCB)
	options.ReconnectErrCB = onFailure(given.ReconnectErrCB)
	options.AsyncErrorCB = func(conn *nats.Conn, sub *nats.Subscription, err error) {
		c.failed(err)
		if errors.Is(err, nats.ErrAuthorization) {
			c.dropIfOutdated(conn)
		}
		if given.AsyncErrorCB != nil {
			given.AsyncErrorCB(conn, sub, err)
		}
	}
}

func (c *Conn) dropIfOutdated(conn *nats.Conn) {
	if conn == c.current.Load() && c.outdated.CompareAndSwap(true, false) {
		conn.Close() // which calls no handler
		c.ended.Raise()
	}
}

func (c *Conn) connected(*nats.Conn) {
	c.subs.resent()
	c.wake.Raise()
}

func (c *Conn) closed(conn *nats.Conn) {
	c.state.down(conn.LastError())
	c.ended.Raise()
}

func (c *Conn) failed(err error) {
	if subject, denied := deniedSubject(err, deniedSubscription); denied {
		c.subs.deny(subject, err)
		c.denialHandled.Raise()
		c.wake.Raise()
		return
	}
	if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		if c.subs.reachLimit() {
			c.wake.Raise()
		}
		return
	}
	if subject, denied := deniedSubject(err, deniedPublish); denied && c.requests.fail(subject, err) {
		return
	}
	c.state.failed(err)
}

// keep does whatever the connection needs, until ctx ends.
func (c *Conn) keep(ctx context.Context) {
	defer close(c.stopped)
	var retry <-chan time.Time
	for wait, due := firstRetry, false; ctx.Err() == nil; {
		accepted := c.subs.acceptedAgain()
		attempt, cancel := context.WithTimeout(ctx, settlePatience)
		err := c.settle(attempt, due)
		cancel()
		if c.subs.acceptedAgain() > accepted {
			wait = firstRetry
		}
		switch {
		case err == nil && len(c.Refusals()) == 0:
			wait, retry = firstRetry, nil
		case retry == nil || due:
			wait, retry = min(2*wait, longestRetry), time.After(wait)
		}
		select {
		case <-c.wake:
			due = false
		case <-retry:
			due = true
		case <-c.ended:
			c.replace(ctx)
			due = true
		case <-ctx.Done():
		}
	}
}

// replace pauses first, since the server may end every connection at once.
func (c *Conn) replace(ctx context.Context) {
	select {
	case <-time.After(firstRetry):
	case <-ctx.Done():
		return
	}
	var servers []string
	if old := c.current.Load(); old.Opts.InProcessServer == nil {
		servers = old.Servers()
	}
	if err := c.connect(servers); err != nil {
		c.state.down(err)
		c.ended.Raise()
	}
}

// Publish sends a message, unless the connection is down.
func (c *Conn) Publish(subject string, data []byte) error {
	return c.current.Load().Publish(subject, data)
}

// PublishRequest is Publish with a reply subject.
func (c *Conn) PublishRequest(subject, reply string, data []byte) error {
	return c.current.Load().PublishRequest(subject, reply, data)
}

// PublishMsg is Publish with headers.
func (c *Conn) PublishMsg(m *nats.Msg) error { return c.current.Load().PublishMsg(m) }

// MaxPayload is ServerMaxPayload, or Config.PayloadCap's limit if that is lower.
func (c *Conn) MaxPayload() int64 {
	limit := c.ServerMaxPayload()
	if c.config.PayloadCap != nil {
		limit = min(limit, cmp.Or(c.config.PayloadCap(), limit))
	}
	return limit
}

// ServerMaxPayload is the server's limit, or zero before the first connection. While a replacement is
// not yet up it is the last one known, since messages that came earlier are still judged by it.
func (c *Conn) ServerMaxPayload() int64 {
	return cmp.Or(c.current.Load().MaxPayload(), c.lastMaxPayload.Load())
}

// ConnectedServerVersion is empty while the connection is down.
func (c *Conn) ConnectedServerVersion() string { return c.current.Load().ConnectedServerVersion() }

// IsConnected may wait for a publisher. Serving does not.
func (c *Conn) IsConnected() bool { return c.current.Load().IsConnected() }

// FlushWithContext waits until the server has acted on all that was sent.
func (c *Conn) FlushWithContext(ctx context.Context) error {
	return c.current.Load().FlushWithContext(ctx)
}

// FlushFor gives the server a moment to take the last messages, if it is there.
func (c *Conn) FlushFor(patience time.Duration) {
	if conn := c.current.Load(); conn.IsConnected() {
		_ = conn.FlushTimeout(patience) // every receiver allows for lost messages
	}
}
