package filestore

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	reserveName        = "reserve"
	defaultReserveSize = 128 << 20
)

// Room says how much space a disk has left.
type Room uint8

// The amounts of room. Their numbers travel between nodes.
const (
	// Plenty means that the reserve is untouched.
	Plenty Room = iota
	// Low means that the reserve is in use. New data is refused.
	Low
	// Exhausted means that most of it is gone. The disk takes only the frames
	// that a commit waits for.
	Exhausted
)

// Reserve sets disk space aside in a file of zeros, and gives it up when the disk fills,
// whoever filled it. That leaves room to confirm messages, elect primaries and write the
// checkpoints that let space be reclaimed.
type Reserve struct {
	disk vfs.FS
	dir  string
	size int64

	mu   sync.Mutex
	held bool
}

// NewReserve keeps a reserve file of the given size in dir, creating the folder. A size
// of zero means 128 MiB. On a disk that is already full it starts without.
func NewReserve(disk vfs.FS, dir string, size int64) (*Reserve, error) {
	if size == 0 {
		size = defaultReserveSize
	}
	r := &Reserve{disk: disk, dir: dir, size: size}
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, err
	}
	f, length, err := openSized(disk, r.path())
	switch {
	case err == nil:
		closeQuietly(f)
		r.held = length == size
		if !r.held {
			err = disk.RemoveAll(r.path())
		}
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	}
	if err == nil {
		_, err = r.Check()
	}
	return r, err
}

func (r *Reserve) path() string { return filepath.Join(r.dir, reserveName) }

// Check deletes the reserve file or makes it again, as the free space requires, and
// returns the room left. Call it several times a second.
func (r *Reserve) Check() (Room, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	free, err := r.disk.Free(r.dir)
	switch {
	case err != nil:
	case r.held && free < r.size/4:
		free, err = free+r.size, r.release()
	case !r.held && free >= r.size+r.size/2:
		err = r.take()
	}
	switch {
	case r.held:
		return Plenty, err
	case free < r.size/2:
		return Exhausted, err
	}
	return Low, err
}

func (r *Reserve) take() error {
	f, err := r.disk.Create(r.path())
	if err != nil {
		return err
	}
	if err := errors.Join(f.Allocate(r.size), f.Close()); err != nil {
		return errors.Join(err, r.release())
	}
	r.held = true
	return nil
}

func (r *Reserve) release() error {
	r.held = false
	return r.disk.RemoveAll(r.path())
}

// FS returns the disk, such that a write that finds it full between two checks is tried
// once more after the reserve file is deleted. Syncs are never tried again.
func (r *Reserve) FS() vfs.FS { return reservedFS{r.disk, r} }

func (r *Reserve) retry(operation func() error) error {
	err := operation()
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	r.mu.Lock()
	releaseErr := r.release()
	r.mu.Unlock()
	if releaseErr != nil {
		return errors.Join(err, releaseErr)
	}
	return operation()
}

type reservedFS struct {
	vfs.FS
	reserve *Reserve
}

func (d reservedFS) Create(path string) (vfs.File, error) { return d.open(d.FS.Create, path) }
func (d reservedFS) Open(path string) (vfs.File, error)   { return d.open(d.FS.Open, path) }

func (d reservedFS) open(open func(string) (vfs.File, error), path string) (vfs.File, error) {
	var f vfs.File
	if err := d.reserve.retry(func() (err error) { f, err = open(path); return err }); err != nil {
		return nil, err
	}
	return reservedFile{f, d.reserve}, nil
}

func (d reservedFS) Mkdir(path string) error {
	return d.reserve.retry(func() error { return d.FS.Mkdir(path) })
}

func (d reservedFS) Rename(from, to string) error {
	return d.reserve.retry(func() error { return d.FS.Rename(from, to) })
}

type reservedFile struct {
	vfs.File
	reserve *Reserve
}

func (f reservedFile) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.reserve.retry(func() (err error) { n, err = f.File.WriteAt(b, offset); return err })
	return n, err
}

func (f reservedFile) Allocate(size int64) error {
	return f.reserve.retry(func() error { return f.File.Allocate(size) })
}
