package filestore

import (
	"fmt"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
)

// Healer is the handle through which a log is brought into line with the one that
// a new lease has adopted. It cannot be open while a primary is set.
type Healer struct {
	store *Store
	lease cluster.LeaseID
}

// Heal opens the healer for a lease, and from then on refuses all older ones.
func (s *Store) Heal(lease cluster.LeaseID) (*Healer, error) {
	switch {
	case s.primary != "" || s.healer != nil:
		return nil, errInUse
	case lease < s.fence:
		return nil, errStaleLease
	}
	s.fence, s.healer = lease, &Healer{store: s, lease: lease}
	return s.healer, nil
}

// Close ends the healer's use of the store.
func (h *Healer) Close() {
	if h.open() {
		h.store.healer = nil
	}
}

func (h *Healer) open() bool { return h.store.healer == h }

// Cut durably removes every frame after the one at p.
func (h *Healer) Cut(p cluster.Position) error {
	if !h.open() {
		return errClosed
	}
	state := h.store.State()
	if !state.History.Holds(p) || p.Index < state.Checkpoint.Index {
		return fmt.Errorf("%w: cannot cut back to %v a log that ends at %v and is checkpointed at %v",
			ErrOutOfOrder, p, state.History.Last, state.Checkpoint)
	}
	return h.store.writeErasing(func() error { return h.store.current.Load().cut(p.Index) })
}

// Append writes and syncs frames of the healer's lease or of earlier ones.
func (h *Healer) Append(frames []Frame) error {
	if !h.open() {
		return errClosed
	}
	return h.store.append(h.lease, frames)
}

// Finish durably records that the store has healed in the healer's lease, and is
// therefore neither lost nor torn. A store that was only torn may have acknowledged frames
// of that same lease, and needs Store.ClearTorn when it has them back.
func (h *Healer) Finish() error {
	if !h.open() {
		return errClosed
	}
	s := h.store
	state := s.State()
	if state.History.Last.Lease != h.lease {
		return errNotHealed
	}
	state.Identity.Healed, state.Identity.Torn = h.lease, false
	return inOrder(s.SyncMark, h.DiscardDamaged, func() error { return s.setIdentity(state.Identity) })
}

// DiscardDamaged deletes the log that Open set aside because it could not be used,
// if there is one. It is otherwise kept until Finish.
func (h *Healer) DiscardDamaged() error {
	if !h.open() {
		return errClosed
	}
	o := h.store.options
	return h.store.write(func() error {
		return inOrder(
			func() error { return o.FS.RemoveAll(filepath.Join(o.Dir, damagedName)) },
			func() error { return o.FS.SyncDir(o.Dir) },
		)
	})
}
