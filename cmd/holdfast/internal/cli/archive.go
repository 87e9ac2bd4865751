package cli

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/holdfast/holdfast/internal/wire"
)

// A backup file is a heading and then blocks. Each block holds a wire.BackupPage,
// except the last, which is empty.
//
//	"holdfast backup\n" version:1 { length:4 page checksum:4 }…
//
// Numbers are little-endian. A checksum is the CRC-32C of the heading and of every
// length and page so far, so it also shows a block that is missing or out of place.
const (
	archiveMagic   = "holdfast backup\n"
	archiveVersion = 1
	// largestPage is the highest max_payload that NATS allows.
	largestPage = 64 << 20
)

func checksum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
}

// archiveCursor is a place between two blocks, and the checksum up to it.
type archiveCursor struct {
	offset int64
	sum    uint32
}

type archiveWriter struct {
	file *os.File
	archiveCursor
	block []byte
}

func newArchiveWriter(file *os.File) (*archiveWriter, error) {
	heading := append([]byte(archiveMagic), archiveVersion)
	_, err := file.WriteAt(heading, 0)
	return &archiveWriter{file: file, archiveCursor: archiveCursor{int64(len(heading)), checksum(0, heading)}}, err
}

func (w *archiveWriter) add(page []byte) error {
	w.block = append(binary.LittleEndian.AppendUint32(w.block[:0], uint32(len(page))), page...)
	w.sum = checksum(w.sum, w.block)
	w.block = binary.LittleEndian.AppendUint32(w.block, w.sum)
	n, err := w.file.WriteAt(w.block, w.offset)
	w.offset += int64(n)
	return err
}

// rewind drops the blocks that were added after the cursor.
func (w *archiveWriter) rewind(cursor archiveCursor) error {
	w.archiveCursor = cursor
	return w.file.Truncate(cursor.offset)
}

// finish ends the backup and syncs it.
func (w *archiveWriter) finish() error {
	if err := w.add(nil); err != nil {
		return err
	}
	return w.file.Sync()
}

// readArchive checks a backup, and passes on each page with its encoding once that
// has been checked. Only a nil result means that the backup is whole.
func readArchive(file io.Reader, each func(page wire.BackupPage, encoded []byte, end int64) error) error {
	r := archiveReader{from: bufio.NewReaderSize(file, 256<<10)}
	if err := r.heading(); err != nil {
		return err
	}
	for open := ""; ; {
		start := r.offset
		encoded, err := r.block()
		if err != nil {
			return err
		}
		if len(encoded) == 0 {
			if open != "" {
				return damagedAt(start, "it ends in the middle of queue "+open)
			}
			return r.end()
		}
		page, err := wire.DecodeBackupPage(encoded)
		if err != nil {
			return damagedAt(start, err.Error())
		}
		if page.Queue == "" || page.First != (open == "") || !page.First && page.Queue != open {
			return damagedAt(start, "a page is out of place")
		}
		open = page.Queue
		if page.Last {
			open = ""
		}
		if err := each(page, encoded, r.offset); err != nil {
			return err
		}
	}
}

type archiveReader struct {
	from *bufio.Reader
	archiveCursor
	buffer bytes.Buffer
}

func damagedAt(offset int64, how string) error {
	return fmt.Errorf("the backup is damaged in the block at byte %d: %s", offset, how)
}

func (r *archiveReader) heading() error {
	heading := make([]byte, len(archiveMagic)+1)
	n, err := io.ReadFull(r.from, heading)
	switch known := min(n, len(archiveMagic)); {
	case string(heading[:known]) != archiveMagic[:known]:
		return errors.New("it is not a Holdfast backup, or its start is damaged; if it is compressed, unpack it first")
	case err != nil:
		return cutOff(int64(n), err)
	case heading[known] != archiveVersion:
		return fmt.Errorf("the backup has format version %d, and this program reads version %d; it is damaged, or needs a newer holdfast", heading[known], archiveVersion)
	}
	r.archiveCursor = archiveCursor{int64(n), checksum(0, heading)}
	return nil
}

// block returns the next page. Its buffer grows as bytes arrive, never by the length that they claim.
func (r *archiveReader) block() ([]byte, error) {
	start := r.offset
	r.buffer.Reset()
	if err := r.take(4); err != nil {
		return nil, err
	}
	length := int64(binary.LittleEndian.Uint32(r.buffer.Bytes()))
	if length > largestPage {
		return nil, damagedAt(start, "its length is impossible")
	}
	if err := r.take(length + 4); err != nil {
		return nil, err
	}
	summed, sum := r.buffer.Bytes()[:4+length], r.buffer.Bytes()[4+length:]
	r.sum = checksum(r.sum, summed)
	if r.sum != binary.LittleEndian.Uint32(sum) {
		return nil, damagedAt(start, "its checksum does not match")
	}
	return summed[4:], nil
}

func (r *archiveReader) take(size int64) error {
	n, err := io.CopyN(&r.buffer, r.from, size)
	r.offset += n
	if err != nil {
		return cutOff(r.offset, err)
	}
	return nil
}

func cutOff(size int64, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the backup is cut off or damaged: it stops after %d bytes, before its end", size)
	}
	return err
}

func (r *archiveReader) end() error {
	switch _, err := r.from.ReadByte(); {
	case err == nil:
		return damagedAt(r.offset, "there is more after its end")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}
