package filestore

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// errEmptied refuses what needs a state, from a store that has none.
var errEmptied = errors.New("the store was emptied to make room for a snapshot, and has yet to install one")

// Empty makes room for a snapshot. It durably replaces the checkpoint with a record that
// the store was emptied, and then deletes the segments that end before the oldest frame
// that the snapshot needs. Committed state has no use for those, so the store stays intact
// and its log ends where it did. It has no state until it installs that snapshot or a
// later one.
//
// Nothing else may be using the store. A build from before feature level 2 cannot open it
// afterwards.
func (h *Healer) Empty(snapshot Manifest) error {
	if !h.open() {
		return errClosed
	}
	s, p := h.store, snapshot.History.Last
	l, state := s.current.Load(), s.State()
	if !state.admitsSnapshot(p) || p.Lease > h.lease {
		return fmt.Errorf("%w: cannot give up a checkpoint at %v for a snapshot at %v in lease %d", ErrOutOfOrder, state.Checkpoint, p, h.lease)
	}
	last := state.History.Last.Index
	needed := max(min(snapshot.Needed, last+1), state.Needed)
	record := checkpointHeader{history: state.History.through(max(needed-1, state.Checkpoint.Index)), needed: needed, emptied: p}
	return s.write(func() error {
		// The last segment always stays, so an empty one takes its place.
		if needed > last && l.tail().first <= last {
			if err := l.roll(); err != nil {
				return err
			}
		}
		return inOrder(func() error { return l.writeCheckpoint(record, nil) }, l.removeUnneeded)
	})
}

// removeUnneeded deletes every segment that the checkpoint does not need, held or not. It
// keeps the whole history, by which the log is still compared with others.
func (l *log) removeUnneeded() error {
	l.mu.Lock()
	gone := l.detach(max(0, l.segmentAt(l.checkpoint.needed)))
	l.mu.Unlock()
	return l.removeSegments(gone)
}

// detach takes the oldest segments out of the log, and returns them. The caller holds l.mu.
func (l *log) detach(count int) []*segment {
	gone := slices.Clone(l.segments[:count])
	for _, s := range gone {
		s.retire()
	}
	l.segments = slices.Delete(l.segments, 0, count)
	l.holes = l.holes.replace(Span{1, l.segments[0].first - 1}, nil)
	return gone
}

// admitsSnapshot reports whether a snapshot at p is new enough to be installed.
func (s State) admitsSnapshot(p cluster.Position) bool {
	if s.Emptied.Index != 0 {
		return p.Index >= s.Emptied.Index
	}
	return p.Index > s.Checkpoint.Index
}

// openWithState opens a store that no snapshot will come for. If it was emptied, it is
// opened as one whose checkpoint is missing.
func openWithState(o Options) (*Store, error) {
	s, _, err := Open(o)
	if err != nil || s.State().Emptied.Index == 0 {
		return s, err
	}
	dir := s.current.Load().dir
	err = inOrder(
		s.Close,
		func() error { return o.FS.RemoveAll(filepath.Join(dir, checkpointName)) },
		func() error { return o.FS.SyncDir(dir) },
	)
	if err != nil {
		return nil, err
	}
	s, _, err = Open(o)
	return s, err
}
