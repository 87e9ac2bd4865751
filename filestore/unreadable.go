package filestore

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/sealed"
)

// diskCheckName is the file that a check of the disk writes. Every opening writes the identity
// through the same name, and so removes what a crash has left of it.
const diskCheckName = identityName + ".tmp"

// withBadSectors returns the disk as the store uses it: an unreadable sector is damage.
func (s *Store) withBadSectors(disk vfs.FS) vfs.FS {
	return badsector.FS{FS: disk, CheckDisk: func() error {
		s.checkMu.Lock()
		defer s.checkMu.Unlock()
		// At other times a failed read only makes a hole, which the next good one undoes.
		if s.current.Load() != nil && !s.erasing {
			return nil
		}
		return badsector.CheckWrite(disk, filepath.Join(s.options.Dir, diskCheckName))
	}}
}

// writeErasing is write for a change that, like opening, erases what it cannot read. It must not
// do so because the whole disk was out of service for a moment. The change may not write the identity.
func (s *Store) writeErasing(change func() error) error {
	set := func(erasing bool) {
		s.checkMu.Lock()
		defer s.checkMu.Unlock()
		s.erasing = erasing
	}
	set(true)
	defer set(false)
	return s.write(change)
}

// findAgain looks for a frame that could not be found when its segment was loaded.
func (l *log) findAgain(index cluster.Index) error {
	s, _, err := l.pin(index + 1)
	if err != nil {
		return err
	}
	defer l.unpin(s)
	l.mu.Lock()
	unknown := index >= s.first && s.placeOf(index).size == 0
	l.mu.Unlock()
	if !unknown {
		return nil
	}
	return l.examine(index)
}

// makeWritable gives a pinned segment a new file if there is an unreadable sector near length
// bytes from offset on, and reports whether it did. Only the writer may call it.
func (l *log) makeWritable(s *segment, offset, length int64) (replaced bool, err error) {
	unreadable, err := badsector.Near(s.file, offset, length)
	if err != nil || !unreadable {
		return false, err
	}
	path, isTail, keep := l.pathOf(s), s == l.tail(), int64(math.MaxInt64)
	if isTail {
		keep = l.end
	}
	if err := badsector.Replace(l.fs, path, keep); err != nil {
		return false, l.unlessReclaimed(s, err)
	}
	f, err := l.fs.Open(path)
	if err != nil {
		return false, l.unlessReclaimed(s, err)
	}
	l.mu.Lock()
	s.file, s.replaced, s.zeroedThrough = f, append(s.replaced, s.file), 0
	l.mu.Unlock()

	if _, err := readSegmentBlock(f); errors.Is(err, sealed.ErrDamaged) {
		if err := s.writeBlock(f, predecessor{}); err != nil {
			return false, err
		}
	}
	if isTail {
		if err := preallocate(f, s.size); err != nil {
			return false, err
		}
	}
	// A disk on which new files fail too must fail the replica, or it would be repaired for ever.
	f.Uncache()
	unreadable, err = badsector.Near(f, offset, length)
	if unreadable {
		err = fmt.Errorf("%s was written afresh, and is still %w", path, badsector.ErrUnreadable)
	}
	return true, l.unlessReclaimed(s, err)
}

// unlessReclaimed returns err, or ErrReclaimed if the segment was reclaimed while it was being
// replaced. The copy may then have taken its name, and is removed.
func (l *log) unlessReclaimed(s *segment, err error) error {
	l.mu.Lock()
	removed := s.removed
	l.mu.Unlock()
	if !removed {
		return err
	}
	if err := l.removeSegments([]*segment{s}); err != nil {
		return err
	}
	return ErrReclaimed
}

// makeEndWritable is makeWritable for the place in the last segment at which the log goes on.
func (l *log) makeEndWritable(s *segment) error {
	_, err := l.makeWritable(s, l.end-1, 1)
	return err
}

// makeMarkWritable replaces a mark that has an unreadable sector. It also removes what a crash
// left of any earlier replacement.
func (l *log) makeMarkWritable() error {
	if err := l.fs.RemoveAll(filepath.Join(l.dir, badsector.CopyName)); err != nil {
		return err
	}
	return badsector.ReplaceIfUnreadable(l.fs, filepath.Join(l.dir, markName), markSize)
}
