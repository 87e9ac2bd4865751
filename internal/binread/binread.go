// Package binread takes binary messages and records apart without copying them.
// Fixed-width numbers are little-endian.
package binread

import "encoding/binary"

// Reader reads fields from the front of Rest. After the first bad field it has Failed,
// and every read gives zero, so callers check once, at the end.
type Reader struct {
	Rest   []byte
	Failed bool
}

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.Rest, r.Failed = nil, true }

// Require fails unless ok.
func (r *Reader) Require(ok bool) {
	if !ok {
		r.Fail()
	}
}

// More reports whether any input is left.
func (r *Reader) More() bool { return len(r.Rest) > 0 }

// Take reads size bytes. The result points into the input.
func (r *Reader) Take(size int) []byte {
	if size > len(r.Rest) {
		r.Fail()
		return nil
	}
	taken := r.Rest[:size:size]
	r.Rest = r.Rest[size:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if !r.More() {
		r.Fail()
		return 0
	}
	b := r.Rest[0]
	r.Rest = r.Rest[1:]
	return b
}

// Fixed reads a number of eight bytes.
func (r *Reader) Fixed() uint64 {
	if b := r.Take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Uvarint reads an unsigned varint.
func (r *Reader) Uvarint() uint64 {
	if rest := r.Rest; len(rest) > 0 && rest[0] < 0x80 {
		r.Rest = rest[1:]
		return uint64(rest[0])
	}
	value, width := binary.Uvarint(r.Rest)
	if width <= 0 {
		r.Fail()
		return 0
	}
	r.Rest = r.Rest[width:]
	return value
}

// Varint reads a signed varint.
func (r *Reader) Varint() int64 {
	value, width := binary.Varint(r.Rest)
	if width <= 0 {
		r.Fail()
		return 0
	}
	r.Rest = r.Rest[width:]
	return value
}

// UpTo reads an unsigned varint that may not pass limit.
func (r *Reader) UpTo(limit uint64) uint64 {
	value := r.Uvarint()
	if value > limit {
		r.Fail()
		return 0
	}
	return value
}

// Count reads how many items follow. Each takes at least a byte, so the result is
// safe to size an allocation with.
func (r *Reader) Count() int { return int(r.UpTo(uint64(len(r.Rest)))) }

// Field reads a length and that many bytes. The result points into the input.
func (r *Reader) Field() []byte { return r.Take(r.Count()) }
