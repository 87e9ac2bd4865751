package filestore

import (
	"errors"
	"iter"

	"github.com/holdfast/holdfast/cluster"
)

const (
	frameHeaderSize = 40
	// recordOverhead is how many bytes a frame adds to each record.
	recordOverhead = 8
	// maxPayload bounds a frame's records, with their overhead.
	maxPayload = 66 << 20

	// givenUp is a bit that only Salvage sets. In a frame's count of records it says
	// that some may be gone, and in a record's length that this is where they were.
	givenUp = 1 << 31
)

var errBadFrame = errors.New("malformed frame")

// Frame is a batch of records: the unit of writing, checksumming, replication
// and repair. It is the same bytes on every replica, and is never changed.
type Frame []byte

// Position returns the frame's place in the log.
func (f Frame) Position() cluster.Position {
	return cluster.Position{Lease: cluster.LeaseID(le.Uint64(f[16:])), Index: f.Index()}
}

// Index returns the index of the frame's position.
func (f Frame) Index() cluster.Index { return cluster.Index(le.Uint64(f[24:])) }

// Previous returns the position of the only frame that this one may follow.
func (f Frame) Previous() cluster.Position {
	return cluster.Position{Lease: cluster.LeaseID(le.Uint64(f[32:])), Index: f.Index() - 1}
}

// Records yields each record's offset and data, in order.
func (f Frame) Records() iter.Seq2[uint32, []byte] {
	return func(yield func(uint32, []byte) bool) {
		payload := f[frameHeaderSize:]
		for offset := 0; offset < len(payload); {
			start, length := offset+recordOverhead, le.Uint32(payload[offset:])
			end := start + int(length&^givenUp)
			if length&givenUp == 0 && !yield(uint32(offset), payload[start:end:end]) {
				return
			}
			offset = end
		}
	}
}

// size is the whole frame's length, as its header gives it.
func (f Frame) size() int { return frameHeaderSize + int(le.Uint32(f[4:])) }

func (f Frame) headerValid(salt uint32) bool {
	position := f.Position()
	return le.Uint32(f)^salt == checksum(f[4:frameHeaderSize]) &&
		le.Uint32(f[4:]) <= maxPayload &&
		position.Index != 0 && position.Lease != 0 && position.Lease >= f.Previous().Lease
}

// payloadValid checks the checksum, and that the records fill the payload exactly.
func (f Frame) payloadValid() bool {
	payload := f[frameHeaderSize:]
	if checksum(payload) != le.Uint32(f[8:]) {
		return false
	}
	for records := le.Uint32(f[12:]) &^ givenUp; records > 0; records-- {
		if len(payload) < recordOverhead {
			return false
		}
		length := int(le.Uint32(payload) &^ givenUp)
		if length > len(payload)-recordOverhead {
			return false
		}
		payload = payload[recordOverhead+length:]
	}
	return len(payload) == 0
}

// Salvaged reports whether Salvage has rebuilt the frame, which may then lack some of its records.
func (f Frame) Salvaged() bool { return le.Uint32(f[12:])&givenUp != 0 }

// recordChecksum binds a record to its address, so that a single record can be
// read, and trusted, without the rest of its frame.
func recordChecksum(data []byte, index cluster.Index, offset uint32) uint32 {
	const spread = 0x9e3779b1
	return checksum(data) ^ (uint32(index)*spread + offset)
}

// recordValid reports whether b starts with the record that belongs at an address.
func recordValid(b []byte, at Address) bool {
	return int64(len(b)) >= recordOverhead+int64(at.Length) && le.Uint32(b) == at.Length &&
		le.Uint32(b[4:]) == recordChecksum(b[recordOverhead:][:at.Length], at.Frame, at.Offset)
}

// ParseFrames checks and splits frames that lie back to back. They share b's memory.
func ParseFrames(b []byte) ([]Frame, error) {
	var frames []Frame
	for len(b) > 0 {
		if len(b) < frameHeaderSize || !Frame(b).headerValid(0) || Frame(b).size() > len(b) {
			return nil, errBadFrame
		}
		size := Frame(b).size()
		frame := Frame(b[:size:size])
		if !frame.payloadValid() {
			return nil, errBadFrame
		}
		frames, b = append(frames, frame), b[size:]
	}
	return frames, nil
}

// Batch gathers records for one frame. The zero Batch is empty, and seals to the
// frame with which a lease starts.
type Batch struct {
	bytes   []byte
	records uint32
}

// NewBatch returns an empty batch with room for a payload of the given size.
func NewBatch(room int) Batch {
	return Batch{bytes: make([]byte, frameHeaderSize, frameHeaderSize+room)}
}

// Add copies a record in. The caller keeps Size within 66 MiB.
func (b *Batch) Add(record []byte) {
	if b.bytes == nil {
		*b = NewBatch(recordOverhead + len(record))
	}
	if need := len(b.bytes) + recordOverhead + len(record); need > cap(b.bytes) {
		// Append would grow a large slice by only a quarter, and so copy it many times.
		b.bytes = append(make([]byte, 0, max(need, 2*cap(b.bytes))), b.bytes...)
	}
	b.bytes = le.AppendUint64(b.bytes, uint64(len(record))) // the checksum's half is filled by Seal
	b.bytes = append(b.bytes, record...)
	b.records++
}

// Size returns the length of the payload so far: the records, and 8 bytes for each.
func (b *Batch) Size() int { return max(0, len(b.bytes)-frameHeaderSize) }

// Seal turns the batch into the frame that follows previous in the given lease.
// The frame takes over the batch's memory, and the batch is left empty.
func (b *Batch) Seal(lease cluster.LeaseID, previous cluster.Position) Frame {
	if b.bytes == nil {
		*b = NewBatch(0)
	}
	frame, index := Frame(b.bytes), previous.Index+1
	payload := frame[frameHeaderSize:]
	for offset, data := range frame.Records() {
		le.PutUint32(payload[offset+4:], recordChecksum(data, index, offset))
	}
	frame.writeHeader(b.records, lease, previous)
	*b = Batch{}
	return frame
}

func (f Frame) writeHeader(records uint32, lease cluster.LeaseID, previous cluster.Position) {
	payload := f[frameHeaderSize:]
	le.PutUint32(f[4:], uint32(len(payload)))
	le.PutUint32(f[8:], checksum(payload))
	le.PutUint32(f[12:], records)
	le.PutUint64(f[16:], uint64(lease))
	le.PutUint64(f[24:], uint64(previous.Index+1))
	le.PutUint64(f[32:], uint64(previous.Lease))
	le.PutUint32(f, checksum(f[4:frameHeaderSize]))
}
