package filestore

import (
	"errors"
	"path/filepath"
)

// recoverFolder changes the folder, durably, to hold exactly what the inspection found.
func (in *inspection) recoverFolder() error {
	l := in.log
	if in.noCheckpoint {
		if err := l.writeCheckpoint(l.checkpoint, nil); err != nil {
			return err
		}
	}
	return inOrder(
		// The checkpoint must be durable before what it does not need is removed.
		func() error { return l.fs.SyncDir(l.dir) },
		func() error { return l.removeSegments(in.unneeded) },
		func() error { return l.fs.RemoveAll(filepath.Join(l.dir, newCheckpointName)) },
		in.rewriteRepaired,
		in.rewriteUnmarked,
		func() error { return l.openMark(in.mark.serial) },
		l.erase,
		in.rewriteBlocks,
		func() error { return l.fs.SyncDir(l.dir) },
	)
}

func (in *inspection) rewriteBlocks() error {
	l := in.log
	for _, s := range in.badBlocks {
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

// rewriteUnmarked makes durable the frames that were found past the mark.
func (in *inspection) rewriteUnmarked() error {
	l := in.log
	gone, err := l.rewrite(Span{in.synced + 1, l.written.Last.Index})
	if err == nil && len(gone) > 0 {
		return &Damage{Path: l.dir, Frame: gone[0].First, What: "frames that were never synced vanished while the log was opened"}
	}
	return err
}

// rewriteRepaired makes durable what an interrupted repair had written.
func (in *inspection) rewriteRepaired() error {
	l := in.log
	gone, err := l.rewrite(in.mark.repairing.within(Span{l.segments[0].first, l.written.Last.Index}))
	for _, hole := range gone {
		l.holes = l.holes.replace(hole, Holes{hole})
	}
	return err
}

// rewrite writes a span's whole frames over themselves and syncs them, and returns
// the rest. That a frame can be read proves nothing: after a failed sync the cache
// may hold pages that it will never write, and may drop at any moment.
func (l *log) rewrite(span Span) (gone Holes, err error) {
	for span.First <= span.Last {
		s, last, err := l.pin(span.First)
		if err != nil {
			return nil, err
		}
		gone, err = s.rewrite(Span{span.First, min(span.Last, last)}, gone)
		l.unpin(s)
		if err != nil {
			return nil, err
		}
		span.First = last + 1
	}
	return gone, nil
}

// rewrite does that within a pinned segment, and adds to gone. It writes the very
// bytes that it has checked.
func (s *segment) rewrite(span Span, gone Holes) (Holes, error) {
	if s.file == nil {
		return gone.plus(span), nil
	}
	var writeErr error
	_, err := scanSegment(s.file, s, scanBounds{synced: span.Last, last: span.Last}, func(seen scannedFrame) {
		if index := seen.frame.Index(); seen.whole && index >= span.First && writeErr == nil {
			_, writeErr = s.file.WriteAt(seen.frame, seen.offset)
			gone, span.First = gone.plus(Span{span.First, index - 1}), index+1
		}
	})
	if err := errors.Join(err, writeErr); err != nil {
		return nil, err
	}
	return gone.plus(span), s.file.Sync()
}
