package queue

import "math"

// Attempt tells one delivery of a message from the others. It holds its
// primary's tag, the delivery's count, and the serial of its batch. The serial is
// exact, but only that primary knows it; a successor goes by the count.
//
// Once its group has been sought, the upper bits of the count tell which seek it came after.
type Attempt uint64

const (
	maxAttemptCount = math.MaxUint16
	// seekShift is the place of the seek in an Attempt, and seekValues how many it tells apart.
	seekShift  = 44
	seekValues = 15
)

func (p *Primary) attempt(t try) Attempt {
	return Attempt(p.tag)<<48 | Attempt(min(t.count, maxAttemptCount))<<32 | Attempt(t.serial)
}

func (a Attempt) tag() uint16    { return uint16(a >> 48) }
func (a Attempt) count() uint32  { return uint32(uint16(a >> 32)) }
func (a Attempt) serial() uint32 { return uint32(a) }

// attempt is what a consumer is given.
func (d *dispatcher) attempt(t try) Attempt {
	if d.group.seeks == 0 {
		return d.primary.attempt(t)
	}
	t.count = min(t.count, 1<<(seekShift-32)-1)
	return d.primary.attempt(t) | d.seekBits()
}

func (d *dispatcher) seekBits() Attempt { return Attempt(1+d.group.seeks%seekValues) << seekShift }

// sinceSeek takes the seek out of what a consumer was given, and reports whether that is the latest.
func (d *dispatcher) sinceSeek(given Attempt) (attempt Attempt, since bool) {
	if d.group.seeks == 0 {
		return given, true
	}
	const mask = seekValues << seekShift
	return given &^ mask, given&mask == d.seekBits()
}
