package vfs

import (
	"errors"
	"io/fs"
)

var (
	// ErrLocked means that another holds the lock.
	ErrLocked = errors.New("locked by another process")
	// ErrTooLarge means that a file is longer than the limit given to ReadFile.
	ErrTooLarge = errors.New("file is too large")
	// ErrCrashed means that a file, lock or FS from a Mem was used after the crash
	// or power cut that ended its process.
	ErrCrashed = errors.New("the process has crashed")
)

// pathError names the operation and the path in err, unless err is nil.
func pathError(kind OpKind, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(kind), Path: path, Err: err}
}
