package filestore

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

const testReserve = 16 << 10

func roomOf(t *testing.T, reserve *Reserve) Room {
	room, err := reserve.Check()
	require.NoError(t, err)
	return room
}

func TestTheReserveIsGivenUpAsTheDiskFillsAndTakenBackLater(t *testing.T) {
	disk := vfs.NewMem(1)
	reserve, err := NewReserve(disk, "/node", testReserve)
	require.NoError(t, err)
	for _, step := range []struct {
		capacity, reserved int64
		room               Room
	}{
		{2 * testReserve, testReserve, Plenty},
		{testReserve * 5 / 4, testReserve, Plenty},
		{testReserve*5/4 - 1, 0, Low},
		{testReserve/2 - 1, 0, Exhausted},
		{testReserve*3/2 - 1, 0, Low},
		{testReserve * 3 / 2, testReserve, Plenty},
	} {
		disk.SetCapacity(step.capacity)
		for range 2 {
			require.Equal(t, step.room, roomOf(t, reserve), "%+v", step)
			require.Equal(t, step.reserved, disk.Used(), "%+v", step)
		}
	}
}

func TestARestartAdoptsResizesOrDoesWithoutTheReserve(t *testing.T) {
	disk := vfs.NewMem(1)
	restart := func(size int64) Room {
		disk.Crash()
		reserve, err := NewReserve(disk, "/node", size)
		require.NoError(t, err)
		return roomOf(t, reserve)
	}
	for _, size := range []int64{testReserve, testReserve, 2 * testReserve} {
		require.Equal(t, Plenty, restart(size))
		require.Equal(t, size, disk.Used())
	}
	disk.SetCapacity(disk.Used())
	require.Equal(t, Low, restart(2*testReserve))
	disk.SetCapacity(0)
	require.Equal(t, Exhausted, restart(2*testReserve))
}

func reservedRig(t *testing.T) (*rig, *Reserve) {
	r := blankRig(t, vfs.NewMem(1), 1)
	reserve, err := NewReserve(r.options.FS, "/node", testReserve)
	require.NoError(t, err)
	r.options.FS = reserve.FS()
	r.open()
	r.newLease()
	return r, reserve
}

func TestAStoreOnADiskThatFillsRestartsDrainsAndGetsItsRoomBack(t *testing.T) {
	r, reserve := reservedRig(t)
	r.fill(40)
	r.mem.SetCapacity(r.mem.Used())
	r.append(third)
	require.Equal(t, Low, roomOf(t, reserve))

	r.reopen()
	r.newLease()
	r.fill(45)
	r.checkpoint(45, 46)
	r.reclaim()
	require.Equal(t, Plenty, roomOf(t, reserve))
	r.goesOn()
}

func TestTheLastBytesOfADiskTakeFramesButNoSegmentsWorth(t *testing.T) {
	r := newRig(t)
	r.fill(4)
	r.mem.SetCapacity(r.mem.Used() + testSegmentSize/2)
	r.append(third)
	r.pending = r.model.with(1, third)
	require.ErrorIs(t, r.store.Append(primary, 1, r.pending.frames[5:]), syscall.ENOSPC)

	r.reopenAfterFailure()
	r.audit()
	r.mem.SetCapacity(r.mem.Used())
	r.reopen()
	r.audit()
	r.mem.SetCapacity(1 << 20)
	r.goesOn()
}

func TestASyncThatFindsTheDiskFullIsNotTriedAgain(t *testing.T) {
	r, _ := reservedRig(t)
	syncs := 0
	r.hook = func(op vfs.Op) error {
		if op.Kind != vfs.OpSync {
			return nil
		}
		syncs++
		return syscall.ENOSPC
	}
	require.ErrorIs(t, r.store.Append(primary, 1, r.model.with(1).frames[1:]), syscall.ENOSPC)
	require.Equal(t, 1, syncs)
}

// sparseFS gives allocated zeros no space, as ZFS does.
type sparseFS struct{ vfs.FS }

type sparseFile struct{ vfs.File }

func (d sparseFS) Create(path string) (vfs.File, error) {
	f, err := d.FS.Create(path)
	return sparseFile{f}, err
}

func (f sparseFile) Allocate(size int64) error { return f.Truncate(size) }

func TestAReserveThatWouldHoldNoBlocksIsFilled(t *testing.T) {
	mem := vfs.NewMem(1)
	require.NoError(t, vfs.MkdirAll(mem, "/node"))
	hollow, err := mem.Create("/node/reserve")
	require.NoError(t, err)
	require.NoError(t, hollow.Truncate(testReserve))

	writes := 0
	disk := sparseFS{vfs.Intercept(mem, func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite {
			writes++
		}
		return nil
	})}
	for range 2 {
		mem.Crash()
		_, err := NewReserve(disk, "/node", testReserve)
		require.NoError(t, err)
		require.Equal(t, int64(testReserve), mem.Used())
		require.Equal(t, 1, writes, "a restart keeps the filled file")
	}
}
