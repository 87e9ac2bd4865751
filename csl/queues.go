package csl

import (
	"bytes"
	"context"
	"iter"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// QueueID tells a queue from every other that there has been, of any name. A later
// queue has a higher one.
type QueueID uint64

// Revision grows with every change to any queue.
type Revision uint64

// Queue is the ledger's record of one queue. A cluster has at most 100,000, whose
// names and settings total at most 64 MiB.
type Queue struct {
	// Name is 1 to 256 bytes of UTF-8.
	Name string
	ID   QueueID
	// Partition is the one that had the fewest queues when this one was created.
	Partition cluster.PartitionID
	// Revision is the catalog's at the last change to the queue or to one of its groups.
	Revision Revision
	// Settings, at most 256 KiB, are opaque to the ledger. Those that it returns are
	// shared, and must not be changed.
	Settings []byte
	// Groups is empty at feature level 1.
	Groups Groups
}

func queueOf(q ledgerstate.Queue) Queue {
	queue := Queue{Name: q.Name, ID: QueueID(q.ID), Partition: q.Partition, Revision: Revision(q.Revision), Settings: q.Settings}
	queue.Groups.kept = q.Groups
	if q.OwnRevision != q.Revision {
		queue.Groups.ownRevision = Revision(q.OwnRevision)
	}
	return queue
}

// Catalog is the set of queues at one revision. It never changes, and is cheap to
// copy and to keep. The zero Catalog is empty.
type Catalog struct {
	queues ledgerstate.Catalog
}

// Revision is zero until the node has started. Such a catalog says nothing about
// which queues exist.
func (c Catalog) Revision() Revision { return Revision(c.queues.Revision()) }

// Len counts the queues.
func (c Catalog) Len() int { return c.queues.Len() }

// Get returns the queue called name.
func (c Catalog) Get(name string) (Queue, bool) {
	q, ok := c.queues.Get(name)
	return queueOf(q), ok
}

// All yields the queues in order of name.
func (c Catalog) All() iter.Seq[Queue] {
	return func(yield func(Queue) bool) {
		c.queues.All()(func(q ledgerstate.Queue) bool { return yield(queueOf(q)) })
	}
}

// Changes yields, in order of name, each queue that is new, changed or made again
// since an earlier catalog, with true, and each that is gone, with false. It looks
// at little more than those.
func (c Catalog) Changes(since Catalog) iter.Seq2[Queue, bool] {
	return func(yield func(Queue, bool) bool) {
		c.queues.Changes(&since.queues)(func(q ledgerstate.Queue, exists bool) bool { return yield(queueOf(q), exists) })
	}
}

// Catalog returns this node's copy of the queues, and a channel that is closed when
// that next changes. It is never older than a view that Watch has returned.
func (l *Ledger) Catalog() (Catalog, <-chan struct{}) {
	n := l.summary.load()
	return Catalog{n.state.Catalog}, n.catalogChanged
}

// Barrier waits until this node's copy shows every change that was made, through any
// node, before the call. It writes nothing.
func (l *Ledger) Barrier(ctx context.Context) error { return l.submit(ctx, ledgerstate.Command{}).Err }

// CreateQueue adds a queue. If the name is taken it returns that queue, with
// ErrQueueExists. Concurrent calls share their syncs.
//
// Unless ifCatalog is zero, it fails with ErrConflict when the catalog has gone past
// that revision. That is for settings that were checked against other queues'.
func (l *Ledger) CreateQueue(ctx context.Context, name string, settings []byte, ifCatalog Revision) (Queue, error) {
	return l.changeQueue(ctx, ledgerstate.CreateQueue, Queue{Name: name, Settings: settings}, ifCatalog)
}

// UpdateQueue gives a queue q.Settings. It fails with ErrNotFound unless q.ID still
// exists, and with ErrConflict unless q.Revision is still its revision. ifCatalog is
// as for CreateQueue.
func (l *Ledger) UpdateQueue(ctx context.Context, q Queue, ifCatalog Revision) (Queue, error) {
	return l.changeQueue(ctx, ledgerstate.UpdateQueue, q, ifCatalog)
}

// DeleteQueue removes a queue. It fails with ErrNotFound unless q.ID still exists, so
// it never removes a later queue of the same name.
func (l *Ledger) DeleteQueue(ctx context.Context, q Queue) error {
	_, err := l.ChangeQueue(ctx, QueueChange{Queue: q, Delete: true})
	return err
}

func (l *Ledger) changeQueue(ctx context.Context, kind ledgerstate.Kind, q Queue, ifCatalog Revision) (Queue, error) {
	queue := ledgerstate.Queue{Name: q.Name, ID: ledgerstate.QueueID(q.ID), Revision: ledgerstate.Revision(q.Revision), Settings: q.Settings}
	if err := queue.Validate(); err != nil {
		return Queue{}, err
	}
	queue.Settings = bytes.Clone(queue.Settings) // the command may outlive the call
	outcome := l.submit(ctx, ledgerstate.Command{Kind: kind, Queue: queue, IfCatalog: ledgerstate.Revision(ifCatalog)})
	return queueOf(outcome.Queue), outcome.Err
}
