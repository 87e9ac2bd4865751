package natsapi

import (
	"math"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// valveStride is how many bytes are read between two looks at the buffers. They hold
	// fewer messages than half of any inbox.
	valveStride = 64 << 10
	// putStrides and requestStrides are for how many strides an inbox may grow without being
	// emptied. That bounds its bytes, as its length does not.
	putStrides, requestStrides = 8, 256
	// valveBacklog is how many requests may wait in an inbox, since a quiet queue's wait behind them.
	valveBacklog = 8 << 10
	// valvePatience bounds each wait. The inbox's goroutine may need the connection's
	// lock, and a reader holds that while it reconnects.
	valvePatience = time.Second
	// valvePoll is how often a shut valve looks at buffers that do not say when they have room.
	valvePoll = 2 * time.Millisecond
)

// Pacer is what a NATS server in this process can say of its backlogs. Such a server also
// slows its publishers while the node's connection is behind.
type Pacer interface {
	// Reserve returns nil if there is room for so many bytes on the way to a subject's
	// subscriber, and otherwise a channel that is closed when that may have changed.
	// It never blocks.
	Reserve(subject string, bytes int) <-chan struct{}
	// Published is told of the bytes afterwards.
	Published(bytes int)
}

// Valve slows the reading of a NATS connection to the pace at which its requests are taken
// and answered. Otherwise nats.go would drop part of a burst, and neither serve nor refuse it.
type Valve struct {
	// eased is signalled when a buffer has been emptied, or is gone.
	eased wake.Signal
	// patience is valvePatience, except in tests.
	patience time.Duration
	// pacer is nil on an existing NATS.
	pacer Pacer

	mu     sync.Mutex
	gauges map[*gauge]struct{}
}

// gauge is a buffer that the valve keeps from filling.
type gauge struct {
	length func() int
	// The valve shuts when length is over limit, or has grown for more than maxStrides.
	limit, maxStrides int

	last, strides int
	// stuck is set from when a whole wait has not shortened the buffer until something does.
	// The valve then disregards it, so that one partition's fault stops no other.
	stuck bool
}

// full takes a look.
func (g *gauge) full() bool {
	length := g.length()
	switch {
	case length == 0:
		g.strides = 0
	case length > g.last:
		g.strides++
	}
	g.stuck = g.stuck && length >= g.last
	g.last = length
	return !g.stuck && (length > g.limit || g.strides > g.maxStrides)
}

// NewValve returns a valve for one connection.
func NewValve() *Valve {
	return &Valve{eased: wake.New(), patience: valvePatience, gauges: map[*gauge]struct{}{}}
}

// SetPacer says that the connection is to a server in this process. Call it before New.
func (v *Valve) SetPacer(pacer Pacer) { v.pacer = pacer }

// Fit is the nats.Option that puts the valve on a connection. It must come last.
func (v *Valve) Fit(options *nats.Options) error {
	switch {
	case options.InProcessServer != nil:
		options.InProcessServer = valvedServer{v, options.InProcessServer}
	case options.CustomDialer != nil:
		options.CustomDialer = valvedDialer{v, options.CustomDialer}
	case options.Dialer != nil:
		options.CustomDialer = valvedDialer{v, options.Dialer}
	default:
		options.CustomDialer = valvedDialer{v, &net.Dialer{Timeout: options.Timeout}}
	}
	return nil
}

// watch has the valve heed an inbox until forget is called. Its reader should call
// ease whenever it has taken what was there.
func (v *Valve) watch(inbox <-chan *nats.Msg, maxStrides int) (forget func()) {
	return v.heed(&gauge{length: func() int { return len(inbox) }, limit: min(cap(inbox)/2, valveBacklog), maxStrides: maxStrides})
}

// Watch is watch for another front end's requests. Their reader calls Ease.
func (v *Valve) Watch(inbox <-chan *nats.Msg) (forget func()) { return v.watch(inbox, requestStrides) }

// Ease says that what was in an inbox has been taken.
func (v *Valve) Ease() { v.ease() }

// watchNode has the valve heed, for good, the buffers that all partitions share.
func (v *Valve) watchNode(replies *outbox, inboxes ...<-chan *nats.Msg) {
	v.heed(&gauge{length: replies.size, limit: outboxRoom, maxStrides: math.MaxInt})
	for _, inbox := range inboxes {
		v.watch(inbox, requestStrides)
	}
}

func (v *Valve) heed(g *gauge) (forget func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.gauges[g] = struct{}{}
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.gauges, g)
		v.ease()
	}
}

func (v *Valve) ease() { v.eased.Raise() }

// full returns the buffers that hold the reading up, with their lengths.
func (v *Valve) full() (lengths map[*gauge]int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for g := range v.gauges {
		if g.full() {
			if lengths == nil {
				lengths = map[*gauge]int{}
			}
			lengths[g] = g.last
		}
	}
	return lengths
}

func (v *Valve) await() {
	before := v.full()
	if before == nil {
		return
	}
	for patience := time.After(v.patience); v.full() != nil; {
		select {
		case <-v.eased:
		case <-time.After(valvePoll):
		case <-patience:
			v.disregardStuck(before)
			return
		}
	}
}

func (v *Valve) disregardStuck(before map[*gauge]int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for g, length := range before {
		g.stuck = g.last >= length
	}
}

func (v *Valve) wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &valvedConn{Conn: conn, valve: v}, nil
}

type valvedConn struct {
	net.Conn
	valve *Valve
	// unchecked counts the bytes read since the last look.
	unchecked int
}

func (c *valvedConn) Read(buffer []byte) (int, error) {
	if c.unchecked >= valveStride {
		c.unchecked = 0
		c.valve.await()
	}
	n, err := c.Conn.Read(buffer)
	c.unchecked += n
	return n, err
}

type valvedServer struct {
	valve  *Valve
	server nats.InProcessConnProvider
}

func (s valvedServer) InProcessConn() (net.Conn, error) {
	return s.valve.wrap(s.server.InProcessConn())
}

type valvedDialer struct {
	valve  *Valve
	dialer nats.CustomDialer
}

func (d valvedDialer) Dial(network, address string) (net.Conn, error) {
	return d.valve.wrap(d.dialer.Dial(network, address))
}

// SkipTLSHandshake passes on what nats.go asks of a dialer that does its own TLS.
func (d valvedDialer) SkipTLSHandshake() bool {
	own, ok := d.dialer.(interface{ SkipTLSHandshake() bool })
	return ok && own.SkipTLSHandshake()
}
