package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// errGone is for a file that had to give up its descriptor, and cannot be opened again.
var errGone = fmt.Errorf("the file was removed or replaced while it had no descriptor: %w", syscall.ESTALE)

// descriptors keeps the files of an osFS within a number of descriptors. At the bound, a file that
// is not in use gives up its own, and is opened again by its next user. If all are in use, the
// caller waits. Nobody holds one descriptor while waiting for another, so the wait ends.
//
// A file with unsynced writes is synced before it is closed, because the system reports a failed
// write only to those who have the file open. A file without a name cannot be opened again, so
// it keeps its descriptor while such files have at most half of them.
//
// No system call is made under mu: a stalled disk holds up only those who use it.
type descriptors struct {
	limit int

	mu      sync.Mutex
	changed sync.Cond
	held    int
	files   map[*handle]struct{}
	uses    uint64
	// changing holds the paths that are being renamed or removed. Nothing in them is opened meanwhile.
	changing []string
}

func newDescriptors(limit int) *descriptors {
	d := &descriptors{limit: limit, files: map[*handle]struct{}{}}
	d.changed.L = &d.mu
	return d
}

// handle is an open file, which may have no descriptor at present. descriptors.mu guards it.
type handle struct {
	// path is absolute, and follows renames.
	path     string
	flags    int
	identity fs.FileInfo

	file    *os.File // nil without a descriptor
	users   int
	lastUse uint64
	// switching is set while the descriptor is being opened or given up.
	switching bool
	nameless  bool
	closed    bool

	// writes counts the changes to the file, and synced those that a sync has dealt with.
	writes, synced uint64
	// failedSync is from a sync that the file's owner did not ask for. Its next Sync returns it.
	failedSync error
}

func (h *handle) dirty() bool { return h.writes != h.synced }

// unlocked runs a system call from a method that holds mu.
func (d *descriptors) unlocked(call func()) {
	d.mu.Unlock()
	defer d.mu.Lock()
	call()
}

// open opens a file for the first time.
func (d *descriptors) open(path string, flags int) (*handle, error) {
	absolute, err := absolutePath(path)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.isChanging(absolute) {
		d.changed.Wait()
	}
	h := &handle{path: absolute, flags: flags}
	d.files[h] = struct{}{}
	if err := d.attach(h, path); err != nil {
		delete(d.files, h)
		return nil, err
	}
	if flags&os.O_TRUNC != 0 {
		h.writes++
	}
	h.flags &^= os.O_CREATE | os.O_TRUNC
	return h, nil
}

// attach gives h a descriptor for the file at path.
func (d *descriptors) attach(h *handle, path string) (err error) {
	h.switching = true
	defer d.changed.Broadcast()
	d.take()
	var file *os.File
	identity := h.identity
	d.unlocked(func() { file, identity, err = openSame(path, h.flags, identity) })
	h.switching = false
	if err != nil {
		d.held--
		return err
	}
	d.uses++
	h.file, h.identity, h.lastUse = file, identity, d.uses
	return nil
}

// openSame opens a file that must be the one with the given identity, unless that is nil.
func openSame(path string, flags int, want fs.FileInfo) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flags, fileMode)
	if want != nil && errors.Is(err, fs.ErrNotExist) {
		err = errGone
	}
	if err != nil {
		return nil, nil, err
	}
	found, err := file.Stat()
	if err == nil && want != nil && !os.SameFile(want, found) {
		err = errGone
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, found, nil
}

// take waits until the caller may open one more descriptor.
func (d *descriptors) take() {
	for d.held >= d.limit {
		if h := d.leastNeeded(); h != nil {
			d.detach(h)
		} else {
			d.changed.Wait()
		}
	}
	d.held++
}

// leastNeeded returns the idle file that can best do without its descriptor, if any.
func (d *descriptors) leastNeeded() *handle {
	var clean, dirty, nameless *handle
	namelessCount := 0
	for h := range d.files {
		oldest := &clean
		switch {
		case h.file == nil || h.switching:
			continue
		case h.nameless:
			oldest = &nameless
			namelessCount++
		case h.dirty():
			oldest = &dirty
		}
		if h.users == 0 && (*oldest == nil || h.lastUse < (*oldest).lastUse) {
			*oldest = h
		}
	}
	switch {
	case nameless != nil && namelessCount > d.limit/2:
		return nameless
	case clean != nil:
		return clean
	}
	return dirty
}

// detach takes the descriptor of a file that has no users.
func (d *descriptors) detach(h *handle) {
	file, mustSync := h.file, h.dirty()
	h.file, h.switching = nil, true
	var err error
	d.unlocked(func() {
		if mustSync {
			err = control(file, syncData)
		}
		_ = file.Close() // nothing is left to write
	})
	h.switching, h.synced = false, h.writes
	if h.failedSync == nil {
		h.failedSync = err
	}
	d.held--
	d.changed.Broadcast()
}

// access says what a call does to a file.
type access uint8

const (
	reading access = iota
	writing
	syncing
)

// use calls do with the file's descriptor.
func (d *descriptors) use(h *handle, how access, do func(*os.File) error) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for h.switching || h.file == nil && !h.closed && d.isChanging(h.path) {
		d.changed.Wait()
	}
	if err := d.enter(h); err != nil {
		return err
	}
	file, writes := h.file, h.writes
	d.unlocked(func() { err = do(file) })
	switch how {
	case reading:
	case writing:
		h.writes++
	case syncing:
		if h.failedSync != nil {
			err = h.failedSync
		}
		h.synced, h.failedSync = max(h.synced, writes), nil
	}
	_ = d.leave(h) // Close has returned already
	return err
}

// enter makes the caller a user of a file that is not switching.
func (d *descriptors) enter(h *handle) error {
	switch {
	case h.closed:
		return fs.ErrClosed
	case h.file != nil:
	case h.nameless:
		return errGone
	default:
		if err := d.attach(h, h.path); err != nil {
			return err
		}
	}
	d.uses++
	h.users, h.lastUse = h.users+1, d.uses
	return nil
}

// leave undoes enter. The last user of a closed file closes its descriptor.
func (d *descriptors) leave(h *handle) (err error) {
	h.users--
	if file := h.file; h.closed && h.users == 0 && file != nil {
		h.file = nil
		d.unlocked(func() { err = file.Close() })
		d.held--
	}
	d.changed.Broadcast()
	return err
}

// close waits for nobody: callers hold locks, and another's read or sync may be slow.
func (d *descriptors) close(h *handle) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.closed {
		return fs.ErrClosed
	}
	delete(d.files, h)
	h.closed = true
	h.users++
	return d.leave(h)
}

// borrow calls do, which may have one descriptor open until it returns.
func (d *descriptors) borrow(do func() error) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.take()
	d.unlocked(func() { err = do() })
	d.held--
	d.changed.Broadcast()
	return err
}

// changeNames calls do, which removes what is at target, and moves source there unless that is
// empty. Files stay usable, as they would if each had its descriptor.
func (d *descriptors) changeNames(source, target string, do func() error) error {
	from, fromErr := absolutePath(source)
	to, toErr := absolutePath(target)
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	if from == to {
		return do()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changing = append(d.changing, from, to)
	defer d.endChange(from, to)

	for slices.ContainsFunc(d.within(from), func(h *handle) bool { return h.switching }) {
		d.changed.Wait()
	}
	// These count as nameless even if do fails, since it may fail halfway.
	for _, h := range d.within(to) {
		d.keepOpen(h)
	}
	var err error
	d.unlocked(func() { err = do() })
	if err != nil {
		return err
	}
	for _, h := range d.within(from) {
		h.path = to + strings.TrimPrefix(h.path, from)
	}
	return nil
}

// keepOpen gives a file that is about to lose its name a descriptor to keep.
func (d *descriptors) keepOpen(h *handle) {
	for h.switching {
		d.changed.Wait()
	}
	// If this fails, so does the file's next use.
	entered := h.identity != nil && d.enter(h) == nil
	h.nameless = true
	if entered {
		_ = d.leave(h)
	}
}

func (d *descriptors) endChange(paths ...string) {
	for _, path := range paths {
		i := slices.Index(d.changing, path)
		d.changing = slices.Delete(d.changing, i, i+1)
	}
	d.changed.Broadcast()
}

func (d *descriptors) isChanging(path string) bool {
	return slices.ContainsFunc(d.changing, func(root string) bool { return isWithin(path, root) })
}

// within returns the files that are at root, or in that folder.
func (d *descriptors) within(root string) []*handle {
	var found []*handle
	for h := range d.files {
		if !h.nameless && isWithin(h.path, root) {
			found = append(found, h)
		}
	}
	return found
}

func isWithin(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && root != "" && (rest == "" || rest[0] == filepath.Separator)
}

// absolutePath leaves an empty path empty, since it names no file.
func absolutePath(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}
