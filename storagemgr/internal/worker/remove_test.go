package worker

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func TestARemovalWhoseSyncsFailLeavesTheWholeStoreOrNone(t *testing.T) {
	const dir = "/partitions/0"
	for seed := range uint64(100) {
		mem := vfs.NewMem(seed)
		store, _, err := filestore.Open(filestore.Options{FS: mem, Dir: dir, Cluster: 1, SegmentSize: 4 << 10})
		require.NoError(t, err)
		retired := []cluster.StoreID{store.State().Identity.Store}
		require.NoError(t, store.Close())

		failing := vfs.Intercept(mem, func(op vfs.Op) error {
			if op.Kind == vfs.OpSyncDir && op.Path == "/partitions" && !hasStore(mem, dir) {
				return errors.New("the disk is failing")
			}
			return nil
		})
		for range 2 {
			_, err = Remove(failing, dir, retired)
			require.Error(t, err)
		}
		mem.PowerCut()
		if hasStore(mem, dir) {
			_, err = filestore.ReadIdentity(mem, dir)
			require.NoError(t, err, "seed %d: half of the store came back", seed)
		}
	}
}

func hasStore(disk vfs.FS, dir string) bool {
	_, err := disk.List(dir)
	return err == nil
}
