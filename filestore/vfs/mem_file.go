package vfs

import (
	"io"
	"io/fs"
	"syscall"
)

// maxFileSize keeps arithmetic on offsets far from overflow.
const maxFileSize = 1 << 60

// memFile is an open file on a Mem.
type memFile struct {
	mem       *Mem
	node      *inode
	path      string
	owner     bootID
	writable  bool
	holdsLock bool
	closed    bool
}

// use calls do under the disk's lock, if the file is still open.
func (f *memFile) use(kind OpKind, do func() error) error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	switch {
	case f.closed:
		return pathError(kind, f.path, fs.ErrClosed)
	case f.owner != f.mem.boot:
		return pathError(kind, f.path, ErrCrashed)
	}
	return pathError(kind, f.path, do())
}

// modify is use for an operation that changes the file at an offset.
func (f *memFile) modify(kind OpKind, offset int64, do func() error) error {
	return f.use(kind, func() error {
		switch {
		case !f.writable:
			return syscall.EBADF
		case offset < 0:
			return syscall.EINVAL
		case offset > maxFileSize:
			return syscall.EFBIG
		}
		return do()
	})
}

func (f *memFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(OpRead, func() error {
		if offset < 0 {
			return syscall.EINVAL
		}
		readable := f.node.unreadable.readable(offset, int64(len(p)))
		n = f.node.cached.read(p[:readable], offset)
		if n < len(p) && offset+int64(n) < f.node.cached.size {
			return syscall.EIO
		}
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.modify(OpWrite, offset, func() error {
		room := max(f.node.space+f.mem.free()-offset, 0)
		n = int(min(int64(len(p)), room))
		if n > 0 {
			if err := f.node.unreadable.overwrite(offset, offset+int64(n), f.node.cached.size); err != nil {
				n = 0
				return err
			}
			f.mem.setSpace(f.node, max(f.node.space, offset+int64(n)))
			f.node.write(p[:n], offset)
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.use(OpSize, func() error {
		size = f.node.cached.size
		return nil
	})
	return size, err
}

func (f *memFile) Truncate(size int64) error {
	return f.modify(OpTruncate, size, func() error {
		if size < f.node.cached.size && f.node.unreadable.splits(size) {
			return syscall.EIO
		}
		f.mem.truncate(f.node, size)
		return nil
	})
}

func (f *memFile) Allocate(size int64) error {
	return f.modify(OpAllocate, size, func() error {
		if size-f.node.space > f.mem.free() {
			return syscall.ENOSPC
		}
		f.mem.setSpace(f.node, max(f.node.space, size))
		f.node.resize(max(f.node.cached.size, size))
		return nil
	})
}

func (f *memFile) Sync() error {
	return f.use(OpSync, func() error {
		f.node.sync()
		return nil
	})
}

func (f *memFile) Close() error {
	return f.use(OpClose, func() error {
		f.closed = true
		f.node.locked = f.node.locked && !f.holdsLock
		f.node.handles--
		f.mem.release(f.node)
		return nil
	})
}

// dropWrites does what a failed Sync does. Through a closed file it does nothing.
func (f *memFile) dropWrites() {
	_ = f.use(OpSync, func() error {
		f.node.failSync()
		return nil
	})
}

// truncate sets a file's length. Growing leaves a hole, which takes no space.
func (m *Mem) truncate(node *inode, size int64) {
	m.setSpace(node, min(node.space, size))
	node.resize(size)
}

func (m *Mem) setSpace(node *inode, space int64) {
	m.used += space - node.space
	node.space = space
}

// Uncache shows what a failed sync left on the disk, as EvictCache does.
func (f *memFile) Uncache() {
	_ = f.use(OpRead, func() error {
		f.node.evict()
		return nil
	})
}
