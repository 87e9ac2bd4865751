package delivery

import (
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// One turn sends at most turnMessages, and stops once it has sent turnBytes.
	turnMessages, turnBytes = 4096, 4 << 20
	// immediately is the deadline of a turn that does not wait.
	immediately queue.Instant = 1
)

// Why a turn stops short. What it has not sent is left for the next.
var (
	errNoRoomInPull = errors.New("the message would take the pull past its max_bytes")
	errNoSubscriber = errors.New("nobody would get the message")
	errWithdrawn    = errors.New("the message is no longer wanted")
)

// turn is one request to a source, for whatever is ready or is the next to be.
type turn struct {
	// These are set before the source is given it.
	to *recipient
	// pull is nil for a push consumer.
	pull                  *pull
	maxMessages, maxBytes int
	// pullBytes, if not zero, must not be passed. It counts as a client does.
	pullBytes   int
	deadline    queue.Instant
	headersOnly bool
	// probe is set if the turn ends at once only so that the consumer's position is known.
	probe bool

	// The Host's lock guards these.
	withdrawn, serving bool

	// These are the source's until it finishes the turn.
	sent, sentBytes int
}

// finish ends the turn. The caller holds no lock of this package's.
func (t *turn) finish(err error) {
	t.to.host.mu.Lock()
	defer t.to.host.mu.Unlock()
	t.to.finish(t, err)
}

// label is what a delivery's reply subject says of it.
type label struct {
	position
	count   uint32
	stamp   queue.Instant
	pending uint64
}

func (l *label) appendTo(subject []byte) []byte {
	subject = append(strconv.AppendUint(subject, uint64(l.count), 10), '.')
	subject = append(strconv.AppendUint(subject, uint64(l.seq), 10), '.')
	subject = append(strconv.AppendUint(subject, l.number, 10), '.')
	subject = append(strconv.AppendInt(subject, int64(l.stamp), 10), '.')
	return strconv.AppendUint(subject, l.pending, 10)
}

// writer sends some of a turn's deliveries together. It allocates nothing for each.
type writer struct {
	turn *turn
	// batch is nil until the first delivery.
	batch         *leaf.Batch
	count, bytes  int
	last          position
	reply, header []byte
	serverVersion func() string
}

var writers = sync.Pool{New: func() any { return &writer{} }}

// write returns a writer, whose flush must be called.
func (t *turn) write() *writer {
	w := writers.Get().(*writer)
	w.turn, w.serverVersion = t, t.to.host.service.config.Conn.ConnectedServerVersion
	return w
}

// open checks that the messages are still wanted. It may wait for news of the subscriber, which
// often comes after its pull.
func (w *writer) open() error {
	t, r := w.turn, w.turn.to
	config := &r.host.service.config
	reaches := make(chan bool, 1)
	config.Leaf.Resolve(r.subject, func(found bool) { reaches <- found })
	if !<-reaches || !config.Guard.MayReach(r.subject) {
		return errNoSubscriber
	}
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	if t.withdrawn {
		return errWithdrawn
	}
	if !t.serving {
		t.serving = true
		r.consumer.serving++
	}
	r.sending, w.batch = true, config.Leaf.Batch(r.subject)
	return nil
}

// add takes one delivery, or says why not. The message is not kept.
func (w *writer) add(l label, m *queue.Message) error {
	if w.batch == nil {
		if err := w.open(); err != nil {
			return err
		}
	}
	t, c := w.turn, w.turn.to.consumer
	w.reply = l.appendTo(append(w.reply[:0], c.ackPrefix...))
	out := leaf.Message{Subject: m.Subject, Reply: w.reply, Body: m.Body}
	if len(m.Subject) == 0 {
		out.Subject = c.ownSubject
	}
	if len(m.Headers) > 0 || t.headersOnly {
		out.Header = w.headerOf(m)
	}
	if t.headersOnly {
		out.Body = nil
	}
	size := len(out.Subject) + len(out.Reply) + len(out.Header) + len(out.Body)
	if t.pullBytes > 0 && t.sentBytes+w.bytes+size > t.pullBytes {
		return errNoRoomInPull
	}
	switch err := w.batch.Add(out); {
	case errors.Is(err, leaf.ErrTooLarge):
		return refusal.TooLarge.Errorf("message %d does not fit in NATS's max_payload; raise that to what it was", l.seq)
	case err != nil:
		return refusal.Unavailable.Errorf("NATS does not take message %d: %v", l.seq, err)
	}
	w.count, w.bytes, w.last = w.count+1, w.bytes+size, position{l.number, max(w.last.seq, l.seq)}
	return nil
}

// headerOf returns nil if there is nothing to say.
func (w *writer) headerOf(m *queue.Message) []byte {
	const start = "NATS/1.0\r\n"
	w.header = wire.Headers(m.Headers).AppendLines(append(w.header[:0], start...), w.serverVersion)
	if w.turn.headersOnly {
		w.header = append(strconv.AppendInt(append(w.header, server.JSMsgSize+": "...), int64(len(m.Body)), 10), "\r\n"...)
	}
	if len(w.header) == len(start) {
		return nil
	}
	w.header = append(w.header, "\r\n"...)
	return w.header
}

// flush sends what was added, and uses the writer up. It may wait for the connection.
func (w *writer) flush() (sent int, err error) {
	defer func() {
		*w = writer{reply: w.reply, header: w.header}
		writers.Put(w)
	}()
	if w.batch == nil {
		return 0, nil
	}
	t, r := w.turn, w.turn.to
	if err = w.batch.Send(); err != nil {
		w.count, w.bytes, err = 0, 0, refusal.Unavailable.Errorf("NATS did not take the deliveries: %v", err)
	}
	t.sent, t.sentBytes = t.sent+w.count, t.sentBytes+w.bytes
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	if r.sending = false; w.count > 0 {
		c := r.consumer
		r.lastSent, c.last, c.lastKnown = time.Now(), w.last, true
	}
	return w.count, err
}
