package filestore

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

func (r *rig) holes() Holes { return r.store.State().Holes }

func TestABadFrameInsideTheLogIsAHoleNotAnEnding(t *testing.T) {
	for _, within := range []int64{inHeader, inPayload} {
		r := newRig(t)
		r.fill(10)
		path, offset := r.locate(6)
		r.close()
		r.flip(6, within)
		r.open()
		require.Equal(t, Recovery{Damage: []Damage{{Path: path, Offset: offset, Frame: 6, What: "frame 6 is damaged"}}}, r.recovery)
		require.Equal(t, Holes{{6, 6}}, r.holes())
		r.audit()

		r.newLease()
		r.append(third)
		r.repair() // under an active primary
		require.Empty(t, r.holes())
		r.goesOn()
	}
}

func TestAMissingSegmentIsRepairedInOrder(t *testing.T) {
	for _, index := range []cluster.Index{1, 5} {
		r := newRig(t)
		r.fill(10)
		r.close()
		r.removeSegment(index)
		r.open()
		hole := r.holes()[0]
		require.Len(t, r.model.damaged, int(r.holes().Count()))

		require.NoError(t, r.store.Repair(r.model.frames[hole.First:]))
		require.Equal(t, Holes{hole}, r.holes(), "where the second frame goes depends on the first's length")
		r.repair()
		r.goesOn()
	}
}

func TestAHoleIsFilledOnlyByTheFrameThatWasThere(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.flip(3, inPayload)
	r.reopen()
	before := r.contents()
	astray := r.model.through(1).with(2, third).with(2, third)
	require.NoError(t, r.store.Repair(astray.frames))
	require.Equal(t, Holes{{3, 3}}, r.holes())
	require.Equal(t, before, r.contents())

	require.ErrorContains(t, r.store.Repair(r.model.through(2).with(1, third+1).frames), "does not fit")
	for _, path := range r.paths(".segment") {
		require.Equal(t, before[path], r.contents()[path])
	}
}

func TestFramesInAHoleAreNamedAcrossLeases(t *testing.T) {
	r := newRig(t)
	r.fill(4)
	r.append(1900)
	for range 3 {
		r.append(third)
		r.newLease()
	}
	r.append(1900)
	want := r.store.State().History
	r.close()
	r.removeSegment(8)
	r.open()
	require.Equal(t, want, r.store.State().History)
	r.goesOn()
}

func TestAHoleOlderThanTheMarkRemembersIsNamedByItsSuccessorOrLosesTheStore(t *testing.T) {
	r := newRig(t)
	for range 2 * markStarts {
		r.newLease()
	}
	r.close()
	r.flip(3, inHeader)
	r.open()
	r.audit()

	r.close()
	r.flip(4, inHeader)
	r.open()
	r.lost("was synced through 57/57")
}

func TestABodyThatLooksLikeAFrameIsNotTakenForOne(t *testing.T) {
	r := newRig(t)
	forged := r.model.with(1, 5).with(1, 7).frames[2]
	var batch Batch
	batch.Add(forged)
	next := r.model
	next.frames = append(next.frames, batch.Seal(1, next.last()))
	r.appendUpTo(next.with(1, 50))
	r.flip(2, inHeader)
	r.reopen()
	require.Equal(t, Holes{{2, 2}}, r.holes())
	r.audit()
}

func TestAReaderFindsDamageAndGoodRecordsBesideItStayReadable(t *testing.T) {
	r := newRig(t)
	r.appendUpTo(r.model.with(1, 100, 100, 100))
	r.flip(2, inPayload+150)
	addresses, want := addressesOf(r.model.frames[1])

	got, err := r.readRecords(addresses...)
	var damage *Damage
	require.ErrorAs(t, err, &damage)
	require.Equal(t, want[:1], got)
	got, err = r.readRecords(addresses[2])
	require.NoError(t, err)
	require.Equal(t, want[2:], got)

	require.NoError(t, r.store.Examine(damage.Frame))
	require.Equal(t, Holes{{2, 2}}, r.holes())
	r.repair()
	r.audit()
}

func TestARecordRepairedWhileItIsReadIsReturned(t *testing.T) {
	r := newRig(t)
	r.append(100)
	r.flip(2, inPayload)
	r.scrub()
	reads := 0
	r.hook = func(vfs.Op) error {
		reads++
		if reads == 2 {
			r.repair()
		}
		return nil
	}
	addresses, want := addressesOf(r.model.frames[1])
	got, err := r.readRecords(addresses...)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestTheScrubberFindsWhatOpeningDidNotRead(t *testing.T) {
	r := newRig(t)
	r.fill(16)
	r.checkpoint(16, 1)
	r.flip(3, inPayload)
	r.flip(4, inHeader)
	r.flip(9, inHeader)
	r.reopen()
	require.Empty(t, r.holes())

	require.False(t, r.scrub())
	require.Equal(t, Holes{{3, 4}, {9, 9}}, r.holes())
	step, err := r.store.Scrub(1)
	require.NoError(t, err)
	require.Zero(t, step.Damaged, "known holes are not reported again")
	r.repair()
	r.audit()

	require.NoError(t, r.mem.FlipBit(r.path(checkpointName), 200, 1))
	require.True(t, r.scrub())
	r.checkpoint(16, 1)
	require.False(t, r.scrub())
}

func TestDamageThatGoesAwayIsForgotten(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	r.checkpoint(10, 1)
	path, offset := r.locate(3)
	r.reopen()
	r.flip(3, inHeader)
	r.scrub()
	require.Equal(t, Holes{{3, 3}}, r.holes())

	require.NoError(t, r.mem.FlipBit(path, offset+inHeader, 2))
	require.NoError(t, r.store.Examine(3))
	r.model.damaged = nil
	r.audit()
}

func TestASegmentDeletedUnderAnOpenStoreIsNoticed(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	r.removeSegment(6)
	step, err := r.store.Scrub(6)
	require.NoError(t, err)
	require.ErrorContains(t, r.store.Examine(step.Damaged), "deleted")
	r.reopenAfterFailure()
	require.Equal(t, Holes{{5, 7}}, r.holes())
	r.goesOn()
}

func TestAHoleLapsesWhenNothingNeedsItsFrame(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	r.flip(5, inHeader)
	r.flip(6, inHeader)
	r.reopen()
	r.checkpoint(10, 6)
	require.Equal(t, Holes{{6, 6}}, r.holes())
	require.Equal(t, cluster.Index(6), r.store.State().First)

	require.NoError(t, r.store.Repair(r.model.frames))
	r.model.damaged = []cluster.Index{5}
	r.reopen()
	r.scrub()
	require.Empty(t, r.holes())
	r.audit()
}

func TestAFrameThatIsNeededAgainTakesItsPlaceBack(t *testing.T) {
	r := newRig(t)
	r.fill(8)
	r.checkpoint(8, 2)
	path, _ := r.locate(1)
	require.NoError(t, r.mem.ZeroRange(path, 0, testSegmentSize))
	r.scrub()
	r.repair()
	r.close()

	require.NoError(t, r.mem.RemoveAll(r.path(checkpointName)))
	r.model.checkpoint, r.model.needed = cluster.Position{}, 1
	r.noteDamage(1, 2, 3, 4)
	r.open()
	repairAll := func(r *rig) {
		for range 4 {
			r.must(r.store.Repair(r.model.frames))
		}
		require.Empty(t, r.holes())
	}
	atEveryChange(r, repairAll, func() {
		for _, fork := range r.powerCuts(*tearings) {
			fork.open()
			repairAll(fork)
			fork.model.damaged = nil
			fork.goesOn()
		}
	})
}

func TestTheScrubberRestoresTheIdentityAndTheMarkBeforeARestartNeedsThem(t *testing.T) {
	written := seasoned(t)
	for _, harm := range written.harms() {
		if name := filepath.Base(harm.path); name != markName && name != identityName {
			continue
		}
		r := written.fork(0)
		r.open()
		require.NoError(t, harm.do(r.mem))
		r.scrub()
		r.mem.PowerCutLosingAll()
		r.open()
		require.Equal(t, Recovery{}, r.recovery, harm.name)
		r.audit()
	}
}

func TestACutIntoAHoleLeavesItRepairable(t *testing.T) {
	r := newRig(t)
	r.fill(10)
	r.close()
	r.removeSegment(6)
	r.open()
	r.cut(6)
	r.reopen()
	require.Equal(t, Holes{{5, 6}}, r.holes())
	r.goesOn()
}

func TestARepairWhoseSyncFailedLeavesTheHole(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.flip(3, inPayload)
	r.scrub()
	r.failNext(vfs.OpSync, ".segment")
	require.False(t, attempt(r.repair))
	r.reopenAfterFailure()
	require.Equal(t, Holes{{3, 3}}, r.holes())
	r.repair()
	r.mem.EvictCache()
	r.audit()
}

// A repair can be read as soon as it is written, and lies below the mark.
func TestAnUnsyncedRepairIsNeverTakenForAWholeFrame(t *testing.T) {
	damaged := newRig(t)
	damaged.fill(12)
	damaged.checkpoint(8, 1)
	damaged.close()
	damaged.flip(3, inPayload)
	damaged.flip(9, inHeader)
	damaged.removeSegment(6)

	// onlyKnownHolesOutlast checks that a frame is in a hole, or survives a power cut.
	onlyKnownHolesOutlast := func(r *rig) {
		r.scrub()
		known := r.holes()
		r.mem.PowerCutLosingAll()
		r.open()
		for _, index := range r.auditBytes() {
			require.True(t, known.Contains(index), "frame %d was taken for whole", index)
		}
	}
	for n := 1; ; n++ {
		r, left := damaged.fork(0), n
		r.open()
		r.scrub()
		var killed *rig
		r.hook = func(op vfs.Op) error {
			if changesDisk(op) {
				left--
				if left == 0 {
					killed = r.fork(0)
					return errInjected
				}
			}
			return nil
		}
		if attempt(r.repair) {
			require.Greater(t, n, 6)
			return
		}
		for _, restarted := range []*rig{killed, r.fork(0)} {
			restarted.open()
			onlyKnownHolesOutlast(restarted)
		}
		r.reopenAfterFailure()
		require.NoError(t, r.store.Examine(9))
		onlyKnownHolesOutlast(r)
	}
}
