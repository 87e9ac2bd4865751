package queue

import (
	"math/bits"
	"math/rand/v2"
)

// heldKeys has a set of groups for each key. A count may meet millions of keys, and spends
// nearly all of its time here, where a map takes twice as long.
type heldKeys struct {
	// cells is open-addressed, and at most three quarters used.
	cells []heldKey
	used  int
	// most is how many keys there can be. It only keeps the cells from growing further than needed.
	most int64
	// multiplier is random, so that no choice of keys crowds one place.
	multiplier Key
}

type heldKey struct {
	key    Key
	groups groupSet
}

// add adds groups to the set of a key that is not zero, and returns what the set was before.
func (h *heldKeys) add(key Key, groups groupSet) (before groupSet) {
	if 4*h.used >= 3*len(h.cells) {
		h.grow()
	}
	cell := h.cell(key)
	if cell.key == 0 {
		h.used++
	}
	before = cell.groups
	*cell = heldKey{key, before | groups}
	return before
}

// cell returns the one that has key, or the empty one where it belongs.
func (h *heldKeys) cell(key Key) *heldKey {
	// Going by the high bits keeps the cells in order as they grow.
	place, _ := bits.Mul64(uint64(key*h.multiplier), uint64(len(h.cells)))
	for h.cells[place].key != 0 && h.cells[place].key != key {
		place = (place + 1) & uint64(len(h.cells)-1)
	}
	return &h.cells[place]
}

func (h *heldKeys) grow() {
	if h.cells == nil {
		h.multiplier = Key(rand.Uint64() | 1)
	}
	old := h.cells
	h.cells = make([]heldKey, max(min(16*len(old), 1<<bits.Len64(uint64(h.most*4/3))), 2*len(old), 16))
	for _, cell := range old {
		if cell.key != 0 {
			*h.cell(cell.key) = cell
		}
	}
}
