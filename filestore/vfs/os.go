package vfs

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const (
	fileMode   = 0o600
	folderMode = 0o700
)

// OS returns the operating system's file system, on Linux or macOS.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Create(path string) (File, error) {
	return openOSFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

func (osFS) Open(path string) (File, error)         { return openOSFile(path, os.O_RDWR) }
func (osFS) OpenReadOnly(path string) (File, error) { return openOSFile(path, os.O_RDONLY) }
func (osFS) Mkdir(path string) error                { return os.Mkdir(path, folderMode) }
func (osFS) Rename(from, to string) error           { return os.Rename(from, to) }
func (osFS) RemoveAll(path string) error            { return os.RemoveAll(path) }

func (osFS) List(dir string) ([]string, error) {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	names, err := folder.Readdirnames(0)
	if err := errors.Join(err, folder.Close()); err != nil {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func (osFS) SyncDir(dir string) error {
	folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return errors.Join(control(OpSyncDir, folder, syncFolder), folder.Close())
}

func (osFS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := uninterrupted(func() error { return unix.Statfs(dir, &stat) }); err != nil {
		return 0, pathError(OpFree, dir, err)
	}
	return availableBytes(&stat), nil
}

func (osFS) Lock(path string) (io.Closer, error) {
	lock := flock.New(path, flock.SetPermissions(fileMode))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = ErrLocked
	}
	if err != nil {
		return nil, pathError(OpLock, path, err)
	}
	return lock, nil
}

type osFile struct {
	file *os.File
	// resizing keeps writes out while Allocate acts on the length that it read:
	// it would otherwise zero, or cut off, a write past that length.
	resizing sync.RWMutex
}

func openOSFile(path string, flags int) (File, error) {
	file, err := os.OpenFile(path, flags, fileMode)
	if err != nil {
		return nil, err
	}
	return &osFile{file: file}, nil
}

func (f *osFile) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }
func (f *osFile) Sync() error                                { return control(OpSync, f.file, syncData) }
func (f *osFile) Close() error                               { return f.file.Close() }

// Uncache has no use for an error, since a hint that is not taken changes nothing.
func (f *osFile) Uncache() { _ = control(OpRead, f.file, dropPages) }

func (f *osFile) WriteAt(p []byte, offset int64) (int, error) {
	f.resizing.RLock()
	defer f.resizing.RUnlock()
	return f.file.WriteAt(p, offset)
}

func (f *osFile) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *osFile) Truncate(size int64) error {
	f.resizing.Lock()
	defer f.resizing.Unlock()
	return f.file.Truncate(size)
}

func (f *osFile) Allocate(size int64) error {
	if size < 0 {
		return pathError(OpAllocate, f.file.Name(), syscall.EINVAL)
	}
	f.resizing.Lock()
	defer f.resizing.Unlock()
	before, err := f.Size()
	if err != nil || size == 0 {
		return err
	}
	err = control(OpAllocate, f.file, func(fd int) error { return reserveSpace(fd, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		err = writeZeros(f.file, before, size)
	}
	if errors.Is(err, syscall.ENOSPC) {
		// A failed allocation keeps what it got, which is all that the disk had left.
		return errors.Join(err, f.file.Truncate(before))
	}
	return err
}

// writeZeros takes disk space where the file system cannot reserve it.
func writeZeros(file io.WriterAt, from, to int64) error {
	const step = 1 << 20
	zeros := make([]byte, min(step, max(to-from, 0)))
	for ; from < to; from += step {
		if _, err := file.WriteAt(zeros[:min(step, to-from)], from); err != nil {
			return err
		}
	}
	return nil
}

// control makes a system call on file's descriptor, which a concurrent Close
// cannot release meanwhile.
func control(kind OpKind, file *os.File, call func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return pathError(kind, file.Name(), err)
	}
	if raw.Control(func(fd uintptr) { err = uninterrupted(func() error { return call(int(fd)) }) }) != nil {
		err = os.ErrClosed // the only way for Control to fail, but its error does not match
	}
	return pathError(kind, file.Name(), err)
}

// uninterrupted repeats a system call that a signal cut short.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
