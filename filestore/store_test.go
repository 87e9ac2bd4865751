package filestore

import (
	"bytes"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func TestANewStoreIsEmptyAndKeepsItsIdentity(t *testing.T) {
	r := blankRig(t, vfs.NewMem(1), 1)
	r.open()
	require.Equal(t, Recovery{Renewed: true}, r.recovery)
	require.NotZero(t, r.id)
	r.audit()
	require.True(t, Empty(r.mem, testDir))

	r.mem.PowerCutLosingAll()
	r.open()
	require.Equal(t, Recovery{}, r.recovery)
	require.Equal(t, Identity{Cluster: testCluster, Partition: testPartition, Store: r.id}, r.store.State().Identity)
	r.newLease()
	require.False(t, Empty(r.mem, testDir))
}

func TestFramesOfEverySizeComeBackAcrossSegmentsAndRestarts(t *testing.T) {
	r := newRig(t)
	r.append(0, 1, third, third, third, third)
	r.appendUpTo(r.model.with(r.lease, 10, 0, 300, 20))
	r.append(coalesceLimit, 5, coalesceLimit+1, 3*scanWindow, 5)
	r.audit()
	require.Len(t, r.store.Extents(), 7)

	r.reopen()
	require.Equal(t, Recovery{}, r.recovery)
	r.audit()
	r.goesOn()
}

func TestAnAppendCostsOneSyncHoweverManyFrames(t *testing.T) {
	r := blankRig(t, vfs.NewMem(1), 1)
	r.options.SegmentSize = 1 << 20
	r.open()
	r.newLease()
	var ops []vfs.OpKind
	r.hook = func(op vfs.Op) error { ops = append(ops, op.Kind); return nil }
	r.append(slices.Repeat([]int{100}, 50)...)
	require.Equal(t, []vfs.OpKind{vfs.OpWrite, vfs.OpSync, vfs.OpWrite}, ops, "the frames, their sync, and only then the mark")

	r.append(slices.Repeat([]int{coalesceLimit / 2}, 40)...)
	r.reopen()
	r.audit()
}

func TestReadFramesStopsAtItsBounds(t *testing.T) {
	r := newRig(t)
	r.fill(7)
	read := func(span Span, maxBytes int) []Frame {
		frames, err := r.store.ReadFrames(span, maxBytes)
		require.NoError(t, err)
		return frames
	}
	require.Equal(t, r.model.frames[1:2], read(Span{2, 7}, 1), "the first frame, however large")
	require.Equal(t, r.model.frames[1:3], read(Span{2, 7}, 2*len(r.model.frames[1])))
	require.Equal(t, r.model.frames[1:3], read(Span{2, 3}, 1<<20))
	require.Equal(t, r.model.frames[1:4], read(Span{2, 7}, 1<<20), "to the segment's end")
	_, err := r.store.ReadFrames(Span{8, 8}, 1)
	require.ErrorIs(t, err, ErrOutOfOrder)
}

func TestRecordsAreReadInAnyOrderAndNeighboursTogether(t *testing.T) {
	r := newRig(t)
	for range 6 {
		r.appendUpTo(r.model.with(r.lease, 100, 0, 200, 50))
	}
	addresses, want := addressesOf(r.model.frames...)
	reads := 0
	r.hook = func(vfs.Op) error { reads++; return nil }
	got, err := r.readRecords(addresses...)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Equal(t, len(r.store.Extents()), reads)

	slices.Reverse(addresses)
	slices.Reverse(want)
	got, err = r.readRecords(addresses...)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAWrongAddressIsNeitherDataNorDamage(t *testing.T) {
	r := newRig(t)
	r.appendUpTo(r.model.with(r.lease, 100, 100))
	for _, address := range []Address{{2, 1, 100}, {2, 0, 99}, {2, 108, 101}, {2, 1 << 31, 1 << 31}, {1, 0, 0}} {
		_, err := r.readRecords(address)
		require.ErrorContains(t, err, "no record of", "%v", address)
	}
	_, err := r.readRecords(Address{3, 0, 100})
	require.ErrorIs(t, err, ErrOutOfOrder)
}

func TestAFrameIsTakenOnlyAfterItsOwnPredecessor(t *testing.T) {
	r := newRig(t)
	r.newLease()
	r.append(10)
	next := r.model.with(2, 10).with(2, 10)
	var batch Batch
	for name, frames := range map[string][]Frame{
		"a repeat":              r.model.frames[2:],
		"a gap":                 next.frames[4:],
		"a gap inside the call": {next.frames[3], next.frames[3]},
		"another log's":         {batch.Seal(2, cluster.Position{Lease: 1, Index: 3})},
		"a later lease's":       r.model.with(3).frames[3:],
	} {
		require.ErrorIs(t, r.store.Append(primary, 2, frames), ErrOutOfOrder, name)
	}
	for name, frame := range map[string]Frame{"a falling lease": r.model.with(1).frames[3], "a stub": next.frames[3][:20], "nothing": nil} {
		require.ErrorIs(t, r.store.Append(primary, 2, []Frame{frame}), errBadFrame, name)
	}
	r.audit()
	r.goesOn()
}

func TestAClosedStoreRefusesEverything(t *testing.T) {
	r := newRig(t)
	r.close()
	require.Error(t, r.store.Append(primary, 1, r.model.with(1).frames[1:]))
	require.ErrorIs(t, r.store.Renew(), errClosed)
	_, err := r.store.ReadFrames(Span{1, 1}, 0)
	require.ErrorIs(t, err, errClosed)
	require.NoError(t, r.store.Close())
}

// The folder may have been opened again by then.
func TestAClosedStoreLeavesItsFolderAlone(t *testing.T) {
	r := newRig(t)
	r.fill(9)
	r.checkpoint(8, 8)
	r.close()
	r.hook = func(op vfs.Op) error {
		require.False(t, changesDisk(op), "%v", op)
		return nil
	}
	require.ErrorIs(t, r.store.WriteCheckpoint(r.model.last(), 9, nil), errClosed)
	require.ErrorIs(t, r.store.Reclaim(maxIndex, 0), errClosed)
	_, err := r.store.Stage()
	require.ErrorIs(t, err, errClosed)
	r.heal(func(h *Healer) { require.ErrorIs(t, h.DiscardDamaged(), errClosed) })
}

func TestAFolderThatHoldsWhatIsNotUnderstoodIsNotEmpty(t *testing.T) {
	blank := blankRig(t, vfs.NewMem(1), 1)
	atEveryChange(blank, (*rig).open, func() {
		if _, err := blank.mem.List(testDir); err == nil {
			require.True(t, Empty(blank.mem, testDir))
		}
	})
	for _, name := range []string{damagedName, fmt.Sprintf(abandonedNameFormat, 1), "notes"} {
		r := blank.fork(0)
		require.NoError(t, r.mem.Mkdir(filepath.Join(testDir, name)))
		require.False(t, Empty(r.mem, testDir), name)
	}

	require.NoError(t, blank.mem.RemoveAll(blank.path("")))
	blank.raiseVersion(filepath.Join(testDir, identityName))
	require.False(t, Empty(blank.mem, testDir))
}

// raiseVersion makes a file one of the next format.
func (r *rig) raiseVersion(path string) {
	data := []byte(r.contents()[path])
	le.PutUint32(data[8:], emptiedVersion+1)
	resealBlock(data)
	r.overwrite(path, 0, data)
}

func TestAnotherClustersOrPartitionsFolderIsRefusedUntouched(t *testing.T) {
	r := newRig(t)
	r.close()
	before := r.contents()
	otherCluster, otherPartition := r.options, r.options
	otherCluster.Cluster++
	otherPartition.Partition++
	for _, options := range []Options{otherCluster, otherPartition} {
		_, _, err := Open(options)
		require.ErrorIs(t, err, errForeign)
		require.ErrorContains(t, err, testDir)
		require.ErrorContains(t, err, "partition 3 of cluster 00000000000000c1")
	}
	require.Equal(t, before, r.contents())
}

func TestAFileOfALaterFormatIsRefusedByNameUntouched(t *testing.T) {
	written := newRig(t)
	written.fill(5)
	written.close()
	for path := range written.contents() {
		r := written.fork(1)
		r.raiseVersion(path)
		before := r.contents()

		_, _, openErr := Open(r.options)
		_, verifyErr := Verify(r.mem, testDir, nil)
		for _, err := range []error{openErr, verifyErr} {
			require.ErrorIs(t, err, errFormat)
			require.ErrorContains(t, err, path)
			require.ErrorContains(t, err, "version 3")
		}
		require.Equal(t, before, r.contents())
	}
}

func TestRealFilesArePrivateAndReadableDuringUpkeep(t *testing.T) {
	r := blankRig(t, nil, 1)
	r.options.FS, r.options.Dir = vfs.OS(), filepath.Join(t.TempDir(), "3")
	r.open()
	r.newLease()
	whole := r.model
	for range 60 {
		whole = whole.with(1, third)
	}

	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for state := r.store.State(); state.History.Last != whole.last(); state = r.store.State() {
				frames, err := r.store.ReadFrames(Span{state.First, state.History.Last.Index}, 1<<20)
				if err != nil {
					assert.ErrorIs(t, err, ErrReclaimed)
				}
				for _, frame := range frames {
					assert.Equal(t, whole.frames[frame.Index()-1], frame)
				}
			}
		})
	}
	readers.Go(func() {
		for p := r.store.State().History.Last; p != whole.last(); p = r.store.State().History.Last {
			assert.NoError(t, r.store.WriteCheckpoint(p, p.Index/2, bytes.NewReader(stateAt(p))))
			assert.NoError(t, r.store.Reclaim(maxIndex, 0))
			step, err := r.store.Scrub(p.Index)
			assert.NoError(t, err)
			assert.Zero(t, step.Damaged)
		}
	})
	r.fill(whole.last().Index)
	readers.Wait()
	r.checkpoint(61, 40)
	r.reopen()
	r.audit()
	r.close()

	require.NoError(t, filepath.WalkDir(r.options.Dir, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		require.Contains(t, []fs.FileMode{0o600, fs.ModeDir | 0o700}, info.Mode(), path)
		return nil
	}))
}
