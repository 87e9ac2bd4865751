package queue

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// Footprint is where a State's messages lay at one moment. It is safe to use while the State
// goes on changing.
type Footprint []queueFootprint

type queueFootprint struct {
	chunks table[chunk]
	// stored is how much of the log a message takes on average.
	stored int64
}

// extentShare is how many of a page's messages count toward the extent that has a frame.
type extentShare struct {
	frame    cluster.Index
	messages int64
}

// Footprint returns the state's present Footprint.
func (s *State) Footprint() (f Footprint) {
	for _, q := range s.queues {
		if b := &q.backlog; b.messages > 0 {
			f = append(f, queueFootprint{b.chunks.snapshot(), b.stored / b.messages})
		}
	}
	return f
}

// Occupancy estimates how much of each extent the kept messages need. It looks at
// no single message: a chunk counts wholly toward the extent of its oldest.
func (f Footprint) Occupancy(extents []storagemgr.Extent) []int64 {
	occupied := make([]int64, len(extents))
	for i := range f {
		for _, p := range f[i].chunks.pages {
			for _, share := range sharesOf(p, extents) {
				if place := extentOf(extents, share.frame); place < len(extents) {
					occupied[place] += f[i].stored * share.messages
				}
			}
		}
	}
	return occupied
}

func extentOf(extents []storagemgr.Extent, frame cluster.Index) int {
	place, _ := slices.BinarySearchFunc(extents, frame, func(e storagemgr.Extent, frame cluster.Index) int { return cmp.Compare(e.Last, frame) })
	return place
}

// sharesOf unpacks a page only until the extents cover it, since neither changes after that.
func sharesOf(p *page[chunk], extents []storagemgr.Extent) (shares []extentShare) {
	if p.packed != nil && p.packed.shares.Load() != nil {
		return *p.packed.shares.Load()
	}
	chunks, last, covered := p.all(), -1, true
	for i := range chunks {
		if place := extentOf(extents, chunks[i].oldest); place != last {
			shares, last, covered = append(shares, extentShare{frame: chunks[i].oldest}), place, covered && place < len(extents)
		}
		shares[len(shares)-1].messages += int64(chunks[i].live.count())
	}
	if p.packed != nil && covered {
		p.packed.shares.Store(&shares)
	}
	return shares
}
