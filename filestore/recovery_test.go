package filestore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

// lost checks that opening cost the store its identity, for the given reason.
func (r *rig) lost(why string) {
	r.t.Helper()
	require.Contains(r.t, r.recovery.Lost, why)
	require.True(r.t, r.recovery.Renewed)
	identity := r.store.State().Identity
	require.NotEqual(r.t, r.id, identity.Store)
	require.Zero(r.t, identity.Healed)
	r.auditBytes()
}

func (r *rig) torn() bool { return r.store.State().Identity.Torn }

// withUnmarkedFrame returns a store, after a power cut, whose third and last frame
// was synced and whose mark was not.
func withUnmarkedFrame(t *testing.T) *rig {
	r := newRig(t)
	r.append(third)
	require.NoError(t, r.store.SyncMark())
	r.append(third)
	r.mem.PowerCutLosingAll()
	return r
}

func TestWholeFramesPastTheMarkAreKept(t *testing.T) {
	r := withUnmarkedFrame(t)
	r.open()
	r.audit()
	require.False(t, r.torn())
}

func TestBadBytesPastTheMarkAreCutAndLeaveTheStoreTornUntilItHeals(t *testing.T) {
	for name, tear := range map[string]func(r *rig, path string, offset int64) error{
		"header":    func(r *rig, path string, offset int64) error { return r.mem.ZeroRange(path, offset, 100) },
		"payload":   func(r *rig, path string, offset int64) error { return r.mem.ZeroRange(path, offset+400, 100) },
		"cut short": func(r *rig, path string, offset int64) error { return r.mem.CutShort(path, offset) },
	} {
		r := withUnmarkedFrame(t)
		path, offset := r.locate(3)
		require.NoError(t, tear(r, path, offset))
		r.model = r.model.through(2)
		r.open()
		require.Equal(t, Recovery{}, r.recovery, name)
		r.audit()
		r.reopen()
		require.True(t, r.torn(), name)

		r.goesOn()
		require.False(t, r.torn(), name)
	}
}

func TestAGoodFrameBehindATornOneDoesNotComeBack(t *testing.T) {
	r := newRig(t)
	r.append(third, third)
	r.mem.PowerCutLosingAll()
	r.flip(2, inPayload)
	r.model = r.model.through(1)
	r.open()
	require.NoError(t, r.store.SetActivePrimary(primary, 1))
	r.append(third)

	r.mem.PowerCutLosingAll()
	r.open()
	r.audit()
}

func TestALogThatEndsBeforeItsMarkIsLost(t *testing.T) {
	for name, damage := range map[string]func(r *rig, path string, offset int64) error{
		"zeroed":    func(r *rig, path string, offset int64) error { return r.mem.ZeroRange(path, offset, third+48) },
		"cut short": func(r *rig, path string, offset int64) error { return r.mem.CutShort(path, offset+third) },
		"missing":   func(r *rig, path string, _ int64) error { return r.mem.RemoveAll(path) },
	} {
		r := newRig(t)
		r.fill(5)
		r.mem.Crash() // the mark is not synced, but a kill does not lose it
		path, offset := r.locate(5)
		require.NoError(t, damage(r, path, offset))
		r.open()
		r.lost("its log ends before frame 5")
		require.Equal(t, cluster.Index(5), r.recovery.Damage[0].Frame, name)
		require.Equal(t, r.model.at(4), r.store.State().History.Last, "the rest can still be supplied to others")
	}
}

func TestAStoreWithNoMarkIdentityOrLogIsLost(t *testing.T) {
	for path, why := range map[string]string{
		"/log-000001/mark": "its mark is unreadable",
		"/identity":        "its identity file is unreadable",
		"/log-000001":      "its log is missing",
	} {
		r := newRig(t)
		r.fill(5)
		r.close()
		require.NoError(t, r.mem.RemoveAll(testDir+path))
		r.open()
		r.lost(why)
	}
}

func TestEitherSlotOfTheMarkKnowsWhatWasSynced(t *testing.T) {
	for _, slot := range []int64{0, sealed.SlotSpacing} {
		r := newRig(t)
		r.fill(5)
		require.NoError(t, r.store.SyncMark())
		r.mem.Crash()
		require.NoError(t, r.mem.FlipBit(r.path(markName), slot+20, 0))

		shortened := r.fork(0)
		shortened.removeSegment(5)
		shortened.open()
		shortened.lost("its log ends before frame 5")

		r.open()
		r.audit()
		require.True(t, r.torn())
	}
}

func TestATornEndCannotBeToldFromRotWithHalfAMark(t *testing.T) {
	r := withUnmarkedFrame(t)
	r.flip(3, inPayload)
	require.NoError(t, r.mem.CutShort(r.path(markName), sealed.SlotSpacing))
	r.open()
	r.lost("both its mark and the end of its log are damaged")
}

func TestTheSlotSyncedLastIsNeverTheOneWritten(t *testing.T) {
	r := newRig(t)
	for range 4 {
		r.append(10)
		require.NoError(t, r.store.SyncMark())
		synced := r.fork(0)
		synced.mem.PowerCutLosingAll()
		before := synced.contents()[r.path(markName)]
		r.append(10)
		r.append(10)
		after := r.contents()[r.path(markName)]

		reading, err := readMark(synced.mem, r.path(markName))
		require.NoError(t, err)
		kept := 0
		if le.Uint64([]byte(before[blockHeaderSize:])) != reading.serial {
			kept = sealed.SlotSpacing
		}
		require.Equal(t, before[kept:][:sectorSize], after[kept:][:sectorSize])
	}
}

func TestACutRemovesFramesAndSegmentsWithoutLosingTheStore(t *testing.T) {
	for index := range cluster.Index(11) {
		r := newRig(t)
		r.fill(10)
		r.cut(index)
		r.audit()
		r.mem.PowerCutLosingAll()
		r.open()
		r.audit()
		require.False(t, r.torn())
		r.goesOn()
	}
}

func TestACutSparesTheCheckpointAndNeedsAPositionOfTheLog(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.checkpoint(4, 1)
	r.heal(func(h *Healer) {
		for _, p := range []cluster.Position{r.model.at(3), {Lease: 2, Index: 5}, {Lease: 1, Index: 7}} {
			require.ErrorIs(t, h.Cut(p), ErrOutOfOrder)
		}
	})
	r.audit()
}

func TestCutTwoFramesWriteOneOfTheFirstsSizeAndCrash(t *testing.T) {
	r := newRig(t)
	r.append(third, third)
	require.NoError(t, r.store.SyncMark())
	r.cut(1)

	// The very same frame again is the hardest case: the second would follow it.
	next := r.model.with(1, third)
	rewrite := func(r *rig) {
		r.heal(func(h *Healer) { r.change(next, func() error { return h.Append(next.frames[1:]) }) })
	}
	atEveryChange(r, rewrite, func() {
		for _, fork := range r.powerCuts(10) {
			fork.open()
			fork.settle()
			require.LessOrEqual(t, fork.store.State().History.Last.Index, cluster.Index(2))
		}
	})
}

// withFailedSync returns a store whose third frame can be read, and is on no disk.
func withFailedSync(t *testing.T) *rig {
	r := newRig(t)
	r.append(third)
	r.failNext(vfs.OpSync, ".segment")
	require.False(t, attempt(func() { r.append(third) }))
	return r
}

func TestAFailedSyncIsNeverRetriedAndEarnsNoReceipt(t *testing.T) {
	r := withFailedSync(t)
	r.hook = func(op vfs.Op) error {
		require.False(t, changesDisk(op), "%v", op)
		return nil
	}
	require.ErrorIs(t, r.store.Append(primary, 1, r.pending.frames[2:]), errInjected)
	_, err := r.store.Receipt(primary, 1)
	require.ErrorIs(t, err, errInjected)
	require.ErrorIs(t, r.store.SyncMark(), errInjected)
	require.NoError(t, r.store.Close())
	r.hook = nil

	r.reopenAfterFailure()
	r.audit()
	require.False(t, r.torn())
	r.goesOn()
}

func TestOneSyncFailsAndItsPagesAreDroppedThenARestartAndAPowerCut(t *testing.T) {
	r := withFailedSync(t)
	r.mem.Crash()
	r.open()
	r.model = r.pending // the new process finds the frame whole, and will acknowledge it
	r.audit()

	r.mem.PowerCutLosingAll()
	r.open()
	r.audit()
}

func TestDroppedPagesThatVanishWhileTheStoreOpensAreNotVouchedFor(t *testing.T) {
	failed := withFailedSync(t)
	for n := 1; ; n++ {
		r, left := failed.fork(0), n
		r.hook = func(vfs.Op) error {
			left--
			if left == 0 {
				r.mem.EvictCache()
			}
			return nil
		}
		store, _, err := Open(r.options)
		r.hook, r.store = nil, store
		if err != nil {
			require.ErrorAs(t, err, new(*Damage))
			r.open()
		}
		r.settle()
		r.goesOn()
		if left > 0 {
			return
		}
	}
}

func TestAStoreThatShrankSinceItFailedIsLostWhateverItsMarkSays(t *testing.T) {
	r := newRig(t)
	r.append(third)
	r.failNext(vfs.OpSync, markName)
	require.ErrorIs(t, r.store.SyncMark(), errInjected)
	r.mem.EvictCache()
	r.flip(2, inHeader)
	r.reopenAfterFailure()
	r.lost("was synced through 1/2")
}

func TestAReadErrorIsNotMistakenForDamage(t *testing.T) {
	written := newRig(t)
	written.fill(8)
	written.close()
	for _, path := range written.paths("") {
		r := written.fork(0)
		r.failNext(vfs.OpRead, path)
		require.False(t, attempt(r.open), path)
		require.Equal(t, written.contents(), r.contents())
	}
}
