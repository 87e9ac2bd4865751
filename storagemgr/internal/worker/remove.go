package worker

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// DroppedSuffix marks a folder that is being deleted. A crash can leave one behind,
// for Remove to finish.
const DroppedSuffix = ".dropped"

// Remove deletes the closed store in dir if it is one of those retired, or has never
// held a frame. Any other is not ours to delete: it is set aside, and Remove returns
// where to. Either way it leaves in one rename, so no crash leaves half a store.
func Remove(disk vfs.FS, dir string, retired []cluster.StoreID) (setAside string, err error) {
	parent, dropped := filepath.Dir(dir), dir+DroppedSuffix
	// An earlier attempt's rename may not be synced. Undone by a power cut, it would
	// bring back a store that had been half deleted.
	if err := vfs.MkdirAll(disk, parent); err != nil {
		return "", err
	}
	if err := disk.RemoveAll(dropped); err != nil {
		return "", err
	}
	names, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", disk.SyncDir(parent)
	}
	if err != nil {
		return "", err
	}
	if len(names) > 0 && !disposable(disk, dir, retired) {
		return SetAside(disk, dir)
	}
	if err := errors.Join(disk.Rename(dir, dropped), disk.SyncDir(parent)); err != nil {
		return "", err
	}
	return "", errors.Join(disk.RemoveAll(dropped), disk.SyncDir(parent))
}

func disposable(disk vfs.FS, dir string, retired []cluster.StoreID) bool {
	if id, err := filestore.ReadIdentity(disk, dir); err == nil && slices.Contains(retired, id.Store) {
		return true
	}
	return filestore.Empty(disk, dir)
}

// SetAside moves a store that the ledger does not know out of the way, for an
// operator to look at, and returns its new path.
func SetAside(disk vfs.FS, dir string) (string, error) {
	parent := filepath.Dir(dir)
	names, err := disk.List(parent)
	if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		aside := fmt.Sprintf("%s.unknown-%d", dir, n)
		if !slices.Contains(names, filepath.Base(aside)) {
			return aside, errors.Join(disk.Rename(dir, aside), disk.SyncDir(parent))
		}
	}
}
