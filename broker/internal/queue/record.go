package queue

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// recordKind is a record's first byte. Its upper half is the feature level that
// brought the kind in.
type recordKind byte

const (
	recordPut recordKind = 0x11 + iota
	recordBatch
	recordCarry
	recordProgress
	recordLevel1Define
	recordDrop
	recordPurge
	recordFate
	recordImport
)

const (
	recordRaise recordKind = 0x21 + iota
	recordDefine
	recordGroups
	recordSeek
	recordDelete
	recordSkip
	recordCopy
	recordSubjects
	recordRelease
	recordSchedule
	recordUnschedule
	recordIndex
)

func (k recordKind) level() cluster.Level { return cluster.Level(k >> 4) }

func (e *encoder) kind(kind recordKind) { e.byte(byte(kind)) }

func beginRecord(buffer []byte, kind recordKind, queue ID) encoder {
	e := encoder(buffer)
	e.kind(kind)
	e.number(uint64(queue))
	return e
}

func openRecord(record []byte) (recordKind, decoder, error) {
	if len(record) == 0 {
		return 0, decoder{}, ErrMalformed
	}
	kind := recordKind(record[0])
	if kind.level() > cluster.NewestLevel {
		return 0, decoder{}, tooNew("a queue record", kind.level())
	}
	return kind, decoderOf(record[1:]), nil
}

func (e *encoder) optionalID(id MessageID) {
	e.flag(id != MessageID{})
	if id != (MessageID{}) {
		e.raw(id[:])
	}
}

func (d *decoder) optionalID() MessageID {
	if d.flag() {
		return d.messageID()
	}
	return MessageID{}
}

// AppendPutRecord appends a record that stores a message, unless its ID is a repeat.
func AppendPutRecord(buffer []byte, queue ID, id MessageID, m *Message) []byte {
	e := beginRecord(buffer, recordPut, queue)
	e.optionalID(id)
	e.message(m)
	return e
}

// Location says where in the log a message lies.
type Location struct {
	storagemgr.Address
	// Part is the offset of the message in a record of many, and otherwise zero.
	Part uint32
}

// ReadMessage returns the message at a Location, given the record at its
// Address. The message's slices point into record.
func ReadMessage(record []byte, part uint32) (m Message, err error) {
	kind, d, err := openRecord(record)
	if err != nil {
		return Message{}, err
	}
	d.Uvarint()
	switch kind {
	case recordPut:
		d.optionalID()
		d.message(&m)
	case recordBatch:
		m.Time = d.batch().Time
		d.seek(record, part)
		d.content(&m)
		d.Rest = nil
	case recordCarry:
		d.seek(record, part)
		d.message(&m)
		d.Rest = nil
	case recordImport:
		it := d.item()
		d.Require(it.kind == itemMessage)
		m = it.message
	default:
		d.Fail()
	}
	return m, d.finish()
}

func (d *decoder) seek(record []byte, part uint32) {
	d.Require(uint64(part) < uint64(len(record)))
	if !d.Failed {
		d.Rest = record[part:]
	}
}

// RaiseRecord takes the log to a feature level that the cluster has reached.
func RaiseRecord(level cluster.Level) []byte {
	var e encoder
	e.kind(recordRaise)
	e.number(uint64(level))
	return e
}
