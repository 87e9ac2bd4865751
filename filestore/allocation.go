package filestore

import (
	"errors"
	"syscall"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// A segment's space is allocated in steps, so that a log with little in it takes little disk.
// Each is allocationFactor times the one before, and the last is a whole segment.
const (
	allocationFactor = 16
	leastAllocation  = 64 << 10
)

// allocation returns the size for a segment whose frames reach end.
func (l *log) allocation(end int64) int64 {
	size := l.segmentSize
	for size/allocationFactor >= leastAllocation && size/allocationFactor > end {
		size /= allocationFactor
	}
	return size
}

// cutShort reports whether a segment whose frames reach end has a size that no step gives it.
func (l *log) cutShort(size, end int64) bool {
	return size < l.segmentSize && (size <= end || size != l.allocation(size-1))
}

// grow takes the last segment to the step that frames up to end need. Their sync covers it.
func (l *log) grow(s *segment, end int64) error {
	size := l.allocation(end)
	if size <= s.size {
		return nil
	}
	l.mu.Lock()
	s.size = size
	l.mu.Unlock()
	return preallocate(s.file, size)
}

// preallocate makes syncs cheaper. A nearly full disk goes without, since a
// confirm may fit where a whole segment does not.
func preallocate(f vfs.File, size int64) error {
	if err := f.Allocate(size); !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return nil
}
