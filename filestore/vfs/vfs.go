// Package vfs is the disk as Holdfast sees it: an interface, the operating
// system's implementation, and one in memory that can lose power.
package vfs

import "io"

// FS is a file system. Nothing is durable until it is synced: a file's bytes and
// size by File.Sync, and a folder's entries by SyncDir.
//
// Errors match fs.ErrNotExist, fs.ErrExist and syscall.ENOSPC where those apply,
// and name the path. All methods are safe for concurrent use.
type FS interface {
	// Create opens a new, empty file for reading and writing, with mode 0600. It
	// empties one that exists.
	Create(path string) (File, error)
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// OpenReadOnly opens an existing file for reading.
	OpenReadOnly(path string) (File, error)
	// Mkdir makes one folder, with mode 0700.
	Mkdir(path string) error
	// List returns the names in a folder, sorted.
	List(dir string) ([]string, error)
	// Rename moves a file or a folder atomically, replacing a file at the new
	// path. Open files stay usable.
	Rename(from, to string) error
	// RemoveAll removes a file, or a folder and what it holds. A missing path is
	// no error. Open files stay usable.
	RemoveAll(path string) error
	// SyncDir makes the folder's entries durable.
	SyncDir(dir string) error
	// Free returns the bytes still available on the disk that holds dir.
	Free(dir string) (int64, error)
	// Lock takes an exclusive lock on the file at path, creating it, until the
	// result is closed or the process ends. It fails at once with ErrLocked when
	// another holds it.
	Lock(path string) (io.Closer, error)
}

// File is an open file. Its methods are safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Size returns the file's length.
	Size() (int64, error)
	// Truncate sets the file's length.
	Truncate(size int64) error
	// Allocate grows the file to at least size, with zeros, and reserves the disk
	// space for it.
	Allocate(size int64) error
	// Sync makes the file's bytes and length durable. After it fails, what was
	// written since the last sync may be readable and yet never reach the disk.
	Sync() error
	// Uncache asks the system to drop its copy of the synced bytes, so that they take no
	// memory and the next read goes to the disk. It may do nothing.
	Uncache()
}

// Size returns how many bytes the disk that holds dir has in all. It asks the FS's method
// of the same name, and is zero for one that has none.
func Size(disk FS, dir string) (int64, error) {
	if sized, ok := disk.(interface{ Size(string) (int64, error) }); ok {
		return sized.Size(dir)
	}
	return 0, nil
}
