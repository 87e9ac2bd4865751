package filestore

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

// Every file names its version. A change to its layout raises that.
const (
	formatVersion = 1
	// emptiedVersion is that of a checkpoint file which records that its store was emptied.
	emptiedVersion = 2
)

// The kinds of block that files begin with.
var (
	identityBlock   = blockKind("HFIDENT\n")
	markBlock       = blockKind("HFMARK\n\n")
	segmentBlock    = blockKind("HFSEGMT\n")
	checkpointBlock = sealed.Kind{Magic: "HFCHKPT\n", Newest: emptiedVersion, ErrVersion: errFormat}
)

func blockKind(magic string) sealed.Kind {
	return sealed.Kind{Magic: magic, Newest: formatVersion, ErrVersion: errFormat}
}

// A block's body is a length in bytes, and then that many bytes of 8-byte words.
const (
	lengthSize      = 4
	blockHeaderSize = sealed.HeaderSize + lengthSize
	checksumSize    = sealed.ChecksumSize
	wordSize        = 8
)

var le = binary.LittleEndian

func checksum(b []byte) uint32 { return crc32.Checksum(b, sealed.Castagnoli) }

func encodeBlock(kind sealed.Kind, words ...uint64) []byte {
	return encodeVersion(kind, formatVersion, words)
}

func encodeVersion(kind sealed.Kind, version sealed.Version, words []uint64) []byte {
	body := le.AppendUint32(make([]byte, 0, lengthSize+len(words)*wordSize), uint32(len(words)*wordSize))
	for _, w := range words {
		body = le.AppendUint64(body, w)
	}
	return kind.Seal(version, body)
}

func blockSize(words int) int64 { return int64(blockHeaderSize + words*wordSize + checksumSize) }

// readBlock reads the block at offset, which has at least minWords and ends by limit.
func readBlock(f io.ReaderAt, offset, limit int64, kind sealed.Kind, minWords int) ([]uint64, error) {
	_, words, err := readVersion(f, offset, limit, kind, minWords)
	return words, err
}

// readVersion is readBlock for a kind that has several versions.
func readVersion(f io.ReaderAt, offset, limit int64, kind sealed.Kind, minWords int) (sealed.Version, []uint64, error) {
	var header [blockHeaderSize]byte
	if err := readFull(f, header[:], offset); err != nil {
		return 0, nil, err
	}
	length := int64(le.Uint32(header[sealed.HeaderSize:]))
	size := blockHeaderSize + length + checksumSize
	if !kind.Begins(header[:]) || offset+size > limit {
		return 0, nil, sealed.ErrDamaged
	}
	b := make([]byte, size)
	if err := readFull(f, b, offset); err != nil {
		return 0, nil, err
	}
	version, body, err := kind.Unseal(b, lengthSize+int(length))
	if err != nil {
		return 0, nil, err
	}
	if length%wordSize != 0 || length < int64(minWords)*wordSize {
		return 0, nil, sealed.ErrDamaged
	}
	words := make([]uint64, length/wordSize)
	for i := range words {
		words[i] = le.Uint64(body[lengthSize+i*wordSize:])
	}
	return version, words, nil
}

// readFull fills b. A file that ends too soon is damaged, like one with bad bytes.
func readFull(f io.ReaderAt, b []byte, offset int64) error {
	n, err := f.ReadAt(b, offset)
	switch {
	case n == len(b):
		return nil
	case err == nil, errors.Is(err, io.EOF):
		return sealed.ErrDamaged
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
