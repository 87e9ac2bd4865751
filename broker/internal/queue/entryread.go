package queue

import (
	"encoding/binary"
	"math"

	"github.com/holdfast/holdfast/cluster"
)

// A lookup of one message decodes a hundred entries on average. So these keep their place in
// local variables, and call only what the compiler inlines.

// pastEnd is the place after a field that the data does not hold. No read goes on from there.
const pastEnd = math.MaxInt / 2

func byteAt(data []byte, at int) (byte, int) {
	if at < len(data) {
		return data[at], at + 1
	}
	return 0, pastEnd
}

func numberAt(data []byte, at int) (n uint64, next int) {
	for shift := uint(0); at < len(data) && shift < 64; shift += 7 {
		b := data[at]
		n |= uint64(b&0x7f) << shift
		if at++; b < 0x80 {
			return n, at
		}
	}
	return 0, pastEnd
}

// unzigzag turns a number into the signed one that encoder.signed wrote as it.
func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// entry turns e into the entry after it.
func (d *decoder) entry(e *entry) {
	data, slot := d.Rest, e.slot+1
	flags, at := byteAt(data, 0)
	if flags == entrySkips && !e.extended && len(data) > 1 && data[1] == slot {
		flags, at = byteAt(data, 2)
		e.extended = true
	}
	if flags&entrySkips != 0 {
		slot, at = byteAt(data, at)
	}
	// tallies has the bits of every number that must fit in 32.
	var n, tallies uint64
	overhead := e.overhead()
	switch place := flags & entryPlace; place {
	case placeNextRecord:
		e.Offset, e.Part = e.following(), 0
	case placeSameBatch:
		tallies, at = numberAt(data, at)
		e.Part += e.size + uint32(tallies)
	default:
		at, e.Part = e.jump(data, at), 0
		if place == placeBatch {
			tallies, at = numberAt(data, at)
			n, at = numberAt(data, at)
			e.Length, e.Part, tallies = uint32(tallies), uint32(n), tallies|n
		}
	}
	if flags&entrySize != 0 {
		n, at = numberAt(data, at)
		e.size += uint32(unzigzag(n))
	}
	if flags&entryOverhead != 0 {
		n, at = numberAt(data, at)
		overhead, tallies = uint32(n), tallies|n
	}
	e.slot, e.subjectLen, e.key = slot, overhead, 0
	if e.Part == 0 {
		e.Length, e.subjectLen = e.size+overhead, 0
	}
	if flags&entryTime != 0 {
		n, at = numberAt(data, at)
		e.time += millis(unzigzag(n))
	}
	if flags&entryKey != 0 {
		if at += 8; at <= len(data) {
			e.key = Key(binary.LittleEndian.Uint64(data[at-8:]))
		}
	}
	if flags&entryDelay != 0 {
		n, at = numberAt(data, at)
		if e.delay = millis(min(n, uint64(maxMillis))); n > uint64(maxMillis) {
			at = pastEnd
		}
	}
	if e.extended {
		at = e.readExtras(data, at)
	}
	if at > len(data) || tallies > math.MaxUint32 {
		d.Fail()
		return
	}
	d.Rest = data[at:]
}

// jump moves e to the record whose start encoder.jump wrote.
func (e *entry) jump(data []byte, at int) (next int) {
	both, at := numberAt(data, at)
	switch step, offset := both&farFrame, uint32(both>>2); step {
	case 0:
		e.Offset = e.following() + offset
	case farFrame:
		step, at = numberAt(data, at)
		e.Frame, e.Offset = e.Frame+cluster.Index(unzigzag(step)), offset
	default:
		e.Frame, e.Offset = e.Frame+cluster.Index(step), offset
	}
	return at
}

func (x *extras) readExtras(data []byte, at int) (next int) {
	flags, at := byteAt(data, at)
	if flags&extraSubject != 0 {
		var n uint64
		n, at = numberAt(data, at)
		x.subject += subjectID(unzigzag(n))
	}
	x.marker, x.scheduled = flags&extraMarker != 0, flags&extraScheduled != 0
	if flags&(extraPriority|extraTTL|extraSurcharge) == 0 {
		return at
	}
	d := decoderOf(data[min(at, len(data)):])
	if flags&extraPriority != 0 {
		x.priority = Priority(d.UpTo(uint64(MaxPriority)))
	}
	if flags&extraTTL != 0 {
		x.ttl = millis(d.UpTo(uint64(maxMillis)))
	}
	if flags&extraSurcharge != 0 {
		x.surcharge = d.tally()
	}
	if d.Failed {
		return pastEnd
	}
	return len(data) - len(d.Rest)
}
