package filestore

import (
	"bytes"
	"errors"
	"io"
	"io/fs"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
)

const (
	scanWindow = 256 << 10
	// maxFramesInSegment bounds the table of places, whatever a header claims.
	maxFramesInSegment = 1 << 23
)

// scanBounds says what a scan should expect of a segment.
type scanBounds struct {
	// synced is the last frame known to have been synced. Damage up to it is a
	// hole, which the scan steps over. Damage after it is the end.
	synced cluster.Index
	// last is the last frame that the segment may hold.
	last cluster.Index
}

// scan is what reading a whole segment found.
type scan struct {
	// places runs from the segment's first frame to the last that was found.
	places []place
	holes  Holes
	// end is where that last frame ends.
	end int64
}

// scannedFrame is a frame with a good header. Its bytes are valid only during the visit.
type scannedFrame struct {
	frame  Frame
	offset int64
	whole  bool
}

// scanSegment checks every frame of a segment, and shows each to visit, if given.
func scanSegment(f vfs.File, s *segment, bounds scanBounds, visit func(scannedFrame)) (scan, error) {
	w, err := newWindow(f)
	if err != nil {
		return scan{}, err
	}
	found := scan{end: framesOffset}
	for next := s.first; next <= bounds.last; {
		offset := found.end
		frame := w.frameAt(offset, s.salt)
		if frame == nil || frame.Index() != next {
			if next > bounds.synced {
				break
			}
			offset, frame = w.search(offset, s.salt, Span{next, min(bounds.last, bounds.synced+1, s.first+maxFramesInSegment)})
			if frame == nil {
				break
			}
		}
		index, whole := frame.Index(), frame.payloadValid()
		if !whole && index > bounds.synced {
			break
		}
		found.holes = found.holes.plus(Span{next, index - 1})
		if !whole {
			found.holes = found.holes.plus(Span{index, index})
		}
		found.places = append(found.places, make([]place, index-next)...)
		found.places = append(found.places, place{offset, int32(len(frame))})
		found.end, next = offset+int64(len(frame)), index+1
		if visit != nil {
			visit(scannedFrame{frame, offset, whole})
		}
	}
	return found, w.err
}

// scanPath reads the segment's file, from the disk itself unless cached is set, and counts
// every frame through last that it does not find as a hole.
func (l *log) scanPath(s *segment, last cluster.Index, cached bool) (found scan, missing bool, err error) {
	f, err := l.fs.OpenReadOnly(l.pathOf(s))
	if errors.Is(err, fs.ErrNotExist) {
		return scan{holes: Holes{}.plus(Span{s.first, last})}, true, nil
	}
	if err != nil {
		return scan{}, false, err
	}
	defer closeQuietly(f)
	if !cached {
		f.Uncache()
	}
	found, err = scanSegment(f, s, scanBounds{synced: last, last: last}, nil)
	if !cached && s != l.tail() {
		f.Uncache() // or a pass of the scrubber would push out what is being read
	}
	found.holes = found.holes.plus(Span{s.first + cluster.Index(len(found.places)), last})
	return found, false, err
}

// window reads a file in large pieces. An unreadable sector shows as bad bytes. After any other
// error it reads as if at the end.
type window struct {
	file   vfs.File
	size   int64
	offset int64
	bytes  []byte
	err    error
}

func newWindow(f vfs.File) (*window, error) {
	size, err := f.Size()
	return &window{file: f, size: size}, err
}

// from returns at least n bytes that start at offset, or nil if there are fewer.
func (w *window) from(offset int64, n int) []byte {
	if w.err != nil || offset+int64(n) > w.size {
		return nil
	}
	if offset < w.offset || offset+int64(n) > w.offset+int64(len(w.bytes)) {
		length := int(min(int64(max(n, scanWindow)), w.size-offset))
		if cap(w.bytes) < length {
			w.bytes = make([]byte, length)
		}
		w.offset, w.bytes = offset, w.bytes[:length]
		if _, err := badsector.ReadAround(w.file, w.bytes, offset); err != nil {
			if !errors.Is(err, io.EOF) {
				w.err = err
			}
			w.size, w.bytes = 0, nil
			return nil
		}
	}
	return w.bytes[offset-w.offset:]
}

// frameAt returns the frame at offset if its header is good and it is all there.
func (w *window) frameAt(offset int64, salt uint32) Frame {
	header := Frame(w.from(offset, frameHeaderSize))
	if header == nil || !header.headerValid(salt) {
		return nil
	}
	size := header.size()
	if b := w.from(offset, size); b != nil {
		return b[:size]
	}
	return nil
}

// search returns the first frame at or after offset whose index is in wanted.
func (w *window) search(offset int64, salt uint32, wanted Span) (int64, Frame) {
	for ; ; offset++ {
		header := Frame(w.from(offset, frameHeaderSize))
		if header == nil {
			return 0, nil
		}
		if len(header) >= sectorSize && header.Index() == 0 && allZero(header[:sectorSize]) {
			offset += sectorSize - frameHeaderSize
			continue
		}
		if index := header.Index(); index < wanted.First || index > wanted.Last {
			continue
		}
		if frame := w.frameAt(offset, salt); frame != nil {
			return offset, frame
		}
	}
}

// blankFrom reports whether the file holds only zeros from offset on.
func blankFrom(f vfs.File, offset int64) (bool, error) {
	w, err := newWindow(f)
	if err != nil {
		return false, err
	}
	for b := w.from(offset, 1); b != nil; b = w.from(offset, 1) {
		if !allZero(b) {
			return false, nil
		}
		offset += int64(len(b))
	}
	return true, w.err
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }
