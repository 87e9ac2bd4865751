package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
)

const (
	logMagic   = "HFLEDGR\n"
	headerSize = 16
	// recordHeaderSize covers a record's length and checksum.
	recordHeaderSize = 8
	// maxLog is far more than compaction lets a log reach.
	maxLog = 1 << 30

	markName    = "mark"
	markMagic   = "HFLMARK\n"
	slotSize    = 44
	slotSpacing = 4096
	maxMark     = 1 << 20
)

// ErrFormat is for a file written by a release that this one does not understand.
var ErrFormat = errors.New("unknown ledger format")

var (
	errBadBlock = errors.New("fails its checksum")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

func logName(generation uint64) string { return fmt.Sprintf("log-%08d", generation) }

// seal frames a header or a slot.
func seal(magic string, level cluster.Level, body []byte) []byte {
	block := append(le.AppendUint32([]byte(magic), uint32(level)), body...)
	return le.AppendUint32(block, crc32.Checksum(block, castagnoli))
}

// unseal returns the body of the block that data starts with. The version is
// judged after the checksum, so that a flipped bit is damage and not a new format.
func unseal(data []byte, magic string, size int) (cluster.Level, []byte, error) {
	if len(data) < size || string(data[:len(magic)]) != magic ||
		crc32.Checksum(data[:size-4], castagnoli) != le.Uint32(data[size-4:]) {
		return 0, nil, errBadBlock
	}
	level := cluster.Level(le.Uint32(data[len(magic):]))
	if level < cluster.Level1 || level > cluster.NewestLevel {
		return 0, nil, fmt.Errorf("%w: version %d, and this release reads up to version %d; run a newer Holdfast", ErrFormat, level, cluster.NewestLevel)
	}
	return level, data[len(magic)+4 : size-4], nil
}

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
	e.chain = crc32.Update(crc32.Update(e.chain, castagnoli, framed[:4]), castagnoli, framed[recordHeaderSize:])
	e.length += int64(len(framed))
}

// mark is the content of one slot.
type mark struct {
	level              cluster.Level
	serial, generation uint64
	end
}

func (m mark) encode() []byte {
	body := le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, m.serial), m.generation), uint64(m.length))
	return seal(markMagic, m.level, le.AppendUint32(body, m.chain))
}

func decodeMark(slot []byte) (mark, error) {
	level, body, err := unseal(slot, markMagic, slotSize)
	if err != nil {
		return mark{}, err
	}
	return mark{level, le.Uint64(body), le.Uint64(body[8:]), end{int64(le.Uint64(body[16:])), le.Uint32(body[24:])}}, nil
}
