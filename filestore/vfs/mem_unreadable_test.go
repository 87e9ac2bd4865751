package vfs

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnUnreadableSectorLasts(t *testing.T) {
	data := bytes.Repeat([]byte("x"), 3*sectorSize)
	for name, mended := range map[string]bool{"until rewritten": true, "for good": false} {
		t.Run(name, func(t *testing.T) {
			disk := NewMem(1)
			require.NoError(t, WriteFile(disk, "a", data))
			damage := disk.MakeUnreadableForGood
			if mended {
				damage = disk.MakeUnreadable
			}
			require.NoError(t, damage("a", sectorSize+9, 1))
			disk = disk.Clone(2)
			disk.PowerCut()
			file, err := disk.Open("a")
			require.NoError(t, err)

			n, err := file.ReadAt(make([]byte, len(data)), 0)
			require.ErrorIs(t, err, syscall.EIO)
			require.Equal(t, sectorSize, n)
			_, err = file.ReadAt(make([]byte, sectorSize), 2*sectorSize)
			require.NoError(t, err)
			_, err = file.WriteAt(data[:10], sectorSize)
			require.ErrorIs(t, err, syscall.EIO)
			require.ErrorIs(t, file.Truncate(sectorSize+1), syscall.EIO)

			_, err = file.WriteAt(data[:sectorSize], sectorSize)
			require.NoError(t, err)
			_, err = ReadFile(disk, "a", 1<<20)
			require.Equal(t, mended, err == nil)

			require.NoError(t, file.Truncate(sectorSize))
			require.NoError(t, file.Allocate(3*sectorSize))
			_, err = ReadFile(disk, "a", 1<<20)
			require.NoError(t, err)
		})
	}
}
