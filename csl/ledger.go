package csl

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/nodedir"
	"github.com/holdfast/holdfast/internal/panics"
)

// Ledger is one node's copy of the ledger, and its part in keeping it. Its methods
// are safe for concurrent use. Those that take no context never wait for the disk
// or the network.
type Ledger struct {
	monitor  *liveness.Monitor
	summary  *sharedSummary
	requests chan *request

	closeOnce sync.Once
	// closing brings the driver the context of Close.
	closing chan context.Context
	done    chan struct{}
	// err is why the driver stopped, and closeErr what went wrong as it did. Both
	// are set before done is closed.
	err, closeErr error
}

// Open opens or makes the node's ledger, and returns without waiting for any other
// node. Watch says when it has started, and until then what it is waiting for.
func Open(config Config) (*Ledger, error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	stores, _, err := nodedir.Stores(config.FS, config.Dir)
	if err != nil {
		return nil, err
	}
	config.HasStores = config.HasStores || len(stores) > 0
	run := cluster.RunID(randomID())
	l := &Ledger{
		monitor: liveness.Start(liveness.Config{
			Transport: config.Transport, Run: run, Zone: config.Zone, Logger: config.Logger,
			Levels:   liveness.Levels{Newest: config.newestLevel, Hold: config.HoldLevel},
			Interval: config.Tuning.Heartbeat, Silence: config.Tuning.Silence,
		}),
		summary:  newSharedSummary(),
		requests: make(chan *request, maxBatchCommands),
		closing:  make(chan context.Context, 1),
		done:     make(chan struct{}),
	}
	d := newDriver(config, run, l)
	if err := panics.Catch(d.open); err != nil {
		_ = d.shutDown(false) // the first error is the one to tell
		return nil, err
	}
	d.publish()
	go func() {
		defer close(l.done)
		l.err, l.closeErr = d.run(l.closing)
	}()
	return l, nil
}

// Close stops the ledger. Call it after closing the storage manager and before
// closing the transport. A leader first hands its leadership over, which takes
// milliseconds, and is given up after a second or when ctx ends. With a context that
// has already ended the ledger stops dead, and tells nobody.
func (l *Ledger) Close(ctx context.Context) error {
	l.closeOnce.Do(func() { l.closing <- ctx })
	<-l.done
	return l.closeErr
}

// Done is closed when the ledger has stopped for good, and the node should too.
// Trouble that may pass, such as a disk error or a lost majority, does not stop it.
func (l *Ledger) Done() <-chan struct{} { return l.done }

// Err returns nil until Done is closed, and then why: an error that matches
// ErrClosed, ErrRemoved, ErrForeign, ErrDamaged or ErrFormat.
func (l *Ledger) Err() error {
	select {
	case <-l.done:
		return l.err
	default:
		return nil
	}
}

// Watch returns the current view, and a channel that is closed when the view next
// changes or a peer comes or goes. Once Started, views never go back in time, but
// one may skip several changes.
func (l *Ledger) Watch() (cluster.View, <-chan struct{}) {
	n := l.summary.load()
	return n.view, n.viewChanged
}

// Report sets what the node says of itself in its heartbeats. It keeps the report's
// slices, which must not be changed afterwards. The ledger itself says whom the node hears.
func (l *Ledger) Report(report cluster.NodeReport) { l.monitor.Report(report) }

// Peers returns the latest that was heard from each member, this node included, in order
// of name. A member that is not Alive has the last report that it sent, if any.
func (l *Ledger) Peers() []cluster.Peer { return reportsOf(l.monitor.Peers()) }

func reportsOf(heard []liveness.Peer) []cluster.Peer {
	peers := make([]cluster.Peer, len(heard))
	for i, p := range heard {
		peers[i] = p.Peer
	}
	return peers
}

// unavailable explains a wait that ctx cut short.
func (l *Ledger) unavailable(ctx context.Context) error {
	if why := l.summary.load().view.Waiting; why != "" {
		return fmt.Errorf("%w (%s): %w", ErrUnavailable, why, ctx.Err())
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
}

// randomID is never zero.
func randomID() uint64 { return 1 + rand.Uint64N(math.MaxUint64) }
