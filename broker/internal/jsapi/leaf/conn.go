// Package leaf is a node's leaf connection to NATS, through which it sends JetStream's deliveries.
//
// A client of NATS may not publish with a $JS.ACK reply subject, nor send a message to an inbox
// under another subject. A leaf node may do both. So the node receives on an ordinary connection,
// and sends through one on which it speaks as a leaf node with no subscriptions:
//
//	LMSG <inbox> $JS.ACK.<seven more tokens>@<subject> <size>
//
// The server routes on the inbox, and shows the subscriber the subject after the @. That encoding
// is internal to NATS, so this package's tests check it against the server in go.mod.
//
// The server never tells a leaf that a message reached nobody. It tells it of every subscription
// in the account instead, and the connection keeps that list.
//
// Callbacks run with no lock held, mostly on the goroutine that reads the connection. They must
// not block, so they may not call Batch.Send or Conn.Settle.
package leaf

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
)

const (
	// The wait before connecting again doubles from firstRetry to longestRetry.
	firstRetry, longestRetry = 20 * time.Millisecond, 2 * time.Second
	logInterval              = 30 * time.Second
)

// The reasons for which a message is not sent.
var (
	ErrDown       = errors.New("the leaf connection to NATS is down")
	ErrFull       = errors.New("too much waits for the leaf connection to NATS")
	ErrTooLarge   = errors.New("the message is larger than NATS's max_payload")
	ErrBadSubject = errors.New("the leaf connection to NATS cannot send on this subject")
)

var errNoAnswer = errors.New("no server has answered yet")

// Login says where leaf ports are, and how to get in.
type Login struct {
	// URLs are tried in turn. Credentials in one take the place of those in Options.
	URLs []*url.URL
	// Options gives the credentials, the TLS settings, the dialer and its timeout.
	Options nats.Options
}

// Pacer is what a NATS server in this process can say of its backlogs.
type Pacer interface {
	// Reserve is as Conn.Reserve.
	Reserve(subject string, bytes int) <-chan struct{}
	// Published is told of the bytes afterwards. It may wait a moment.
	Published(bytes int)
}

// Config says how to connect.
type Config struct {
	// Name is what the server calls the leaf node.
	Name string
	// Login is called for each attempt to connect, and must give at least one URL.
	Login func() Login
	// Pacer is nil on an existing NATS, which disconnects a subscriber that is too far behind.
	Pacer Pacer
	// AccountPayload, if not nil, gives the max_payload of the node's ordinary connection, or
	// zero. The server holds a leaf to its account's limit, but tells only clients of it.
	AccountPayload func() int64
	// MaxControlLine is the server's max_control_line. Zero is NATS's default.
	MaxControlLine int
	// Barred has the starts of subjects on which nothing may be sent. Subscriptions to those are
	// not kept, which saves several for each queue.
	Barred []string
	// Distant is set if the node's ordinary connection may be to another server than this one.
	Distant bool
	Logger  *slog.Logger

	// pingInterval is zero, except in tests.
	pingInterval time.Duration
}

// Conn is a leaf connection that only Close ends. Its methods are safe for concurrent use.
type Conn struct {
	config Config
	// current is nil while the connection is down, and cause then says why.
	current  atomic.Pointer[session]
	cause    atomic.Pointer[error]
	watchers *watchers
	// resolving counts the calls of Resolve that wait.
	resolving atomic.Int32

	stop    context.CancelFunc
	stopped chan struct{}
}

// Open connects in the background. The server need not be there yet.
func Open(config Config) *Conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{config: config, watchers: newWatchers(), stop: stop, stopped: make(chan struct{})}
	c.cause.Store(&errNoAnswer)
	go c.keep(ctx)
	return c
}

// Close drops what has not been written; call Settle first to avoid that. It may be called more
// than once.
func (c *Conn) Close() {
	c.stop()
	<-c.stopped
}

// Serving returns nil if the connection is up, and otherwise why it is not. It never waits.
func (c *Conn) Serving() error {
	if c.current.Load() != nil {
		return nil
	}
	return *c.cause.Load()
}

// ServerHasJetStream reports whether the server runs JetStream, for any account. It is false while
// the connection is down.
func (c *Conn) ServerHasJetStream() bool {
	s := c.current.Load()
	return s != nil && s.jetStream.Load()
}

// MaxPayload is the most that a message's header and body may take, or zero while the connection
// is down.
func (c *Conn) MaxPayload() int {
	if s := c.current.Load(); s != nil {
		return int(s.maxPayload.Load())
	}
	return 0
}

// Reserve returns nil if there is room for so many bytes on the way to a subject's subscriber,
// and otherwise a channel that is closed when that may have changed. It never blocks.
func (c *Conn) Reserve(to string, bytes int) <-chan struct{} {
	if s := c.current.Load(); s != nil {
		if wait := s.out.awaitRoom(); wait != nil {
			return wait
		}
	}
	if c.config.Pacer == nil {
		return nil
	}
	return c.config.Pacer.Reserve(to, bytes)
}

// keep connects, and connects again, until ctx ends.
func (c *Conn) keep(ctx context.Context) {
	defer close(c.stopped)
	complaints := rate.Sometimes{Interval: logInterval}
	troubled := false
	// Nodes that are given the same URLs start at different ones.
	for attempt, wait := rand.IntN(1<<16), firstRetry; ; attempt++ {
		login := c.config.Login()
		s, err := c.connect(ctx, login.URLs[attempt%len(login.URLs)], login.Options)
		if err == nil {
			if troubled {
				c.config.Logger.Info("the leaf connection to NATS is up again")
			}
			began := time.Now()
			err = c.serve(ctx, s)
			if time.Since(began) > longestRetry {
				wait = firstRetry
			}
		}
		c.cause.Store(&err)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			c.cause.Store(&ErrDown)
			return
		}
		complaints.Do(func() { c.config.Logger.Warn("trouble with the leaf connection to NATS; still trying", "error", err) })
		troubled, wait = true, min(2*wait, longestRetry)
	}
}

// serve makes a session the current one until it ends, and returns why it did.
func (c *Conn) serve(ctx context.Context, s *session) error {
	c.cause.Store(&ErrDown)
	c.current.Store(s)
	c.watchers.tellAll()
	err := s.run(ctx)
	c.current.Store(nil)
	s.out.abandon()
	c.watchers.tellLoss()
	c.watchers.tellAll()
	return err
}
