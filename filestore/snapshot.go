package filestore

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
)

// Manifest describes a snapshot: a checkpoint file, and the frames that it needs.
type Manifest struct {
	// History ends at the last frame that the checkpoint includes.
	History History
	// Needed is the oldest frame that the checkpoint refers to.
	Needed cluster.Index
	// Size is the length of the checkpoint file.
	Size int64
	// FrameBytes is about how much disk space the frames take.
	FrameBytes int64
}

// Snapshot keeps a checkpoint and its frames readable while a peer copies them.
// It makes no files, so a crash leaves nothing to clean up.
type Snapshot struct {
	Manifest Manifest
	file     vfs.File
	release  func()
}

// Snapshot pins the current checkpoint until Release.
func (s *Store) Snapshot() (*Snapshot, error) {
	l := s.current.Load()
	f, header, err := openCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
	if err != nil {
		return nil, err
	}
	if header.emptied.Index != 0 {
		closeQuietly(f)
		return nil, errEmptied
	}
	frameBytes, err := l.bytesOf(Span{header.needed, header.history.Last.Index})
	if err != nil {
		closeQuietly(f)
		return nil, err
	}
	manifest := Manifest{History: header.history, Needed: header.needed, Size: header.size, FrameBytes: frameBytes}
	return &Snapshot{Manifest: manifest, file: f, release: s.Hold()}, nil
}

// bytesOf returns the disk space that a span of frames takes. It loads only the segments at
// the span's ends, and counts any other that is not loaded as full.
func (l *log) bytesOf(span Span) (int64, error) {
	if span.First > span.Last {
		return 0, nil
	}
	for _, index := range [...]cluster.Index{span.First, span.Last} {
		s, _, err := l.pin(index)
		if err != nil {
			return 0, err
		}
		defer l.unpin(s)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := l.segments[l.segmentAt(span.First) : l.segmentAt(span.Last)+1]
	bytes := framesOffset - segments[0].endThrough(span.First-1)
	for _, s := range segments {
		if s.loaded {
			bytes += s.endThrough(span.Last)
		} else {
			bytes += s.size
		}
	}
	return bytes, nil
}

// Chunk returns up to size bytes of the checkpoint file, from offset. What the disk cannot
// read, or the file has lost, is sent as bad bytes. The receiver then asks again, and Snapshot
// reports the damage.
func (s *Snapshot) Chunk(offset int64, size int) ([]byte, error) {
	if offset < 0 || offset >= s.Manifest.Size {
		return nil, nil
	}
	b := make([]byte, min(int64(size), s.Manifest.Size-offset))
	_, err := badsector.ReadAround(s.file, b, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return b, err
}

// Release lets the snapshot's files go.
func (s *Snapshot) Release() {
	s.release()
	closeQuietly(s.file)
}

// Staging is a snapshot being received: first the checkpoint file, then, unless
// the store already has them, the frames that it needs.
type Staging struct {
	log  *log
	file vfs.File
	size int64
	// failure is kept, because a sync that is tried again can succeed without writing.
	failure error
}

// Stage starts to receive a snapshot. Any earlier Staging must have been
// installed or discarded.
func (s *Store) Stage() (*Staging, error) {
	if s.current.Load().isClosed() {
		return nil, errClosed
	}
	return s.stage()
}

func (s *Store) stage() (*Staging, error) {
	o := s.options
	dir := filepath.Join(o.Dir, stagingName)
	err := inOrder(
		func() error { return o.FS.RemoveAll(dir) },
		func() error { return o.FS.Mkdir(dir) },
		func() error { return o.FS.SyncDir(o.Dir) },
	)
	return &Staging{log: newLog(o, dir)}, err
}

func (st *Staging) checkpointPath() string { return filepath.Join(st.log.dir, checkpointName) }

// AppendCheckpoint adds the next bytes of the checkpoint file.
func (st *Staging) AppendCheckpoint(chunk []byte) error {
	if st.verified() {
		return fmt.Errorf("%w: the snapshot's checkpoint is already complete", ErrOutOfOrder)
	}
	return st.write(func() (err error) {
		if st.file == nil {
			st.file, err = st.log.fs.Create(st.checkpointPath())
			if err != nil {
				return err
			}
		}
		_, err = st.file.WriteAt(chunk, st.size)
		st.size += int64(len(chunk))
		return err
	})
}

func (st *Staging) write(change func() error) error {
	if st.failure == nil {
		st.failure = change()
	}
	return st.failure
}

func (st *Staging) verified() bool { return st.log.checkpoint.needed != 0 }

// last returns where the frames staged so far end.
func (st *Staging) last() cluster.Position { return st.log.history().Last }

// VerifyCheckpoint syncs the checkpoint file and checks it against the manifest.
// If it is not the one promised, the error is a *Damage.
func (st *Staging) VerifyCheckpoint(want Manifest) error {
	if st.file == nil {
		return &Damage{Path: st.checkpointPath(), What: "the checkpoint is missing"}
	}
	if err := st.write(st.file.Sync); err != nil {
		return err
	}
	header, err := verifyCheckpoint(st.log.fs, st.checkpointPath())
	if err != nil {
		return err
	}
	if header.history.Last != want.History.Last || header.needed != want.Needed || header.emptied.Index != 0 {
		return &Damage{Path: st.checkpointPath(), What: "the checkpoint is not the one that was offered"}
	}
	st.log.checkpoint, st.log.written = header, header.history.through(header.needed-1)
	return nil
}

// startLog makes an empty log that ends just before what the checkpoint needs.
func (st *Staging) startLog() error {
	l := st.log
	if len(l.segments) > 0 {
		return nil
	}
	return inOrder(l.roll, func() error { return l.openMark(0) })
}

// AppendFrames adds the next of the frames that the checkpoint needs.
func (st *Staging) AppendFrames(frames []Frame) error {
	if !st.verified() {
		return fmt.Errorf("%w: the snapshot's checkpoint is not verified", ErrOutOfOrder)
	}
	if err := st.log.follows(frames); err != nil {
		return err
	}
	return st.write(func() error { return inOrder(st.startLog, func() error { return st.log.append(frames) }) })
}

// close releases the staged files, and leaves them for the next Open to remove.
func (st *Staging) close() {
	if st.file != nil {
		closeQuietly(st.file)
		st.file = nil
	}
	st.failure = errClosed
	st.log.close()
}

// Discard removes what was received.
func (st *Staging) Discard() error {
	st.close()
	return st.log.fs.RemoveAll(st.log.dir)
}

// Install makes a staged snapshot the store's state, by one rename, and closes
// the staging. Nothing else may be using the store.
//
// A log that holds the snapshot's position takes only the checkpoint, and so keeps
// every frame after it. Any other log has no committed frame that the snapshot
// lacks, and is replaced whole.
func (h *Healer) Install(st *Staging) error {
	defer st.close()
	if !h.open() {
		return errClosed
	}
	s, p := h.store, st.log.checkpoint.history.Last
	state := s.State()
	switch {
	case st.failure != nil:
		return st.failure
	case !state.admitsSnapshot(p) || p.Lease > h.lease:
		return fmt.Errorf("%w: cannot install a snapshot at %v over a checkpoint at %v in lease %d",
			ErrOutOfOrder, p, state.Checkpoint, h.lease)
	case !state.History.Holds(p) && st.last() != p:
		return fmt.Errorf("%w: the snapshot's frames end at %v, not %v", ErrOutOfOrder, st.last(), p)
	}
	return s.writeErasing(func() error {
		old := s.current.Load()
		var err error
		if state.History.Holds(p) {
			err = inOrder(
				old.mark.sync,
				func() error { return old.fs.SyncDir(st.log.dir) },
				func() error { return old.fs.Rename(st.checkpointPath(), filepath.Join(old.dir, checkpointName)) },
				func() error { return old.fs.SyncDir(old.dir) },
			)
		} else {
			err = inOrder(st.startLog, func() error { return s.swap(st) })
		}
		if err != nil {
			return err
		}
		old.close()
		if err := s.reopen(old.dir); err != nil {
			return err
		}
		// A damaged checkpoint is rebuilt from the log, which only a new state machine can follow.
		if got := s.State().Checkpoint; got != p {
			return fmt.Errorf("the checkpoint is damaged after installing a snapshot: it is at %v, not %v", got, p)
		}
		return nil
	})
}

// swap renames a complete staged log to the next generation.
func (s *Store) swap(st *Staging) error {
	l := st.log
	s.generation++
	return inOrder(
		l.mark.sync,
		func() error { return l.fs.SyncDir(l.dir) },
		func() error { return l.fs.Rename(l.dir, s.logDir(s.generation)) },
		func() error { return l.fs.SyncDir(s.options.Dir) },
	)
}

// reopen loads the newest generation after an install, and removes what it replaced.
func (s *Store) reopen(previous string) error {
	in, err := s.inspect(nil)
	if err != nil {
		return err
	}
	if in.lost != "" {
		return errors.New("the log is damaged after installing a snapshot: " + in.lost)
	}
	if err := s.adopt(in); err != nil {
		return err
	}
	if previous != in.log.dir {
		return s.clearLeftovers([]int{s.generation - 1})
	}
	return s.clearLeftovers(nil)
}
