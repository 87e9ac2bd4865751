package filestore

import (
	"errors"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
)

// identityAndMark is an index that no frame has. From Scrub to Examine, it stands for
// the identity and the mark.
const identityAndMark = maxIndex + 1

// Scrubbed is what one step of scrubbing found.
type Scrubbed struct {
	// Next is where the following step starts. It is zero after the last.
	Next  cluster.Index
	Bytes int64
	// Damaged is an index to pass to Examine, or zero.
	Damaged cluster.Index
	// CheckpointDamaged asks for a new checkpoint while the state is in memory.
	CheckpointDamaged bool
}

// Scrub checks one part of the store, so that damage is found while other copies
// are still good. A pass starts at zero, with the small files, and then takes a
// segment at a time.
func (s *Store) Scrub(from cluster.Index) (Scrubbed, error) {
	l, state := s.current.Load(), s.State()
	if from == 0 {
		return s.scrubSmallFiles(state)
	}

	l.mu.Lock()
	i := max(0, l.segmentAt(from))
	seg, last := l.segments[i], l.lastIn(i)
	var result Scrubbed
	if i+1 < len(l.segments) {
		result.Next = last + 1
	}
	l.mu.Unlock()
	found, _, err := l.scanPath(seg, last)
	result.Bytes = found.end
	for _, known := range state.Holes {
		found.holes = found.holes.replace(known, nil)
	}
	result.Damaged, _ = found.holes.After(state.First - 1)
	return result, err
}

// scrubSmallFiles checks all but the segments. Only a restart would otherwise read
// the identity and the mark, and find the store lost.
func (s *Store) scrubSmallFiles(state State) (Scrubbed, error) {
	l, result := s.current.Load(), Scrubbed{Next: state.Needed, Bytes: state.CheckpointSize}
	_, err := verifyCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
	_, result.CheckpointDamaged = errors.AsType[*Damage](err)
	if err != nil && !result.CheckpointDamaged {
		return result, err
	}
	_, err = ReadIdentity(l.fs, s.options.Dir)
	if unreadable(err) {
		result.Damaged = identityAndMark
	} else if err != nil {
		return result, err
	}
	mark, err := readMark(l.fs, filepath.Join(l.dir, markName))
	if len(mark.damage) > 0 {
		result.Damaged = identityAndMark
	}
	return result, err
}

func (s *Store) rewriteIdentityAndMark() error {
	if err := s.setIdentity(s.State().Identity); err != nil {
		return err
	}
	l := s.current.Load()
	return s.write(func() error {
		return inOrder(func() error { return l.openMark(l.mark.serial) }, func() error { return l.fs.SyncDir(l.dir) })
	})
}
