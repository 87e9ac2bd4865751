package filestore

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// peerWith returns another copy of the partition, which holds what m does.
func peerWith(t tester, m model) *rig {
	peer := blankRig(t, vfs.NewMem(2), 2)
	peer.open()
	peer.lease = m.last().Lease
	peer.heal(func(h *Healer) {
		peer.change(model{frames: m.frames, needed: 1}, func() error { return h.Append(m.frames) })
	})
	peer.checkpoint(m.checkpoint.Index, m.needed)
	peer.reclaim()
	return peer
}

// ahead returns a log that shares m's frames through index, goes on in a later
// lease, and is checkpointed at its end.
func (m model) ahead(index cluster.Index, lease cluster.LeaseID, frames int, needed cluster.Index) model {
	m = m.through(index).with(lease)
	for range frames {
		m = m.with(lease, third)
	}
	m.checkpoint, m.needed, m.damaged = m.last(), needed, nil
	return m
}

// stageCheckpoint receives and verifies the checkpoint of a peer's snapshot.
func (r *rig) stageCheckpoint(snapshot *Snapshot) *Staging {
	staging, err := r.store.Stage()
	r.must(err)
	for offset := int64(0); offset < snapshot.Manifest.Size; offset += 500 {
		chunk, err := snapshot.Chunk(offset, 500)
		r.must(err)
		r.must(staging.AppendCheckpoint(chunk))
	}
	r.must(staging.VerifyCheckpoint(snapshot.Manifest))
	return staging
}

// installFrom copies a peer's snapshot, as a replica that has fallen behind does.
func (r *rig) installFrom(peer *rig) {
	snapshot, err := peer.store.Snapshot()
	r.must(err)
	defer snapshot.Release()
	staging, end := r.stageCheckpoint(snapshot), snapshot.Manifest.History.Last

	next := r.model
	if !r.store.State().History.Holds(end) {
		next = peer.model.through(end.Index)
		for index := snapshot.Manifest.Needed; index <= end.Index; {
			frames, err := peer.store.ReadFrames(Span{index, end.Index}, 1<<20)
			r.must(err)
			r.must(staging.AppendFrames(frames))
			index += cluster.Index(len(frames))
		}
	}
	next.checkpoint, next.needed = end, snapshot.Manifest.Needed
	r.lease = max(r.lease, peer.lease)
	r.heal(func(h *Healer) { r.change(next, func() error { return h.Install(staging) }) })
}

func TestASnapshotReplacesALogThatIsBehindOrAstray(t *testing.T) {
	for name, shared := range map[string]cluster.Index{"behind": 6, "astray": 3} {
		for _, needed := range []cluster.Index{1, 9, shared + 12} {
			r := newRig(t)
			r.fill(6)
			r.installFrom(peerWith(t, r.model.ahead(shared, 2, 10, needed)))
			r.audit()
			require.Equal(t, needed, r.store.State().First, name)
			require.Equal(t, cluster.LeaseID(1), r.store.State().Identity.Healed, "the identity is the store's own")
			require.Empty(t, append(r.paths(stagingName), r.paths("log-000001")...))
			r.goesOn()
		}
	}
}

func TestASnapshotNeverCostsALogTheFramesAfterIt(t *testing.T) {
	r := newRig(t)
	r.fill(12)
	r.flip(3, inPayload)
	r.reopen()
	theirs := r.model.through(9)
	theirs.checkpoint, theirs.needed = theirs.last(), 6

	r.installFrom(peerWith(t, theirs))
	require.Equal(t, cluster.Index(12), r.store.State().History.Last.Index)
	require.Empty(t, r.store.State().Holes, "nothing needs frame 3 now")
	require.Empty(t, r.paths(stagingName))
	r.audit()
	r.goesOn()
}

func TestASnapshotMakesNoFilesAndOutlastsLaterCheckpoints(t *testing.T) {
	peer := newRig(t)
	peer.fill(12)
	peer.checkpoint(8, 2)
	before := peer.contents()
	snapshot, err := peer.store.Snapshot()
	require.NoError(t, err)
	require.Equal(t, before, peer.contents())

	peer.checkpoint(12, 13)
	peer.reclaim()
	r := newRig(t)
	r.stageCheckpoint(snapshot)
	_, err = peer.store.ReadFrames(Span{2, 8}, 0)
	require.NoError(t, err)
	chunk, err := snapshot.Chunk(snapshot.Manifest.Size, 10)
	require.NoError(t, err)
	require.Empty(t, chunk)

	snapshot.Release()
	peer.reclaim()
	_, err = peer.store.ReadFrames(Span{2, 8}, 0)
	require.ErrorIs(t, err, ErrReclaimed)
}

func TestADamagedCheckpointIsNotLent(t *testing.T) {
	r := newRig(t)
	r.checkpoint(1, 1)
	require.NoError(t, r.mem.FlipBit(r.path(checkpointName), 300, 0))
	_, err := r.store.Snapshot()
	require.ErrorAs(t, err, new(*Damage))
}

func TestACheckpointThatIsCutShortWhileItIsLentFailsOnlyTheTransfer(t *testing.T) {
	r := newRig(t)
	r.checkpoint(1, 1)
	snapshot, err := r.store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	require.NoError(t, r.mem.CutShort(r.path(checkpointName), snapshot.Manifest.Size/2))
	chunk, err := snapshot.Chunk(0, int(snapshot.Manifest.Size))
	require.NoError(t, err)

	staging, err := newRig(t).store.Stage()
	require.NoError(t, err)
	require.NoError(t, staging.AppendCheckpoint(chunk))
	require.Error(t, staging.VerifyCheckpoint(snapshot.Manifest))
}

// offered returns a store, and a snapshot of frames 4 to 10 that it could install.
func offered(t *testing.T) (*rig, model, *Snapshot) {
	r := newRig(t)
	theirs := r.model.ahead(1, 2, 8, 4)
	snapshot, err := peerWith(t, theirs).store.Snapshot()
	require.NoError(t, err)
	r.lease = 2
	return r, theirs, snapshot
}

func TestAWrongCheckpointIsRejected(t *testing.T) {
	r, theirs, snapshot := offered(t)
	good, err := snapshot.Chunk(0, 1<<20)
	require.NoError(t, err)
	flipped := append([]byte{}, good...)
	flipped[400]++
	other := snapshot.Manifest
	other.Needed++
	for name, c := range map[string]struct {
		file     []byte
		manifest Manifest
	}{
		"missing": {nil, snapshot.Manifest}, "short": {good[:len(good)-1], snapshot.Manifest},
		"flipped": {flipped, snapshot.Manifest}, "not the one offered": {good, other},
	} {
		staging, err := r.store.Stage()
		require.NoError(t, err)
		if c.file != nil {
			require.NoError(t, staging.AppendCheckpoint(c.file))
		}
		require.ErrorAs(t, staging.VerifyCheckpoint(c.manifest), new(*Damage), name)
		require.ErrorIs(t, staging.AppendFrames(theirs.frames[3:]), ErrOutOfOrder, name)
		r.heal(func(h *Healer) { require.ErrorIs(t, h.Install(staging), ErrOutOfOrder, name) })
		require.NoError(t, staging.Discard())
		require.Empty(t, r.paths(stagingName))
	}
	r.audit()
}

func TestASnapshotWithTheWrongFramesIsRefusedAndTheStoreGoesOn(t *testing.T) {
	r, theirs, snapshot := offered(t)
	for name, frames := range map[string][]Frame{
		"none": nil, "too few": theirs.frames[3:9], "too many": theirs.with(2).frames[3:],
	} {
		staging := r.stageCheckpoint(snapshot)
		require.ErrorIs(t, staging.AppendCheckpoint([]byte("more")), ErrOutOfOrder)
		require.ErrorIs(t, staging.AppendFrames(theirs.frames[4:]), ErrOutOfOrder)
		require.NoError(t, staging.AppendFrames(frames))
		r.heal(func(h *Healer) { require.ErrorIs(t, h.Install(staging), ErrOutOfOrder, name) })
	}
	r.goesOn()
	require.Empty(t, r.paths(stagingName))
}

func TestASnapshotFromThePastOrFromALaterLeaseIsRefused(t *testing.T) {
	r, theirs, snapshot := offered(t)
	install := func() (err error) {
		staging := r.stageCheckpoint(snapshot)
		r.heal(func(h *Healer) { err = errors.Join(staging.AppendFrames(theirs.frames[3:]), h.Install(staging)) })
		return err
	}
	r.lease = 1
	require.ErrorIs(t, install(), ErrOutOfOrder)
	r.lease = 2
	r.change(theirs, install)
	require.ErrorIs(t, install(), ErrOutOfOrder)
	r.audit()
}

func TestAStagedFileWhoseSyncFailedIsNeverInstalled(t *testing.T) {
	r, theirs, snapshot := offered(t)
	file, err := snapshot.Chunk(0, 1<<20)
	require.NoError(t, err)
	staging, err := r.store.Stage()
	require.NoError(t, err)
	require.NoError(t, staging.AppendCheckpoint(file))
	r.failNext(vfs.OpSync, checkpointName)
	require.ErrorIs(t, staging.VerifyCheckpoint(snapshot.Manifest), errInjected)

	require.ErrorIs(t, staging.VerifyCheckpoint(snapshot.Manifest), errInjected)
	require.Error(t, staging.AppendFrames(theirs.frames[3:]))
	r.heal(func(h *Healer) { require.ErrorIs(t, h.Install(staging), errInjected) })
	r.goesOn()
}

func TestAnInstallFailsIfItsCheckpointWasDamagedAfterItWasVerified(t *testing.T) {
	r := newRig(t)
	r.append(third)
	ahead := r.model
	ahead.checkpoint, ahead.needed = ahead.last(), 1
	snapshot, err := peerWith(t, ahead).store.Snapshot()
	require.NoError(t, err)
	defer snapshot.Release()
	staging := r.stageCheckpoint(snapshot)
	require.NoError(t, r.mem.FlipBit(staging.checkpointPath(), 20, 0))
	r.heal(func(h *Healer) {
		require.ErrorContains(t, h.Install(staging), "the checkpoint is damaged after installing a snapshot")
	})
}
