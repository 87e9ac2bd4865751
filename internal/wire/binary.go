package wire

import (
	"encoding/binary"

	"github.com/holdfast/holdfast/internal/binread"
)

// BatchVersion is the first byte of every binary message. An error reply is
// JSON, so its first byte, '{', tells it apart.
const BatchVersion = 1

func appendField[T ~string | ~[]byte](out []byte, field T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(field))), field...)
}

// reader adds this protocol's own fields to a binread.Reader.
type reader struct{ binread.Reader }

func readerOf(data []byte) reader { return reader{binread.Reader{Rest: data}} }

// open starts on a message of the named kind, refusing other versions.
func open(data []byte, kind string) (reader, error) {
	if len(data) == 0 {
		return reader{}, malformed(kind)
	}
	if data[0] != BatchVersion {
		return reader{}, Errorf(CodeUnknownVersion,
			"the %s has version %d, and only %d is understood here; upgrade the older side", kind, data[0], BatchVersion)
	}
	return readerOf(data[1:]), nil
}

func malformed(kind string) error { return Errorf(CodeBadRequest, "the %s is malformed", kind) }

func (r *reader) headers() Headers {
	h := Headers(r.Field())
	if !h.WellFormed() {
		r.Fail()
	}
	return h
}
