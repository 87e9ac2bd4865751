package natsapi

import (
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// maxOutbox bounds the replies that wait for NATS. Past it they are dropped, as they
	// would be if NATS were down.
	maxOutbox = 64 << 20
	// outboxRoom is how much may wait before requests are held back, so that it never comes to that.
	outboxRoom = 8 << 20
	// replyOverhead is about what a reply takes beyond its subject and body.
	replyOverhead = 48
	// keptOutbox is how large a buffer may be and still be used again.
	keptOutbox = 1 << 20
)

// outbox publishes replies, in order, for goroutines that must never wait for NATS.
type outbox struct {
	conn    *natsconn.Conn
	dropped *atomic.Uint64
	wake    wake.Signal
	done    chan struct{}

	mu      sync.Mutex
	pending replyBatch
	closed  bool
}

// replyBatch is a series of replies whose bodies share one buffer.
type replyBatch struct {
	replies []queuedReply
	bodies  []byte
	size    int
}

type queuedReply struct {
	subject string
	// end is the value of wire.HeaderEnd, if the reply has that header.
	end    string
	length int
}

func newOutbox(conn *natsconn.Conn, dropped *atomic.Uint64) *outbox {
	return &outbox{conn: conn, dropped: dropped, wake: wake.New(), done: make(chan struct{})}
}

// add copies a reply. The end, if not empty, is the value of its wire.HeaderEnd.
func (o *outbox) add(subject, end string, body []byte) {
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
	p.replies, p.bodies = append(p.replies, queuedReply{subject, end, len(body)}), append(p.bodies, body...)
	p.size += len(subject) + len(body) + replyOverhead
	if len(p.replies) == 1 {
		o.wake.Raise()
	}
}

// size is about how many bytes wait.
func (o *outbox) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.pending.size
}

func (o *outbox) run() {
	defer close(o.done)
	var sending replyBatch
	for closed := false; !closed; {
		<-o.wake
		o.mu.Lock()
		sending, o.pending, closed = o.pending, sending, o.closed
		o.mu.Unlock()

		bodies := sending.bodies
		for _, reply := range sending.replies {
			if publish(o.conn, reply.subject, reply.end, bodies[:reply.length]) != nil {
				o.dropped.Add(1)
			}
			bodies = bodies[reply.length:]
		}
		if sending.size > keptOutbox {
			sending = replyBatch{}
		}
		clear(sending.replies)
		sending = replyBatch{replies: sending.replies[:0], bodies: sending.bodies[:0]}
	}
}

func publish(conn *natsconn.Conn, subject, end string, body []byte) error {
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
	o.wake.Raise()
	<-o.done
}
