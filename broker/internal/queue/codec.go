package queue

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/holdfast/holdfast/internal/binread"
)

// ErrMalformed means that bytes are not what this package wrote.
var ErrMalformed = errors.New("malformed queue data")

// encoder appends fields to a buffer.
type encoder []byte

func (e *encoder) byte(b byte)      { *e = append(*e, b) }
func (e *encoder) number(n uint64)  { *e = binary.AppendUvarint(*e, n) }
func (e *encoder) signed(n int64)   { *e = binary.AppendVarint(*e, n) }
func (e *encoder) fixed(n uint64)   { *e = binary.LittleEndian.AppendUint64(*e, n) }
func (e *encoder) count(n int)      { e.number(uint64(n)) }
func (e *encoder) seq(seq Seq)      { e.number(uint64(min(seq, maxSeq))) }
func (e *encoder) raw(bytes []byte) { *e = append(*e, bytes...) }

func (e *encoder) flag(set bool) {
	if set {
		e.byte(1)
	} else {
		e.byte(0)
	}
}

func (e *encoder) bytes(bytes []byte) {
	e.count(len(bytes))
	e.raw(bytes)
}

func (e *encoder) text(s string) {
	e.count(len(s))
	*e = append(*e, s...)
}

// decoder adds this package's own fields to a binread.Reader.
type decoder struct{ binread.Reader }

func decoderOf(data []byte) decoder { return decoder{binread.Reader{Rest: data}} }

// finish reports whether exactly the whole buffer was read.
func (d *decoder) finish() error {
	if d.Failed || d.More() {
		return ErrMalformed
	}
	return nil
}

func (d *decoder) flag() bool              { return d.Byte() != 0 }
func (d *decoder) text() string            { return string(d.Field()) }
func (d *decoder) seq() Seq                { return Seq(d.UpTo(uint64(maxSeq))) }
func (d *decoder) tally() uint32           { return uint32(d.UpTo(math.MaxUint32)) }
func (d *decoder) instant() Instant        { return Instant(d.UpTo(math.MaxInt64)) }
func (d *decoder) duration() time.Duration { return time.Duration(d.UpTo(math.MaxInt64)) }

// stamp reads the time of a put.
func (d *decoder) stamp() Instant {
	at := Instant(d.Fixed())
	d.Require(at >= 0)
	return at
}

func (d *decoder) messageID() (id MessageID) {
	copy(id[:], d.Take(len(id)))
	return id
}
