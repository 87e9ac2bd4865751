package vfs

import "golang.org/x/sys/unix"

// syncData leaves out timestamps, but not the length or the file's blocks.
func syncData(fd int) error { return unix.Fdatasync(fd) }

func syncFolder(fd int) error { return unix.Fsync(fd) }

func reserveSpace(fd int, size int64) error { return unix.Fallocate(fd, 0, 0, size) }

func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

func dropPages(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) }

func fetchPages(fd int, offset, length int64) error {
	return unix.Fadvise(fd, offset, length, unix.FADV_WILLNEED)
}
