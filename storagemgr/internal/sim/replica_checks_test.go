package sim

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func TestAnUnreadableSectorExcusesAFailedWriteButNoFailedRead(t *testing.T) {
	disk := vfs.NewMem(1)
	require.NoError(t, vfs.WriteFile(disk, "/file", make([]byte, 1024)))
	require.NoError(t, disk.MakeUnreadable("/file", 0, 1))
	f, err := disk.Open("/file")
	require.NoError(t, err)
	_, readErr := f.ReadAt(make([]byte, 1), 1)
	_, writeErr := f.WriteAt(make([]byte, 1), 1)

	s := &shell{node: &node{everDamaged: true}}
	require.False(t, s.explainedByFault(readErr))
	require.True(t, s.explainedByFault(writeErr))
}
