package compact

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// planner decides when old messages are worth carrying forward. It does no I/O.
//
// With room on the disk, a front of the log is emptied when that frees two extents
// more than it writes. So no more is ever carried than is freed, and the log stays
// within about twice its live data. On a full disk any real gain will do.
//
// While a partition retains messages, such a front is emptied only at a pace, unless less
// than a quarter of it is live. The log then stays within about four times its live data.
type planner struct {
	// diskFull is set from a refusal for want of room until nothing more can be freed.
	diskFull bool
	// front is the first extent that was still needed at the last look.
	front cluster.Index
	// lastUnprofitable is what the log was like when a carry last turned out not to pay.
	lastUnprofitable logShape

	// On a full disk the log is gone through once, up to sweepEnd, for each turnover.
	// Large messages leave much of each extent unused, so without that they would always
	// seem worth carrying again.
	swept    queue.Turnover
	sweepEnd cluster.Index

	pace pace
}

// logShape is all that a plan depends on.
type logShape struct {
	front, last cluster.Index
	turnover    queue.Turnover
	diskFull    bool
}

// inspector is a Partition's Inspect.
type inspector func(look func(*queue.State)) error

// occupancy is worked out after the lock has been released.
func (inspect inspector) occupancy(extents []storagemgr.Extent) []int64 {
	var footprint queue.Footprint
	_ = inspect(func(state *queue.State) { footprint = state.Footprint() }) // a former primary cannot act on its plan
	return footprint.Occupancy(extents)
}

// plan returns those of the log's finished extents that are to be emptied now.
func (p *planner) plan(inspect inspector, extents []storagemgr.Extent) (chosen []storagemgr.Extent) {
	var oldest cluster.Index
	var needed, retains bool
	var turnover queue.Turnover
	_ = inspect(func(state *queue.State) { // a former primary needs nothing
		oldest, needed = state.OldestNeeded()
		turnover, retains = state.Turnover(), state.Retains()
	})
	p.pace.earn(extents)
	first := slices.IndexFunc(extents, func(e storagemgr.Extent) bool { return e.Last >= oldest })
	if !needed || first < 0 {
		p.diskFull = false
		return nil
	}
	pinned, was := extents[first:], p.front
	p.front = pinned[0].Last
	if p.front != was {
		// Consumers are still freeing the oldest extent, so copying from it would be wasted.
		return nil
	}
	now := logShape{front: p.front, last: pinned[len(pinned)-1].Last, turnover: turnover, diskFull: p.diskFull}
	switch {
	case now == p.lastUnprofitable:
	case p.diskFull:
		if now.turnover != p.swept || p.sweepEnd == 0 {
			p.swept, p.sweepEnd = now.turnover, now.last
		}
		pinned = slices.DeleteFunc(slices.Clone(pinned), func(e storagemgr.Extent) bool { return e.Last > p.sweepEnd })
		chosen = bestFront(pinned, inspect.occupancy(pinned), 9, 1)
	default:
		chosen = p.planWithRoom(pinned, inspect.occupancy(pinned), retains)
	}
	if len(chosen) == 0 {
		p.lastUnprofitable, p.diskFull = now, false
	}
	return chosen
}

func (p *planner) planWithRoom(pinned []storagemgr.Extent, occupied []int64, retains bool) []storagemgr.Extent {
	enough := 2 * slices.MinFunc(pinned, func(a, b storagemgr.Extent) int { return cmp.Compare(a.Bytes, b.Bytes) }).Bytes
	profitable := bestFront(pinned, occupied, 16, enough)
	if !retains {
		return profitable
	}
	paced, mostlyDead := p.pace.allows(profitable, occupied), bestFront(pinned, occupied, 32, enough)
	return pinned[:max(len(paced), len(mostlyDead))]
}

// bestFront returns the front of the log whose emptying gains most, if that is enough.
// The gain is its size, less the given number of eighths of its live data.
func bestFront(extents []storagemgr.Extent, occupied []int64, eighths, enough int64) (front []storagemgr.Extent) {
	var gain int64
	for i, extent := range extents {
		gain += extent.Bytes - occupied[i]*eighths/8
		if gain >= enough {
			front, enough = extents[:i+1], gain
		}
	}
	return front
}
