package filestore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	// abandonedNameFormat is where Salvage keeps a log that could not be opened.
	abandonedNameFormat = "abandoned-%016x"
	// salvageBatch is how many bytes of rebuilt frames are synced together.
	salvageBatch = 1 << 20
	// searchBudget bounds the bytes checksummed in looking for one frame's records.
	searchBudget = 4 << 30
)

// Salvage gives up what is damaged in a store that is not open: each hole becomes
// a frame of those of its records that still pass their own checksums, at their
// old addresses. A log that cannot be opened at all, or was emptied, is kept in the
// folder for good.
//
// This changes history. It is safe only if no other copy of the partition will
// ever be used again.
func Salvage(o Options) (err error) {
	s, err := openWithState(o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	abandoned := filepath.Join(o.Dir, fmt.Sprintf(abandonedNameFormat, s.options.Random()))
	if err := o.FS.Rename(filepath.Join(o.Dir, damagedName), abandoned); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, extent := range s.Extents() {
		if err := s.Examine(extent.Last); err != nil {
			return err
		}
	}
	for state := s.State(); len(state.Holes) > 0; state = s.State() {
		frames, err := s.current.Load().rebuild(state.Holes[0], state.History)
		if err != nil {
			return err
		}
		if err := s.Repair(frames); err != nil {
			return err
		}
		if s.State().Holes.Contains(state.Holes[0].First) {
			return fmt.Errorf("%s: frame %d cannot be rebuilt", o.Dir, state.Holes[0].First)
		}
	}
	return o.FS.SyncDir(o.Dir)
}

// rebuild returns frames for the start of a hole. Only the writer may be using the log.
func (l *log) rebuild(hole Span, history History) ([]Frame, error) {
	seg, last, err := l.pin(hole.First)
	if err != nil {
		return nil, err
	}
	defer l.unpin(seg)

	var frames []Frame
	offset := seg.endThrough(hole.First - 1)
	for index, stop := hole.First, offset+salvageBatch; index <= min(hole.Last, last) && offset < stop; index++ {
		// Without a header, a frame's length is known only if the next has one.
		where := seg.placeOf(index)
		if next := seg.placeOf(index + 1); where.size == 0 && next.size != 0 && next.offset-offset <= maxPayload {
			where = place{offset, int32(next.offset - offset)}
		}
		var frame Frame
		var records uint32
		if where.size == 0 {
			frame, records, err = leadingRecords(seg.file, offset, index)
		} else {
			frame, records, err = scatteredRecords(seg.file, where, index)
			offset = where.offset
		}
		if err != nil {
			return nil, err
		}
		position, _ := history.At(index)
		previous, _ := history.At(index - 1)
		frame.writeHeader(records|givenUp, position.Lease, previous)
		frames, offset = append(frames, frame), offset+int64(len(frame))
	}
	return frames, nil
}

// leadingRecords reads the records of a frame of unknown length, up to the first bad one.
func leadingRecords(f vfs.File, offset int64, index cluster.Index) (frame Frame, records uint32, err error) {
	frame = make(Frame, frameHeaderSize)
	for ; f != nil; records++ {
		at := Address{Frame: index, Offset: uint32(len(frame) - frameHeaderSize)}
		record := make([]byte, recordOverhead)
		err = readFull(f, record, offset+int64(len(frame)))
		if err != nil {
			break
		}
		at.Length = le.Uint32(record)
		if int64(at.Offset)+recordOverhead+int64(at.Length) > maxPayload {
			break
		}
		record = make([]byte, recordOverhead+at.Length)
		err = readFull(f, record, offset+int64(len(frame)))
		if err != nil || !recordValid(record, at) {
			break
		}
		frame = append(frame, record...)
	}
	if errors.Is(err, sealed.ErrDamaged) {
		err = nil
	}
	return frame, records, err
}

// scatteredRecords reads a frame of known length, and marks each stretch between
// its good records as given up.
func scatteredRecords(f vfs.File, where place, index cluster.Index) (frame Frame, records uint32, err error) {
	frame = make(Frame, max(where.size, frameHeaderSize))
	if _, err := badsector.ReadAround(f, frame, where.offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	payload, budget := frame[frameHeaderSize:], int64(searchBudget)
	good := func(offset int) bool {
		if offset+recordOverhead > len(payload) {
			return false
		}
		length := le.Uint32(payload[offset:])
		if budget < 0 || int64(length) > int64(len(payload)-offset) {
			return false
		}
		budget -= int64(length)
		return recordValid(payload[offset:], Address{Frame: index, Offset: uint32(offset), Length: length})
	}
	offset := 0
	for ; offset+recordOverhead <= len(payload); records++ {
		end := offset + recordOverhead
		if good(offset) {
			end += int(le.Uint32(payload[offset:]))
		} else {
			for end < len(payload) && !good(end) {
				end++
			}
			le.PutUint32(payload[offset:], uint32(end-offset-recordOverhead)|givenUp)
		}
		offset = end
	}
	return frame[:frameHeaderSize+offset], records, nil
}
