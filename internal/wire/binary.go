package wire

import "encoding/binary"

// BatchVersion is the first byte of every binary message. An error reply is
// JSON, so its first byte, '{', tells it apart.
const BatchVersion = 1

func appendField[T ~string | ~[]byte](out []byte, field T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(field))), field...)
}

// reader takes a binary message apart without copying it. After a short read it
// has failed and is empty, so callers check once, at the end.
type reader struct {
	rest   []byte
	failed bool
}

// open starts on a message of the named kind, refusing other versions.
func open(data []byte, kind string) (reader, error) {
	if len(data) == 0 {
		return reader{}, malformed(kind)
	}
	if data[0] != BatchVersion {
		return reader{}, Errorf(CodeUnknownVersion,
			"the %s has version %d, and only %d is understood here; upgrade the older side", kind, data[0], BatchVersion)
	}
	return reader{rest: data[1:]}, nil
}

func malformed(kind string) error { return Errorf(CodeBadRequest, "the %s is malformed", kind) }

func (r *reader) fail() { r.rest, r.failed = nil, true }

func (r *reader) take(size uint64) []byte {
	if size > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	taken := r.rest[:size:size]
	r.rest = r.rest[size:]
	return taken
}

func (r *reader) byte() byte {
	if b := r.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *reader) fixed() uint64 {
	if b := r.take(8); len(b) == 8 {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

func (r *reader) uvarint() uint64 {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

// upTo reads a uvarint that may not pass limit.
func (r *reader) upTo(limit uint64) uint64 {
	value := r.uvarint()
	if value > limit {
		r.fail()
		return 0
	}
	return value
}

func (r *reader) field() []byte { return r.take(r.uvarint()) }

func (r *reader) headers() Headers {
	h := Headers(r.field())
	if !h.WellFormed() {
		r.fail()
	}
	return h
}
