package engine_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

const coldKey = "cold"

// startCold returns a user of a queue whose one message, "a", is cold on every node. The scrubbers
// have stopped, so they find no damage.
func startCold(t *testing.T) user {
	t.Parallel()
	tuning := storagemgr.Tuning{SegmentSize: 16 << 10, CheckpointEvery: 1, Retain: 1, ScrubRate: 1, Upkeep: 10 * time.Millisecond}
	w := newWorld(t, 0, tuning, &engine.IndexLimits{})
	u := w.create("jobs", queueconf.Settings{})
	w.awaitAll(func(stats storagemgr.ReplicaStats) bool { return stats.ScrubbedBytes > 0 })
	require.NoError(t, await(w, u.startPut(engine.Put{Key: []byte(coldKey), Body: []byte("a")})).err)
	require.Eventually(t, u.primary.AllCold, patience, time.Millisecond)
	applied := w.primary().stats().Applied
	w.awaitAll(func(stats storagemgr.ReplicaStats) bool { return stats.Applied >= applied })
	return u
}

func (w *world) awaitAll(condition func(storagemgr.ReplicaStats) bool) {
	for _, n := range w.nodes {
		require.Eventually(w.t, func() bool { return condition(n.stats()) }, patience, time.Millisecond)
	}
}

// findIndex returns the first segment, and where its index record has the message's key, or -1
// if only the put has it.
func (w *world) findIndex(n *node, messageKey string) (path string, offset int64) {
	files := n.Disk().Files()
	path = files[slices.IndexFunc(files, func(f vfs.FileInfo) bool { return strings.HasSuffix(f.Path, ".segment") })].Path
	content, err := vfs.ReadFile(n.Disk(), path, 1<<30)
	require.NoError(w.t, err)
	key := binary.LittleEndian.AppendUint64(nil, uint64(queue.KeyOf([]byte(messageKey))))
	if bytes.Count(content, key) < 2 {
		return path, -1
	}
	return path, int64(bytes.LastIndex(content, key))
}

// rotIndex flips a bit of the index record, and returns the store's folder.
func (w *world) rotIndex(n *node) string {
	path, offset := w.findIndex(n, coldKey)
	require.NoError(w.t, n.Disk().FlipBit(path, offset, 0))
	return filepath.Dir(filepath.Dir(path))
}

func (w *world) awaitRepair(n *node) {
	require.Eventually(w.t, func() bool { return n.stats().RepairedFrames > 0 }, patience, time.Millisecond)
	_, offset := w.findIndex(n, coldKey)
	require.Positive(w.t, offset)
}

// fillSegments writes some that nothing needs.
func (w *world) fillSegments() {
	u := w.create("filler", queueconf.Settings{})
	u.put(slices.Repeat([]string{strings.Repeat("x", 10<<10)}, 3)...)
	_, err := w.primary().engine().Purge(w.ctx, "filler")
	require.NoError(w.t, err)
}

func TestPutsGoOnWhileAGetReadsTheIndex(t *testing.T) {
	u := startCold(t)
	other := u.create("other", queueconf.Settings{})
	reached, release := u.stallRead(u.world.primary())
	found := make(chan string, 1)
	u.primary.Get(u.queue, engine.Get{Seq: 1}, func(f engine.Found, _ error) { found <- string(f.List[0].Body) })
	await(u.world, reached)
	other.put("b")
	release()
	require.Equal(t, "a", await(u.world, found))
}

func TestReadingADamagedIndexIsRefusedUntilItIsRepaired(t *testing.T) {
	for name, read := range map[string]func(user, *engine.Engine) error{
		"get": func(u user, e *engine.Engine) error {
			_, err := e.Get(u.ctx, "jobs", engine.Get{Seq: 1})
			return err
		},
		"search": func(u user, e *engine.Engine) error {
			_, err := e.Read(u.ctx, "jobs", queue.Filter{Limit: 1}, 100)
			return err
		},
		"count": func(u user, e *engine.Engine) error {
			_, err := e.Info(u.ctx, "jobs")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := startCold(t)
			n := u.world.primary()
			u.rotIndex(n)
			require.Eventually(t, func() bool {
				err := read(u, n.engine())
				require.True(t, err == nil || errors.Is(err, refusal.Damaged), "%v", err)
				return err == nil
			}, patience, time.Millisecond)
			u.awaitRepair(n)
			require.Zero(t, n.stats().Faults)
		})
	}
}

func TestAPrimaryThatCannotDeliverForADamagedIndexIsReplacedAndRepaired(t *testing.T) {
	u := startCold(t)
	old := u.world.primary()
	u.rotIndex(old)
	require.ErrorIs(t, await(u.world, u.startFetch(1, time.Hour, nil)).err, refusal.NotPrimary)
	u.awaitRepair(old)
	require.Equal(t, []string{"a"}, u.peek(old, "jobs", queue.Filter{}))
	require.Equal(t, uint64(1), old.stats().Faults)
}

func TestAReplicaThatCannotApplyForADamagedIndexFailsOnceAndHeals(t *testing.T) {
	u := startCold(t)
	n := u.other()
	u.rotIndex(n)
	require.NoError(t, u.say(queue.ActionAck, u.fetch(1), 0))
	applied := u.world.primary().stats().Applied
	require.Eventually(t, func() bool { return n.stats().Applied >= applied }, patience, time.Millisecond)
	u.awaitRepair(n)
	require.Equal(t, uint64(1), n.stats().Faults)
}

func TestReplicasThatAreDamagedInDifferentIndexFramesRepairEachOther(t *testing.T) {
	u := startCold(t)
	for name := range u.nodes {
		own := u.create(string(name), queueconf.Settings{})
		require.NoError(t, await(u.world, own.startPut(engine.Put{Key: []byte(name)})).err)
		require.Eventually(t, u.primary.AllCold, patience, time.Millisecond) // so each has a frame of its own
	}
	applied := u.world.primary().stats().Applied
	u.awaitAll(func(stats storagemgr.ReplicaStats) bool { return stats.Applied >= applied })
	for name, n := range u.nodes {
		path, offset := u.findIndex(n, string(name))
		require.NoError(t, n.Disk().FlipBit(path, offset, 0))
	}
	for name := range u.nodes {
		require.Eventually(t, func() bool {
			_, err := u.nodes[name].engine().PurgeSome(u.ctx, string(name), engine.Purge{Before: 2})
			return err == nil
		}, patience, time.Millisecond)
	}
	applied = u.world.primary().stats().Applied
	u.awaitAll(func(stats storagemgr.ReplicaStats) bool { return stats.Applied >= applied && stats.RepairedFrames > 0 })
}

func TestAReplicaTakesASnapshotIfTheOthersHaveReclaimedItsDamagedIndex(t *testing.T) {
	u := startCold(t)
	n := u.other()
	u.rotIndex(n)
	// It has every frame, and comes to the confirm only when the others have no more need of the index.
	reached, release := u.stallRead(n)
	require.NoError(t, u.say(queue.ActionAck, u.fetch(1), 0))
	await(u.world, reached)
	u.fillSegments()
	for _, other := range u.nodes {
		require.Eventually(t, func() bool { return other == n || other.stats().DiskBytes <= 16<<10 }, patience, time.Millisecond)
	}
	release()
	applied := u.world.primary().stats().Applied
	require.Eventually(t, func() bool { return n.stats().SnapshotsInstalled > 0 && n.stats().Applied >= applied }, patience, time.Millisecond)
}

func TestEveryReplicaGoesOnWithoutTheMessagesWhoseIndexWasGivenUp(t *testing.T) {
	u := startCold(t)
	before := map[*node]uint64{}
	for _, n := range u.nodes {
		before[n] = n.stats().Checkpoints
	}
	filler := u.create("filler", queueconf.Settings{})
	for _, n := range u.nodes {
		// The first to be written may have been captured earlier.
		for n.stats().Checkpoints < before[n]+2 {
			filler.put(strings.Repeat("x", 10<<10))
		}
	}
	for _, n := range u.nodes {
		require.NoError(t, n.PowerCut())
	}
	erased := u.nodes["n3"]
	for _, n := range u.nodes {
		dir, disk := u.rotIndex(n), n.Disk().Boot()
		if n == erased {
			require.NoError(t, errors.Join(disk.RemoveAll(dir), disk.SyncDir(filepath.Dir(dir))))
			continue
		}
		identity, err := filestore.ReadIdentity(disk, dir)
		require.NoError(t, err)
		require.NoError(t, filestore.Salvage(filestore.Options{FS: disk, Dir: dir, Cluster: identity.Cluster, SegmentSize: 16 << 10}))
	}
	for _, n := range u.nodes {
		u.restart(n)
	}
	u.awaitAll(func(stats storagemgr.ReplicaStats) bool { return stats.CaughtUp }) // a new store raises the lease
	u = u.use("jobs")
	require.NoError(t, await(u.world, u.startPut(engine.Put{Body: []byte("b")})).err)
	require.Eventually(t, func() bool {
		f := await(u.world, u.startFetch(1, time.Second, nil))
		require.NoError(t, f.err)
		return slices.Equal(f.bodies, []string{"b"})
	}, patience, time.Millisecond)
	require.Eventually(t, func() bool { return u.primary.Kept(u.queue.ID) == 1 }, patience, time.Millisecond)

	// The log still has its first frame, but to apply it all again would give another state.
	require.Eventually(t, func() bool {
		return u.world.primary() == erased || erased.Ledger().TransferPrimary(u.ctx, 0, erased.Name()) == nil && u.world.primary() == erased
	}, patience, 10*time.Millisecond)
	require.Equal(t, []string{"b"}, u.peek(erased, "jobs", queue.Filter{}))
}
