package compact

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// writtenPerCarried is how many bytes of other records allow one byte to be carried.
	writtenPerCarried = 3
	// maxSaved bounds the allowance that is saved up, and any debt, in extents.
	maxSaved = 16
)

// pace limits carrying to a fixed share of what else is written. Retained messages never
// go, so the front of the log keeps coming round to them. Carrying them whenever it pays would
// nearly double the writes, and in bursts as large as all that is retained.
type pace struct {
	// allowance is how many bytes may be carried now. It is negative after more were.
	allowance int64
	// counted is the last extent that has added to it.
	counted cluster.Index
}

// earn adds the share of the extents that have been finished since the last call.
func (p *pace) earn(finished []storagemgr.Extent) {
	newest := finished[len(finished)-1]
	p.allowance = min(max(p.allowance, -maxSaved*newest.Bytes), maxSaved*newest.Bytes)
	for i := len(finished) - 1; p.counted != 0 && i >= 0 && finished[i].Last > p.counted; i-- {
		p.allowance += finished[i].Bytes / writtenPerCarried
	}
	p.counted = newest.Last
}

// spend takes off what was carried, and the share that those bytes will themselves seem to earn.
func (p *pace) spend(carried int64) { p.allowance -= carried + carried/writtenPerCarried }

// allows returns the first of some extents, as far as the allowance goes. The last may exceed it.
func (p *pace) allows(front []storagemgr.Extent, occupied []int64) []storagemgr.Extent {
	left, count := *p, 0
	for ; count < len(front) && left.allowance > 0; count++ {
		left.spend(occupied[count])
	}
	return front[:count]
}
