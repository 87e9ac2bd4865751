package vfs_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func TestInterceptSeesAndFailsEveryOperation(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		var last vfs.Op
		var failure error
		hooked := vfs.Intercept(disk, func(op vfs.Op) error {
			last = op
			return failure
		})
		file := stored(t, hooked, at("f"), []byte("kept"))
		failure = syscall.EIO
		failed := func(kind vfs.OpKind, name string, err error) {
			t.Helper()
			require.Equal(t, vfs.Op{Kind: kind, Path: at(name)}, last)
			require.ErrorIs(t, err, syscall.EIO)
			require.ErrorContains(t, err, at(name))
		}
		failed(vfs.OpCreate, "f", errorOf(hooked.Create(at("f"))))
		failed(vfs.OpOpen, "f", errorOf(hooked.Open(at("f"))))
		failed(vfs.OpMkdir, "d", hooked.Mkdir(at("d")))
		failed(vfs.OpOpen, "f", errorOf(hooked.OpenReadOnly(at("f"))))
		failed(vfs.OpList, "", errorOf(hooked.List(at(""))))
		failed(vfs.OpRename, "g", hooked.Rename(at("f"), at("g")))
		failed(vfs.OpRemoveAll, "f", hooked.RemoveAll(at("f")))
		failed(vfs.OpSyncDir, "", hooked.SyncDir(at("")))
		failed(vfs.OpFree, "", errorOf(hooked.Free(at(""))))
		failed(vfs.OpLock, "lock", errorOf(hooked.Lock(at("lock"))))
		failed(vfs.OpRead, "f", errorOf(file.ReadAt([]byte{0}, 0)))
		failed(vfs.OpWrite, "f", errorOf(file.WriteAt([]byte{0}, 0)))
		failed(vfs.OpSize, "f", errorOf(file.Size()))
		failed(vfs.OpTruncate, "f", file.Truncate(0))
		failed(vfs.OpAllocate, "f", file.Allocate(9))
		failed(vfs.OpSync, "f", file.Sync())
		failed(vfs.OpClose, "f", file.Close())
		require.Equal(t, []string{"f"}, list(t, disk, at("")))
		require.Equal(t, "kept", string(read(t, disk, at("f"))))
	})
}

func TestAStalledSyncFailsAfterAPowerCut(t *testing.T) {
	disk := vfs.NewMem(1)
	stored(t, disk, "f", []byte("a"))
	stalled, resume, result := make(chan struct{}), make(chan struct{}), make(chan error)
	file := create(t, vfs.Intercept(disk.Boot(), func(op vfs.Op) error {
		if op.Kind == vfs.OpSync {
			close(stalled)
			<-resume
		}
		return nil
	}), "f", []byte("b"))
	go func() { result <- file.Sync() }()
	<-stalled
	disk.PowerCutLosingAll()
	close(resume)
	require.ErrorIs(t, <-result, vfs.ErrCrashed)
	require.Equal(t, "f=a", picture(t, disk))
}
