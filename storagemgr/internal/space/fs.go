package space

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/readahead"
)

const segmentExtension = ".segment"

var errFloor = fmt.Errorf("%w, but for what is kept for the ledger", syscall.ENOSPC)

// FS returns the disk for the stores to use. It counts what they write, and is full for
// them while there is still room for the ledger. The nil Budget returns disk itself.
func (b *Budget) FS(disk vfs.FS) vfs.FS {
	if b == nil {
		return disk
	}
	return budgetedFS{FS: disk, budget: b}
}

// spend takes bytes from the free space, unless that would leave less than floor.
func (b *Budget) spend(bytes, floor int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free-bytes < floor {
		return false
	}
	b.free -= bytes
	return true
}

// spendShare takes bytes from the free space, unless they are more than a replica's share.
func (b *Budget) spendShare(bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bytes > b.share() {
		return false
	}
	b.free -= bytes
	return true
}

type budgetedFS struct {
	vfs.FS
	budget *Budget
}

func (d budgetedFS) Create(path string) (vfs.File, error) {
	f, err := d.FS.Create(path)
	if err != nil {
		return nil, err
	}
	return &budgetedFile{File: f, budget: d.budget, path: path}, nil
}

func (d budgetedFS) Open(path string) (vfs.File, error) {
	f, err := d.FS.Open(path)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	file := &budgetedFile{File: f, budget: d.budget, path: path}
	file.size.Store(size)
	return file, nil
}

// RemoveAll makes the space that it frees available at once.
func (d budgetedFS) RemoveAll(path string) error {
	if err := d.FS.RemoveAll(path); err != nil {
		return err
	}
	return d.budget.measure()
}

type budgetedFile struct {
	vfs.File
	budget *Budget
	path   string
	size   atomic.Int64
}

func (f *budgetedFile) segment() bool { return filepath.Ext(f.path) == segmentExtension }

var _ readahead.File = (*budgetedFile)(nil)

func (f *budgetedFile) ReadAhead(offset, length int64) { readahead.Ask(f.File, offset, length) }

func (f *budgetedFile) WriteAt(b []byte, offset int64) (int, error) {
	end := offset + int64(len(b))
	if end <= f.size.Load() {
		return f.File.WriteAt(b, offset)
	}
	floor := f.budget.ledgerFloor()
	if f.segment() && offset > 0 {
		floor = f.budget.frameFloor()
	}
	if err := f.spendThrough(end, floor); err != nil {
		return 0, err
	}
	n, err := f.File.WriteAt(b, offset)
	if err == nil {
		f.size.Store(end)
	}
	return n, err
}

// Allocate refuses to preallocate a segment out of space that anything else may need. The
// segment then grows as it is written.
func (f *budgetedFile) Allocate(size int64) error {
	switch growth := size - f.size.Load(); {
	case growth <= 0:
		return f.File.Allocate(size)
	case !f.segment():
		if err := f.spendThrough(size, f.budget.ledgerFloor()); err != nil {
			return err
		}
	case !f.budget.spendShare(growth):
		return &fs.PathError{Op: "allocate", Path: f.path, Err: syscall.ENOSPC}
	}
	err := f.File.Allocate(size)
	if err == nil {
		f.size.Store(size)
	}
	return err
}

func (f *budgetedFile) Truncate(size int64) error {
	if err := f.File.Truncate(size); err != nil {
		return err
	}
	f.size.Store(size)
	return f.budget.measure()
}

// spendThrough pays for the file to grow to size. It refuses only on a fresh measurement.
func (f *budgetedFile) spendThrough(size, floor int64) error {
	growth := size - f.size.Load()
	if f.budget.spend(growth, floor) {
		return nil
	}
	if err := f.budget.measure(); err != nil {
		return err
	}
	if !f.budget.spend(growth, floor) {
		return &fs.PathError{Op: "write", Path: f.path, Err: errFloor}
	}
	return nil
}
