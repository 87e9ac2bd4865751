package vfs

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"
)

// memFS is a Mem as an FS, for one boot or for any.
type memFS struct {
	mem   *Mem
	owner bootID
}

// resolve returns the entries that lead from the root to name.
// Only the last may be empty.
func (m *Mem) resolve(name string) ([]dirEntry, error) {
	if name == "" {
		return nil, syscall.ENOENT
	}
	var route []dirEntry
	parent := m.root
	for part := range strings.FieldsFuncSeq(path.Clean("/"+name), func(r rune) bool { return r == '/' }) {
		if parent == nil {
			return nil, syscall.ENOENT
		}
		if parent.folder == nil {
			return nil, syscall.ENOTDIR
		}
		route = append(route, dirEntry{parent, part})
		parent = parent.entries[part]
	}
	return route, nil
}

// at calls do under the disk's lock, with the entry that name refers to and what is
// in it, if anything. The root's entry is the zero entry.
func (f memFS) at(kind OpKind, name string, do func(at dirEntry, node *inode) error) error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.owner != anyBoot && f.owner != f.mem.boot {
		return pathError(kind, name, ErrCrashed)
	}
	route, err := f.mem.resolve(name)
	if err != nil {
		return pathError(kind, name, err)
	}
	if len(route) == 0 {
		return pathError(kind, name, do(dirEntry{}, f.mem.root))
	}
	last := route[len(route)-1]
	return pathError(kind, name, do(last, last.node()))
}

func (f memFS) atFolder(kind OpKind, dir string, do func(node *inode)) error {
	return f.at(kind, dir, func(_ dirEntry, node *inode) error {
		switch {
		case node == nil:
			return syscall.ENOENT
		case node.folder == nil:
			return syscall.ENOTDIR
		}
		do(node)
		return nil
	})
}

// add gives a new node its name.
func (m *Mem) add(at dirEntry, node *inode) error {
	if m.free() == 0 {
		return syscall.ENOSPC
	}
	m.change(folderChange{node: node, to: at})
	return nil
}

// open opens a file as the operation kind does: OpCreate, OpOpen or OpLock.
func (f memFS) open(kind OpKind, name string, writable bool) (File, error) {
	var file File
	err := f.at(kind, name, func(at dirEntry, node *inode) error {
		switch {
		case node == nil && kind == OpOpen:
			return syscall.ENOENT
		case node == nil:
			node = &inode{content: &content{}}
			if err := f.mem.add(at, node); err != nil {
				return err
			}
		case node.content == nil:
			return syscall.EISDIR
		case kind == OpLock && node.locked:
			return ErrLocked
		case kind == OpCreate:
			f.mem.truncate(node, 0)
		}
		node.handles++
		node.locked = node.locked || kind == OpLock
		file = &memFile{mem: f.mem, node: node, path: name, owner: f.mem.boot, writable: writable, holdsLock: kind == OpLock}
		return nil
	})
	return file, err
}

// Create implements FS.
func (f memFS) Create(path string) (File, error) { return f.open(OpCreate, path, true) }

// Open implements FS.
func (f memFS) Open(path string) (File, error) { return f.open(OpOpen, path, true) }

// OpenReadOnly implements FS.
func (f memFS) OpenReadOnly(path string) (File, error) { return f.open(OpOpen, path, false) }

// Lock implements FS.
func (f memFS) Lock(path string) (io.Closer, error) { return f.open(OpLock, path, false) }

// Mkdir implements FS.
func (f memFS) Mkdir(path string) error {
	return f.at(OpMkdir, path, func(at dirEntry, node *inode) error {
		if node != nil {
			return syscall.EEXIST
		}
		return f.mem.add(at, newFolder())
	})
}

// List implements FS.
func (f memFS) List(dir string) (names []string, err error) {
	err = f.atFolder(OpList, dir, func(node *inode) { names = node.names() })
	return names, err
}

// Rename implements FS.
func (f memFS) Rename(from, to string) error {
	return f.at(OpRename, from, func(source dirEntry, node *inode) error {
		if node == nil {
			return syscall.ENOENT
		}
		return pathError("to", to, f.mem.move(source, node, to))
	})
}

func (m *Mem) move(source dirEntry, node *inode, to string) error {
	route, err := m.resolve(to)
	if err != nil {
		return err
	}
	if len(route) == 0 || node == m.root {
		return syscall.EBUSY
	}
	route, target := route[:len(route)-1], route[len(route)-1]
	switch replaced := target.node(); {
	case replaced != nil && replaced.folder != nil:
		return syscall.EEXIST
	case replaced == node:
		return nil
	case slices.Contains(route, source):
		return syscall.EINVAL
	case replaced != nil && node.folder != nil:
		return syscall.ENOTDIR
	}
	if source.parent == target.parent {
		route = nil
	}
	m.change(folderChange{node: node, from: source, to: target, route: route})
	return nil
}

// RemoveAll implements FS.
func (f memFS) RemoveAll(path string) error {
	err := f.at(OpRemoveAll, path, func(at dirEntry, node *inode) error {
		if node == f.mem.root {
			return syscall.EBUSY
		}
		if node != nil {
			f.mem.remove(at)
		}
		return nil
	})
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

// SyncDir implements FS.
func (f memFS) SyncDir(dir string) error {
	return f.atFolder(OpSyncDir, dir, func(node *inode) {
		f.mem.persist(node, func(int) bool { return false })
	})
}

// Free implements FS.
func (f memFS) Free(dir string) (free int64, err error) {
	err = f.atFolder(OpFree, dir, func(*inode) { free = f.mem.free() })
	return free, err
}

func (f memFS) Size(string) (int64, error) {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	return f.mem.capacity, nil
}
