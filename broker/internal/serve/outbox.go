package serve

import (
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// maxOutbox bounds the replies that wait for NATS. Past it they are dropped, and
	// their clients time out as they would if NATS had dropped them.
	maxOutbox = 64 << 20
	// letterOverhead is about what a reply takes beyond its subject and body.
	letterOverhead = 48
	// keptOutbox is how large a buffer may be and still be used again.
	keptOutbox = 1 << 20
)

// outbox publishes replies, in order, for goroutines that must never wait for NATS.
type outbox struct {
	conn    *nats.Conn
	dropped *atomic.Uint64
	wake    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	pending mail
	closed  bool
}

// mail is a series of replies whose bodies share one buffer.
type mail struct {
	letters []letter
	bodies  []byte
	size    int
}

type letter struct {
	subject string
	// end is the value of wire.HeaderEnd, if the reply has that header.
	end    string
	length int
}

func newOutbox(conn *nats.Conn, dropped *atomic.Uint64) *outbox {
	return &outbox{conn: conn, dropped: dropped, wake: make(chan struct{}, 1), done: make(chan struct{})}
}

// post copies a reply. It does nothing if the subject is empty.
func (o *outbox) post(subject string, body []byte) { o.postEnd(subject, "", body) }

// postEnd copies a reply that ends a fetch.
func (o *outbox) postEnd(subject, end string, body []byte) {
	if subject == "" {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	p := &o.pending
	if o.closed || p.size >= maxOutbox {
		o.dropped.Add(1)
		return
	}
	p.letters, p.bodies = append(p.letters, letter{subject, end, len(body)}), append(p.bodies, body...)
	p.size += len(subject) + len(body) + letterOverhead
	if len(p.letters) == 1 {
		signal(o.wake)
	}
}

func (o *outbox) run() {
	defer close(o.done)
	var sending mail
	for closed := false; !closed; {
		<-o.wake
		o.mu.Lock()
		sending, o.pending, closed = o.pending, sending, o.closed
		o.mu.Unlock()

		bodies := sending.bodies
		for _, l := range sending.letters {
			if publish(o.conn, l.subject, l.end, bodies[:l.length]) != nil {
				o.dropped.Add(1)
			}
			bodies = bodies[l.length:]
		}
		if sending.size > keptOutbox {
			sending = mail{}
		}
		clear(sending.letters)
		sending = mail{letters: sending.letters[:0], bodies: sending.bodies[:0]}
	}
}

func publish(conn *nats.Conn, subject, end string, body []byte) error {
	if end == "" {
		return conn.Publish(subject, body)
	}
	return conn.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{wire.HeaderEnd: {end}}, Data: body})
}

// close publishes what is pending, and returns when that is done.
func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	signal(o.wake)
	<-o.done
}

// signal wakes whoever waits on a channel of capacity one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
