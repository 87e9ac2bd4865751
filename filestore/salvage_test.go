package filestore

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// salvaged salvages and opens the store, checks that it is whole and could be
// copied to a peer, and returns the addresses of the records that were given up.
func (r *rig) salvaged() (gone []Address) {
	r.t.Helper()
	r.must(Salvage(r.options))
	r.mem.PowerCutLosingAll()
	verdict, err := Verify(r.mem, testDir, nil)
	require.NoError(r.t, err)
	require.Empty(r.t, verdict.Holes)
	r.open()
	state := r.store.State()
	for index := state.Needed; index <= state.History.Last.Index; index++ {
		frames, err := r.store.ReadFrames(Span{index, index}, 0)
		require.NoError(r.t, err)
		_, err = ParseFrames(frames[0])
		require.NoError(r.t, err)
		require.Equal(r.t, r.model.at(index), frames[0].Position())
		require.Equal(r.t, r.model.at(index-1), frames[0].Previous())

		var kept []Address
		addresses, want := addressesOf(r.model.frames[index-1])
		for i, address := range addresses {
			got, err := r.readRecords(address)
			if errors.Is(err, ErrReclaimed) {
				gone = append(gone, address)
				continue
			}
			require.NoError(r.t, err)
			require.Equal(r.t, want[i], got[0])
			kept = append(kept, address)
		}
		applied, _ := addressesOf(frames[0])
		require.Equal(r.t, kept, applied)
	}
	return gone
}

func TestSalvageGivesUpOnlyTheDamagedRecords(t *testing.T) {
	for name, c := range map[string]struct {
		within int64
		gone   []Address
	}{
		"the header":       {inHeader, nil},
		"the first record": {inPayload, []Address{{2, 0, 100}}},
		"a length":         {frameHeaderSize + 108, []Address{{2, 108, 100}}},
		"the last record":  {inPayload + 300, []Address{{2, 216, 100}}},
	} {
		for _, checkpoint := range []cluster.Index{0, 9} {
			r := newRig(t)
			r.appendUpTo(r.model.with(1, 100, 100, 100))
			r.fill(9)
			if checkpoint > 0 {
				r.checkpoint(checkpoint, 1)
			}
			r.close()
			r.flip(2, c.within)
			require.Equal(t, c.gone, r.salvaged(), name)
			require.Equal(t, r.model.last(), r.store.State().History.Last)
		}
	}
}

func TestSalvageLeavesAWholeStoreWhateverTheDamage(t *testing.T) {
	t.Parallel()
	written := seasoned(t)
	written.close()
	for i, harm := range written.harms() {
		if i%3 == 0 || *everyByte {
			r := written.fork(0)
			require.NoError(t, harm.do(r.mem))
			require.LessOrEqual(t, len(r.salvaged()), 6, "%s cost more than a segment", harm.name)
		}
	}
}

func TestSalvageCutShortCanBeRunAgain(t *testing.T) {
	r := seasoned(t)
	r.close()
	r.flip(8, inPayload)
	r.removeSegment(11)
	want := r.fork(0).salvaged()
	atEveryChange(r, func(r *rig) { r.must(Salvage(r.options)) }, func() {
		for _, fork := range r.powerCuts(1) {
			require.Equal(t, want, fork.salvaged())
		}
	})
}

func TestSalvageKeepsALogThatItCannotOpen(t *testing.T) {
	r := seasoned(t)
	r.close()
	segments := r.paths(".segment")
	require.NoError(t, r.mem.RemoveAll(r.path(checkpointName)))
	r.salvaged()
	r.model = model{needed: 1}
	r.newLease()
	kept := slices.DeleteFunc(r.paths("abandoned-"), func(path string) bool { return filepath.Ext(path) != ".segment" })
	require.Len(t, kept, len(segments))
}
