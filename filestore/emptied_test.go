package filestore

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func (r *rig) emptyFor(peer *rig) {
	snapshot, err := peer.store.Snapshot()
	r.must(err)
	defer snapshot.Release()
	r.lease = max(r.lease, peer.lease)
	r.heal(func(h *Healer) { r.must(h.Empty(snapshot.Manifest)) })
}

func TestAPowerCutWhileAStoreIsEmptiedLeavesItIntact(t *testing.T) {
	t.Parallel()
	for name, shared := range map[string]cluster.Index{"behind": 12, "astray": 7} {
		r := newRig(t)
		r.fill(12)
		r.checkpoint(5, 2)
		peer, last := peerWith(t, r.model.ahead(shared, 2, 15, 16)), r.model.last()
		atEveryChange(r, func(r *rig) { r.emptyFor(peer) }, func() {
			for _, fork := range r.powerCuts(2) {
				fork.open()
				state := fork.store.State()
				require.Empty(t, fork.recovery.Lost, name)
				require.Equal(t, r.id, state.Identity.Store, name)
				require.Equal(t, last, state.History.Last, name)
				require.Empty(t, state.Holes, name)
				fork.installFrom(peer)
				fork.audit()
			}
		})
		require.Equal(t, peer.model.last(), r.store.State().Emptied)
		require.Equal(t, cluster.Index(13), r.store.State().First)
		require.Len(t, r.paths(".segment"), 1)
	}
}

func TestAnEmptiedStoreKeepsTheFramesThatTheSnapshotNeeds(t *testing.T) {
	r := newRig(t)
	r.fill(14)
	theirs := r.model.through(12)
	theirs.checkpoint, theirs.needed = theirs.last(), 9
	peer := peerWith(t, theirs)
	segments := len(r.paths(".segment"))

	r.emptyFor(peer)
	require.Less(t, len(r.paths(".segment")), segments)
	r.reopen()
	r.installFrom(peer)
	require.Zero(t, r.store.State().Emptied)
	require.Equal(t, cluster.Index(14), r.store.State().History.Last.Index)
	r.audit()
	r.goesOn()
}

func TestAnEmptiedStoreHasNoStateAndTakesNoEarlierSnapshot(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	earlier := peerWith(t, r.model.ahead(6, 2, 4, 12))
	r.emptyFor(peerWith(t, r.model.ahead(6, 2, 10, 12)))

	require.ErrorIs(t, r.store.ReadCheckpoint(func(io.Reader) error { return nil }), errEmptied)
	require.ErrorIs(t, r.store.WriteCheckpoint(r.model.last(), 7, nil), errEmptied)
	_, err := r.store.Snapshot()
	require.ErrorIs(t, err, errEmptied)

	snapshot, err := earlier.store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	r.heal(func(h *Healer) {
		require.ErrorIs(t, h.Empty(snapshot.Manifest), ErrOutOfOrder)
		require.ErrorIs(t, h.Install(r.stageCheckpoint(snapshot)), ErrOutOfOrder)
	})
}

func TestAManifestSaysHowMuchItsFramesTake(t *testing.T) {
	r := newRig(t)
	r.fill(20)
	r.checkpoint(15, 6)
	snapshot, err := r.store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	frames := 10 * len(r.model.frames[5])
	require.GreaterOrEqual(t, snapshot.Manifest.FrameBytes, int64(frames))
	require.LessOrEqual(t, snapshot.Manifest.FrameBytes, int64(frames+5*framesOffset))
}

func TestAnEmptiedStoreIsSoundButSalvageStartsItEmpty(t *testing.T) {
	r := newRig(t)
	r.fill(6)
	r.emptyFor(peerWith(t, r.model.ahead(6, 2, 10, 12)))
	r.close()
	verdict, err := Verify(r.mem, testDir, nil)
	require.NoError(t, err)
	require.True(t, verdict.Emptied)
	require.Empty(t, verdict.Damage)
	require.Empty(t, verdict.Lost)

	require.NoError(t, Salvage(r.options))
	r.open()
	require.Zero(t, r.store.State().Emptied)
	require.Zero(t, r.store.State().History.Last)
	require.NotEmpty(t, r.paths("abandoned-"))
}
