package filestore

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	// Records this close together are fetched by one read, of at most maxRecordRun.
	maxRecordGap = 8 << 10
	maxRecordRun = 256 << 10
)

// ReadFrames returns the span's first frame and as many of the next as fit in
// maxBytes, lie in the same segment and are whole. If the first is not whole, the
// error is a *Damage: pass its Frame to Examine.
func (s *Store) ReadFrames(span Span, maxBytes int) ([]Frame, error) {
	l := s.current.Load()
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
	end := start.end()
	for index := span.First + 1; index <= min(span.Last, last); index++ {
		next := seg.placeOf(index)
		if next.size == 0 || next.offset != end || next.end()-start.offset > int64(maxBytes) {
			break
		}
		end = next.end()
	}
	l.mu.Unlock()

	b := make([]byte, end-start.offset)
	if start.size != 0 {
		// What a short file does not fill stays zero, and fails its checks below.
		if err := readFull(file, b, start.offset); err != nil && !errors.Is(err, errBadBlock) {
			return nil, err
		}
	}
	var frames []Frame
	for index := span.First; len(b) >= frameHeaderSize; index++ {
		frame := Frame(b)
		if !frame.headerValid(seg.salt) || frame.Index() != index || frame.size() > len(b) {
			break
		}
		if frame = frame[:frame.size():frame.size()]; !frame.payloadValid() {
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
// The data is valid only during the call. It stops at the first error.
func (s *Store) ReadRecords(addresses []Address, each func(i int, data []byte) error) error {
	r := recordReader{log: s.current.Load()}
	for done := 0; done < len(addresses); {
		count, err := r.readRun(addresses[done:], func(i int, data []byte) error { return each(done+i, data) })
		if err != nil {
			return err
		}
		done += count
	}
	return nil
}

type recordReader struct {
	log     *log
	buffer  []byte
	offsets []int64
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
	file, end, err := r.plan(seg, last, addresses)
	if err != nil {
		return 0, err
	}

	start := r.offsets[0]
	if int64(cap(r.buffer)) < end-start {
		r.buffer = make([]byte, end-start)
	}
	b := r.buffer[:end-start]
	if err := readFull(file, b, start); errors.Is(err, errBadBlock) {
		return 0, l.damageAt(seg, start, addresses[len(r.offsets)-1].Frame)
	} else if err != nil {
		return 0, err
	}
	for i, offset := range r.offsets {
		address, record := addresses[i], b[offset-start:]
		data := record[RecordOverhead:][:address.Length:address.Length]
		if le.Uint32(record) != address.Length || le.Uint32(record[4:]) != recordChecksum(data, address.Frame, address.Offset) {
			return 0, l.damageAt(seg, offset, address.Frame)
		}
		if err := each(i, data); err != nil {
			return 0, err
		}
	}
	return len(r.offsets), nil
}

// plan sets r.offsets to where the run's records start, and returns where it ends.
func (r *recordReader) plan(seg *segment, last cluster.Index, addresses []Address) (vfs.File, int64, error) {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.offsets = r.offsets[:0]
	var end int64
	for i, address := range addresses {
		frame := seg.placeOf(address.Frame)
		offset := frame.offset + frameHeaderSize + int64(address.Offset)
		next := offset + RecordOverhead + int64(address.Length)
		fits := next <= frame.end()
		switch {
		case i > 0 && (!fits || offset < end || offset > end+maxRecordGap || next-r.offsets[0] > maxRecordRun):
			return seg.file, end, nil
		case frame.size == 0 && address.Frame <= last:
			return nil, 0, r.log.damageAt(seg, 0, address.Frame)
		case !fits:
			return nil, 0, fmt.Errorf("no record of %d bytes at offset %d of frame %d", address.Length, address.Offset, address.Frame)
		}
		r.offsets, end = append(r.offsets, offset), next
	}
	return seg.file, end, nil
}
