package vfs_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func TestAnEndedProcessCannotTouchTheDisk(t *testing.T) {
	for _, end := range []func(*vfs.Mem){(*vfs.Mem).Crash, (*vfs.Mem).PowerCut} {
		disk := vfs.NewMem(1)
		old := disk.Boot()
		lock, err := old.Lock("lock")
		require.NoError(t, err)
		file := stored(t, old, "f", []byte("a"))
		end(disk)
		require.NoError(t, errorOf(disk.Boot().Lock("lock")))

		for _, err := range []error{
			errorOf(old.Create("f")), errorOf(old.Open("f")), errorOf(old.OpenReadOnly("f")), old.Mkdir("d"),
			errorOf(old.List("/")), old.Rename("f", "g"), old.RemoveAll("f"), old.SyncDir("/"),
			errorOf(old.Free("/")), errorOf(old.Lock("other")), lock.Close(),
			errorOf(file.ReadAt([]byte{0}, 0)), errorOf(file.WriteAt([]byte{0}, 0)), errorOf(file.Size()),
			file.Truncate(0), file.Allocate(9), file.Sync(), file.Close(),
		} {
			require.ErrorIs(t, err, vfs.ErrCrashed)
		}
		require.ErrorIs(t, errorOf(disk.Lock("lock")), vfs.ErrLocked)
		require.Equal(t, "f=a lock=", picture(t, disk))
	}
}

func TestAFailedSyncDropsWrites(t *testing.T) {
	disk := vfs.NewMem(1)
	var failure error
	inner := vfs.Intercept(disk.Boot(), func(vfs.Op) error { return nil })
	file := stored(t, vfs.Intercept(inner, func(vfs.Op) error { return failure }), "f", fill('a', 1024))
	write(t, file, fill('b', 1536), 0)
	failure = syscall.EIO
	require.ErrorIs(t, file.Sync(), syscall.EIO)
	failure = nil
	require.NoError(t, file.Sync())
	require.Equal(t, "f=bbb", picture(t, disk))
	requireOutcomes(t, disk, "f=aa0")

	write(t, file, []byte("b"), 512)
	disk.EvictCache()
	require.Equal(t, "f=ab0", picture(t, disk), "only the sector written again stays")
	require.NoError(t, file.Sync())
	requireOutcomes(t, disk, "f=ab0")
}

func TestAFullDisk(t *testing.T) {
	disk := vfs.NewMem(1)
	disk.SetCapacity(1000)
	requireFree := func(want int64) {
		t.Helper()
		free, err := disk.Free("/")
		require.NoError(t, err)
		require.Equal(t, want, free)
	}
	allocated, growing := stored(t, disk, "allocated", nil), stored(t, disk, "growing", nil)
	require.NoError(t, allocated.Allocate(600))
	require.ErrorIs(t, growing.Allocate(401), syscall.ENOSPC)
	require.NoError(t, growing.Truncate(5000))
	requireFree(400)

	n, err := growing.WriteAt(fill('a', 500), 0)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Equal(t, 400, n)
	require.ErrorIs(t, errorOf(disk.Create("new")), syscall.ENOSPC)
	require.ErrorIs(t, disk.Mkdir("new"), syscall.ENOSPC)
	write(t, allocated, fill('b', 600), 0)
	require.NoError(t, allocated.Sync())

	require.NoError(t, disk.RemoveAll("allocated"))
	requireFree(0)
	require.Equal(t, int64(400), disk.Clone(1).Used(), "a crash closes the removed file")
	require.NoError(t, allocated.Close())
	requireFree(600)
	require.NoError(t, growing.Truncate(100))
	requireFree(900)
	disk.PowerCutLosingAll()
	requireFree(400)
	require.NoError(t, vfs.WriteFile(disk, "allocated", []byte("c")))
	requireFree(999)
}

func TestAllocatedSpaceTakesNoMemory(t *testing.T) {
	disk := vfs.NewMem(1)
	file := stored(t, disk, "f", nil)
	require.NoError(t, file.Allocate(1<<40))
	write(t, file, []byte("a"), 1<<39)
	require.NoError(t, file.Sync())
	disk.PowerCut()
	require.Equal(t, []vfs.FileInfo{{Path: "/f", Size: 1 << 40}}, disk.Clone(1).Files())
}

func TestDamageShowsAtOnceAndLasts(t *testing.T) {
	for _, synced := range []bool{true, false} {
		disk := vfs.NewMem(1)
		file := stored(t, disk, "f", []byte("abcdefgh"))
		if !synced {
			write(t, file, []byte("abcdefghij"), 0)
		}
		before := disk.Clone(1)
		require.NoError(t, disk.FlipBit("f", 0, 5))
		require.NoError(t, disk.ZeroRange("f", 2, 2))
		require.NoError(t, disk.CutShort("f", 6))
		require.Equal(t, "Ab\x00\x00ef", string(read(t, disk, "f")))
		require.Equal(t, int64(6), disk.Used())
		for seed := range uint64(50) {
			clone := disk.Clone(seed)
			clone.PowerCut()
			require.Equal(t, "Ab\x00\x00ef", string(read(t, clone, "f")))
		}
		require.Equal(t, "abcdefgh", string(read(t, before, "f")[:8]))
	}
}

func TestDamageThatWouldMissIsRefused(t *testing.T) {
	disk := vfs.NewMem(1)
	stored(t, disk, "f", []byte("aa"))
	for _, err := range []error{
		disk.FlipBit("f", 2, 0), disk.FlipBit("f", 0, 8), disk.ZeroRange("f", 1, 2), disk.ZeroRange("f", -1, 1), disk.CutShort("f", 3),
	} {
		require.ErrorIs(t, err, syscall.EINVAL)
	}
	require.ErrorIs(t, disk.CutShort("g", 0), syscall.ENOENT)
	require.ErrorIs(t, disk.CutShort("/", 0), syscall.EISDIR)
	require.Equal(t, "f=a", picture(t, disk))
}
