// Package catalog is a node's view of which queues exist, and its way to change that.
// The ledger holds the queues, with a queue.Spec for each. This package indexes them,
// and checks a change before the ledger makes it.
package catalog

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Ledger is what a Catalog needs of a *csl.Ledger.
type Ledger interface {
	Catalog() (csl.Catalog, <-chan struct{})
	Watch() (cluster.View, <-chan struct{})
	Barrier(ctx context.Context) error
	CreateQueue(ctx context.Context, name string, settings []byte, ifCatalog csl.Revision) (csl.Queue, error)
	UpdateQueue(ctx context.Context, q csl.Queue, ifCatalog csl.Revision) (csl.Queue, error)
	ChangeQueue(ctx context.Context, change csl.QueueChange) (csl.Queue, error)
}

// Config is what a Catalog needs.
type Config struct {
	Node   cluster.NodeID
	Ledger Ledger
	// Admit, if set, refuses a spec that the front ends could not serve.
	Admit func(*queue.Spec) error
	// SeqAt finds the first of a queue's messages that was put at or after a time, or else the next seq.
	SeqAt func(ctx context.Context, name string, at time.Time) (queue.Seq, error)
	// Now is the wall clock. The default is time.Now.
	Now    func() time.Time
	Logger *slog.Logger
}

// Catalog follows the ledger's queues. Its methods are safe for concurrent use.
type Catalog struct {
	config Config

	last     atomic.Pointer[Directory]
	indexing sync.Mutex
	turns    turns
	// ownSubject is set before any other use.
	ownSubject func(queue string) string
}

// New returns a Catalog. It starts no goroutine.
func New(config Config) *Catalog {
	if config.Now == nil {
		config.Now = time.Now
	}
	c := &Catalog{config: config, turns: newTurns(), ownSubject: func(queue string) string { return queue }}
	c.last.Store(&Directory{})
	return c
}

// SetOwnSubject says what OwnSubject returns. Call it before any other method.
func (c *Catalog) SetOwnSubject(of func(queue string) string) { c.ownSubject = of }

// OwnSubject is what a message that was put on a queue with no subject counts as having.
func (c *Catalog) OwnSubject(queue string) string { return c.ownSubject(queue) }

// Last returns the Directory that was made last. It takes no lock, and is as new as the
// ledger but for a moment while Run is running.
func (c *Catalog) Last() *Directory { return c.last.Load() }

// Watch returns the Directory of this node's copy of the ledger, and a channel that is
// closed when there is a newer one.
func (c *Catalog) Watch() (*Directory, <-chan struct{}) {
	c.indexing.Lock()
	defer c.indexing.Unlock()
	source, changed := c.config.Ledger.Catalog()
	d := c.last.Load()
	if source.Revision() != d.source.Revision() {
		d = d.next(source, c.config.Logger)
		c.last.Store(d)
	}
	return d, changed
}

// Current returns a Directory that has every change that was made, through any node,
// before the call.
func (c *Catalog) Current(ctx context.Context) (*Directory, error) {
	if err := c.config.Ledger.Barrier(ctx); err != nil {
		return nil, refusal.Unavailable.Errorf("node %s cannot reach a majority of the cluster (%v); see holdfast status", c.config.Node, err)
	}
	d, _ := c.Watch()
	return d, nil
}

// Run keeps Last up to date until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	for {
		_, changed := c.Watch()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
