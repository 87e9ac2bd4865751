package ledgerstate

import (
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/pagedmap"
)

// QueueID tells a queue from every earlier and later one of the same name.
type QueueID uint64

// Revision grows with every change to any queue.
type Revision uint64

// Queue is the ledger's record of one queue.
type Queue struct {
	Name      string
	ID        QueueID
	Partition cluster.PartitionID
	// Revision is the catalog's at the last change to the queue or to one of its groups, and
	// OwnRevision at the last change to Settings.
	Revision, OwnRevision Revision
	// Settings are opaque to the ledger. They are shared and must not be changed.
	Settings []byte
	// Groups is empty at feature level 1.
	Groups Groups
}

// Key implements pagedmap.Item.
func (q *Queue) Key() string { return q.Name }

func (q *Queue) size() int { return len(q.Name) + len(q.Settings) + q.Groups.bytes }

// Catalog is the set of queues at one revision. A copy is unaffected by changes
// to the original.
type Catalog struct {
	revision Revision
	queues   pagedmap.Map[*Queue]
	counts   []int // by partition
	bytes    int
}

// Revision orders catalogs: the higher is the newer.
func (c *Catalog) Revision() Revision { return c.revision }

// Len counts the queues.
func (c *Catalog) Len() int { return c.queues.Len() }

// Get returns the queue called name.
func (c *Catalog) Get(name string) (Queue, bool) {
	if q := c.queues.Get(name); q != nil {
		return *q, true
	}
	return Queue{}, false
}

// All yields the queues in order of name.
func (c *Catalog) All() iter.Seq[Queue] {
	return func(yield func(Queue) bool) {
		c.queues.After("")(func(q *Queue) bool { return yield(*q) })
	}
}

func (c *Catalog) apply(command Command, partitions int) error {
	asked := command.Queue
	old, exists := c.Get(asked.Name)
	switch {
	case command.Kind == CreateQueue && exists:
		return fmt.Errorf("%w: %s", ErrQueueExists, asked.Name)
	case command.Kind != CreateQueue && (!exists || old.ID != asked.ID):
		return fmt.Errorf("queue %q %w", asked.Name, ErrNotFound)
	case command.overtaken(&old):
		return fmt.Errorf("queue %q has %w", asked.Name, ErrConflict)
	case command.IfCatalog != 0 && command.IfCatalog != c.revision:
		return fmt.Errorf("the set of queues has %w", ErrConflict)
	case command.Kind == DeleteQueue:
		c.revision++
		c.set(asked.Name, nil)
		return nil
	case !exists && c.Len() >= MaxQueues:
		return refuse("a cluster has at most %d queues", MaxQueues)
	}
	q := old
	q.Name, q.Revision = asked.Name, c.revision+1
	if !exists {
		q.ID, q.Partition = QueueID(q.Revision), c.emptiest(partitions)
	}
	if command.Kind != AmendQueue || len(asked.Settings) > 0 {
		q.Settings, q.OwnRevision = asked.Settings, q.Revision
	}
	if err := q.changeGroups(command.Groups); err != nil {
		return err
	}
	if c.bytes-old.size()+q.size() > MaxCatalogBytes {
		return refuse("all queues' settings together may take at most %d MiB", MaxCatalogBytes>>20)
	}
	if err := q.Validate(); err != nil {
		return err
	}
	c.revision++
	c.set(q.Name, &q)
	return nil
}

// overtaken reports whether a queue is no longer as the command expects it.
func (c Command) overtaken(q *Queue) bool {
	switch c.Kind {
	case UpdateQueue:
		return c.Queue.Revision != q.Revision
	case AmendQueue:
		return c.Queue.OwnRevision != q.OwnRevision || c.Queue.Revision != 0 && c.Queue.Revision != q.Revision
	default:
		return false
	}
}

// Validate reports why the ledger cannot hold q.
func (q *Queue) Validate() error {
	switch {
	case q.Name == "" || len(q.Name) > MaxQueueName || !utf8.ValidString(q.Name):
		return refuse("a queue's name must be 1 to %d bytes of UTF-8", MaxQueueName)
	case len(q.Settings) > MaxSettings:
		return refuse("the settings of queue %q take %d bytes; the limit is %d", q.Name, len(q.Settings), MaxSettings)
	case q.Groups.bytes > MaxGroupBytes:
		return refuse("the settings of the groups of queue %q may take at most %d MiB together", q.Name, MaxGroupBytes>>20)
	case q.Groups.Len() > MaxGroups:
		return refuse("queue %q may have at most %d groups", q.Name, MaxGroups)
	}
	return nil
}

func (c *Catalog) emptiest(partitions int) cluster.PartitionID {
	if i := slices.Index(c.counts, 0); i < 0 && len(c.counts) < partitions {
		return cluster.PartitionID(len(c.counts))
	}
	return cluster.PartitionID(slices.Index(c.counts, slices.Min(c.counts)))
}

// set makes q the queue called name, or with nil removes that queue.
func (c *Catalog) set(name string, q *Queue) {
	c.counts = slices.Clone(c.counts)
	if old := c.queues.Get(name); old != nil {
		c.count(old, -1)
	}
	if q != nil {
		c.count(q, 1)
	}
	c.queues.Set(name, q)
}

func (c *Catalog) count(q *Queue, delta int) {
	for len(c.counts) <= int(q.Partition) {
		c.counts = append(c.counts, 0)
	}
	c.counts[q.Partition] += delta
	c.bytes += delta * q.size()
}

// Changes yields, in order of name, each queue that differs from what since held,
// and whether it exists now. It looks at little more than those.
func (c *Catalog) Changes(since *Catalog) iter.Seq2[Queue, bool] {
	return func(yield func(Queue, bool) bool) {
		c.queues.Changes(since.queues)(func(was, now *Queue) bool {
			if now == nil {
				return yield(*was, false)
			}
			return was != nil && was.Revision == now.Revision || yield(*now, true)
		})
	}
}
