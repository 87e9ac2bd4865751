// Package compact frees the front of a partition's log. Only the oldest extent can be
// reclaimed, so a few old messages would keep all of the log after them. The primary
// therefore carries them forward: it appends them again, and only their place changes.
package compact

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// carryStride is how many bytes of messages are on their way forward at once, and
	// carryRecord about how many share a record.
	carryStride = 2 << 20
	carryRecord = 64 << 10
)

// Partition is what a Compactor needs of its partition's primary.
type Partition interface {
	// Extents lists the log's extents, oldest first.
	Extents() []storagemgr.Extent
	// Inspect calls look with the state, under its lock, unless the replica is no longer primary.
	Inspect(look func(*queue.State)) error
	// Find is Inspect for a lookup that may need index records.
	Find(look func(*queue.State) error) error
	// Read calls each with the messages in order, and returns how many calls returned nil.
	Read(messages []queue.Ref, each func(i int, m *queue.Message) error) (int, error)
	// Commit appends records, and waits until they are applied.
	Commit(ctx context.Context, class storagemgr.Class, records ...[]byte) (queue.Result, error)
}

// Compactor carries one partition's old messages forward.
type Compactor struct {
	partition Partition
	planner   planner
	diskFull  atomic.Bool
}

// New returns a Compactor.
func New(partition Partition) *Compactor { return &Compactor{partition: partition} }

// NoteDiskFull says that an append was refused for want of room, so that smaller
// gains are worth having. Any goroutine may call it.
func (c *Compactor) NoteDiskFull() { c.diskFull.Store(true) }

// Compact carries forward whatever is worth it now, and returns how many bytes of
// messages that was. One goroutine calls it, a few times a second.
func (c *Compactor) Compact(ctx context.Context) (carried uint64, err error) {
	for _, extent := range c.plan() {
		size, err := c.empty(ctx, extent)
		carried += size
		if err != nil {
			return carried, err
		}
	}
	return carried, nil
}

// plan returns the extents to be emptied, oldest first.
func (c *Compactor) plan() []storagemgr.Extent {
	extents := c.partition.Extents()
	if len(extents) < 2 {
		return nil
	}
	if c.diskFull.Swap(false) {
		c.planner.diskFull = true
	}
	return c.planner.plan(c.partition.Inspect, extents[:len(extents)-1])
}

// empty carries forward every kept message up to the end of an extent.
func (c *Compactor) empty(ctx context.Context, extent storagemgr.Extent) (carried uint64, err error) {
	// On a full disk the reserve is drawn on for one extent at a time.
	kept := c.partition.Extents()
	mayUseReserve := len(kept) > 0 && kept[0].Last >= extent.Last
	for {
		var pinning []queue.Ref
		err := c.partition.Find(func(state *queue.State) (err error) {
			pinning, err = state.Pinning(extent.Last, carryStride)
			return err
		})
		if err != nil || len(pinning) == 0 {
			return carried, err
		}
		records, size, readErr := c.pack(pinning)
		if err := c.commit(ctx, records, mayUseReserve); err != nil {
			return carried, err
		}
		carried += size
		for _, record := range records {
			c.planner.pace.spend(int64(len(record)))
		}
		if readErr != nil {
			return carried, readErr
		}
	}
}

func (c *Compactor) commit(ctx context.Context, records [][]byte, mayUseReserve bool) error {
	_, err := c.partition.Commit(ctx, storagemgr.Growing, records...)
	full := errors.Is(err, storagemgr.ErrNoRoom)
	if full {
		c.NoteDiskFull()
	}
	if errors.Is(err, storagemgr.ErrBusy) || full && mayUseReserve {
		_, err = c.partition.Commit(ctx, storagemgr.Upkeep, records...)
	}
	return err
}

// pack reads messages into carry records, as far as they can be read.
func (c *Compactor) pack(messages []queue.Ref) (records [][]byte, size uint64, err error) {
	_, err = c.partition.Read(messages, func(i int, m *queue.Message) error {
		ref, last := messages[i], len(records)-1
		if i == 0 || ref.Queue != messages[i-1].Queue || len(records[last])+len(m.Body) > carryRecord {
			records, last = append(records, queue.CarryRecord(ref.Queue)), last+1
		}
		records[last] = queue.AppendCarried(records[last], ref.Seq, m)
		size += uint64(len(m.Headers) + len(m.Body))
		return nil
	})
	return records, size, err
}
