package queue

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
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

// decoder reads fields from a buffer. After the first bad field every read gives
// zero, so that callers check once, at the end.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) require(ok bool) {
	if !ok {
		d.fail()
	}
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

// finish reports whether exactly the whole buffer was read.
func (d *decoder) finish() error {
	if d.failed || d.more() {
		return ErrMalformed
	}
	return nil
}

func (d *decoder) byte() byte {
	if !d.more() {
		d.fail()
		return 0
	}
	b := d.rest[0]
	d.rest = d.rest[1:]
	return b
}

func (d *decoder) flag() bool { return d.byte() != 0 }

func (d *decoder) number() uint64 {
	n, width := binary.Uvarint(d.rest)
	if width <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) upTo(limit uint64) uint64 {
	n := d.number()
	if n > limit {
		d.fail()
		return 0
	}
	return n
}

func (d *decoder) signed() int64 {
	n, width := binary.Varint(d.rest)
	if width <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) fixed() uint64 {
	if b := d.raw(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// count reads how many items follow. Each takes at least a byte, so the result
// is safe to size an allocation with.
func (d *decoder) count() int { return int(d.upTo(uint64(len(d.rest)))) }

func (d *decoder) raw(n int) []byte {
	if n > len(d.rest) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) bytes() []byte           { return d.raw(d.count()) }
func (d *decoder) text() string            { return string(d.bytes()) }
func (d *decoder) seq() Seq                { return Seq(d.upTo(uint64(maxSeq))) }
func (d *decoder) tally() uint32           { return uint32(d.upTo(math.MaxUint32)) }
func (d *decoder) instant() Instant        { return Instant(d.upTo(math.MaxInt64)) }
func (d *decoder) duration() time.Duration { return time.Duration(d.upTo(math.MaxInt64)) }

// stamp reads the time of a put.
func (d *decoder) stamp() Instant {
	at := Instant(d.fixed())
	d.require(at >= 0)
	return at
}

func (d *decoder) messageID() (id MessageID) {
	copy(id[:], d.raw(len(id)))
	return id
}
