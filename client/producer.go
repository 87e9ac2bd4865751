package client

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	defaultPendingBytes = 4 << 20
	// batchBytes is where a batch stops growing. A single put may be larger.
	batchBytes = 256 << 10
	// spareBuffers is how many batches' memory a busy producer keeps for reuse.
	spareBuffers = 16
)

// ProducerOptions are the settings of a [Producer]. The zero value gives the defaults.
type ProducerOptions struct {
	// MaxPendingBytes is about how much may await its outcome before PutAsync
	// blocks. The default is 4 MiB.
	MaxPendingBytes int
	// StopOnError makes the first put that fails the last: all later ones fail
	// too, so what is stored has no gaps. Without it, a put that the queue refuses
	// does not hold up those behind it.
	StopOnError bool
}

// Producer is an ordered stream of puts to one queue. They are stored once each,
// in the order of the PutAsync calls, through failovers and reconnections. It is
// safe for concurrent use, and meant to be kept: the cluster remembers each
// producer for ten minutes.
//
// Puts are never held back by a timer. Those that arrive while others are on
// their way go together in the next NATS message.
type Producer struct {
	client  *Client
	queue   string
	options ProducerOptions
	// wake tells the sender of a new batch.
	wake wake.Signal
	// numbering belongs to the running sender.
	numbering numbering

	mu         sync.Mutex
	maxPayload int64
	headers    wire.Headers
	// unsent is oldest first. Its last batch is still being filled.
	unsent []*batch
	// newest is the last batch to have been started, until it is done.
	newest *batch
	// pendingBytes is the size of all batches that are not done.
	pendingBytes int
	// spaceFreed is made by a put that must wait, and closed when pendingBytes falls.
	spaceFreed chan struct{}
	spare      [][]byte
	sending    bool
	// unreported is the first failure since the last Flush.
	unreported error
	// stopped is the failure that ended a producer with StopOnError.
	stopped error
}

// Producer makes a stream of puts to a queue. It sends nothing, so a queue that
// does not exist shows in the first put.
func (c *Client) Producer(queue string, options ProducerOptions) (*Producer, error) {
	if err := wire.CheckQueueName(queue); err != nil {
		return nil, err
	}
	if options.MaxPendingBytes < 0 {
		return nil, fmt.Errorf("MaxPendingBytes is %d, and cannot be negative", options.MaxPendingBytes)
	}
	options.MaxPendingBytes = cmp.Or(options.MaxPendingBytes, defaultPendingBytes)
	return &Producer{
		client: c, queue: queue, options: options,
		wake: wake.New(), numbering: newNumbering(), maxPayload: maxPayload(c.caller.Conn),
	}, nil
}

// PutAsync accepts a put and returns before it is stored. It blocks only while
// MaxPendingBytes is reached, and ctx matters only until it returns. After an
// error the put is not sent.
func (p *Producer) PutAsync(ctx context.Context, m Message) (Pending, error) {
	if err := ctx.Err(); err != nil {
		return Pending{}, err
	}
	p.mu.Lock()
	for p.pendingBytes >= p.options.MaxPendingBytes {
		if p.spaceFreed == nil {
			p.spaceFreed = make(chan struct{})
		}
		spaceFreed := p.spaceFreed
		p.mu.Unlock()
		select {
		case <-spaceFreed:
		case <-ctx.Done():
			return Pending{}, ctx.Err()
		}
		p.mu.Lock()
	}
	pending, err := p.accept(&m)
	p.mu.Unlock()
	return pending, err
}

func (p *Producer) accept(m *Message) (Pending, error) {
	if p.stopped != nil {
		return Pending{}, p.earlierFailed()
	}
	p.headers = m.appendHeaders(p.headers[:0])
	if err := p.check(m); err != nil {
		p.headers = nil // it may be huge
		p.stop(err)
		return Pending{}, err
	}
	b := p.batchWithRoom(len(p.headers) + len(m.Body) + 2*binary.MaxVarintLen32)
	before := len(b.data)
	b.data = wire.AppendPut(b.data, p.headers, m.Body)
	p.pendingBytes += len(b.data) - before
	b.count++
	return Pending{b, b.count - 1}, nil
}

func (p *Producer) check(m *Message) error {
	_, err := wire.CheckPut(p.queue, p.headers, len(m.Body), p.maxPayload)
	if err != nil {
		// The connection may have moved to a server with a higher limit.
		p.maxPayload = maxPayload(p.client.caller.Conn)
		_, err = wire.CheckPut(p.queue, p.headers, len(m.Body), p.maxPayload)
	}
	return err
}

func (p *Producer) batchWithRoom(size int) *batch {
	if len(p.unsent) > 0 {
		b := p.unsent[len(p.unsent)-1]
		if b.count < wire.MaxBatchPuts && int64(len(b.data)+size) <= min(batchBytes, p.maxPayload-wire.Headroom) {
			return b
		}
	}
	b := &batch{done: make(chan struct{})}
	if last := len(p.spare) - 1; last >= 0 {
		b.data, p.spare = p.spare[last][:wire.PutBatchHeaderSize], p.spare[:last]
	} else {
		b.data = make([]byte, wire.PutBatchHeaderSize, wire.PutBatchHeaderSize+size)
	}
	p.unsent, p.newest = append(p.unsent, b), b
	p.pendingBytes += len(b.data)
	if p.sending {
		p.wake.Raise()
	} else {
		// The connection may have moved to a server with a lower limit.
		p.sending, p.maxPayload = true, maxPayload(p.client.caller.Conn)
		go p.send()
	}
	return b
}

// Flush waits for every put that was accepted before it. It returns the first
// failure of an accepted put since the last Flush, so a caller that needs no
// sequence numbers can ignore each [Pending].
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	newest := p.newest
	p.mu.Unlock()
	if newest != nil {
		if err := newest.await(ctx); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.unreported
	p.unreported = nil
	return cmp.Or(err, p.stopped)
}

func (p *Producer) stop(cause error) {
	if p.options.StopOnError && p.stopped == nil {
		p.stopped = cause
	}
}

// earlierFailed does not wrap the cause, which may be ErrOutcomeUnknown, whereas this
// put is known not to be stored.
func (p *Producer) earlierFailed() error {
	return wire.Errorf(wire.CodeEarlierRefused, "the put was not stored, because an earlier one failed: %v", p.stopped)
}

func (p *Producer) idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.sending
}

// take hands the sender the oldest unsent batch, or nil. It leaves the one that
// is still being filled unless that is wanted too.
func (p *Producer) take(unfilled bool) *batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) == 0 || len(p.unsent) == 1 && !unfilled {
		return nil
	}
	b := p.unsent[0]
	p.unsent[0], p.unsent = nil, p.unsent[1:]
	return b
}

// complete makes a batch's outcome known. Batches complete in order.
func (p *Producer) complete(b *batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.completeLocked(b)
}

func (p *Producer) completeLocked(b *batch) {
	if err := b.failure(); err != nil {
		p.unreported = cmp.Or(p.unreported, err)
		p.stop(err)
	}
	p.pendingBytes -= len(b.data)
	if len(p.spare) < spareBuffers && cap(b.data) <= 2*batchBytes {
		p.spare = append(p.spare, b.data)
	}
	b.data = nil
	if p.newest == b {
		p.newest = nil
	}
	if p.spaceFreed != nil {
		close(p.spaceFreed)
		p.spaceFreed = nil
	}
	close(b.done)
}

// abandon completes the sender's batches, and fails all behind them with cause.
// It is one step, so that no put is accepted in between and then stored after a gap.
func (p *Producer) abandon(sent []*sentBatch, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range sent {
		p.completeLocked(b.batch)
	}
	for _, b := range p.unsent {
		b.err = cause
		p.completeLocked(b)
	}
	// The cause may be that the limit has fallen.
	p.unsent, p.maxPayload = nil, maxPayload(p.client.caller.Conn)
}

// endSender lets the sender end, unless a put has just come in.
func (p *Producer) endSender() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.unsent) > 0 {
		return false
	}
	p.sending, p.spare, p.headers = false, nil, nil
	return true
}
