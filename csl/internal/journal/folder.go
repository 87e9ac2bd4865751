package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// The folders in a node's folder.
const (
	currentName = "ledger"
	// draftName is a journal that is being made, and successorName one that is
	// complete and is yet to take the current one's place.
	draftName     = "ledger.draft"
	successorName = "ledger.new"
	asidePrefix   = "ledger.old-"
)

// keepAside bounds the journals that are set aside.
const keepAside = 3

// Folder is a node's folder, which holds its journal and those that it has set aside.
type Folder struct {
	Disk vfs.FS
	Dir  string
}

// Current returns where the journal in force is, or would be.
func (f Folder) Current() (string, error) {
	names, err := f.Disk.List(f.Dir)
	if slices.Contains(names, successorName) {
		return f.path(successorName), nil
	}
	return f.path(currentName), err
}

// Aside returns where the journals that were set aside are, the newest first.
func (f Folder) Aside() ([]string, error) {
	numbers, err := f.asideNumbers()
	var dirs []string
	for _, number := range slices.Backward(numbers) {
		dirs = append(dirs, f.asidePath(number))
	}
	return dirs, err
}

// Level returns the version of the newest journal that has a readable one, or zero.
// The replicas beside it may hold records of that feature level.
func (f Folder) Level() (cluster.Level, error) {
	current, err := f.Current()
	if err != nil {
		return 0, err
	}
	aside, err := f.Aside()
	if err != nil {
		return 0, err
	}
	for _, dir := range append([]string{current}, aside...) {
		switch found, err := Read(f.Disk, dir); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return 0, err
		case found.Level != 0:
			return found.Level, nil
		}
	}
	return 0, nil
}

// Replace atomically puts a new journal in force, and sets any other aside.
func (f Folder) Replace(contents Contents) error {
	if err := f.Tidy(); err != nil {
		return err
	}
	level, err := f.Level()
	if err != nil {
		return err
	}
	contents.Level = max(contents.Level, level)
	if err := f.Disk.Mkdir(f.path(draftName)); err != nil {
		return err
	}
	if err := create(f.Disk, f.path(draftName), contents); err != nil {
		return err
	}
	if err := f.rename(f.path(draftName), f.path(successorName)); err != nil {
		return err
	}
	if err := f.Tidy(); err != nil {
		return err
	}
	return f.Prune()
}

// Tidy makes the folder, and finishes or undoes a Replace that was interrupted.
func (f Folder) Tidy() error {
	if err := vfs.MkdirAll(f.Disk, f.Dir); err != nil {
		return err
	}
	if err := f.Disk.RemoveAll(f.path(draftName)); err != nil {
		return err
	}
	names, err := f.Disk.List(f.Dir)
	if err != nil || !slices.Contains(names, successorName) {
		return err
	}
	if slices.Contains(names, currentName) {
		numbers, err := f.asideNumbers()
		if err != nil {
			return err
		}
		if err := f.rename(f.path(currentName), f.asidePath(slices.Max(append(numbers, 0))+1)); err != nil {
			return err
		}
	}
	return f.rename(f.path(successorName), f.path(currentName))
}

// Prune deletes all but a few of the journals that were set aside. It keeps the newest, but prefers
// those with a snapshot: a node that starts over again and again, and never gets to rejoin, must
// not lose the one that a recovery needs.
func (f Folder) Prune() error {
	dirs, err := f.Aside()
	if err != nil || len(dirs) <= keepAside {
		return err
	}
	var useful, rest []string
	for _, dir := range dirs {
		switch found, err := f.ReadChecked(dir); {
		case err == nil && found.Snapshot.Index == 0, errors.Is(err, fs.ErrNotExist):
			rest = append(rest, dir)
		default: // one that cannot be read now may have a snapshot
			useful = append(useful, dir)
		}
	}
	for _, dir := range append(useful, rest...)[keepAside:] {
		if err := f.Disk.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

func (f Folder) rename(from, to string) error {
	if err := f.Disk.Rename(from, to); err != nil {
		return err
	}
	return f.Disk.SyncDir(f.Dir)
}

func (f Folder) path(name string) string { return filepath.Join(f.Dir, name) }

func (f Folder) asidePath(number int) string { return f.path(fmt.Sprint(asidePrefix, number)) }

func (f Folder) asideNumbers() ([]int, error) {
	names, err := f.Disk.List(f.Dir)
	var numbers []int
	for _, name := range names {
		number, err := strconv.Atoi(strings.TrimPrefix(name, asidePrefix))
		if err == nil && number > 0 && f.path(name) == f.asidePath(number) {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
