package queue

import (
	"github.com/holdfast/holdfast/storagemgr"
)

// entry is all that memory holds of one message.
type entry struct {
	Location
	time  millis
	delay millis
	key   Key
	// size counts the body and the headers.
	size uint32
	// subjectLen is the length of the subject of a message that shares its record.
	subjectLen uint32
	extras
	slot uint8
	// extended is set if the entry's encoding has its extras. So has each later one of its chunk.
	extended bool
}

// extras is the part of an entry that is zero at feature level 1, and for most messages.
type extras struct {
	// ttl is zero if the message has no age limit of its own, and maxMillis if it has none at all.
	ttl               millis
	subject           subjectID
	surcharge         uint32
	priority          Priority
	marker, scheduled bool
}

// charge is what the message counts toward its queue's bytes.
func (e *entry) charge() int64 { return int64(e.size) + int64(e.surcharge) }

// due is the earliest time for the message's first delivery.
func (e *entry) due() Instant {
	if e.delay == 0 {
		return 0
	}
	return (e.time + e.delay).instant()
}

// overhead is what the log holds for the message besides size, as far as is known.
func (e *entry) overhead() uint32 {
	if e.Part != 0 {
		return e.subjectLen
	}
	return e.Length - e.size
}

// stored is about how much of the log the message would take on its own.
func (e *entry) stored() int64 {
	const ownRecord = 32
	if e.Part != 0 {
		return int64(e.size) + int64(e.subjectLen) + ownRecord
	}
	return int64(e.Length) + storagemgr.RecordOverhead
}

// following is the offset of the record after the entry's, in the same frame.
func (e *entry) following() uint32 {
	return e.Offset + e.Length + storagemgr.RecordOverhead
}

// An encoded entry is a byte of these flags, and then whatever they say differs
// from the entry before. The next message of a busy queue often takes that byte alone.
const (
	entrySkips byte = 1 << iota
	entryPlaceLow
	entryPlaceHigh
	entrySize
	entryOverhead
	entryTime
	entryKey
	entryDelay

	entryPlace      = entryPlaceLow | entryPlaceHigh
	placeNextRecord = 0
	placeSameBatch  = entryPlaceLow
	placeRecord     = entryPlaceHigh
	placeBatch      = entryPlaceLow | entryPlaceHigh
)

// A skip to the very next slot, which no entry needs, is a prefix that makes an entry extended.
// Such an entry ends with a byte of these flags, and whatever they say differs.
const (
	extraSubject byte = 1 << iota
	extraPriority
	extraTTL
	extraSurcharge
	extraMarker
	extraScheduled
)

// farFrame, in the two bits of a jump that count frames, means that the count follows.
const farFrame = 3

// jump writes where next's record starts.
func (e *encoder) jump(last, next *entry) {
	step := min(uint64(next.Frame-last.Frame), farFrame)
	offset := next.Offset
	if step == 0 {
		offset -= last.following()
	}
	e.number(uint64(offset)<<2 | step)
	if step == farFrame {
		e.signed(int64(next.Frame - last.Frame))
	}
}

// entry appends next, which comes after last in its chunk. The first entry of a
// chunk comes after the zero entry.
func (e *encoder) entry(last, next *entry) {
	next.extended = last.extended || next.extras != extras{}
	if next.extended && !last.extended {
		e.byte(entrySkips)
		e.byte(last.slot + 1)
	}
	at := len(*e)
	e.byte(0)
	var flags byte
	if next.slot != last.slot+1 {
		flags |= entrySkips
		e.byte(next.slot)
	}
	switch {
	case next.Part != 0 && next.Address == last.Address:
		flags |= placeSameBatch
		e.number(uint64(next.Part - last.Part - last.size))
	case next.Part != 0:
		flags |= placeBatch
		e.jump(last, next)
		e.number(uint64(next.Length))
		e.number(uint64(next.Part))
	case next.Frame != last.Frame || next.Offset != last.following():
		flags |= placeRecord
		e.jump(last, next)
	}
	if next.size != last.size {
		flags |= entrySize
		e.signed(int64(next.size) - int64(last.size))
	}
	if next.overhead() != last.overhead() {
		flags |= entryOverhead
		e.number(uint64(next.overhead()))
	}
	if next.time != last.time {
		flags |= entryTime
		e.signed(int64(next.time - last.time))
	}
	if next.key != 0 {
		flags |= entryKey
		e.fixed(uint64(next.key))
	}
	if next.delay != last.delay {
		flags |= entryDelay
		e.number(uint64(next.delay))
	}
	(*e)[at] = flags
	if next.extended {
		e.extras(&last.extras, &next.extras)
	}
}

func (e *encoder) extras(last, next *extras) {
	flags := flagIf(next.subject != last.subject, extraSubject) |
		flagIf(next.priority != last.priority, extraPriority) |
		flagIf(next.ttl != last.ttl, extraTTL) |
		flagIf(next.surcharge != last.surcharge, extraSurcharge) |
		flagIf(next.marker, extraMarker) |
		flagIf(next.scheduled, extraScheduled)
	e.byte(flags)
	if flags&extraSubject != 0 {
		e.signed(int64(next.subject) - int64(last.subject))
	}
	if flags&extraPriority != 0 {
		e.number(uint64(next.priority))
	}
	if flags&extraTTL != 0 {
		e.number(uint64(next.ttl))
	}
	if flags&extraSurcharge != 0 {
		e.number(uint64(next.surcharge))
	}
}
