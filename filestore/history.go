package filestore

import (
	"slices"
	"sort"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/sealed"
)

// History gives the position of every frame of a log, damaged ones too. Two logs
// that hold the same position hold the same frames up to it, so histories are all
// that two replicas need exchange to find where they part.
//
// A History is a value: its methods return a new one and share memory safely.
type History struct {
	// Starts holds each lease's first frame, oldest first. Leases that ended
	// before the frames that are kept are left out.
	Starts []cluster.Position
	Last   cluster.Position
}

// At returns the position of the frame at index, if the history covers it.
func (h History) At(index cluster.Index) (cluster.Position, bool) {
	if index == 0 {
		return cluster.Position{}, true
	}
	n := h.startsThrough(index)
	if n == 0 || index > h.Last.Index {
		return cluster.Position{}, false
	}
	return cluster.Position{Lease: h.Starts[n-1].Lease, Index: index}, true
}

// Holds reports whether the log has the frame at p.
func (h History) Holds(p cluster.Position) bool {
	at, ok := h.At(p.Index)
	return ok && at == p
}

// Common returns the index of the newest frame that both histories hold, or zero.
func (h History) Common(other History) cluster.Index {
	end := h.Last.Index
	for _, start := range slices.Backward(h.Starts) {
		if other.Holds(start) {
			return min(end, other.endOf(start))
		}
		end = start.Index - 1
	}
	return 0
}

// Extend returns the history with one more frame, or with more of its last lease.
func (h History) Extend(p cluster.Position) History {
	if p.Lease != h.Last.Lease {
		h.Starts = append(slices.Clip(h.Starts), p)
	}
	h.Last = p
	return h
}

// Valid reports whether h could be the history of a log.
func (h History) Valid() bool {
	var previous cluster.Position
	for _, start := range h.Starts {
		if start.Lease <= previous.Lease || start.Index <= previous.Index {
			return false
		}
		previous = start
	}
	if len(h.Starts) == 0 {
		return h.Last == cluster.Position{}
	}
	return h.Last.Lease == previous.Lease && h.Last.Index >= previous.Index
}

func (h History) startsThrough(index cluster.Index) int {
	return sort.Search(len(h.Starts), func(i int) bool { return h.Starts[i].Index > index })
}

// endOf returns the last index of the lease that p lies in.
func (h History) endOf(p cluster.Position) cluster.Index {
	if n := h.startsThrough(p.Index); n < len(h.Starts) {
		return h.Starts[n].Index - 1
	}
	return h.Last.Index
}

// through drops what comes after index, which the history covers.
func (h History) through(index cluster.Index) History {
	last, _ := h.At(index)
	return History{Starts: slices.Clip(h.Starts[:h.startsThrough(index)]), Last: last}
}

// since drops the leases that ended before index.
func (h History) since(index cluster.Index) History {
	h.Starts = h.Starts[max(0, h.startsThrough(index)-1):]
	return h
}

func (h History) words() []uint64 {
	words := []uint64{uint64(h.Last.Lease), uint64(h.Last.Index)}
	for _, start := range h.Starts {
		words = append(words, uint64(start.Lease), uint64(start.Index))
	}
	return words
}

func historyFromWords(words []uint64) (History, error) {
	if len(words) < 2 || len(words)%2 != 0 {
		return History{}, sealed.ErrDamaged
	}
	var positions []cluster.Position
	for pair := range slices.Chunk(words, 2) {
		positions = append(positions, cluster.Position{Lease: cluster.LeaseID(pair[0]), Index: cluster.Index(pair[1])})
	}
	h := History{Last: positions[0], Starts: positions[1:]}
	if !h.Valid() || h.Last.Index > maxIndex {
		return History{}, sealed.ErrDamaged
	}
	return h, nil
}

// maxIndex is beyond any real log, and keeps sums of indexes from overflowing.
const maxIndex = 1 << 62
