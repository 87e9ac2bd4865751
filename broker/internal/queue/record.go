package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/storagemgr"
)

// recordVersion is the format of the records that this package writes.
const recordVersion = 1

type recordKind byte

const (
	recordPut recordKind = iota + 1
	recordBatch
	recordCarry
	recordProgress
	recordDefine
	recordDrop
	recordPurge
	recordRevive
	recordImport
)

func (e *encoder) kind(kind recordKind) { e.byte(recordVersion<<4 | byte(kind)) }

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
	if version := record[0] >> 4; version != recordVersion {
		return 0, decoder{}, fmt.Errorf("queue record has format version %d, and this program reads version %d", version, recordVersion)
	}
	return recordKind(record[0] & 0x0f), decoder{rest: record[1:]}, nil
}

// Message is what a put stores. Its slices are not copied.
type Message struct {
	Time  Instant
	Key   Key
	Delay time.Duration
	// Subject is empty for the queue's own put subject.
	Subject []byte
	// Headers are opaque here.
	Headers []byte
	Body    []byte
}

const (
	contentKey byte = 1 << iota
	contentDelay
	contentSubject
	contentHeaders
)

func (m *Message) size() int { return len(m.Headers) + len(m.Body) }

func (e *encoder) content(m *Message) {
	at := len(*e)
	e.byte(0)
	if m.Key != 0 {
		(*e)[at] |= contentKey
		e.fixed(uint64(m.Key))
	}
	if m.Delay > 0 {
		(*e)[at] |= contentDelay
		e.number(uint64(m.Delay))
	}
	if len(m.Subject) > 0 {
		(*e)[at] |= contentSubject
		e.bytes(m.Subject)
	}
	if len(m.Headers) > 0 {
		(*e)[at] |= contentHeaders
		e.bytes(m.Headers)
	}
	e.bytes(m.Body)
}

// content reads all of m but its Time.
func (d *decoder) content(m *Message) {
	*m = Message{Time: m.Time}
	flags := d.byte()
	d.require(flags < contentHeaders<<1)
	if flags&contentKey != 0 {
		m.Key = Key(d.fixed())
	}
	if flags&contentDelay != 0 {
		m.Delay = d.duration()
	}
	if flags&contentSubject != 0 {
		m.Subject = d.bytes()
	}
	if flags&contentHeaders != 0 {
		m.Headers = d.bytes()
	}
	m.Body = d.bytes()
}

func (e *encoder) message(m *Message) {
	e.fixed(uint64(m.Time))
	e.content(m)
}

func (d *decoder) message(m *Message) {
	m.Time = d.stamp()
	d.content(m)
}

func (e *encoder) optionalID(id MessageID) {
	if e.flag(id != MessageID{}); id != (MessageID{}) {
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
	d.number()
	switch kind {
	case recordPut:
		d.optionalID()
		d.message(&m)
	case recordBatch:
		m.Time = d.batch().Time
		d.seek(record, part)
		d.content(&m)
		d.rest = nil
	case recordCarry:
		d.seek(record, part)
		d.message(&m)
		d.rest = nil
	case recordImport:
		it := d.item()
		d.require(it.kind == itemMessage)
		m = it.message
	default:
		d.fail()
	}
	return m, d.finish()
}

func (d *decoder) seek(record []byte, part uint32) {
	if d.require(uint64(part) < uint64(len(record))); !d.failed {
		d.rest = record[part:]
	}
}

// DefineRecord makes or changes a queue to match the given revision of the catalog.
func DefineRecord(queue ID, catalog Revision, def Definition) []byte {
	e := beginRecord(nil, recordDefine, queue)
	e.number(uint64(catalog))
	e.definition(&def)
	return e
}

// DropRecord deletes a queue that the given revision of the catalog lacks.
func DropRecord(queue ID, catalog Revision) []byte {
	e := beginRecord(nil, recordDrop, queue)
	e.number(uint64(catalog))
	return e
}

// PurgeRecord removes all of a queue's messages.
func PurgeRecord(queue ID) []byte { return beginRecord(nil, recordPurge, queue) }

// Fate is what becomes of dead messages.
type Fate byte

// The fates.
const (
	// Retry offers them again, with their counts back at zero.
	Retry Fate = iota
	// Discard confirms them.
	Discard
)

// ReviveRecord decides the fate of the chosen dead messages of a group, or of all
// if none is chosen.
func ReviveRecord(queue ID, group GroupID, fate Fate, chosen []Seq) []byte {
	e := beginRecord(nil, recordRevive, queue)
	e.fixed(uint64(group))
	e.byte(byte(fate))
	e.flag(len(chosen) == 0)
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(seq Seq) bool { return seq >= maxSeq })
	slices.Sort(chosen)
	e.seqs(slices.Compact(chosen))
	return e
}
