package space

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const reserveSize = 16 << 10

// budgetWith returns the budget of a disk that has spare bytes beside its reserve.
func budgetWith(t *testing.T, spare int64) *Budget {
	mem := vfs.NewMem(1)
	mem.SetCapacity(reserveSize + spare)
	reserve, err := filestore.NewReserve(mem, "/node", reserveSize)
	require.NoError(t, err)
	b := NewBudget(reserve)
	_, err = b.Check()
	require.NoError(t, err)
	return b
}

func create(t *testing.T, disk vfs.FS, name string) vfs.File {
	f, err := disk.Create("/node/" + name)
	require.NoError(t, err)
	return f
}

// fill writes until the disk refuses, and returns the free space that is left.
func fill(t *testing.T, b *Budget, f vfs.File) int64 {
	var err error
	for offset := int64(0); err == nil; offset += 64 {
		_, err = f.WriteAt(make([]byte, 64), offset)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	free, err := b.reserve.Free()
	require.NoError(t, err)
	return free
}

func TestGrantsThatAreAllTakenUpNeverAddUpToMoreThanTheDisk(t *testing.T) {
	const spare = 100 << 10
	b := budgetWith(t, spare)
	accounts, inFlight := []*Account{b.Open(), b.Open(), b.Open(), b.Open()}, make([]int64, 4)
	var total int64
	for range 50 {
		for i, a := range accounts {
			a.Update(Demand{InFlight: inFlight[i]}, 0)
		}
		for i, a := range accounts {
			grant := a.Update(Demand{InFlight: inFlight[i]}, 0).Grant.Now
			total, inFlight[i] = total+max(0, grant-inFlight[i]), max(grant, inFlight[i])
		}
		require.LessOrEqual(t, total, int64(spare))
	}
	require.Greater(t, total, int64(spare*9/10))

	for _, a := range accounts[1:] {
		a.Close()
	}
	require.Equal(t, int64(spare/2), accounts[0].Update(Demand{}, 0).Grant.Now)
}

func TestPutsThatWereNotGrantedTakeNothingFromOtherPartitions(t *testing.T) {
	b := budgetWith(t, 100<<10)
	flooded, quiet := b.Open(), b.Open()
	flooded.Update(Demand{}, 0)
	flooded.Update(Demand{InFlight: 64 << 20}, 0)
	require.Greater(t, quiet.Update(Demand{}, 0).Grant.Now, int64(10<<10))
}

func TestAPutLargerThanAShareIsGrantedRoomIfTheDiskHasIt(t *testing.T) {
	const spare, large = 100 << 10, 80 << 10
	b := budgetWith(t, spare)
	first, second := b.Open(), b.Open()
	require.Equal(t, Grant{Now: spare / 4, Later: spare}, first.Update(Demand{}, 0).Grant)
	require.GreaterOrEqual(t, first.Update(Demand{Wanted: large}, 0).Grant.Now, int64(large))
	require.Equal(t, Grant{Now: (spare - large) / 4, Later: spare - large}, second.Update(Demand{Wanted: large}, 0).Grant)
}

func TestASnapshotsRoomIsKeptFromPutsAndOtherSnapshots(t *testing.T) {
	const spare = 100 << 10
	b := budgetWith(t, spare)
	first, second := b.Open(), b.Open()
	require.Equal(t, int64(1), first.ClaimSnapshot(spare+1, false))
	require.Zero(t, first.ClaimSnapshot(spare, false))
	require.Zero(t, second.Update(Demand{}, 0).Grant.Now)
	require.Equal(t, int64(1), second.ClaimSnapshot(1, false))
	require.Equal(t, int64(reserveSize/16+markRoom), second.ClaimSnapshot(reserveSize, true))
	require.Zero(t, second.ClaimSnapshot(reserveSize*15/16-markRoom, true))
	require.Equal(t, filestore.Exhausted, first.Update(Demand{}, spare).Room)
}

func TestFramesLeaveRoomForCheckpointsAndThoseForTheLedger(t *testing.T) {
	b := budgetWith(t, reserveSize)
	stores := b.FS(b.reserve.FS())
	require.Equal(t, int64(reserveSize/16+markRoom), fill(t, b, create(t, stores, "1.segment")))
	require.Equal(t, int64(reserveSize/16), fill(t, b, create(t, stores, "checkpoint")))
	require.Zero(t, fill(t, b, create(t, b.reserve.FS(), "ledger")))
}

func TestSegmentsArePreallocatedOnlyOutOfSpaceToSpare(t *testing.T) {
	b := budgetWith(t, 4*reserveSize)
	a, stores := b.Open(), b.FS(b.reserve.FS())
	first := create(t, stores, "1.segment")
	require.NoError(t, first.Allocate(2*reserveSize))
	require.Equal(t, int64(reserveSize), a.Update(Demand{}, 0).Grant.Now)
	require.ErrorIs(t, create(t, stores, "2.segment").Allocate(2*reserveSize), syscall.ENOSPC)

	require.NoError(t, first.Close())
	require.NoError(t, stores.RemoveAll("/node/1.segment"))
	require.Equal(t, int64(2*reserveSize), a.Update(Demand{}, 0).Grant.Now)
}
