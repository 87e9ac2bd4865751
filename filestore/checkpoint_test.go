package filestore

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func (r *rig) first() cluster.Index { return r.store.State().First }

func TestACheckpointIsNeverAheadOfTheLogNorBehindTheLast(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.checkpoint(4, 3)
	for _, p := range []cluster.Position{{Lease: 1, Index: 7}, {Lease: 2, Index: 5}, r.model.at(3)} {
		require.ErrorIs(t, r.store.WriteCheckpoint(p, 3, bytes.NewReader(nil)), ErrOutOfOrder)
	}
	r.reopen()
	r.audit()
}

type failingState struct{}

func (failingState) WriteTo(w io.Writer) (int64, error) {
	n, _ := w.Write(make([]byte, 5000))
	return int64(n), errInjected
}

func TestACheckpointThatFailsLeavesTheLastOne(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.checkpoint(4, 3)
	require.ErrorIs(t, r.store.WriteCheckpoint(r.model.last(), 7, failingState{}), errInjected)
	require.Empty(t, r.paths(newCheckpointName))
	r.reclaim()
	r.audit()

	require.NoError(t, vfs.WriteFile(r.mem, r.path(newCheckpointName), []byte("left by a crash")))
	r.reopen()
	require.Empty(t, r.paths(newCheckpointName))
}

func TestOnlySegmentsThatTheCheckpointDoesNotNeedAreReclaimed(t *testing.T) {
	r := newRig(t)
	r.fill(13)
	r.reclaim()
	require.Equal(t, []Extent{{4, 2048}, {7, 2048}, {10, 2048}, {13, 2048}}, r.store.Extents())

	r.checkpoint(13, 7)
	r.reclaim()
	require.Equal(t, cluster.Index(5), r.first())
	require.Len(t, r.paths(".segment"), 3)
	_, err := r.readRecords(Address{4, 0, third})
	require.ErrorIs(t, err, ErrReclaimed)
	r.audit()
}

func TestReclaimingSparesWhatIsHeldOrWantedByAPeer(t *testing.T) {
	r := newRig(t)
	r.fill(16)
	r.checkpoint(16, 17)
	release := r.store.Hold()
	r.reclaim()
	require.Equal(t, cluster.Index(1), r.first())
	release()
	release()

	require.NoError(t, r.store.Reclaim(6, 1<<20))
	require.Equal(t, cluster.Index(5), r.first())
	require.NoError(t, r.store.Reclaim(6, testSegmentSize))
	require.Equal(t, cluster.Index(11), r.first())
}

func TestADrainedLogKeepsItsPlaceThroughTwoPowerCuts(t *testing.T) {
	r := newRig(t)
	r.fill(13)
	r.checkpoint(13, 14)
	r.reclaim()
	for range 2 {
		r.mem.PowerCutLosingAll()
		r.open()
		r.audit()
	}
	r.goesOn()
}

func TestReclaimingForgetsOldLeases(t *testing.T) {
	r := newRig(t)
	for range 40 {
		r.newLease()
		r.append(1900)
		r.checkpoint(r.model.last().Index, r.model.last().Index)
		r.reclaim()
	}
	require.LessOrEqual(t, len(r.store.State().History.Starts), 3)
	r.goesOn()
}

func TestADamagedCheckpointIsRebuiltFromAWholeLog(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	r.checkpoint(9, 2)
	require.NoError(t, r.mem.FlipBit(r.path(checkpointName), 300, 0))
	require.ErrorAs(t, r.store.ReadCheckpoint(func(io.Reader) error { return errInjected }), new(*Damage))
	r.reopen()
	r.model.checkpoint, r.model.needed = cluster.Position{}, 1
	r.audit()
}

func TestALogThatCannotDoWithoutItsDamagedCheckpointIsSetAsideUntilHealed(t *testing.T) {
	r := seasoned(t)
	segments := len(r.paths(".segment"))
	require.NoError(t, r.mem.FlipBit(r.path(checkpointName), 300, 0))
	r.reopen()
	r.lost("its checkpoint is unreadable")
	require.Zero(t, r.store.State().History.Last)
	require.Len(t, r.paths(damagedName+"/0"), segments)
	require.False(t, Empty(r.mem, testDir))

	r.model = model{needed: 1}
	r.newLease()
	require.Empty(t, r.paths(damagedName))
}

// countingDisk counts the bytes read from a disk, and the files open on it.
type countingDisk struct {
	vfs.FS
	read, open int
}

type countedFile struct {
	vfs.File
	disk *countingDisk
}

func (d *countingDisk) Create(path string) (vfs.File, error) { return d.count(d.FS.Create(path)) }
func (d *countingDisk) Open(path string) (vfs.File, error)   { return d.count(d.FS.Open(path)) }
func (d *countingDisk) OpenReadOnly(path string) (vfs.File, error) {
	return d.count(d.FS.OpenReadOnly(path))
}

func (d *countingDisk) count(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	d.open++
	return countedFile{f, d}, nil
}

func (f countedFile) ReadAt(b []byte, offset int64) (int, error) {
	f.disk.read += len(b)
	return f.File.ReadAt(b, offset)
}

func (f countedFile) Close() error {
	f.disk.open--
	return f.File.Close()
}

func TestOpeningReadsTheLogSinceTheCheckpointAndNotTheBacklog(t *testing.T) {
	cost := func(segments int) int {
		r := newRig(t)
		disk := &countingDisk{FS: r.mem}
		r.options.FS = disk
		r.fill(cluster.Index(1 + 3*segments))
		r.checkpoint(r.model.last().Index-5, 1)
		r.reopen()
		return disk.read
	}
	require.LessOrEqual(t, cost(110)-cost(10), 100*2*framesOffset, "each older segment costs only its opening block")
}

func TestNoFileIsLeftOpenWhereverALifeFails(t *testing.T) {
	for n := 1; ; n += 3 {
		r := blankRig(t, vfs.NewMem(1), 1)
		disk, left := &countingDisk{FS: r.options.FS}, n
		r.options.FS, r.hook = disk, func(op vfs.Op) error {
			if op.Kind == vfs.OpClose || strings.Contains(op.Path, stagingName) && r.store != nil {
				return nil // a staging that fails is for its caller to discard
			}
			left--
			if left != 0 {
				return nil
			}
			return errInjected
		}
		done := attempt(func() { life(r) })
		if r.store != nil {
			_ = r.store.Close() // it may report the failure again
		}
		require.Zero(t, disk.open, "after a failure of operation %d", n)
		if done {
			return
		}
	}
}

func TestALongBacklogKeepsFewFilesOpen(t *testing.T) {
	r := blankRig(t, vfs.NewMem(1), 1)
	disk := &countingDisk{FS: r.mem}
	r.options.FS = disk
	r.open()
	r.newLease()
	r.fill(6 * maxLoadedSegments)
	r.audit()
	require.LessOrEqual(t, disk.open, maxLoadedSegments+2, "the last segment and the mark come on top")
}

func TestMemoryDoesNotFollowTheBacklog(t *testing.T) {
	store, _, err := Open(Options{FS: vfs.OS(), Dir: t.TempDir(), SegmentSize: 2 << 20})
	require.NoError(t, err)
	defer closeQuietly(store)
	healer, err := store.Heal(1)
	require.NoError(t, err)
	heapAfter := func(count int) int64 {
		for range count / (1 << 14) {
			frames, last := make([]Frame, 1<<14), store.State().History.Last
			for i := range frames {
				frames[i] = new(Batch).Seal(1, last)
				last = frames[i].Position()
			}
			require.NoError(t, healer.Append(frames))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	atTheBound := heapAfter(maxLoadedPlaces + 1<<16)
	require.Less(t, heapAfter(maxLoadedPlaces/2)-atTheBound, int64(maxLoadedPlaces/2*8), "half of what their places would take")
}
