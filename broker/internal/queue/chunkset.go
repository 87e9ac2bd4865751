package queue

import (
	"cmp"
	"math/bits"
	"slices"
)

// chunkSet is a set of chunk numbers. It takes two bits for each where they lie close together,
// and at most 16 bytes. It is shared with snapshots unless its generation is its owner's.
type chunkSet struct {
	words      []chunkWord // by rising number, and none is empty
	generation generation
}

// chunkWord has a bit for each of the 64 numbers from first.
type chunkWord struct {
	first chunkNumber
	bits  uint64
}

// search returns the place of n's word, or else of the first word after it.
func (s *chunkSet) search(n chunkNumber) (int, bool) {
	first := n - n%64
	if last := len(s.words) - 1; last >= 0 && s.words[last].first == first {
		return last, true
	}
	return slices.BinarySearchFunc(s.words, first, func(w chunkWord, first chunkNumber) int { return cmp.Compare(w.first, first) })
}

func (s *chunkSet) has(n chunkNumber) bool {
	i, found := s.search(n)
	return found && s.words[i].bits&(1<<(n%64)) != 0
}

// next returns the first member from n on.
func (s *chunkSet) next(n chunkNumber) (chunkNumber, bool) {
	i, _ := s.search(n)
	for _, w := range s.words[i:] {
		if n > w.first {
			w.bits &= ^uint64(0) << (n - w.first)
		}
		if w.bits != 0 {
			return w.first + chunkNumber(bits.TrailingZeros64(w.bits)), true
		}
	}
	return 0, false
}

// last returns the highest member of a set that is not empty.
func (s *chunkSet) last() chunkNumber {
	w := s.words[len(s.words)-1]
	return w.first + chunkNumber(bits.Len64(w.bits)-1)
}

// with returns a set that has n too: s itself, if that is of the present generation.
func (s *chunkSet) with(n chunkNumber, present generation) *chunkSet {
	if s.has(n) {
		return s
	}
	s = s.own(present)
	i, found := s.search(n)
	if !found {
		s.words = slices.Insert(s.words, i, chunkWord{first: n - n%64})
	}
	s.words[i].bits |= 1 << (n % 64)
	return s
}

// without is with's opposite, for a member.
func (s *chunkSet) without(n chunkNumber, present generation) *chunkSet {
	s = s.own(present)
	i, _ := s.search(n)
	if s.words[i].bits &^= 1 << (n % 64); s.words[i].bits == 0 {
		s.words = deleteAt(s.words, i)
	}
	return s
}

func (s *chunkSet) own(present generation) *chunkSet {
	if s.generation == present {
		return s
	}
	return &chunkSet{slices.Clone(s.words), present}
}
