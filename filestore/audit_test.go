package filestore

import (
	"bytes"
	"errors"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// audit checks that the store is intact and holds exactly what the model does.
func (r *rig) audit() {
	r.t.Helper()
	state := r.store.State()
	require.Equal(r.t, r.id, state.Identity.Store, "the store is lost: %s", r.recovery.Lost)
	require.Equal(r.t, r.model.last(), state.History.Last)
	require.Equal(r.t, r.model.checkpoint, state.Checkpoint)
	require.Equal(r.t, r.model.needed, state.Needed)
	require.LessOrEqual(r.t, state.First, state.Needed)
	for _, hole := range state.Holes {
		for index := hole.First; index <= hole.Last; index++ {
			require.Contains(r.t, r.model.damaged, index, "a hole where nothing was damaged")
		}
	}
	for _, index := range r.auditBytes() {
		require.Contains(r.t, r.model.damaged, index, "a frame that was not damaged cannot be read")
	}
}

// auditBytes checks that whatever the store says or returns is true of the model.
// It returns the frames that the store found damaged.
func (r *rig) auditBytes() (unreadable []cluster.Index) {
	r.t.Helper()
	state := r.store.State()
	require.LessOrEqual(r.t, int(state.History.Last.Index), len(r.model.frames), "frames that were never written")
	if state.Checkpoint.Index == 0 {
		require.Nil(r.t, r.restored())
	} else {
		require.Equal(r.t, stateAt(r.model.at(state.Checkpoint.Index)), r.restored())
	}
	for index := state.First; index <= state.History.Last.Index; index++ {
		want := r.model.frames[index-1]
		if !state.History.Holds(want.Position()) {
			require.Fail(r.t, "a frame is misnamed", "%v is not in %v", want.Position(), state.History)
		}
		frames, err := r.store.ReadFrames(Span{index, index}, 0)
		damage, damaged := errors.AsType[*Damage](err)
		if damaged {
			require.Equal(r.t, index, damage.Frame)
			unreadable = append(unreadable, index)
		} else {
			r.must(err)
			if !bytes.Equal(want, frames[0]) {
				require.Equal(r.t, want, frames[0])
			}
		}

		addresses, wantRecords := addressesOf(want)
		records, err := r.readRecords(addresses...)
		if err != nil && damaged {
			require.ErrorAs(r.t, err, &damage)
			wantRecords = wantRecords[:len(records)]
		} else {
			r.must(err)
		}
		if !slices.EqualFunc(wantRecords, records, bytes.Equal) {
			require.Equal(r.t, wantRecords, records)
		}
	}
	return unreadable
}

// settle is for a store that has been opened after a change was interrupted. It
// checks that the change was made, not made, or made in part in a way that breaks
// no promise, and takes that for the model.
func (r *rig) settle() {
	r.t.Helper()
	before, after, state := r.model, r.pending, r.store.State()
	last := state.History.Last
	switch {
	case before.checkpoint != after.checkpoint || before.needed != after.needed:
		// A checkpoint or a snapshot is all or nothing.
		if state.Checkpoint == after.checkpoint && state.Needed == after.needed {
			r.model = after
		}
	case len(after.frames) > len(before.frames):
		require.GreaterOrEqual(r.t, last.Index, before.last().Index, "acknowledged frames are gone")
		require.LessOrEqual(r.t, last.Index, after.last().Index)
		r.model = after.through(last.Index)
	default:
		require.GreaterOrEqual(r.t, last.Index, after.last().Index, "acknowledged frames are gone")
		require.LessOrEqual(r.t, last.Index, before.last().Index)
		r.model = before.through(last.Index)
	}
	r.pending = r.model
	r.audit()
}

// scrub makes a whole pass, and has the store examine what it finds.
func (r *rig) scrub() (checkpointDamaged bool) {
	r.must(r.mem.RemoveAll(r.path(scrubPlaceName)))
	for from := cluster.Index(0); ; {
		step, err := r.store.Scrub(from)
		r.must(err)
		if step.Damaged != 0 {
			r.must(r.store.Examine(step.Damaged))
		}
		checkpointDamaged = checkpointDamaged || step.CheckpointDamaged
		from = step.Next
		if from == 0 {
			return checkpointDamaged
		}
	}
}

// goesOn checks that the store can be repaired and written to, and that all which
// it then claims outlasts a power cut.
func (r *rig) goesOn() {
	r.t.Helper()
	if len(r.model.damaged) > 0 {
		r.scrub()
		r.repair()
	}
	r.newLease()
	r.append(third)
	r.mem.PowerCutLosingAll()
	r.open()
	r.audit()
}
