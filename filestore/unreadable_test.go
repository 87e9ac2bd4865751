package filestore

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
)

// checkpointedRig has twelve frames in four segments, of which opening reads the last two.
func checkpointedRig(t *testing.T) *rig {
	r := newRig(t)
	r.fill(12)
	r.checkpoint(7, 1)
	r.reopen()
	return r
}

// spoil makes one sector unreadable for good, and notes the frames that lie in it.
func (r *rig) spoil(path string, sector int64) {
	_, err := Verify(r.mem, testDir, func(at Located) {
		if at.Path == path && at.Offset < (sector+1)*sectorSize && at.Offset+int64(len(at.Frame)) > sector*sectorSize {
			r.noteDamage(at.Frame.Index())
		}
	})
	r.must(err)
	r.must(r.mem.MakeUnreadableForGood(path, sector*sectorSize, 1))
}

func (r *rig) requireNoDamage() {
	r.t.Helper()
	verdict, err := Verify(r.mem, testDir, nil)
	require.NoError(r.t, err)
	require.Empty(r.t, verdict.Damage)
	require.Empty(r.t, r.store.State().Holes)
}

func TestEverySectorOfTheLogIsRepairedIfItCannotBeRead(t *testing.T) {
	written := checkpointedRig(t)
	lastPath, lastOffset := written.locate(12)
	for _, path := range written.paths(".segment") {
		for sector := range int64(testSegmentSize / sectorSize) {
			// Without the last header the log ends before its mark, as it does after rot.
			if path == lastPath && sector == lastOffset/sectorSize {
				continue
			}
			for _, whileOpen := range []bool{true, false} {
				t.Run(fmt.Sprint(path[len(path)-20:], sector, whileOpen), func(t *testing.T) {
					r := written.fork(0)
					r.t = t
					if whileOpen {
						r.open()
					}
					r.spoil(path, sector)
					if !whileOpen {
						r.open()
					}
					require.ElementsMatch(t, r.model.damaged, r.auditBytes())
					r.scrub()
					require.Len(t, r.model.damaged, int(r.store.State().Holes.Count()))
					r.repair()
					r.requireNoDamage()
					r.reopen()
					r.goesOn()
				})
			}
		}
	}
}

func TestAnUnreadableLastHeaderLosesTheStoreButLeavesItUsable(t *testing.T) {
	r := checkpointedRig(t)
	path, offset := r.locate(12)
	r.spoil(path, offset/sectorSize)
	r.reopen()
	require.NotEmpty(t, r.recovery.Lost)
	r.id, r.model = r.store.State().Identity.Store, r.model.through(r.store.State().History.Last.Index)
	r.goesOn()
	r.requireNoDamage()
}

func TestAPowerCutWhileASegmentIsReplacedBreaksNoPromise(t *testing.T) {
	r := checkpointedRig(t)
	for _, index := range []cluster.Index{3, 11} {
		path, offset := r.locate(index)
		r.spoil(path, offset/sectorSize)
	}
	r.scrub()
	atEveryChange(r, (*rig).repair, func() {
		for _, fork := range r.powerCuts(1) {
			fork.open()
			fork.settle()
			fork.goesOn()
			require.Empty(t, fork.paths(badsector.CopyName))
		}
	})
}

func TestUnreadableSmallFilesAreWrittenAgain(t *testing.T) {
	for _, name := range []string{identityName, markName, checkpointName} {
		r := checkpointedRig(t)
		r.spoil(r.paths(name)[0], 0)
		require.Equal(t, name == checkpointName, r.scrub(), name)
		if name == checkpointName {
			r.checkpoint(7, 1)
		}
		r.requireNoDamage()
		r.goesOn()
	}
}

func TestAStoreOpensWithAnUnreadableSlotOfItsMark(t *testing.T) {
	r := checkpointedRig(t)
	r.close()
	r.spoil(r.path(markName), 0)
	r.open()
	r.requireNoDamage()
	r.goesOn()
}

func TestACheckpointThatBecomesUnreadableWhileItIsSentIsRejected(t *testing.T) {
	r := checkpointedRig(t)
	snapshot, err := r.store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	r.spoil(r.path(checkpointName), 1)
	chunk, err := snapshot.Chunk(0, 1<<20)
	require.NoError(t, err)

	staging, err := newRig(t).store.Stage()
	require.NoError(t, err)
	require.NoError(t, staging.AppendCheckpoint(chunk))
	var damage *Damage
	require.ErrorAs(t, staging.VerifyCheckpoint(snapshot.Manifest), &damage)
	_, err = r.store.Snapshot()
	require.ErrorAs(t, err, &damage)
}

func TestADiskThatIsOutOfServiceForAWhileLosesNothingAtOpening(t *testing.T) {
	written := checkpointedRig(t)
	written.close()
	for _, path := range written.paths("") {
		for length := 1; length <= 4; length++ {
			r, left := written.fork(0), -1
			r.hook = func(op vfs.Op) error {
				if left < 0 && op.Kind == vfs.OpRead && op.Path == path {
					left = length
				}
				if left <= 0 {
					return nil
				}
				left--
				return syscall.EIO
			}
			if store, _, err := Open(r.options); err == nil {
				require.NoError(t, store.Close())
			}
			r.hook = nil
			r.open()
			r.audit()
		}
	}
}

func TestAHoleGoesAwayIfItsSectorCanBeReadAgain(t *testing.T) {
	r := checkpointedRig(t)
	path, _ := r.locate(3)
	r.hook = failReads(path)
	r.scrub()
	require.True(t, r.store.State().Holes.Contains(3))
	r.hook = nil
	require.NoError(t, r.store.Examine(3))
	r.audit()
}

func TestARepairFailsIfTheNewFileCannotBeReadEither(t *testing.T) {
	r := checkpointedRig(t)
	path, _ := r.locate(3)
	r.hook = failReads(path)
	r.scrub()
	require.ErrorIs(t, r.store.Repair(r.model.frames), badsector.ErrUnreadable)
}

func failReads(path string) func(vfs.Op) error {
	return func(op vfs.Op) error {
		if op.Kind == vfs.OpRead && op.Path == path {
			return syscall.EIO
		}
		return nil
	}
}

func TestScrubbingGoesOnAfterARestartAndThenStartsOver(t *testing.T) {
	r := checkpointedRig(t)
	step := func(from cluster.Index) cluster.Index {
		result, err := r.store.Scrub(from)
		require.NoError(t, err)
		return result.Next
	}
	place := step(step(step(0)))
	require.Greater(t, place, cluster.Index(1))
	r.mem.Crash()
	r.open()
	require.Equal(t, place, step(0))
	for place != 0 {
		place = step(place)
	}
	require.Equal(t, cluster.Index(1), step(0))
}

// A failed sync is the one way to make the cache of a disk in memory differ from the disk.
func TestTheScrubberReadsTheDiskAndNotTheCache(t *testing.T) {
	r := checkpointedRig(t)
	path, _ := r.locate(3)
	good := r.contents()[path]
	r.flip(3, inPayload)
	f, err := r.options.FS.Open(path)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte(good), 0)
	require.NoError(t, err)
	r.failNext(vfs.OpSync, path)
	require.Error(t, f.Sync())
	require.Empty(t, r.auditBytes())

	r.scrub()
	require.Equal(t, Holes{{3, 3}}, r.store.State().Holes)
}

func TestTheLastSegmentIsReadFromTheDiskOnceItHasStoppedGrowing(t *testing.T) {
	r := checkpointedRig(t)
	last := r.model.last().Index
	path, _ := r.locate(last)
	good := r.contents()[path]
	r.flip(last, inPayload)
	f, err := r.options.FS.Open(path)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte(good), 0)
	require.NoError(t, err)
	r.failNext(vfs.OpSync, path)
	require.Error(t, f.Sync())

	r.scrub()
	require.Empty(t, r.store.State().Holes, "the cached copy is kept for the appends")
	r.scrub()
	require.Equal(t, Holes{{last, last}}, r.store.State().Holes)
}

func TestSalvageKeepsTheRecordsAroundAnUnreadableSector(t *testing.T) {
	r := newRig(t)
	r.appendUpTo(r.model.with(r.lease, 100, 1200, 100))
	r.append(third)
	r.close()
	path, _ := r.locate(2)
	r.spoil(path, 1)
	require.NoError(t, Salvage(r.options))
	r.open()
	addresses, _ := addressesOf(r.model.frames[1])
	records, err := r.readRecords(addresses[0], addresses[2])
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(string(records[1]), "1/2#2"))
	r.requireNoDamage()
}

// outage fails length operations in a row, from a read of a segment on. It skips some such reads
// first, and sets began when it has no more to skip.
func outage(skip, length int, began *bool) func(vfs.Op) error {
	return func(op vfs.Op) error {
		if !*began && op.Kind == vfs.OpRead && strings.HasSuffix(op.Path, ".segment") {
			*began, skip = skip == 0, skip-1
		}
		if !*began || length == 0 {
			return nil
		}
		length--
		return syscall.EIO
	}
}

// requireFrames opens the store again, and reads the frames from first on.
func (r *rig) requireFrames(first, last cluster.Index) {
	r.t.Helper()
	r.hook = nil
	_ = r.store.Close() // it may have failed
	store, recovery, err := Open(r.options)
	require.NoError(r.t, err)
	require.Empty(r.t, recovery.Lost)
	for index := first; index <= last; index++ {
		frames, err := store.ReadFrames(Span{index, index}, 1<<20)
		require.NoError(r.t, err)
		require.Equal(r.t, r.model.frames[index-1:index], frames)
	}
}

func TestADiskThatIsOutOfServiceForAWhileLosesNothingAtAnInstall(t *testing.T) {
	written := newRig(t)
	written.fill(14)
	theirs := written.model.through(12)
	theirs.checkpoint, theirs.needed = theirs.last(), 9
	snapshot, err := peerWith(t, theirs).store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	for skip, began := 0, true; began; skip++ {
		for length := 2; length <= 4; length++ {
			r := written.fork(0)
			r.open()
			staging := r.stageCheckpoint(snapshot)
			began = false
			r.hook = outage(skip, length, &began)
			r.heal(func(h *Healer) { _ = h.Install(staging) }) // it may fail
			r.requireFrames(9, 14)
		}
	}
}

func TestACutKeepsTheFramesThatCouldNotBeReadForAWhile(t *testing.T) {
	r := newRig(t)
	r.fill(12)
	r.checkpoint(8, 1)
	r.reopen()
	path, _ := r.locate(8)
	r.hook = failReads(path)
	_, err := r.store.ReadFrames(Span{8, 8}, 1<<20)
	require.Error(t, err)
	r.hook = nil
	r.cut(8)
	r.requireFrames(1, 8)
}
