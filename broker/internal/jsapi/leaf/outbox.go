package leaf

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// Batches wait while more than outboxRoom does. It is small, because the pacer does not know
	// of these bytes until they arrive.
	outboxRoom = 1 << 20
	// maxOutbox bounds what waits with the messages that cannot. Past it those are refused.
	maxOutbox = 32 << 20
	// smallBuffer is the size up to which a buffer is copied to the end of the one before it.
	smallBuffer = 16 << 10
	// keptBuffer is how large a buffer may be and still be used again.
	keptBuffer = 2 << 20
)

// buffer holds whole messages, encoded.
type buffer struct{ bytes []byte }

var buffers = sync.Pool{New: func() any { return &buffer{} }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) release() {
	if cap(b.bytes) <= keptBuffer {
		b.bytes = b.bytes[:0]
		buffers.Put(b)
	}
}

// outbox is what waits to be written, in order, and who waits for the server to have read it.
type outbox struct {
	wake wake.Signal

	mu      sync.Mutex
	waiting []*buffer
	// size counts the bytes that wait or are being written.
	size int
	// room is closed after the next write. It is nil if nobody waits for that.
	room    chan struct{}
	pongDue bool
	// unasked wait for the next PING, and asked has those of each PING that is yet to be answered.
	unasked   []func(error)
	asked     [][]func(error)
	abandoned bool
}

func newOutbox() *outbox { return &outbox{wake: wake.New()} }

// awaitRoom returns nil if a batch may be added now.
func (o *outbox) awaitRoom() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.roomLocked()
}

func (o *outbox) roomLocked() <-chan struct{} {
	if o.size <= outboxRoom || o.abandoned {
		return nil
	}
	if o.room == nil {
		o.room = make(chan struct{})
	}
	return o.room
}

// send takes a buffer over, once there is room.
func (o *outbox) send(b *buffer) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for wait := o.roomLocked(); wait != nil; wait = o.roomLocked() {
		o.mu.Unlock()
		<-wait
		o.mu.Lock()
	}
	return o.add(b)
}

// post takes a buffer over at once.
func (o *outbox) post(b *buffer) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.size > maxOutbox {
		b.release()
		return ErrFull
	}
	return o.add(b)
}

// add is called with the lock held.
func (o *outbox) add(b *buffer) error {
	if o.abandoned {
		b.release()
		return ErrDown
	}
	o.size += len(b.bytes)
	if n := len(o.waiting); n > 0 && len(b.bytes) <= smallBuffer {
		o.waiting[n-1].bytes = append(o.waiting[n-1].bytes, b.bytes...)
		b.release()
		return nil
	}
	o.waiting = append(o.waiting, b)
	o.wake.Raise()
	return nil
}

func (o *outbox) pong() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pongDue = true
	o.wake.Raise()
}

// roundTrip calls done once: with nil when the server has answered a PING that was written after
// all that waits now, or with ErrDown. Callers that come together share one.
func (o *outbox) roundTrip(done func(error)) {
	o.mu.Lock()
	abandoned := o.abandoned
	if !abandoned {
		o.unasked = append(o.unasked, done)
		o.wake.Raise()
	}
	o.mu.Unlock()
	if abandoned {
		done(ErrDown)
	}
}

func (o *outbox) ponged() error {
	o.mu.Lock()
	if len(o.asked) == 0 {
		o.mu.Unlock()
		return errors.New("the server answers a ping that was not sent")
	}
	waiters := o.asked[0]
	o.asked[0], o.asked = nil, o.asked[1:]
	o.mu.Unlock()
	for _, done := range waiters {
		done(nil)
	}
	return nil
}

// write writes what is added, until that fails or ctx ends. The pacer may be nil.
func (o *outbox) write(ctx context.Context, to io.Writer, pacer Pacer) error {
	var taken []*buffer
	var parts net.Buffers
	for {
		select {
		case <-o.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		var size int
		taken, parts, size = o.take(taken[:0], parts[:0])
		if _, err := new(parts).WriteTo(to); err != nil {
			return err
		}
		for _, b := range taken {
			b.release()
		}
		clear(taken)
		if pacer != nil && size > 0 {
			pacer.Published(size)
		}
		o.written(size)
	}
}

// take returns the buffers that wait, all that is to be written with them, and their size. It
// reuses its arguments.
func (o *outbox) take(taken []*buffer, parts net.Buffers) ([]*buffer, net.Buffers, int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	taken, o.waiting = o.waiting, taken
	if o.pongDue {
		parts, o.pongDue = append(parts, []byte(pongLine)), false
	}
	for _, b := range taken {
		parts = append(parts, b.bytes)
	}
	if len(o.unasked) > 0 {
		parts, o.asked, o.unasked = append(parts, []byte(pingLine)), append(o.asked, o.unasked), nil
	}
	return taken, parts, o.size
}

func (o *outbox) written(size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.size -= size
	o.wakeSenders()
}

func (o *outbox) wakeSenders() {
	if o.room != nil {
		close(o.room)
		o.room = nil
	}
}

// abandon fails everyone who waits, and all who come later.
func (o *outbox) abandon() {
	o.mu.Lock()
	all := append(o.asked, o.unasked)
	o.abandoned, o.waiting, o.size, o.asked, o.unasked = true, nil, 0, nil, nil
	o.wakeSenders()
	o.mu.Unlock()
	for _, waiters := range all {
		for _, done := range waiters {
			done(ErrDown)
		}
	}
}
