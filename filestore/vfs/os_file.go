package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast/internal/readahead"
)

// osFile is an open file of an osFS.
type osFile struct {
	descriptors *descriptors
	handle      *handle
	// path is as the caller gave it, for errors.
	path string
	// resizing keeps writes out while Allocate acts on the length that it read:
	// it would otherwise zero, or cut off, a write past that length.
	resizing sync.RWMutex
}

// use calls do with the file's descriptor, and names the path in any error but io.EOF.
func (f *osFile) use(kind OpKind, how access, do func(*os.File) error) error {
	err := f.descriptors.use(f.handle, how, do)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	if _, named := errors.AsType[*fs.PathError](err); !named {
		err = pathError(kind, f.path, err)
	}
	return quotaAsFull(err)
}

func (f *osFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(OpRead, reading, func(file *os.File) (err error) {
		n, err = file.ReadAt(p, offset)
		return err
	})
	return n, err
}

func (f *osFile) WriteAt(p []byte, offset int64) (n int, err error) {
	f.resizing.RLock()
	defer f.resizing.RUnlock()
	err = f.use(OpWrite, writing, func(file *os.File) (err error) {
		n, err = file.WriteAt(p, offset)
		return err
	})
	return n, err
}

func (f *osFile) Sync() error {
	return f.use(OpSync, syncing, func(file *os.File) error { return control(file, syncData) })
}

func (f *osFile) Close() error {
	return pathError(OpClose, f.path, quotaAsFull(f.descriptors.close(f.handle)))
}

// Uncache has no use for an error, since a hint that is not taken changes nothing.
func (f *osFile) Uncache() {
	_ = f.use(OpRead, reading, func(file *os.File) error { return control(file, dropPages) })
}

var _ readahead.File = (*osFile)(nil)

// ReadAhead is a hint too.
func (f *osFile) ReadAhead(offset, length int64) {
	_ = f.use(OpRead, reading, func(file *os.File) error {
		return control(file, func(fd int) error { return fetchPages(fd, offset, length) })
	})
}

func (f *osFile) Size() (size int64, err error) {
	err = f.use(OpSize, reading, func(file *os.File) error {
		info, err := file.Stat()
		if err == nil {
			size = info.Size()
		}
		return err
	})
	return size, err
}

func (f *osFile) Truncate(size int64) error {
	f.resizing.Lock()
	defer f.resizing.Unlock()
	return f.use(OpTruncate, writing, func(file *os.File) error { return file.Truncate(size) })
}

func (f *osFile) Allocate(size int64) error {
	if size < 0 {
		return pathError(OpAllocate, f.path, syscall.EINVAL)
	}
	f.resizing.Lock()
	defer f.resizing.Unlock()
	return f.use(OpAllocate, writing, func(file *os.File) error { return allocate(file, size) })
}

func allocate(file *os.File, size int64) error {
	before, err := file.Stat()
	if err != nil || size == 0 {
		return err
	}
	err = control(file, func(fd int) error { return reserveSpace(fd, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		err = writeZeros(file, before.Size(), size)
	}
	if errors.Is(quotaAsFull(err), syscall.ENOSPC) {
		// A failed allocation keeps what it got, which is all that the disk had left.
		return errors.Join(err, file.Truncate(before.Size()))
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
