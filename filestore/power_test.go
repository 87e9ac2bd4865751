package filestore

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

var tearings = flag.Uint64("tearings", 3, "how many random power cuts to try at each disk operation")

// life is everything that can happen to a store, from its making on.
func life(r *rig) {
	r.open()
	r.newLease()
	r.append(third)
	r.append(100, third, third, 1500, 40)
	r.must(r.store.SyncMark())
	r.append(3000)

	r.cut(4)
	r.newLease()
	r.append(third, third, third)
	r.checkpoint(6, 3)
	r.reopen()
	r.newLease()
	r.fill(14)
	r.checkpoint(12, 8)
	r.reclaim()

	r.must(r.store.SyncMark())
	r.flip(9, inHeader)
	r.flip(13, inPayload)
	r.scrub()
	r.repair()
	r.fill(20)
	r.must(r.store.SyncMark())
	r.removeSegment(16)
	r.reopen()
	r.repair()

	within := r.model.through(17)
	within.checkpoint, within.needed = within.last(), 14
	r.installFrom(peerWith(r.t, within))
	r.installFrom(peerWith(r.t, r.model.ahead(18, r.lease+1, 6, 21)))
	r.newLease()
	r.append(third)
	r.checkpoint(27, 28)
	r.reclaim()
	r.close()
}

func changesDisk(op vfs.Op) bool {
	switch op.Kind {
	case vfs.OpOpen, vfs.OpList, vfs.OpRead, vfs.OpSize, vfs.OpClose, vfs.OpFree:
		return false
	}
	return true
}

// atEveryChange runs story, and calls check before each change to the disk, and at the end.
func atEveryChange(r *rig, story func(*rig), check func()) (changes int) {
	r.hook = func(op vfs.Op) error {
		if changesDisk(op) {
			changes++
			check()
		}
		return nil
	}
	story(r)
	r.hook = nil
	check()
	return changes
}

// powerCuts returns copies of the disk after power cuts: the best, the worst, and some between.
func (r *rig) powerCuts(random uint64) []*rig {
	forks := []*rig{r.fork(0), r.fork(0)}
	forks[0].mem.PowerCutKeepingAll()
	forks[1].mem.PowerCutLosingAll()
	for range random {
		fork := r.fork(r.options.Random())
		fork.mem.PowerCut()
		forks = append(forks, fork)
	}
	return forks
}

func TestAPowerCutAtEveryDiskOperationBreaksNoPromise(t *testing.T) {
	t.Parallel()
	r := blankRig(t, vfs.NewMem(1), 1)
	changes := atEveryChange(r, life, func() {
		for _, fork := range r.powerCuts(*tearings) {
			if fork.id != 0 && len(fork.model.damaged) == 0 {
				verdict, err := Verify(fork.mem, testDir, nil)
				require.NoError(t, err)
				require.Empty(t, verdict.Damage, "a power cut is not damage")
			}
			fork.open()
			require.Empty(t, fork.recovery.Lost)
			fork.settle()
			fork.goesOn()
			names, err := fork.mem.List(testDir)
			require.NoError(t, err)
			require.Len(t, names, 2, "nothing but the identity and one log")
		}
	})
	require.Greater(t, changes, 250)
}

// What a killed process wrote stays readable, but is not yet safe.
func TestWhatIsFoundAfterAKillAtAnyOperationOutlastsAPowerCut(t *testing.T) {
	t.Parallel()
	r := blankRig(t, vfs.NewMem(1), 1)
	atEveryChange(r, life, func() {
		fork := r.fork(0)
		fork.open()
		fork.settle()
		fork.mem.PowerCutLosingAll()
		fork.open()
		fork.audit()
	})
}

func TestAPowerCutDuringRecoveryBreaksNoPromise(t *testing.T) {
	t.Parallel()
	r := blankRig(t, vfs.NewMem(1), 1)
	count := uint64(0)
	atEveryChange(r, life, func() {
		count++
		if count%max(1, 30 / *tearings) != 0 {
			return
		}
		first := r.fork(count)
		first.mem.PowerCut()
		atEveryChange(first, (*rig).open, func() {
			second := first.fork(first.options.Random())
			second.mem.PowerCut()
			second.open()
			second.settle()
		})
	})
}

// failingAt runs life until its n-th operation fails, and reports whether it had so many.
func failingAt(t *testing.T, n int) (*rig, bool) {
	r := blankRig(t, vfs.NewMem(1), 1)
	r.hook = func(op vfs.Op) error {
		if op.Kind == vfs.OpClose || !changesDisk(op) && *tearings < 10 {
			return nil
		}
		n--
		if n != 0 {
			return nil
		}
		return errInjected
	}
	done := attempt(func() { life(r) })
	r.hook = nil
	require.Equal(t, n > 0, done, "a failure must be reported")
	return r, !done
}

func TestAFailureOfEveryDiskOperationBreaksNoPromise(t *testing.T) {
	t.Parallel()
	for n := 1; ; n++ {
		r, failed := failingAt(t, n)
		if !failed {
			require.Greater(t, n, 250)
			return
		}
		restarted := r.fork(0)
		restarted.open()
		restarted.settle()
		restarted.mem.PowerCutLosingAll()
		restarted.open()
		restarted.audit()

		r.reopenAfterFailure()
		r.settle()
		r.mem.EvictCache()
		r.audit()
		r.goesOn()
	}
}

func TestAPowerCutWhileALostStoreIsMendedNeverHidesTheLoss(t *testing.T) {
	written := newRig(t)
	written.fill(12)
	written.checkpoint(9, 6)
	written.reclaim()
	written.close()
	tail, _ := written.locate(12)
	for _, path := range []string{tail, written.path(markName), written.path(checkpointName)} {
		r := written.fork(0)
		require.NoError(t, r.mem.RemoveAll(path))
		require.NoError(t, r.mem.SyncDir(written.path("")))
		atEveryChange(r, (*rig).open, func() {
			for _, fork := range r.powerCuts(*tearings) {
				fork.open()
				identity := fork.store.State().Identity
				require.NotEqual(t, written.id, identity.Store, path)
				require.Equal(t, cluster.LeaseID(0), identity.Healed)
				require.Empty(t, fork.auditBytes())
			}
		})
	}
}
