// Package badsector turns a sector that the disk cannot read into ordinary damage, and rids a
// file of such sectors.
package badsector

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/readahead"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	sectorSize = 512
	// pageSize is the unit in which the system reads and writes a file.
	pageSize = 4096
	// filler stands in for unreadable bytes. It is not zero, so that they never pass for unused space.
	filler = 0xff
)

// ErrUnreadable is the error of a read that the disk has failed twice. It matches sealed.ErrDamaged.
var ErrUnreadable error = unreadableError{}

type unreadableError struct{}

func (unreadableError) Error() string        { return "damaged: the disk cannot read it" }
func (unreadableError) Is(target error) bool { return target == sealed.ErrDamaged }

// FS is a disk whose files repeat a read that fails with EIO, and return ErrUnreadable if it
// fails so again.
type FS struct {
	vfs.FS
	// CheckDisk, if set, is called between the two reads, and its error ends the read. It is for
	// telling a bad sector from a disk that is out of service for a while.
	CheckDisk func() error
}

// CheckWrite fails unless the disk takes a write to a file at path, which it then removes. A disk
// that is only full passes.
func CheckWrite(disk vfs.FS, path string) error {
	f, err := disk.Create(path)
	errs := []error{err}
	if err == nil {
		_, err = f.WriteAt([]byte{1}, 0)
		errs = []error{err, f.Sync(), f.Close(), disk.RemoveAll(path)}
	}
	return errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, syscall.ENOSPC) })...)
}

// Create implements vfs.FS.
func (d FS) Create(path string) (vfs.File, error) { return d.wrap(d.FS.Create(path)) }

// Open implements vfs.FS.
func (d FS) Open(path string) (vfs.File, error) { return d.wrap(d.FS.Open(path)) }

// OpenReadOnly implements vfs.FS.
func (d FS) OpenReadOnly(path string) (vfs.File, error) { return d.wrap(d.FS.OpenReadOnly(path)) }

func (d FS) wrap(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return file{f, d.CheckDisk}, nil
}

type file struct {
	vfs.File
	checkDisk func() error
}

func (f file) ReadAhead(offset, length int64) { readahead.Ask(f.File, offset, length) }

func (f file) ReadAt(b []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(b, offset)
	for errors.Is(err, syscall.EIO) {
		if f.checkDisk != nil {
			if diskErr := f.checkDisk(); diskErr != nil {
				return n, errors.Join(err, diskErr)
			}
		}
		var more int
		more, err = f.File.ReadAt(b[n:], offset+int64(n))
		if more == 0 && errors.Is(err, syscall.EIO) {
			return n, fmt.Errorf("%w: offset %d: %w", ErrUnreadable, offset+int64(n), err)
		}
		n += more
	}
	return n, err
}

// ReadAround fills b from a file of an FS, with filler in place of what is unreadable, and reports
// whether there was any. The caller's checksums then find the damage. The error is io.EOF if the
// file ends too soon.
func ReadAround(f io.ReaderAt, b []byte, offset int64) (filled bool, err error) {
	for len(b) > 0 {
		n, err := f.ReadAt(b, offset)
		if n == len(b) {
			break
		}
		if !errors.Is(err, ErrUnreadable) {
			return filled, err
		}
		b, offset, filled = b[n:], offset+int64(n), true
		bad := b[:unreadableLength(f, offset, int64(len(b)))]
		for i := range bad {
			bad[i] = filler
		}
		b, offset = b[len(bad):], offset+int64(len(bad))
	}
	return filled, nil
}

// unreadableLength returns how much to skip, up to limit, after a read has failed at offset. Each
// failure can take a disk seconds, so a page whose end fails too is not tried sector by sector.
func unreadableLength(f io.ReaderAt, offset, limit int64) int64 {
	sector, page := min(sectorSize-offset%sectorSize, limit), min(pageSize-offset%pageSize, limit)
	if page > sector {
		if _, err := f.ReadAt(make([]byte, 1), offset+page-1); errors.Is(err, ErrUnreadable) {
			return page
		}
	}
	return sector
}

// Near reports whether a page that holds any of length bytes from offset on is unreadable. A write
// there would fail, because the system reads the rest of a page first, or might not last.
func Near(f io.ReaderAt, offset, length int64) (bool, error) {
	start, end := offset-offset%pageSize, offset+length+pageSize-1
	_, err := f.ReadAt(make([]byte, end-end%pageSize-start), start)
	switch {
	case errors.Is(err, ErrUnreadable):
		return true, nil
	case errors.Is(err, io.EOF):
		return false, nil
	}
	return false, err
}

// ReadFile is vfs.ReadFile with filler in place of what is unreadable.
func ReadFile(disk FS, path string, limit int64) ([]byte, error) {
	return vfs.ReadFile(filledFS{disk}, path, limit)
}

type filledFS struct{ FS }

func (d filledFS) OpenReadOnly(path string) (vfs.File, error) {
	f, err := d.FS.OpenReadOnly(path)
	return filledFile{f}, err
}

type filledFile struct{ vfs.File }

func (f filledFile) ReadAt(b []byte, offset int64) (int, error) {
	if _, err := ReadAround(f.File, b, offset); err != nil {
		return 0, err
	}
	return len(b), nil
}
