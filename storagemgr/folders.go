package storagemgr

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// folders is the folder that holds a node's stores, each under its partition's number.
type folders struct {
	disk vfs.FS
	dir  string
}

func newFolders(disk vfs.FS, nodeDir string) folders {
	return folders{disk: disk, dir: filepath.Join(nodeDir, "partitions")}
}

// HasStores reports whether a node's folder holds any replica. The ledger asks,
// because a node that does is not blank and must not found a cluster.
func HasStores(disk vfs.FS, dir string) (bool, error) {
	names, err := newFolders(disk, dir).list()
	return slices.ContainsFunc(names, func(name string) bool {
		_, isStore := partitionNamed(name)
		return isStore
	}), err
}

func (f folders) list() ([]string, error) {
	names, err := f.disk.List(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (f folders) store(id cluster.PartitionID) string {
	return filepath.Join(f.dir, strconv.FormatUint(uint64(id), 10))
}

func partitionNamed(name string) (cluster.PartitionID, bool) {
	n, err := strconv.ParseUint(name, 10, 32)
	return cluster.PartitionID(n), err == nil && name == strconv.FormatUint(n, 10)
}

// scan finishes the drops that a crash cut short, and sets aside the stores that
// the ledger does not know. It returns the partitions that have a folder left, and every
// folder that has ever been set aside.
func (f folders) scan(view cluster.View) (found []cluster.PartitionID, setAside []string, err error) {
	if err := vfs.MkdirAll(f.disk, f.dir); err != nil {
		return nil, nil, err
	}
	names, err := f.list()
	for _, name := range names {
		path := filepath.Join(f.dir, name)
		id, isStore := partitionNamed(name)
		switch {
		case isStore && f.known(id, view):
			found = append(found, id)
		case isStore:
			path, err = worker.SetAside(f.disk, path)
			setAside = append(setAside, path)
		case strings.HasSuffix(name, worker.DroppedSuffix):
			// If it cannot be removed, its partition's next drop tries again. The scan goes on.
			if errors.Join(f.disk.RemoveAll(path), f.disk.SyncDir(f.dir)) == nil {
				continue
			}
			id, isStore = partitionNamed(strings.TrimSuffix(name, worker.DroppedSuffix))
			if isStore {
				found = append(found, id)
			}
		case strings.Contains(name, ".unknown-"):
			setAside = append(setAside, path)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return found, setAside, err
}

// known reports whether a store belongs to this cluster. One whose identity is unreadable
// is taken to: it opens as lost, and counts for nothing until it has healed.
func (f folders) known(id cluster.PartitionID, view cluster.View) bool {
	identity, err := filestore.ReadIdentity(f.disk, f.store(id))
	return int(id) < len(view.Partitions) && (err != nil || identity.Cluster == view.Cluster && identity.Partition == id)
}
