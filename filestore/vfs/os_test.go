package vfs

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOSKeepsFilesPrivateAndReservesSpace(t *testing.T) {
	const size = 1 << 20
	dir := filepath.Join(t.TempDir(), "data")
	require.NoError(t, MkdirAll(OS(), dir))
	file, err := OS().Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	require.NoError(t, file.Allocate(size))
	require.NoError(t, file.Close())
	lock, err := OS().Lock(filepath.Join(dir, "lock"))
	require.NoError(t, err)
	require.NoError(t, lock.Close())

	for name, mode := range map[string]os.FileMode{".": 0o700, "log": 0o600, "lock": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm(), name)
	}
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(filepath.Join(dir, "log"), &stat))
	require.GreaterOrEqual(t, stat.Blocks*512, int64(size))
}

func TestWriteZerosGrowsAndNeverOverwrites(t *testing.T) {
	const size = 2<<20 + 7
	disk := NewMem(1)
	require.NoError(t, WriteFile(disk, "a", []byte("kept")))
	file, err := disk.Open("a")
	require.NoError(t, err)
	require.NoError(t, writeZeros(file, 4, 2))
	require.NoError(t, writeZeros(file, 4, size))
	data, err := ReadFile(disk, "a", size)
	require.NoError(t, err)
	require.Equal(t, append([]byte("kept"), make([]byte, size-4)...), data)
}
