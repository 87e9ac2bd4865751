package storagemgr

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodedir"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// folders is the stores in a node's folder.
type folders struct {
	disk    vfs.FS
	nodeDir string
}

// HasStores reports whether a node's folder holds any replica. A node that does is not
// blank, and must not found a cluster. csl.Open looks for itself, so this is needed only
// when the stores and the ledger are in different folders.
func HasStores(disk vfs.FS, dir string) (bool, error) {
	ids, _, err := nodedir.Stores(disk, dir)
	return len(ids) > 0, err
}

func (f folders) store(id cluster.PartitionID) string { return nodedir.Store(f.nodeDir, id) }

// scan finishes the drops that a crash cut short, and sets aside the stores that
// the ledger does not know. It returns the partitions that have a folder left, and every
// folder that has ever been set aside.
func (f folders) scan(view cluster.View) (found []cluster.PartitionID, setAside []string, err error) {
	dir := nodedir.Partitions(f.nodeDir)
	if err := vfs.MkdirAll(f.disk, dir); err != nil {
		return nil, nil, err
	}
	names, err := f.disk.List(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		id, isStore := nodedir.ParseStoreName(name)
		switch {
		case isStore && f.known(id, view):
			found = append(found, id)
		case isStore:
			path, err = worker.SetAside(f.disk, path)
			setAside = append(setAside, path)
		case strings.HasSuffix(name, worker.DroppedSuffix):
			// If it cannot be removed, its partition's next drop tries again. The scan goes on.
			if errors.Join(f.disk.RemoveAll(path), f.disk.SyncDir(dir)) == nil {
				continue
			}
			id, isStore = nodedir.ParseStoreName(strings.TrimSuffix(name, worker.DroppedSuffix))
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
