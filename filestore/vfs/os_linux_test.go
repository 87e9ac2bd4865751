package vfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Linux refuses to sync the null device or a folder of /proc. Only a sync that reaches the
// kernel can know that.
func TestSyncsReachTheKernel(t *testing.T) {
	f, err := OS().Open(os.DevNull)
	require.NoError(t, err)
	require.ErrorIs(t, f.Sync(), syscall.EINVAL)
	require.NoError(t, f.Close())
	require.ErrorIs(t, OS().SyncDir("/proc/self"), syscall.EINVAL)
}

func TestUnsyncedWritesAreSyncedBeforeADescriptorIsGivenUp(t *testing.T) {
	disk := newSmallFS(t)
	f, err := disk.Open(os.DevNull)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("x"), 0)
	require.NoError(t, err)
	disk.crowd()

	// The owner's own sync succeeds, so the error is that of the earlier one.
	err = f.(*osFile).use(OpSync, syncing, func(*os.File) error { return nil })
	require.ErrorIs(t, err, syscall.EINVAL)
	require.NoError(t, f.Close())
}

func TestOpenFilesKeepWithinTheShare(t *testing.T) {
	disk := newSmallFS(t)
	files := map[string]File{}
	for i := range 5 * testShare {
		files[fmt.Sprint(i)] = disk.create(fmt.Sprint(i))
	}
	for name, f := range files {
		disk.requireHolds(f, name)
	}
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	open := 0
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, disk.dir) {
			open++
		}
	}
	require.Equal(t, testShare, open)
}
