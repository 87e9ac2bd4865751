package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// MkdirAll makes dir and any missing parents, and makes the whole path and dir's
// entries durable. It syncs folders that exist too: whoever made them may have
// crashed before doing so.
func MkdirAll(disk FS, dir string) error {
	if dir == "" {
		return pathError(OpMkdir, dir, syscall.ENOENT)
	}
	if err := mkdirDurably(disk, filepath.Clean(dir)); err != nil {
		return err
	}
	return disk.SyncDir(dir)
}

func mkdirDurably(disk FS, dir string) error {
	parent := filepath.Dir(dir)
	if parent == dir {
		return nil
	}
	if err := mkdirDurably(disk, parent); err != nil {
		return err
	}
	err := disk.Mkdir(dir)
	existed := errors.Is(err, fs.ErrExist)
	if err != nil && !existed {
		return err
	}
	err = disk.SyncDir(parent)
	if existed && isForeign(err) {
		return nil
	}
	return err
}

// isForeign reports whether SyncDir failed because the folder is not ours to sync:
// it is another user's, or on a read-only file system such as a container's root.
func isForeign(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL)
}

// ReadFile returns a file's bytes, or ErrTooLarge if there are more than limit.
func ReadFile(disk FS, path string, limit int64) (data []byte, err error) {
	file, err := disk.OpenReadOnly(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, pathError(OpRead, path, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, limit))
	}
	data = make([]byte, size)
	if n, err := file.ReadAt(data, 0); n < len(data) {
		if errors.Is(err, io.EOF) {
			err = pathError(OpRead, path, io.ErrUnexpectedEOF)
		}
		return nil, err
	}
	return data, nil
}

// WriteFile replaces the file at path with data, atomically and durably. After an
// error or a power cut, path holds either what it held before or all of data.
//
// It writes through path+".tmp", which a crash may leave behind and the next call
// replaces. Calls for one path must not overlap.
func WriteFile(disk FS, path string, data []byte) error {
	temporary := path + ".tmp"
	file, err := disk.Create(temporary)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err == nil {
		err = file.Sync()
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = disk.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, disk.RemoveAll(temporary))
	}
	return disk.SyncDir(filepath.Dir(path))
}
