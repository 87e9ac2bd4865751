package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	// Payloads up to this size are copied, so that a batch of frames is one write.
	coalesceLimit = 32 << 10
	// Writing zeros first costs less than it saves only while every write is small.
	smallWrite, smallRun = 32 << 10, 16
)

var zeros [512 << 10]byte

// log is one folder of segments, with its mark and checkpoint. It has one writer
// and any number of readers. No lock is held across a write or a sync.
type log struct {
	fs          vfs.FS
	dir         string
	segmentSize int64
	random      func() uint64

	// Only the writer uses these.
	mark   mark
	end    int64 // of the last frame in the last segment
	buffer []byte
	// smallWrites counts those since the last large one.
	smallWrites int
	// filled is the first index of the segment that filled last, until it is uncached.
	filled cluster.Index

	// scrubbedLast is where the log ended at the end of the scrubber's last pass. Only it uses this.
	scrubbedLast cluster.Index

	mu         sync.Mutex
	segments   []*segment // the last is always loaded
	written    History
	holes      Holes
	checkpoint checkpointHeader
	holds      int
	uses       uint64
	closed     bool
}

func newLog(o Options, dir string) *log {
	return &log{fs: o.FS, dir: dir, segmentSize: o.SegmentSize, random: o.Random}
}

func (l *log) segmentAt(index cluster.Index) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].first > index }) - 1
}

// lastIn returns the last index that the i-th segment covers.
func (l *log) lastIn(i int) cluster.Index {
	if i+1 < len(l.segments) {
		return l.segments[i+1].first - 1
	}
	return l.written.Last.Index
}

func (l *log) tail() *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments[len(l.segments)-1]
}

func (l *log) history() History {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}

// follows checks that the frames continue the log, each after its own predecessor.
func (l *log) follows(frames []Frame) error {
	last := l.history().Last
	for _, frame := range frames {
		switch {
		case len(frame) < frameHeaderSize || !frame.headerValid(0) || frame.size() != len(frame):
			return errBadFrame // it could be written, but never read back
		case frame.Previous() != last:
			return fmt.Errorf("%w: %v follows %v, not %v", ErrOutOfOrder, frame.Position(), frame.Previous(), last)
		}
		last = frame.Position()
	}
	return nil
}

// append writes frames that follow the log, and syncs them and writes the mark.
func (l *log) append(frames []Frame) error {
	for len(frames) > 0 {
		count, end := 0, l.end
		for count < len(frames) && (end == framesOffset || end+int64(len(frames[count])) <= l.segmentSize) {
			count, end = count+1, end+int64(len(frames[count]))
		}
		if count == 0 {
			if err := l.roll(); err != nil {
				return err
			}
			continue
		}
		if err := l.appendToTail(frames[:count]); err != nil {
			return err
		}
		frames = frames[count:]
	}
	return l.mark.write(l.history())
}

func (l *log) appendToTail(frames []Frame) error {
	s, end := l.tail(), l.end
	for _, frame := range frames {
		end += int64(len(frame))
	}
	if err := l.grow(s, end); err != nil {
		return err
	}
	if err := l.writeFrames(s.file, s.salt, l.end, frames); err != nil {
		return err
	}
	if err := l.writeZerosAhead(s, end); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, frame := range frames {
		s.places = append(s.places, place{l.end, int32(len(frame))})
		l.end += int64(len(frame))
		l.written = l.written.Extend(frame.Position())
	}
	s.size = max(s.size, l.end)
	return nil
}

// writeZerosAhead writes zeros ahead of small frames. The first write to a preallocated block
// changes the file's metadata, which would otherwise slow nearly every small sync.
func (l *log) writeZerosAhead(s *segment, end int64) error {
	l.smallWrites++
	if end-l.end > smallWrite {
		l.smallWrites = 0
	}
	if l.smallWrites < smallRun || end < s.zeroedThrough || end >= s.size {
		return nil
	}
	s.zeroedThrough = min(end+int64(len(zeros)), s.size)
	// The file must not grow for this: it is short only if the disk was full.
	if size, err := s.file.Size(); err != nil || size < s.zeroedThrough {
		return err
	}
	_, err := s.file.WriteAt(zeros[:s.zeroedThrough-end], end)
	return err
}

// writeFrames writes frames back to back from offset, salting their headers.
func (l *log) writeFrames(f vfs.File, salt uint32, offset int64, frames []Frame) error {
	write := func(b []byte) error {
		_, err := f.WriteAt(b, offset)
		offset += int64(len(b))
		return err
	}
	pending := l.buffer[:0]
	for _, frame := range frames {
		pending = le.AppendUint32(pending, le.Uint32(frame)^salt)
		rest := frame[checksumSize:]
		if len(rest) <= coalesceLimit {
			pending, rest = append(pending, rest...), nil
		}
		if len(rest) > 0 || len(pending) > 8*coalesceLimit {
			if err := write(pending); err != nil {
				return err
			}
			pending = pending[:0]
		}
		if len(rest) > 0 {
			if err := write(rest); err != nil {
				return err
			}
		}
	}
	l.buffer = pending
	if len(pending) == 0 {
		return nil
	}
	return write(pending)
}

// roll starts a new segment after the log's last frame, with as much space as the last one needed.
func (l *log) roll() error {
	s := &segment{first: l.history().Last.Index + 1, salt: uint32(l.random()), size: l.allocation(l.end), loaded: true}
	var previous predecessor
	l.mu.Lock()
	if n := len(l.segments); n > 0 {
		previous = predecessor{l.segments[n-1].first, l.end}
	}
	l.mu.Unlock()
	var err error
	s.file, err = l.createSegment(s, previous)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.end, l.filled = append(l.segments, s), framesOffset, previous.first
	l.evict()
	return nil
}

// uncache lets go of the system's copy of the segment that filled last.
func (l *log) uncache() {
	if l.filled == 0 {
		return
	}
	s, _, err := l.pin(l.filled)
	l.filled = 0
	if err != nil {
		return // it is gone already
	}
	defer l.unpin(s)
	if s.file != nil {
		s.file.Uncache()
	}
}

func (l *log) createSegment(s *segment, previous predecessor) (vfs.File, error) {
	f, err := l.fs.Create(l.pathOf(s))
	if err != nil {
		return nil, err
	}
	err = inOrder(
		func() error { return s.writeBlock(f, previous) },
		func() error { return preallocate(f, s.size) },
		f.Sync,
		func() error { return l.fs.SyncDir(l.dir) },
	)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// cut removes every frame after index. The mark is lowered first: a crash in
// between must not look like a log that lost synced frames.
func (l *log) cut(index cluster.Index) error {
	if err := l.findAgain(index); err != nil {
		return err
	}
	l.mu.Lock()
	l.written = l.written.through(index)
	l.mu.Unlock()
	if err := l.mark.set(l.history()); err != nil {
		return err
	}
	return l.erase()
}

// erase durably removes every byte after the log's last frame, so that a removed
// frame cannot reappear behind a new one of the same size as its predecessor.
func (l *log) erase() error {
	index := l.history().Last.Index
	s, _, err := l.pin(index + 1)
	if err != nil {
		return err
	}
	defer l.unpin(s)

	l.mu.Lock()
	keep := slices.Index(l.segments, s) + 1
	later := slices.Clone(l.segments[keep:])
	for _, gone := range later {
		gone.retire()
	}
	l.segments = l.segments[:keep]
	l.holes = l.holes.replace(Span{index + 1, maxIndex}, nil)
	l.end = s.endThrough(index)
	s.places = s.places[:min(cluster.Index(len(s.places)), index+1-s.first)]
	s.size, s.zeroedThrough = max(l.end, l.allocation(l.end)), 0
	// A frame whose place is unknown needs a segment after it to show that it existed.
	endsInHole := index >= s.first && s.placeOf(index).size == 0
	l.mu.Unlock()

	if err := l.removeSegments(later); err != nil {
		return err
	}
	if err := l.ensureFile(s); err != nil {
		return err
	}
	if err := l.makeEndWritable(s); err != nil {
		return err
	}
	err = inOrder(
		func() error { return s.file.Truncate(l.end) },
		s.file.Sync,
		func() error { return preallocate(s.file, s.size) },
		s.file.Sync,
	)
	if err != nil || !endsInHole {
		return err
	}
	return l.roll()
}

// ensureFile creates the file of a pinned segment that has none.
func (l *log) ensureFile(s *segment) error {
	if s.file != nil {
		return nil
	}
	f, err := l.createSegment(s, predecessor{})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.file = f
	return nil
}

func (l *log) removeSegments(segments []*segment) error {
	if len(segments) == 0 {
		return nil
	}
	for _, s := range segments {
		if err := l.fs.RemoveAll(l.pathOf(s)); err != nil {
			return err
		}
	}
	return l.fs.SyncDir(l.dir)
}

// openMark opens or creates the mark, and sets it to the log's end.
func (l *log) openMark(serial uint64) error {
	if err := l.makeMarkWritable(); err != nil {
		return err
	}
	path := filepath.Join(l.dir, markName)
	f, err := l.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = l.fs.Create(path)
	}
	if err != nil {
		return err
	}
	if l.mark.slots.File != nil {
		closeQuietly(l.mark.slots.File)
	}
	l.mark = mark{slots: sealed.Mark{File: f}, serial: serial}
	// A slot that grew the file could outlast a power cut that its length did not.
	if err := f.Allocate(markSize); err != nil {
		return err
	}
	return l.mark.set(l.history())
}

func (l *log) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func (l *log) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	for _, s := range l.segments {
		s.retire()
	}
	if l.mark.slots.File != nil {
		closeQuietly(l.mark.slots.File)
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
