package natsapi

import (
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// valveStride is how many bytes are read between two looks at the inboxes. They
	// hold far fewer messages than inboxLength.
	valveStride = 256 << 10
	// valveSlack is how many puts may wait in an inbox without holding the reading up.
	valveSlack = 64
	// valvePatience bounds each wait. The inbox's goroutine may need the connection's
	// lock, and a reader holds that while it reconnects.
	valvePatience = time.Second
)

// Valve slows the reading of a NATS connection to the pace at which its puts are
// taken. Otherwise nats.go would drop part of a burst, and neither store nor refuse
// it. Taking a put waits for no disk, so the valve is only ever shut for a moment.
type Valve struct {
	// eased is signalled when an inbox has been emptied, or is gone.
	eased wake.Signal
	// patience is valvePatience, except in tests.
	patience time.Duration

	mu      sync.Mutex
	inboxes map[chan *nats.Msg]struct{}
}

// NewValve returns a valve for one connection.
func NewValve() *Valve {
	return &Valve{eased: wake.New(), patience: valvePatience, inboxes: map[chan *nats.Msg]struct{}{}}
}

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

// watch has the valve heed an inbox until forget is called. Its reader must call
// ease whenever it has taken what was there.
func (v *Valve) watch(inbox chan *nats.Msg) (forget func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.inboxes[inbox] = struct{}{}
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.inboxes, inbox)
		v.ease()
	}
}

func (v *Valve) ease() { v.eased.Raise() }

func (v *Valve) shut() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for inbox := range v.inboxes {
		if len(inbox) > valveSlack {
			return true
		}
	}
	return false
}

func (v *Valve) await() {
	if !v.shut() {
		return
	}
	for patience := time.After(v.patience); v.shut(); {
		select {
		case <-v.eased:
		case <-patience:
			return
		}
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
