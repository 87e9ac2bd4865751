package filestore

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/readahead"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	// Records this close together are fetched by one read, of at most maxRecordRun.
	maxRecordGap = 8 << 10
	maxRecordRun = 256 << 10
	// maxReadAhead is about how much is asked for at once. Each run counts a page more than it has.
	maxReadAhead, pageSize = 4 << 20, 4 << 10
)

// ReadFrames returns the span's first frame and as many of the next as fit in
// maxBytes, lie in the same segment and are whole. If the first is not whole, the
// error is a *Damage: pass its Frame to Examine.
func (s *Store) ReadFrames(span Span, maxBytes int) ([]Frame, error) {
	return s.current.Load().readFrames(span, maxBytes)
}

func (l *log) readFrames(span Span, maxBytes int) ([]Frame, error) {
	seg, last, err := l.pin(span.First)
	if err != nil {
		return nil, err
	}
	defer l.unpin(seg)
	if span.First > last {
		return nil, fmt.Errorf("%w: frame %d is past the end of the log", ErrOutOfOrder, span.First)
	}

	l.mu.Lock()
	file, start := seg.file, seg.placeOf(span.First)
	if start.size == 0 {
		start.offset = seg.endThrough(span.First)
	}
	end := start.end()
	for index := span.First + 1; start.size != 0 && index <= min(span.Last, last); index++ {
		next := seg.placeOf(index)
		if next.size == 0 || next.offset != end || next.end()-start.offset > int64(maxBytes) {
			break
		}
		end = next.end()
	}
	l.mu.Unlock()

	b := make([]byte, end-start.offset)
	if start.size != 0 {
		// What a short or unreadable file does not fill stays zero, and fails its checks below.
		if err := readFull(file, b, start.offset); err != nil && !errors.Is(err, sealed.ErrDamaged) {
			return nil, err
		}
	}
	var frames []Frame
	for index := span.First; len(b) >= frameHeaderSize; index++ {
		frame := Frame(b)
		if !frame.headerValid(seg.salt) || frame.Index() != index || frame.size() > len(b) {
			break
		}
		frame = frame[:frame.size():frame.size()]
		if !frame.payloadValid() {
			break
		}
		le.PutUint32(frame, le.Uint32(frame)^seg.salt)
		frames, b = append(frames, frame), b[len(frame):]
	}
	if len(frames) == 0 {
		return nil, l.damageAt(seg, start.offset, span.First)
	}
	return frames, nil
}

func (l *log) damageAt(s *segment, offset int64, index cluster.Index) error {
	return &Damage{Path: l.pathOf(s), Offset: offset, Frame: index, What: fmt.Sprintf("frame %d is damaged", index)}
}

// Address says where in the log a record lies.
type Address struct {
	Frame cluster.Index
	// Offset is as Frame.Records gives it, and Length is that of the record's data.
	Offset uint32
	Length uint32
}

// ReadRecords shows each the data at each address, in order, after checking it.
// The data is valid only during the call. It stops at the first error: a *Damage,
// whose Frame is for Examine, or ErrReclaimed if the record is gone for good.
func (s *Store) ReadRecords(addresses []Address, each func(i int, data []byte) error) error {
	r := recordReaders.Get().(*recordReader)
	r.log, r.hinted = s.current.Load(), 0
	defer r.release()
	for done := 0; done < len(addresses); {
		count, err := r.readRun(addresses[done:], func(i int, data []byte) error { return each(done+i, data) })
		if err != nil {
			return err
		}
		done, r.hinted = done+count, max(0, r.hinted-count)
	}
	return nil
}

type recordReader struct {
	log     *log
	buffer  []byte
	offsets []int64
	// hinted counts the next addresses that readAhead has dealt with.
	hinted int
}

var recordReaders = sync.Pool{New: func() any { return &recordReader{} }}

func (r *recordReader) release() {
	if r.log = nil; cap(r.buffer) <= maxRecordRun {
		recordReaders.Put(r)
	}
}

// readRun reads the first address and its near successors at once, and returns
// how many that was.
func (r *recordReader) readRun(addresses []Address, each func(int, []byte) error) (int, error) {
	l, first := r.log, addresses[0]
	seg, last, err := l.pin(first.Frame)
	if err != nil {
		return 0, err
	}
	defer l.unpin(seg)
	if first.Frame > last {
		return 0, fmt.Errorf("%w: frame %d is past the end of the log", ErrOutOfOrder, first.Frame)
	}
	if r.hinted == 0 && len(addresses) > 1 && seg != l.tail() {
		r.readAhead(seg, addresses)
	}
	file, end := r.plan(seg, addresses)
	if len(r.offsets) == 0 {
		return 1, l.readFromFrame(first, func(data []byte) error { return each(0, data) })
	}

	start := r.offsets[0]
	if int64(cap(r.buffer)) < end-start {
		r.buffer = make([]byte, max(end-start, min(2*(end-start), maxRecordRun)))
	}
	n, err := file.ReadAt(r.buffer[:end-start], start)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, badsector.ErrUnreadable) {
		return 0, err
	}
	for i, offset := range r.offsets {
		address, record := addresses[i], r.buffer[min(offset-start, int64(n)):n]
		if !recordValid(record, address) {
			return i + 1, l.readFromFrame(address, func(data []byte) error { return each(i, data) })
		}
		if err := each(i, record[recordOverhead:][:address.Length:address.Length]); err != nil {
			return 0, err
		}
	}
	return len(r.offsets), nil
}

// readAhead asks the system for the runs that a segment has among the next addresses, so that the disk
// works on them together. Where other queues' records lie between, it would not foresee them.
func (r *recordReader) readAhead(seg *segment, addresses []Address) {
	for asked := int64(0); r.hinted < len(addresses) && asked < maxReadAhead; r.hinted += len(r.offsets) {
		file, end := r.plan(seg, addresses[r.hinted:])
		if len(r.offsets) == 0 || len(r.offsets) == len(addresses) {
			return
		}
		readahead.Ask(file, r.offsets[0], end-r.offsets[0])
		asked += end - r.offsets[0] + pageSize
	}
}

// plan sets r.offsets to where the run's records start, and returns where it ends.
func (r *recordReader) plan(seg *segment, addresses []Address) (file vfs.File, end int64) {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.offsets = r.offsets[:0]
	for i, address := range addresses {
		frame := seg.placeOf(address.Frame)
		offset := frame.offset + frameHeaderSize + int64(address.Offset)
		next := offset + recordOverhead + int64(address.Length)
		if next > frame.end() || i > 0 && (offset < end || offset > end+maxRecordGap || next-r.offsets[0] > maxRecordRun) {
			break
		}
		r.offsets, end = append(r.offsets, offset), next
	}
	return seg.file, end
}

// readFromFrame is the slow way to a record that was not where it should be. It reads
// the whole frame, which shows whether the record is damaged, was given up by Salvage,
// or has just been repaired.
func (l *log) readFromFrame(address Address, use func(data []byte) error) error {
	frames, err := l.readFrames(Span{address.Frame, address.Frame}, 0)
	if err != nil {
		return err
	}
	for offset, data := range frames[0].Records() {
		if offset == address.Offset && len(data) == int(address.Length) {
			return use(data)
		}
	}
	if frames[0].Salvaged() {
		return fmt.Errorf("%w: the record at offset %d of frame %d was %w", ErrReclaimed, address.Offset, address.Frame, sealed.ErrGivenUp)
	}
	return fmt.Errorf("no record of %d bytes at offset %d of frame %d", address.Length, address.Offset, address.Frame)
}
