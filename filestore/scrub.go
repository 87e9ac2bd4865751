package filestore

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
)

// identityAndMark is an index that no frame has. From Scrub to Examine, it stands for
// the identity and the mark.
const identityAndMark = maxIndex + 1

// scrubPlaceName is a file in the log's folder that says how far a pass has got.
const scrubPlaceName = "scrub"

var scrubPlaceBlock = blockKind("HFSCRUB\n")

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
// are still good. It reads the disk, and not the system's cache. A pass starts at zero,
// with the small files, and then takes a segment at a time. If the last pass was cut
// short, even by a restart, it goes on from there.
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
	// To drop the cached copy of a segment that is being appended to slows those appends. It is
	// read from the disk once it is full, or has not grown for a whole pass.
	growing := result.Next == 0 && last != l.scrubbedLast
	if result.Next == 0 {
		l.scrubbedLast = last
	}
	l.mu.Unlock()
	// This comes first, so that a segment which fails the replica does not hide those after it.
	if err := l.saveScrubPlace(result.Next); err != nil {
		return result, err
	}
	found, _, err := l.scanPath(seg, last, growing)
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
	l := s.current.Load()
	place, err := l.scrubPlace()
	if err == nil {
		err = l.uncacheFiles(filepath.Join(l.dir, checkpointName), filepath.Join(s.options.Dir, identityName), filepath.Join(l.dir, markName))
	}
	if err != nil {
		return Scrubbed{}, err
	}
	result := Scrubbed{Next: max(state.Needed, place), Bytes: state.CheckpointSize}
	_, err = verifyCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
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

// uncacheFiles skips a missing file.
func (l *log) uncacheFiles(paths ...string) error {
	for _, path := range paths {
		switch f, err := l.fs.OpenReadOnly(path); {
		case err == nil:
			f.Uncache()
			closeQuietly(f)
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return nil
}

// scrubPlace returns the frame at which the current pass goes on, or zero.
func (l *log) scrubPlace() (cluster.Index, error) {
	var words []uint64
	f, size, err := openSized(l.fs, filepath.Join(l.dir, scrubPlaceName))
	if err == nil {
		defer closeQuietly(f)
		words, err = readBlock(f, 0, size, scrubPlaceBlock, 1)
	}
	switch {
	case unreadable(err):
		return 0, nil
	case err != nil:
		return 0, err
	}
	return cluster.Index(min(words[0], maxIndex)), nil
}

// saveScrubPlace does not sync, and does without on a full disk. A pass then only starts over.
func (l *log) saveScrubPlace(next cluster.Index) error {
	path := filepath.Join(l.dir, scrubPlaceName)
	if next == 0 {
		return l.fs.RemoveAll(path)
	}
	f, err := l.fs.Create(path)
	if err == nil {
		defer closeQuietly(f)
		_, err = f.WriteAt(encodeBlock(scrubPlaceBlock, uint64(next)), 0)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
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
