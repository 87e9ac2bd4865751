package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	// headerSize is that of the block that a log begins with, which has no body.
	headerSize = sealed.HeaderSize + sealed.ChecksumSize
	// recordHeaderSize covers a record's length and checksum.
	recordHeaderSize = 8
	// maxLog is far more than compaction lets a log reach.
	maxLog = 1 << 30

	markName     = "mark"
	slotBodySize = 28
	maxMark      = 1 << 20
)

// ErrFormat is for a file written by a release that this one does not understand.
var ErrFormat = errors.New("unknown ledger format")

var (
	logBlock  = sealed.Kind{Magic: "HFLEDGR\n", Newest: sealed.Version(cluster.NewestLevel), ErrVersion: ErrFormat}
	markBlock = sealed.Kind{Magic: "HFLMARK\n", Newest: sealed.Version(cluster.NewestLevel), ErrVersion: ErrFormat}

	le = binary.LittleEndian
)

func logName(generation uint64) string { return fmt.Sprintf("log-%08d", generation) }

// end is where a log stops, and the checksum that its next record continues.
type end struct {
	length int64
	chain  uint32
}

// appendRecord adds the record that follows e to buffer, and moves e past it.
func (e *end) appendRecord(buffer []byte, record proto.Message) ([]byte, error) {
	start := len(buffer)
	buffer, err := proto.MarshalOptions{}.MarshalAppend(append(buffer, make([]byte, recordHeaderSize)...), record)
	if err != nil {
		return nil, err
	}
	framed := buffer[start:]
	le.PutUint32(framed, uint32(len(framed)-recordHeaderSize))
	e.pass(framed)
	le.PutUint32(framed[4:], e.chain)
	return buffer, nil
}

// readRecord decodes the record of log that follows e, and moves e past it.
func (e *end) readRecord(log []byte, record proto.Message) bool {
	rest := log[e.length:]
	if len(rest) < recordHeaderSize || int64(le.Uint32(rest)) > int64(len(rest)-recordHeaderSize) {
		return false
	}
	framed, after := rest[:recordHeaderSize+int(le.Uint32(rest))], *e
	after.pass(framed)
	if after.chain != le.Uint32(framed[4:]) || proto.Unmarshal(framed[recordHeaderSize:], record) != nil {
		return false
	}
	*e = after
	return true
}

func (e *end) pass(framed []byte) {
	e.chain = crc32.Update(crc32.Update(e.chain, sealed.Castagnoli, framed[:4]), sealed.Castagnoli, framed[recordHeaderSize:])
	e.length += int64(len(framed))
}

// mark is the content of one slot.
type mark struct {
	level              cluster.Level
	serial, generation uint64
	end
}

func (m mark) Serial() uint64 { return m.serial }

func (m mark) encode() []byte {
	body := le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, m.serial), m.generation), uint64(m.length))
	return markBlock.Seal(sealed.Version(m.level), le.AppendUint32(body, m.chain))
}

func decodeMark(slot []byte) (mark, error) {
	version, body, err := markBlock.Unseal(slot, slotBodySize)
	if err != nil {
		return mark{}, err
	}
	return mark{cluster.Level(version), le.Uint64(body), le.Uint64(body[8:]), end{int64(le.Uint64(body[16:])), le.Uint32(body[24:])}}, nil
}
