package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// Ledger is what an Engine needs of a *csl.Ledger.
type Ledger interface {
	catalog.Ledger
	Watch() (cluster.View, <-chan struct{})
}

// Requester is what an Engine needs of a *storagemgr.Manager.
type Requester interface {
	RequestInLease(ctx context.Context, partition cluster.PartitionID, lease cluster.LeaseID, request []byte) ([]byte, error)
}

// Config is what an Engine needs.
type Config struct {
	Node     cluster.NodeID
	Ledger   Ledger
	Manager  Requester
	Composer Composer
	// Logger may be nil.
	Logger *slog.Logger
	// Now is the wall clock, which stamps messages and times deliveries. The default is time.Now.
	Now func() time.Time
	// Index is nil for the defaults.
	Index *IndexLimits
}

// Engine is one node's. Its methods are safe for concurrent use, and their errors are
// of type *refusal.Error.
type Engine struct {
	node     cluster.NodeID
	ledger   Ledger
	log      *slog.Logger
	clock    *clock
	composer Composer
	catalog  *catalog.Catalog
	router   router

	frontEnds      frontEnds
	primaries      primaries
	counters       counters
	budget         *budget
	hotBytes       int
	indexCache     *indexCache
	waitingReplays atomic.Int32

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New starts an Engine. It serves a partition once the storage manager has called
// NewMachine for it, and made that replica the active primary.
func New(config Config) *Engine {
	e := &Engine{node: config.Node, ledger: config.Ledger, composer: config.Composer, log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))}
	e.clock, e.budget = newClock(config.Now, e.log), newBudget()
	index := cmp.Or(config.Index, &defaultIndexLimits)
	e.hotBytes, e.indexCache = index.Hot, newIndexCache(index.Cache)
	e.catalog = catalog.New(catalog.Config{Node: e.node, Ledger: e.ledger, Admit: e.frontEnds.admit, SeqAt: e.seqAtTime, Now: e.Now, Logger: e.log})
	e.router = router{node: e.node, ledger: e.ledger, local: &e.primaries, link: managerLink{config.Manager}}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.running.Go(func() { e.catalog.Run(ctx) })
	return e
}

// Attach adds a front end. Call it before any other method.
func (e *Engine) Attach(front FrontEnd) { e.frontEnds = append(e.frontEnds, front) }

// SetLevel1Link says how to reach other nodes' primaries until the cluster is past
// feature level 1. Call it before any other method.
func (e *Engine) SetLevel1Link(link Link) { e.router.level1 = link }

// SetOwnSubject says what subject a message counts as having if it was put on the named queue
// with none. Call it before any other method. The default is the queue's name.
func (e *Engine) SetOwnSubject(of func(queue string) string) { e.catalog.SetOwnSubject(of) }

// NewMachine builds the state machine of one replica. It is the storage manager's
// Config.NewMachine.
func (e *Engine) NewMachine(replica *storagemgr.Replica) storagemgr.StateMachine {
	return newMachine(replica, e.indexCache, &e.primaries, e.newPrimary)
}

// Directory returns this node's copy of the catalog, which may be a moment old. It
// takes no lock.
func (e *Engine) Directory() *catalog.Directory { return e.catalog.Last() }

// Current returns a Directory that has every change that was made, through any node, before the call.
func (e *Engine) Current(ctx context.Context) (*catalog.Directory, error) {
	return e.catalog.Current(ctx)
}

// Now reads the node's wall clock.
func (e *Engine) Now() time.Time { return e.clock.now().Time() }

// Close stops the Engine. Call it after the storage manager has closed.
func (e *Engine) Close() {
	e.stop()
	e.running.Wait()
}

// AwaitStarted waits until the node is in its cluster, and reports whether ctx lasted.
func (e *Engine) AwaitStarted(ctx context.Context) bool {
	for view, changed := e.ledger.Watch(); !view.Started; view, changed = e.ledger.Watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
