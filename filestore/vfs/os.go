package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/fdlimit"
)

const (
	fileMode   = 0o600
	folderMode = 0o700
)

var processDescriptors = sync.OnceValue(func() *descriptors { return newDescriptors(fdlimit.Process().Storage) })

// OS returns the operating system's file system, on Linux or macOS.
//
// However many of its files are open, together they keep within a share of the process's limit
// on descriptors. Idle ones are closed and opened again as needed. At that bound, files that were
// removed while open may have half of the share, and the least used of any more stop working.
func OS() FS { return osFS{processDescriptors()} }

type osFS struct{ descriptors *descriptors }

func (o osFS) Create(path string) (File, error) {
	return o.open(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

func (o osFS) Open(path string) (File, error)         { return o.open(path, os.O_RDWR) }
func (o osFS) OpenReadOnly(path string) (File, error) { return o.open(path, os.O_RDONLY) }
func (osFS) Mkdir(path string) error                  { return quotaAsFull(os.Mkdir(path, folderMode)) }

func (o osFS) open(path string, flags int) (File, error) {
	h, err := o.descriptors.open(path, flags)
	if err != nil {
		return nil, quotaAsFull(err)
	}
	return &osFile{descriptors: o.descriptors, handle: h, path: path}, nil
}

func (o osFS) Rename(from, to string) error {
	return quotaAsFull(o.descriptors.changeNames(from, to, func() error { return os.Rename(from, to) }))
}

func (o osFS) RemoveAll(path string) error {
	return o.descriptors.changeNames("", path, func() error { return o.removeTree(path) })
}

// removeTree needs one descriptor at a time, where os.RemoveAll holds one for each level.
func (o osFS) removeTree(path string) error {
	info, err := os.Lstat(path)
	if err == nil && info.IsDir() {
		err = o.removeEntries(path)
	}
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (o osFS) removeEntries(dir string) error {
	if last := filepath.Base(dir); last == "." || last == ".." {
		return pathError(OpRemoveAll, dir, syscall.EINVAL)
	}
	names, err := o.List(dir)
	for _, name := range names {
		err = errors.Join(err, o.removeTree(filepath.Join(dir, name)))
	}
	return err
}

func (o osFS) List(dir string) (names []string, err error) {
	err = o.inFolder(dir, func(folder *os.File) (err error) {
		names, err = folder.Readdirnames(0)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func (o osFS) SyncDir(dir string) error {
	return quotaAsFull(o.inFolder(dir, func(folder *os.File) error { return pathError(OpSyncDir, dir, control(folder, syncFolder)) }))
}

func (o osFS) inFolder(dir string, do func(folder *os.File) error) error {
	return o.descriptors.borrow(func() error {
		folder, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		return errors.Join(do(folder), folder.Close())
	})
}

func statDisk(dir string) (stat unix.Statfs_t, err error) {
	if err := uninterrupted(func() error { return unix.Statfs(dir, &stat) }); err != nil {
		return unix.Statfs_t{}, pathError(OpFree, dir, err)
	}
	return stat, nil
}

func (osFS) Free(dir string) (int64, error) {
	stat, err := statDisk(dir)
	return int64(stat.Bavail * blockSize(&stat)), err
}

// Size leaves out the blocks that only root may use.
func (osFS) Size(dir string) (int64, error) {
	stat, err := statDisk(dir)
	return int64((stat.Blocks - stat.Bfree + stat.Bavail) * blockSize(&stat)), err
}

// Lock holds a descriptor outside the share, since to close it would release the lock.
func (osFS) Lock(path string) (io.Closer, error) {
	lock := flock.New(path, flock.SetPermissions(fileMode))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = ErrLocked
	}
	if err != nil {
		return nil, pathError(OpLock, path, quotaAsFull(err))
	}
	return lock, nil
}

// quotaError is an exceeded quota, which matches syscall.ENOSPC as well.
type quotaError struct{ error }

func (e quotaError) Unwrap() []error { return []error{e.error, syscall.ENOSPC} }

func quotaAsFull(err error) error {
	if errors.Is(err, syscall.EDQUOT) {
		return quotaError{err}
	}
	return err
}

// control makes a system call on file's descriptor.
func control(file *os.File, call func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = uninterrupted(func() error { return call(int(fd)) }) }); closed != nil {
		return closed
	}
	return err
}

// uninterrupted repeats a system call that a signal cut short.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
