package queue

import (
	"math"

	"github.com/holdfast/holdfast/cluster"
)

// phase is what has become of a message since its latest delivery to one group.
type phase byte

const (
	inFlight phase = iota
	returned
	dead
	// deadUnexplained is only in records. It is dead, with a reason of the queue's own,
	// which goes after the last that a consumer gave.
	deadUnexplained
)

// charges counts a message's deliveries to one group.
type charges struct {
	count uint32
	// excused is how many of them timed out together with other deliveries to the same
	// consumer, so that the message may not have been the cause.
	excused uint16
	// silences is how many in a row have timed out.
	silences uint8
}

// own is how many deliveries count against the message.
func (c charges) own() uint32 { return c.count - uint32(c.excused) }

// inDoubt reports whether the latest failure was an excused one.
func (c charges) inDoubt() bool { return c.silences > 0 && c.excused > 0 }

// undone returns c without its latest delivery.
func (c charges) undone() charges {
	c.count = max(c.count, 1) - 1
	c.excused = uint16(min(uint32(c.excused), c.count))
	return c
}

// timedOut returns c after its latest delivery has timed out. A message that does so alone
// was probably the cause of the excused timeouts too.
func (c charges) timedOut(alone bool) charges {
	c.silences = min(c.silences, math.MaxUint8-1) + 1
	c.excused = uint16(min(uint32(c.excused)+1, c.count, math.MaxUint16))
	if alone {
		c.excused = 0
	}
	return c
}

// answeredLate returns c without its latest timeout, whose consumer was only slow.
func (c charges) answeredLate() charges {
	if c.inDoubt() {
		c.excused--
	}
	c.silences = max(c.silences, 1) - 1
	return c
}

// note is the log's account of one message's deliveries to one group.
type note struct {
	charges
	phase phase
	// time is the deadline of a message in flight, the end of a returned one's
	// back-off, or a dead one's time of death.
	time Instant
	// reason is why a message is dead, or else the last that a consumer gave.
	reason string
}

// firstDelivery is the note of nearly every message in flight.
func firstDelivery(deadline Instant) note {
	return note{charges: charges{count: 1}, phase: inFlight, time: deadline}
}

// after returns n with the reason that the message had before, unless n has a consumer's own.
func (n note) after(earlier string) note {
	switch {
	case n.phase == deadUnexplained && earlier != "":
		n.phase, n.reason = dead, earlier+" (then "+n.reason+")"
	case n.phase == deadUnexplained:
		n.phase = dead
	case n.reason == "":
		n.reason = earlier
	}
	return n
}

// short returns as much of n as feature level 1 has.
func (n note) short() note {
	short := note{charges: charges{count: n.count}, phase: min(n.phase, dead), time: n.time}
	switch {
	case short.phase == dead:
		short.reason = n.reason
	case n.phase == returned && n.count == 0:
		short.time = 0
	}
	return short
}

// A note has two forms. The long one needs feature level 2, and is not used in backups.
//
//	short  phase:1, count, time, [reason, if it is dead]
//	long   longNote+phase:1, count, time, reason, excused, silences
const longNote = 0x80

// note writes the short form. An excused delivery is left out of the count.
func (e *encoder) note(n note) {
	if n.phase < dead {
		n.count = n.own()
	}
	n = n.short()
	e.byte(byte(n.phase))
	e.number(uint64(n.count))
	e.number(uint64(n.time))
	if n.phase == dead {
		e.text(n.reason)
	}
}

// wholeNote writes the short form only if that loses nothing.
func (e *encoder) wholeNote(n note) {
	if n == n.short() {
		e.note(n)
		return
	}
	e.byte(longNote + byte(n.phase))
	e.number(uint64(n.count))
	e.number(uint64(n.time))
	e.text(n.reason)
	e.number(uint64(n.excused))
	e.number(uint64(n.silences))
}

// note reads the short form.
func (d *decoder) note() note { return d.wholeNote(cluster.Level1) }

func (d *decoder) wholeNote(level cluster.Level) note {
	form := d.Byte()
	n := note{phase: phase(form &^ longNote), charges: charges{count: d.tally()}, time: d.instant()}
	if form&longNote == 0 {
		d.Require(n.phase <= dead)
		if n.phase == dead {
			n.reason = d.text()
		}
		return n.short()
	}
	d.Require(level > cluster.Level1 && n.phase <= deadUnexplained)
	n.reason = d.text()
	n.excused, n.silences = uint16(d.UpTo(uint64(min(n.count, math.MaxUint16)))), uint8(d.UpTo(math.MaxUint8))
	return n
}
