package ledgerstate

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/holdfast/holdfast/cluster"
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
	// Revision is the catalog's at the queue's last change.
	Revision Revision
	// Settings are opaque to the ledger. They are shared and must not be changed.
	Settings []byte
}

func (q *Queue) size() int { return len(q.Name) + len(q.Settings) }

// pageSize keeps a change cheap: it copies one page and the list of pages.
const pageSize = 128

// Catalog is the set of queues at one revision. A copy is unaffected by changes
// to the original.
type Catalog struct {
	revision Revision
	// pages hold the queues in order of name. None is empty.
	pages  [][]*Queue
	counts []int // by partition
	length int
	bytes  int
}

// Revision orders catalogs: the higher is the newer.
func (c *Catalog) Revision() Revision { return c.revision }

// Len counts the queues.
func (c *Catalog) Len() int { return c.length }

// Get returns the queue called name.
func (c *Catalog) Get(name string) (Queue, bool) {
	page, i, ok := c.find(name)
	if !ok {
		return Queue{}, false
	}
	return *c.pages[page][i], true
}

// All yields the queues in order of name.
func (c *Catalog) All() iter.Seq[Queue] {
	return func(yield func(Queue) bool) {
		for _, page := range c.pages {
			for _, q := range page {
				if !yield(*q) {
					return
				}
			}
		}
	}
}

func (c *Catalog) find(name string) (page, i int, ok bool) {
	if len(c.pages) == 0 {
		return 0, 0, false
	}
	page, _ = slices.BinarySearchFunc(c.pages[:len(c.pages)-1], name, func(p []*Queue, name string) int {
		return cmp.Compare(p[len(p)-1].Name, name)
	})
	i, ok = slices.BinarySearchFunc(c.pages[page], name, func(q *Queue, name string) int { return cmp.Compare(q.Name, name) })
	return page, i, ok
}

func (c *Catalog) apply(command Command, partitions int) error {
	q := command.Queue
	old, exists := c.Get(q.Name)
	switch {
	case command.Kind == CreateQueue && exists:
		return fmt.Errorf("%w: %s", ErrQueueExists, q.Name)
	case command.Kind != CreateQueue && (!exists || old.ID != q.ID):
		return fmt.Errorf("queue %q %w", q.Name, ErrNotFound)
	case command.Kind == UpdateQueue && old.Revision != q.Revision:
		return fmt.Errorf("queue %q has %w", q.Name, ErrConflict)
	case command.IfCatalog != 0 && command.IfCatalog != c.revision:
		return fmt.Errorf("the set of queues has %w", ErrConflict)
	case command.Kind == DeleteQueue:
		c.revision++
		c.splice(q.Name, nil)
		return nil
	case !exists && c.length >= MaxQueues:
		return refuse("a cluster has at most %d queues", MaxQueues)
	case c.bytes-old.size()+q.size() > MaxCatalogBytes:
		return refuse("all queues' settings together may take at most %d MiB", MaxCatalogBytes>>20)
	}
	if err := q.Validate(); err != nil {
		return err
	}
	c.revision++
	q.Revision, q.ID, q.Partition = c.revision, old.ID, old.Partition
	if !exists {
		q.ID, q.Partition = QueueID(c.revision), c.emptiest(partitions)
	}
	c.splice(q.Name, &q)
	return nil
}

// Validate reports why the ledger cannot hold q.
func (q *Queue) Validate() error {
	switch {
	case q.Name == "" || len(q.Name) > MaxQueueName || !utf8.ValidString(q.Name):
		return refuse("a queue's name must be 1 to %d bytes of UTF-8", MaxQueueName)
	case len(q.Settings) > MaxSettings:
		return refuse("the settings of queue %q take %d bytes; the limit is %d", q.Name, len(q.Settings), MaxSettings)
	}
	return nil
}

func (c *Catalog) emptiest(partitions int) cluster.PartitionID {
	if i := slices.Index(c.counts, 0); i < 0 && len(c.counts) < partitions {
		return cluster.PartitionID(len(c.counts))
	}
	return cluster.PartitionID(slices.Index(c.counts, slices.Min(c.counts)))
}

// splice makes q the queue called name, or with nil removes that queue.
func (c *Catalog) splice(name string, q *Queue) {
	page, i, exists := c.find(name)
	c.pages, c.counts = slices.Clone(c.pages), slices.Clone(c.counts)
	if len(c.pages) == 0 {
		c.pages = append(c.pages, nil)
	}
	queues := slices.Clone(c.pages[page])
	if exists {
		c.count(queues[i], -1)
		queues = slices.Delete(queues, i, i+1)
	}
	if q != nil {
		c.count(q, 1)
		queues = slices.Insert(queues, i, q)
	}
	switch {
	case len(queues) == 0:
		c.pages = slices.Delete(c.pages, page, page+1)
	case len(queues) > pageSize:
		c.pages = slices.Replace(c.pages, page, page+1, queues[:pageSize/2], queues[pageSize/2:])
	default:
		c.pages[page] = queues
	}
}

func (c *Catalog) count(q *Queue, delta int) {
	for len(c.counts) <= int(q.Partition) {
		c.counts = append(c.counts, 0)
	}
	c.counts[q.Partition] += delta
	c.length += delta
	c.bytes += delta * q.size()
}

// Changes yields, in order of name, each queue that differs from what since held,
// and whether it exists now. It skips the pages that the two catalogs share.
func (c *Catalog) Changes(since *Catalog) iter.Seq2[Queue, bool] {
	return func(yield func(Queue, bool) bool) {
		before, after := cursor{pages: since.pages}, cursor{pages: c.pages}
		for {
			old, now := before.peek(), after.peek()
			more := true
			switch {
			case old == nil && now == nil:
				return
			case old == now && &before.page[0] == &after.page[0] && len(before.page) == len(after.page):
				before.page, after.page = nil, nil
			case now == nil || old != nil && old.Name < now.Name:
				more, before.page = yield(*old, false), before.page[1:]
			case old == nil || now.Name < old.Name:
				more, after.page = yield(*now, true), after.page[1:]
			default:
				more = old.Revision == now.Revision || yield(*now, true)
				before.page, after.page = before.page[1:], after.page[1:]
			}
			if !more {
				return
			}
		}
	}
}

// cursor is the rest of a catalog: what is left of one page, and the pages after it.
type cursor struct {
	page  []*Queue
	pages [][]*Queue
}

func (c *cursor) peek() *Queue {
	if len(c.page) == 0 {
		if len(c.pages) == 0 {
			return nil
		}
		c.page, c.pages = c.pages[0], c.pages[1:]
	}
	return c.page[0]
}
