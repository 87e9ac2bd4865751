package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// syncData also empties the drive's own cache, which fsync on macOS does not.
// Unlike os.File.Sync, it never settles for fsync.
func syncData(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0)
	return err
}

func syncFolder(fd int) error { return syncData(fd) }

// reserveSpace has no fallocate to call, so space is taken by writing zeros.
func reserveSpace(int, int64) error { return errors.ErrUnsupported }

func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

func dropPages(int) error { return errors.ErrUnsupported }

func fetchPages(int, int64, int64) error { return errors.ErrUnsupported }
