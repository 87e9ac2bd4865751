package filestore

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	checkpointName    = "checkpoint"
	newCheckpointName = "checkpoint.new"
	checkpointBuffer  = 64 << 10
)

// checkpointHeader describes a checkpoint file:
//
//	| block: needed, history | the state machine's bytes ... | their checksum 4 |
//
// That of an emptied store has no state, and its block begins with one more position.
type checkpointHeader struct {
	// history ends at the last frame that the state includes.
	history History
	// needed is the oldest frame that the state refers to, or the next to come.
	needed cluster.Index
	// size is the length of the whole file.
	size int64
	// emptied is the position of the snapshot that the state was given up for, or zero.
	emptied cluster.Position
}

func (h checkpointHeader) block() []byte {
	words := append([]uint64{uint64(h.needed)}, h.history.words()...)
	if h.emptied.Index == 0 {
		return encodeBlock(checkpointBlock, words...)
	}
	return encodeVersion(checkpointBlock, emptiedVersion, append([]uint64{uint64(h.emptied.Lease), uint64(h.emptied.Index)}, words...))
}

func parseCheckpointHeader(version sealed.Version, words []uint64) (header checkpointHeader, err error) {
	if version == emptiedVersion {
		header.emptied, words = cluster.Position{Lease: cluster.LeaseID(words[0]), Index: cluster.Index(words[1])}, words[2:]
	}
	header.needed = cluster.Index(words[0])
	header.history, err = historyFromWords(words[1:])
	if _, known := header.history.At(header.needed - 1); err != nil || !known || version == emptiedVersion && header.emptied.Index == 0 {
		return checkpointHeader{}, sealed.ErrDamaged
	}
	return header, nil
}

func (h checkpointHeader) state(f vfs.File) *io.SectionReader {
	start := int64(len(h.block()))
	return io.NewSectionReader(f, start, h.size-start-checksumSize)
}

// verifyCheckpoint reads a whole checkpoint. A missing or bad one is a *Damage.
func verifyCheckpoint(disk vfs.FS, path string) (checkpointHeader, error) {
	f, header, err := openCheckpoint(disk, path)
	if err == nil {
		closeQuietly(f)
	}
	return header, err
}

func openCheckpoint(disk vfs.FS, path string) (vfs.File, checkpointHeader, error) {
	f, size, err := openSized(disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, checkpointHeader{}, &Damage{Path: path, What: "the checkpoint is missing"}
	}
	if err != nil {
		return nil, checkpointHeader{}, err
	}
	header, offset, err := checkCheckpoint(f, size)
	if err == nil {
		return f, header, nil
	}
	closeQuietly(f)
	if errors.Is(err, sealed.ErrDamaged) {
		return nil, checkpointHeader{}, &Damage{Path: path, Offset: offset, What: "the checkpoint fails its checksum from here on"}
	}
	return nil, checkpointHeader{}, fmt.Errorf("%s: %w", path, err)
}

// checkCheckpoint also returns where the part that an error is about begins.
func checkCheckpoint(f vfs.File, size int64) (checkpointHeader, int64, error) {
	version, words, err := readVersion(f, 0, size-checksumSize, checkpointBlock, 3)
	if err != nil {
		return checkpointHeader{}, 0, err
	}
	header, err := parseCheckpointHeader(version, words)
	if err != nil {
		return checkpointHeader{}, 0, err
	}
	header.size = size
	state, sum := header.state(f), crc32.New(sealed.Castagnoli)
	var want [checksumSize]byte
	_, err = io.CopyBuffer(sum, state, make([]byte, min(state.Size()+1, checkpointBuffer)))
	if err == nil {
		err = readFull(f, want[:], size-checksumSize)
	}
	if err == nil && sum.Sum32() != le.Uint32(want[:]) {
		err = sealed.ErrDamaged
	}
	return header, blockSize(len(words)), err
}

// WriteCheckpoint durably replaces the checkpoint with a state that includes the
// frames through p, and refers to none older than needed.
func (s *Store) WriteCheckpoint(p cluster.Position, needed cluster.Index, state io.WriterTo) error {
	l, now := s.current.Load(), s.State()
	if l.isClosed() {
		return errClosed
	}
	if now.Emptied.Index != 0 {
		return errEmptied
	}
	if !now.History.Holds(p) || p.Index < now.Checkpoint.Index {
		return fmt.Errorf("%w: cannot checkpoint at %v a log that is synced through %v and checkpointed at %v",
			ErrOutOfOrder, p, now.History.Last, now.Checkpoint)
	}
	header := checkpointHeader{history: now.History.through(p.Index), needed: min(max(needed, now.Needed), p.Index+1)}
	return l.writeCheckpoint(header, state)
}

func (l *log) writeCheckpoint(header checkpointHeader, state io.WriterTo) error {
	path, temporary := filepath.Join(l.dir, checkpointName), filepath.Join(l.dir, newCheckpointName)
	f, err := l.fs.Create(temporary)
	if err != nil {
		return err
	}
	defer closeQuietly(f)
	file := io.NewOffsetWriter(f, 0)
	// The buffer keeps the first error, and Flush returns it.
	w, sum := bufio.NewWriterSize(file, int(min(l.segmentSize, checkpointBuffer))), crc32.New(sealed.Castagnoli)
	_, _ = w.Write(header.block())
	if state != nil {
		_, err = state.WriteTo(io.MultiWriter(w, sum))
	}
	_, _ = w.Write(le.AppendUint32(nil, sum.Sum32()))
	if err == nil {
		err = inOrder(w.Flush, f.Sync, func() error { return l.fs.Rename(temporary, path) })
	}
	if err != nil {
		return errors.Join(err, l.fs.RemoveAll(temporary))
	}
	if err := l.fs.SyncDir(l.dir); err != nil {
		return err
	}
	header.size, _ = file.Seek(0, io.SeekCurrent)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkpoint = header
	return nil
}

// ReadCheckpoint checks the checkpoint, and then hands its state to restore. It
// does not call restore for the empty state that a log starts with.
func (s *Store) ReadCheckpoint(restore func(io.Reader) error) error {
	l := s.current.Load()
	f, header, err := openCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
	if err != nil {
		return err
	}
	defer closeQuietly(f)
	if header.emptied.Index != 0 {
		return errEmptied
	}
	if header.history.Last.Index == 0 {
		return nil
	}
	state := header.state(f)
	return restore(bufio.NewReaderSize(state, int(min(state.Size(), checkpointBuffer))))
}

// Reclaim deletes the segments in which the checkpoint needs nothing. Those with
// frames from wanted on are spared, newest first, up to spare bytes of them: a
// peer that is a little behind then needs no snapshot.
func (s *Store) Reclaim(wanted cluster.Index, spare int64) error {
	l := s.current.Load()
	if l.isClosed() {
		return errClosed
	}
	l.mu.Lock()
	count := 0
	if l.holds == 0 {
		count = max(0, l.segmentAt(l.checkpoint.needed))
	}
	for count > 0 && l.lastIn(count-1) >= wanted && spare >= l.segments[count-1].size {
		count--
		spare -= l.segments[count].size
	}
	gone := l.detach(count)
	l.written = l.written.since(l.segments[0].first - 1)
	l.mu.Unlock()
	return l.removeSegments(gone)
}

// Hold keeps every frame from being reclaimed until release is called.
func (s *Store) Hold() (release func()) {
	l := s.current.Load()
	change := func(by int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holds += by
	}
	change(1)
	return sync.OnceFunc(func() { change(-1) })
}

// Extent is one segment of the log.
type Extent struct {
	// Last is the segment's newest frame, and Bytes the disk space that it takes.
	Last  cluster.Index
	Bytes int64
}

// Extents lists the log's segments, oldest first.
func (s *Store) Extents() []Extent {
	l := s.current.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	extents := make([]Extent, len(l.segments))
	for i, seg := range l.segments {
		extents[i] = Extent{Last: l.lastIn(i), Bytes: seg.size}
	}
	return extents
}
