package offline

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodedir"
)

// The names in a node's folder.
const (
	lockName   = "lock"
	ledgerName = "ledger"
)

// folder is a node's folder.
type folder struct {
	disk vfs.FS
	dir  string
}

func (f folder) isNode() bool {
	entries, _ := f.disk.List(f.dir) // what cannot be listed is no node's folder
	return slices.ContainsFunc(entries, func(name string) bool {
		return name == nodedir.PartitionsName || strings.HasPrefix(name, ledgerName)
	})
}

// findFolders returns dir if it is a node's folder, and otherwise those directly
// in it, which is how holdfast dev keeps its nodes.
func findFolders(disk vfs.FS, dir string) ([]folder, error) {
	entries, err := disk.List(dir)
	if err != nil {
		return nil, err
	}
	if f := (folder{disk, dir}); f.isNode() {
		return []folder{f}, nil
	}
	var folders []folder
	for _, name := range entries {
		if f := (folder{disk, filepath.Join(dir, name)}); f.isNode() {
			folders = append(folders, f)
		}
	}
	if len(folders) == 0 {
		return nil, fmt.Errorf("%s holds no Holdfast data; give the --dir of a node", dir)
	}
	return folders, nil
}

// locked calls use while no node can run on the folder.
func (f folder) locked(use func() error) error {
	lock, err := f.disk.Lock(filepath.Join(f.dir, lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%s is in use by a running node, or by another command; stop that first", f.dir)
	}
	if err != nil {
		return err
	}
	return errors.Join(use(), lock.Close())
}

// lockedForReading is locked, but makes no lock file: where there is none, no node runs.
func (f folder) lockedForReading(use func() error) error {
	entries, err := f.disk.List(f.dir)
	switch {
	case err != nil:
		return err
	case slices.Contains(entries, lockName):
		return f.locked(use)
	}
	return use()
}

func (f folder) store(id cluster.PartitionID) string { return nodedir.Store(f.dir, id) }
