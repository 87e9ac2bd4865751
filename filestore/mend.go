package filestore

import (
	"errors"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// mend makes the folder durably say what the survey found in it.
func (v *survey) mend() error {
	l := v.log
	if v.noCheckpoint {
		if err := l.writeCheckpoint(l.checkpoint, nil); err != nil {
			return err
		}
	}
	return inOrder(
		// The checkpoint must be durable before what it does not need is removed.
		func() error { return l.fs.SyncDir(l.dir) },
		func() error { return l.removeSegments(v.unneeded) },
		func() error { return l.fs.RemoveAll(filepath.Join(l.dir, newCheckpointName)) },
		func() error { return l.rewriteAfter(v.synced) },
		func() error { return l.openMark(v.mark.serial) },
		l.erase,
		v.rewriteBlocks,
		func() error { return l.fs.SyncDir(l.dir) },
	)
}

func (v *survey) rewriteBlocks() error {
	l := v.log
	for _, s := range v.badBlocks {
		if s.removed {
			continue
		}
		f, err := l.fs.Open(l.pathOf(s))
		if err != nil {
			return err
		}
		err = inOrder(func() error { return s.writeBlock(f, predecessor{}) }, f.Sync)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// rewriteAfter writes the frames after index over themselves, and syncs them.
// That they can be read proves nothing: after a failed sync the cache may hold
// pages that it will never write.
func (l *log) rewriteAfter(index cluster.Index) error {
	for index < l.written.Last.Index {
		s, last, err := l.pin(index + 1)
		if err != nil {
			return err
		}
		err = rewrite(s.file, s.endThrough(index), s.endThrough(last))
		l.unpin(s)
		if err != nil {
			return err
		}
		index = last
	}
	return nil
}

func rewrite(f vfs.File, offset, end int64) error {
	buffer := make([]byte, min(end-offset, scanWindow))
	for offset < end {
		b := buffer[:min(end-offset, scanWindow)]
		if err := readFull(f, b, offset); err != nil {
			return err
		}
		if _, err := f.WriteAt(b, offset); err != nil {
			return err
		}
		offset += int64(len(b))
	}
	return f.Sync()
}
