package vfs_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func failing(disk vfs.FS, op vfs.Op, err error) vfs.FS {
	return vfs.Intercept(disk, func(next vfs.Op) error {
		if next == op {
			return err
		}
		return nil
	})
}

func TestMkdirAllSyncsFoldersThatExist(t *testing.T) {
	disk := vfs.NewMem(1)
	require.NoError(t, disk.Mkdir("/a"))
	require.NoError(t, disk.Mkdir("/a/b"))
	require.NoError(t, vfs.MkdirAll(disk, "/a/b/c/"))
	disk.PowerCutLosingAll()
	require.Equal(t, []string{"c"}, list(t, disk, "/a/b"))
}

func TestMkdirAllPassesOnlyOverParentsThatAreNotOurs(t *testing.T) {
	disk, syncRoot := vfs.NewMem(1), vfs.Op{Kind: vfs.OpSyncDir, Path: "/"}
	require.ErrorIs(t, vfs.MkdirAll(failing(disk, syncRoot, syscall.EACCES), "/a"), syscall.EACCES)
	require.NoError(t, vfs.MkdirAll(failing(disk, syncRoot, syscall.EACCES), "/a/b"))
	require.ErrorIs(t, vfs.MkdirAll(failing(disk, syncRoot, syscall.EIO), "/a/b"), syscall.EIO)
}

func TestWriteFileSurvivesAPowerCutAtEveryStep(t *testing.T) {
	disk := vfs.NewMem(1)
	require.NoError(t, vfs.WriteFile(disk, "f", fill('a', 1024)))
	watched := vfs.Intercept(disk, func(vfs.Op) error {
		for seed := range uint64(100) {
			clone := disk.Clone(seed)
			clone.PowerCut()
			require.Contains(t, [][]byte{fill('a', 1024), fill('b', 2000)}, read(t, clone, "f"))
		}
		return nil
	})
	require.NoError(t, vfs.WriteFile(watched, "f", fill('b', 2000)))
	requireOutcomes(t, disk, "f=bbbb")
}

func TestAFailedWriteFileLeavesTheOldFileAlone(t *testing.T) {
	for _, op := range []vfs.Op{
		{Kind: vfs.OpCreate, Path: "f.tmp"}, {Kind: vfs.OpWrite, Path: "f.tmp"}, {Kind: vfs.OpSync, Path: "f.tmp"},
		{Kind: vfs.OpClose, Path: "f.tmp"}, {Kind: vfs.OpRename, Path: "f"},
	} {
		disk := vfs.NewMem(1)
		require.NoError(t, vfs.WriteFile(disk, "f", []byte("a")))
		require.ErrorIs(t, vfs.WriteFile(failing(disk, op, syscall.EIO), "f", []byte("b")), syscall.EIO)
		require.Equal(t, "f=a", picture(t, disk))
		require.Equal(t, int64(1), disk.Used(), "the temporary file is closed")
	}
}
