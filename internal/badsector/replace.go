package badsector

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	// CopyName is the file that Replace writes beside the original. A crash may leave it behind.
	CopyName = "copy.new"

	copyStep = 256 << 10
)

// Replace atomically and durably swaps the file at path, on an FS, for a copy of up to limit bytes
// of it, with filler in place of what is unreadable. The copy lies in other sectors, so it does not
// matter whether writing would mend the bad ones. Calls for one folder must not overlap.
func Replace(disk vfs.FS, path string, limit int64) error {
	dir := filepath.Dir(path)
	temporary := filepath.Join(dir, CopyName)
	err := copyFile(disk, path, temporary, limit)
	if err == nil {
		err = disk.Rename(temporary, path)
	}
	if err != nil {
		return fmt.Errorf("replace %s, which has an unreadable sector: %w", path, errors.Join(err, disk.RemoveAll(temporary)))
	}
	return disk.SyncDir(dir)
}

// ReplaceIfUnreadable calls Replace for a file that has an unreadable sector in its first size bytes.
func ReplaceIfUnreadable(disk vfs.FS, path string, size int64) error {
	f, err := disk.OpenReadOnly(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	unreadable, err := Near(f, 0, size)
	if err := errors.Join(err, f.Close()); err != nil || !unreadable {
		return err
	}
	return Replace(disk, path, math.MaxInt64)
}

func copyFile(disk vfs.FS, from, to string, limit int64) (err error) {
	source, err := disk.OpenReadOnly(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	size, err := source.Size()
	if err != nil {
		return err
	}
	size = min(size, limit)
	target, err := disk.Create(to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	buffer := make([]byte, min(copyStep, size))
	for offset := int64(0); offset < size; offset += copyStep {
		if err := copyPart(source, target, buffer[:min(copyStep, size-offset)], offset); err != nil {
			return err
		}
	}
	return target.Sync()
}

// copyPart gives bytes up only if they are still unreadable after the disk has taken a sync. A
// disk that was out of service for a moment then loses nothing.
func copyPart(source, target vfs.File, b []byte, offset int64) error {
	for tries := 1; ; tries++ {
		filled, err := ReadAround(source, b, offset)
		if err != nil {
			return err
		}
		if _, err := target.WriteAt(b, offset); err != nil || !filled || tries == 2 {
			return err
		}
		if err := target.Sync(); err != nil {
			return err
		}
	}
}
