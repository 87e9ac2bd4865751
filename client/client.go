// Package client is Holdfast's Go client. It works over a NATS connection that
// the caller owns, and links no server code.
//
// Puts, deliveries and confirms travel many to a NATS message. A failover shows
// as a short delay: puts are sent again under a producer ID and counter, so each
// is stored once and in the order given.
//
// Nothing here needs closing. Goroutines and subscriptions end soon after their
// work does, or when the connection is closed.
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// Client reaches one cluster. It is safe for concurrent use.
type Client struct {
	caller request.Caller

	mu sync.Mutex
	// producers holds those that Put uses, at most one for each queue that a cluster can have.
	producers map[string]*Producer
}

// Option changes a setting of a Client.
type Option func(*Client)

// WithPrefix names the subject prefix of a cluster that does not use "hf".
func WithPrefix(prefix string) Option {
	return func(c *Client) { c.caller.Prefix = wire.Prefix(prefix) }
}

// WithPatience sets how long a put or an admin call is retried before it fails
// with [ErrUnavailable]. The default is one minute, and the most is two: the
// cluster remembers producers for a limited time.
func WithPatience(patience time.Duration) Option {
	return func(c *Client) { c.caller.Patience = patience }
}

// New makes a client. It pings the NATS server, to learn the account's max_payload,
// and sends nothing else. To ride out the loss of the node that it is connected to,
// conn should know several nodes and reconnect without limit.
func New(conn *nats.Conn, options ...Option) (*Client, error) {
	if conn == nil {
		return nil, errors.New("the NATS connection is nil")
	}
	c := &Client{
		caller:    request.Caller{Conn: conn, Prefix: wire.DefaultPrefix, Patience: time.Minute},
		producers: map[string]*Producer{},
	}
	for _, option := range options {
		option(c)
	}
	if patience := c.caller.Patience; patience <= 0 || patience > wire.ProducerPatience {
		return nil, fmt.Errorf("patience is %s, and must be above zero and at most %s", patience, wire.Duration(wire.ProducerPatience))
	}
	if err := c.caller.Prefix.Validate(); err != nil {
		return nil, err
	}
	request.AwaitLimits(conn)
	return c, nil
}

// Put stores one message, and returns once a majority of the queue's replicas
// have it on disk. Concurrent puts to one queue share NATS messages. To have many
// puts under way from one goroutine, use a [Producer].
//
// If ctx ends first, the error is also [ErrOutcomeUnknown] unless the put had not
// been accepted yet. An accepted put is not taken back.
func (c *Client) Put(ctx context.Context, queue string, m Message) (Receipt, error) {
	p, err := c.sharedProducer(queue)
	if err != nil {
		return Receipt{}, err
	}
	pending, err := p.PutAsync(ctx, m)
	if err != nil {
		return Receipt{}, err
	}
	return pending.Wait(ctx)
}

func (c *Client) sharedProducer(queue string) (*Producer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.producers[queue]; p != nil {
		return p, nil
	}
	p, err := c.Producer(queue, ProducerOptions{})
	if err != nil {
		return nil, err
	}
	if len(c.producers) >= wire.MaxQueues {
		maps.DeleteFunc(c.producers, func(_ string, p *Producer) bool { return p.idle() })
	}
	c.producers[queue] = p
	return p, nil
}

// maxPayload is NATS's limit, or its default on a connection that has not been up yet.
func maxPayload(conn *nats.Conn) int64 {
	if limit := conn.MaxPayload(); limit > 0 {
		return limit
	}
	return 1 << 20
}
