package filestore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// formatVersion is named by every file. A change to any layout raises it.
const formatVersion = 1

// magic says which kind of file a block begins.
type magic string

const (
	identityMagic   magic = "HFIDENT\n"
	markMagic       magic = "HFMARK\n\n"
	segmentMagic    magic = "HFSEGMT\n"
	checkpointMagic magic = "HFCHKPT\n"
)

const (
	blockHeaderSize = 16
	checksumSize    = 4
	wordSize        = 8
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian

	errBadBlock = errors.New("fails its checksum")
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// encodeBlock seals a list of numbers. Every block's body is such a list.
func encodeBlock(kind magic, words ...uint64) []byte {
	b := make([]byte, 0, blockSize(len(words)))
	b = append(b, kind...)
	b = le.AppendUint32(b, formatVersion)
	b = le.AppendUint32(b, uint32(len(words)*wordSize))
	for _, w := range words {
		b = le.AppendUint64(b, w)
	}
	return le.AppendUint32(b, checksum(b))
}

func blockSize(words int) int64 { return int64(blockHeaderSize + words*wordSize + checksumSize) }

// readBlock reads the block at offset, which has at least minWords and ends by
// limit. The version is judged only after the checksum, so that a flipped bit is
// damage, which heals, and not a foreign format, which does not.
func readBlock(f io.ReaderAt, offset, limit int64, kind magic, minWords int) ([]uint64, error) {
	var header [blockHeaderSize]byte
	if err := readFull(f, header[:], offset); err != nil {
		return nil, err
	}
	length := int64(le.Uint32(header[12:]))
	size := blockHeaderSize + length + checksumSize
	if magic(header[:8]) != kind || offset+size > limit {
		return nil, errBadBlock
	}
	b := make([]byte, size)
	if err := readFull(f, b, offset); err != nil {
		return nil, err
	}
	if checksum(b[:size-checksumSize]) != le.Uint32(b[size-checksumSize:]) {
		return nil, errBadBlock
	}
	if version := le.Uint32(b[8:]); version != formatVersion {
		return nil, fmt.Errorf("%w: version %d, and this build reads version %d; run a newer Holdfast",
			errFormat, version, formatVersion)
	}
	if length%wordSize != 0 || length < int64(minWords)*wordSize {
		return nil, errBadBlock
	}
	words := make([]uint64, length/wordSize)
	for i := range words {
		words[i] = le.Uint64(b[blockHeaderSize+i*wordSize:])
	}
	return words, nil
}

// readFull fills b. A file that ends too soon is damaged, like one with bad bytes.
func readFull(f io.ReaderAt, b []byte, offset int64) error {
	n, err := f.ReadAt(b, offset)
	switch {
	case n == len(b):
		return nil
	case err == nil, errors.Is(err, io.EOF):
		return errBadBlock
	}
	return err
}

// openSized opens a file for reading, and returns its length.
func openSized(fs vfs.FS, path string) (vfs.File, int64, error) {
	f, err := fs.OpenReadOnly(path)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, size, nil
}

// closeQuietly closes a file whose contents are already synced or do not matter.
func closeQuietly(f io.Closer) { _ = f.Close() }
