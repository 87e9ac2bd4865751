package filestore

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/readahead"
)

const (
	reserveName        = "reserve"
	defaultReserveSize = 128 << 20
	fillChunk          = 1 << 20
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

// Reserve sets disk space aside in a file, and gives it up when the disk fills,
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
	if err := r.adopt(); err != nil {
		return r, err
	}
	_, err := r.Check()
	return r, err
}

// adopt takes over an earlier run's file. One of zeros may hold no blocks, and only
// making it again shows whether it does.
func (r *Reserve) adopt() error {
	f, length, err := openSized(r.disk, r.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var start [wordSize]byte
	filled := readFull(f, start[:], 0) == nil && !allZero(start[:])
	closeQuietly(f)
	if length == r.size && filled {
		r.held = true
		return nil
	}
	if err := r.release(); err != nil || length != r.size {
		return err
	}
	if err := r.take(); !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return nil
}

// Size returns how many bytes the reserve sets aside.
func (r *Reserve) Size() int64 { return r.size }

// Free returns the bytes that are available on the disk, those of the reserve included.
func (r *Reserve) Free() (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	free, err := r.disk.Free(r.dir)
	if r.held {
		free += r.size
	}
	return free, err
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
	if err := errors.Join(r.occupy(f), f.Close()); err != nil {
		return errors.Join(err, r.release())
	}
	r.held = true
	return nil
}

// occupy makes the file take its size in disk space. Some file systems, ZFS among them,
// give allocated zeros no blocks. There it is filled with bytes that do not compress.
func (r *Reserve) occupy(f vfs.File) error {
	before, err := r.disk.Free(r.dir)
	if err != nil {
		return err
	}
	if err := f.Allocate(r.size); err != nil {
		return err
	}
	after, err := r.disk.Free(r.dir)
	if err != nil || before-after >= r.size/2 {
		return err
	}
	// A seed of its own keeps the blocks from being shared with another node's reserve.
	var seed [32]byte
	le.PutUint64(seed[:], rand.Uint64())
	noise, chunk := rand.NewChaCha8(seed), make([]byte, min(r.size, fillChunk))
	// The start is written last, so that it shows the whole file to have been filled.
	for end := r.size; end > 0; end -= int64(len(chunk)) {
		chunk = chunk[:min(end, int64(len(chunk)))]
		_, _ = noise.Read(chunk) // it cannot fail
		if _, err := f.WriteAt(chunk, end-int64(len(chunk))); err != nil {
			return err
		}
	}
	return f.Sync()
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

func (d reservedFS) Size(dir string) (int64, error) { return vfs.Size(d.FS, dir) }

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

func (f reservedFile) ReadAhead(offset, length int64) { readahead.Ask(f.File, offset, length) }

func (f reservedFile) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.reserve.retry(func() (err error) { n, err = f.File.WriteAt(b, offset); return err })
	return n, err
}

func (f reservedFile) Allocate(size int64) error {
	return f.reserve.retry(func() error { return f.File.Allocate(size) })
}
