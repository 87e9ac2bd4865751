// Package sealed has the two layouts that a replica's files and the ledger's share.
//
// A block names its kind and version, and ends with a checksum of all before it:
//
//	| magic 8 | version 4 | body ... | CRC-32C 4 |
//
// A mark is a file with two blocks in separate sectors, so that a torn write spares one.
// Numbers are little-endian.
package sealed

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// The sizes of what comes before and after a block's body.
const (
	HeaderSize   = magicSize + 4
	ChecksumSize = 4

	magicSize = 8
)

// ErrDamaged is for a block that is cut short, of another kind, or not as it was written.
var ErrDamaged = errors.New("fails its checksum")

// ErrGivenUp means that damaged bytes had no good copy, and that an operator chose to go on without them.
var ErrGivenUp = errors.New("given up in a recovery")

// Castagnoli is the table for every checksum that Holdfast stores.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Version numbers the layouts of one kind of file, from 1.
type Version uint32

// Kind is one kind of block.
type Kind struct {
	// Magic is 8 bytes.
	Magic string
	// Newest is the highest version that this build reads. The error for any other wraps ErrVersion.
	Newest     Version
	ErrVersion error
}

// Seal returns the block that holds body.
func (k Kind) Seal(version Version, body []byte) []byte {
	block := append(make([]byte, 0, HeaderSize+len(body)+ChecksumSize), k.Magic...)
	block = append(binary.LittleEndian.AppendUint32(block, uint32(version)), body...)
	return binary.LittleEndian.AppendUint32(block, crc32.Checksum(block, Castagnoli))
}

// Begins reports whether data starts with the kind's magic.
func (k Kind) Begins(data []byte) bool {
	return len(data) >= magicSize && string(data[:magicSize]) == k.Magic
}

// Unseal checks the block that data starts with, whose body has the given size. The
// version is judged only after the checksum, so that a flipped bit is damage, which
// heals, and not an unknown format, which does not.
func (k Kind) Unseal(data []byte, bodySize int) (Version, []byte, error) {
	end := HeaderSize + bodySize
	if len(data) < end+ChecksumSize || !k.Begins(data) ||
		crc32.Checksum(data[:end], Castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return 0, nil, ErrDamaged
	}
	version := Version(binary.LittleEndian.Uint32(data[magicSize:]))
	if version < 1 || version > k.Newest {
		return 0, nil, fmt.Errorf("%w: version %d, and this build reads up to version %d; run a newer Holdfast", k.ErrVersion, version, k.Newest)
	}
	return version, data[HeaderSize:end], nil
}
