package filestore

import "github.com/holdfast/holdfast/cluster"

// Span is a run of frames, both ends included.
type Span struct{ First, Last cluster.Index }

// within returns the part of s that lies in bounds. It may end before it starts.
func (s Span) within(bounds Span) Span {
	return Span{max(s.First, bounds.First), min(s.Last, bounds.Last)}
}

// Holes lists a log's damaged frames, in order. Like History, it is a value.
type Holes []Span

// After returns the first damaged frame with an index above the given one.
func (h Holes) After(index cluster.Index) (cluster.Index, bool) {
	for _, span := range h {
		if span.Last > index {
			return max(span.First, index+1), true
		}
	}
	return 0, false
}

// Contains reports whether the frame at index is damaged.
func (h Holes) Contains(index cluster.Index) bool {
	next, ok := h.After(index - 1)
	return ok && next == index
}

// Count returns how many frames are damaged.
func (h Holes) Count() uint64 {
	var count uint64
	for _, span := range h {
		count += uint64(span.Last-span.First) + 1
	}
	return count
}

// plus appends a span that lies after all the others. It may change h's memory.
func (h Holes) plus(span Span) Holes {
	switch {
	case span.First > span.Last:
		return h
	case len(h) > 0 && h[len(h)-1].Last+1 == span.First:
		h[len(h)-1].Last = span.Last
		return h
	}
	return append(h, span)
}

// replace returns h with everything inside within swapped for found.
func (h Holes) replace(within Span, found Holes) Holes {
	var result Holes
	for _, span := range h {
		result = result.plus(Span{span.First, min(span.Last, within.First-1)})
	}
	for _, span := range found {
		result = result.plus(span)
	}
	for _, span := range h {
		result = result.plus(Span{max(span.First, within.Last+1), span.Last})
	}
	return result
}
