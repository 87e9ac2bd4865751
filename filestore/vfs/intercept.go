package vfs

import (
	"errors"
	"io"

	"github.com/holdfast/holdfast/internal/readahead"
)

// OpKind names a method of FS or File.
type OpKind string

// The methods of FS.
const (
	OpCreate    OpKind = "create"
	OpOpen      OpKind = "open" // Open and OpenReadOnly
	OpMkdir     OpKind = "mkdir"
	OpList      OpKind = "list"
	OpRename    OpKind = "rename"
	OpRemoveAll OpKind = "remove"
	OpSyncDir   OpKind = "syncdir"
	OpFree      OpKind = "free"
	OpLock      OpKind = "lock"
)

// The methods of File.
const (
	OpRead     OpKind = "read"
	OpWrite    OpKind = "write"
	OpSize     OpKind = "size"
	OpTruncate OpKind = "truncate"
	OpAllocate OpKind = "allocate"
	OpSync     OpKind = "sync"
	OpClose    OpKind = "close"
)

// Op is an operation that is about to happen.
type Op struct {
	Kind OpKind
	// Path is the path as the caller gave it: for a File, when it was opened, and
	// for Rename, the new one.
	Path string
}

// Intercept returns an FS that calls hook before each operation on disk or on its
// files. The hook runs on the caller's goroutine with no lock held, so it may
// block to stall the operation, or crash a Mem. It must be safe for concurrent use.
//
// If hook returns an error, the operation fails with it and does not happen, except
// that Close still closes. When disk is a Mem, or comes from Mem.Boot or from an
// Intercept of either, a failed Sync also drops the file's unsynced writes as Linux
// does. They stay readable and later syncs succeed, but unless their sectors are
// written again they vanish at the next power cut or Mem.EvictCache.
func Intercept(disk FS, hook func(Op) error) FS {
	return &interceptedFS{disk: disk, hook: hook}
}

type interceptedFS struct {
	disk FS
	hook func(Op) error
}

func (i *interceptedFS) before(kind OpKind, path string) error {
	return pathError(kind, path, i.hook(Op{Kind: kind, Path: path}))
}

func (i *interceptedFS) Create(path string) (File, error) {
	return i.open(OpCreate, path, i.disk.Create)
}

func (i *interceptedFS) Open(path string) (File, error) {
	return i.open(OpOpen, path, i.disk.Open)
}

func (i *interceptedFS) OpenReadOnly(path string) (File, error) {
	return i.open(OpOpen, path, i.disk.OpenReadOnly)
}

func (i *interceptedFS) open(kind OpKind, path string, open func(string) (File, error)) (File, error) {
	if err := i.before(kind, path); err != nil {
		return nil, err
	}
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	return &interceptedFile{disk: i, file: file, path: path}, nil
}

func (i *interceptedFS) Mkdir(path string) error {
	if err := i.before(OpMkdir, path); err != nil {
		return err
	}
	return i.disk.Mkdir(path)
}

func (i *interceptedFS) List(dir string) ([]string, error) {
	if err := i.before(OpList, dir); err != nil {
		return nil, err
	}
	return i.disk.List(dir)
}

func (i *interceptedFS) Rename(from, to string) error {
	if err := i.before(OpRename, to); err != nil {
		return err
	}
	return i.disk.Rename(from, to)
}

func (i *interceptedFS) RemoveAll(path string) error {
	if err := i.before(OpRemoveAll, path); err != nil {
		return err
	}
	return i.disk.RemoveAll(path)
}

func (i *interceptedFS) SyncDir(dir string) error {
	if err := i.before(OpSyncDir, dir); err != nil {
		return err
	}
	return i.disk.SyncDir(dir)
}

func (i *interceptedFS) Free(dir string) (int64, error) {
	if err := i.before(OpFree, dir); err != nil {
		return 0, err
	}
	return i.disk.Free(dir)
}

func (i *interceptedFS) Size(dir string) (int64, error) { return Size(i.disk, dir) }

func (i *interceptedFS) Lock(path string) (io.Closer, error) {
	if err := i.before(OpLock, path); err != nil {
		return nil, err
	}
	return i.disk.Lock(path)
}

type interceptedFile struct {
	disk *interceptedFS
	file File
	path string
}

func (f *interceptedFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.disk.before(OpRead, f.path); err != nil {
		return 0, err
	}
	return f.file.ReadAt(p, offset)
}

func (f *interceptedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.disk.before(OpWrite, f.path); err != nil {
		return 0, err
	}
	return f.file.WriteAt(p, offset)
}

func (f *interceptedFile) Size() (int64, error) {
	if err := f.disk.before(OpSize, f.path); err != nil {
		return 0, err
	}
	return f.file.Size()
}

func (f *interceptedFile) Truncate(size int64) error {
	if err := f.disk.before(OpTruncate, f.path); err != nil {
		return err
	}
	return f.file.Truncate(size)
}

func (f *interceptedFile) Allocate(size int64) error {
	if err := f.disk.before(OpAllocate, f.path); err != nil {
		return err
	}
	return f.file.Allocate(size)
}

func (f *interceptedFile) Sync() error {
	if err := f.disk.before(OpSync, f.path); err != nil {
		f.dropWrites()
		return err
	}
	return f.file.Sync()
}

func (f *interceptedFile) Close() error {
	return errors.Join(f.disk.before(OpClose, f.path), f.file.Close())
}

func (f *interceptedFile) dropWrites() {
	if file, ok := f.file.(interface{ dropWrites() }); ok {
		file.dropWrites()
	}
}

func (f *interceptedFile) ReadAhead(offset, length int64) { readahead.Ask(f.file, offset, length) }

func (f *interceptedFile) Uncache() { f.file.Uncache() }
