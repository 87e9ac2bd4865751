package itests

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
)

// fixture is an archive of the folders of three nodes, at one feature level. Users have
// folders like them, so a build that cannot read it needs mending, and the fixture does not.
type fixture struct {
	level cluster.Level
	// released is the archive's SHA-256, once its format has been released. It is then
	// never written again.
	released string
}

var fixtures = []fixture{
	{level: cluster.Level1, released: "9918a494b1f91fa1fb45763e1c17827145d7b00842370173f1bd8e16a3477c3c"},
	{level: cluster.Level2},
}

func (f fixture) archive() string { return fmt.Sprintf("testdata/format-%d.tar.gz", f.level) }

var writeFormat = flag.Bool("format.write", false, "write the fixture of the newest format, unless that has been released")

// A fixture has two samples. The first lies in the partitions' checkpoints, and the
// second only in the logs after them.
var sampleNames = []string{"checkpointed", "logged"}

// Each partition has one of these queues. Its message starts a new segment, and brings
// on the checkpoint.
var (
	largeQueues = []string{"q0", "q1"}
	largeBody   = bytes.Repeat([]byte("large "), 50_000)
)

// inFolder keeps each node's data under dir.
func inFolder(dir string) Option {
	return Configure(func(config *broker.Config) { config.Dir = filepath.Join(dir, string(config.Name)) })
}

func writeNewestFixture(t *testing.T) {
	newest := fixtures[len(fixtures)-1]
	require.Equal(t, cluster.NewestLevel, newest.level, "add the newest level to the fixtures first")
	require.Empty(t, newest.released, "format %d has been released, so its fixture must stay as it is", newest.level)

	dir, checkpointEvery, compactAfter := t.TempDir(), int64(1), 4
	c := Start(t, 3, Partitions(2), inFolder(dir),
		Tuned(func(tuning *storagemgr.Tuning) { tuning.CheckpointEvery = checkpointEvery }),
		Configure(func(config *broker.Config) { config.LedgerTuning.CompactAfter = compactAfter }))
	stored := func(n *Node, id cluster.PartitionID) filestore.Verdict {
		// Read under a running node, the store may look damaged, but its checkpoint is whole.
		verdict, _ := filestore.Verify(vfs.OS(), filepath.Join(dir, string(n.Name), "partitions", fmt.Sprint(id)), nil)
		return verdict
	}
	require.Equal(t, largeQueues, c.QueuePerPartition(""))
	first := newSample(t, c.Conn, sampleNames[0])
	first.write()
	first.writeLevel2()
	for id := range cluster.PartitionID(2) {
		c.AwaitWhole(id)
		end := c.Nodes[0].Replica(id).Applied
		_, err := first.Put(t.Context(), largeQueues[id], client.Message{Body: largeBody})
		require.NoError(t, err)
		for _, n := range c.Nodes {
			Eventually(t, func() error {
				at := stored(n, id).Checkpoint
				return Unless(at.Index >= end, "partition %d on %s is checkpointed at %v, before frame %d", id, n.Name, at, end)
			})
		}
	}
	c.Stop(c.Nodes...)
	between := [...]cluster.Position{stored(c.Nodes[0], 0).Last, stored(c.Nodes[0], 1).Last}

	checkpointEvery, compactAfter = 0, 0
	c.RestartAll()
	second := newSample(t, c.Conn, sampleNames[1])
	second.write()
	second.writeLevel2()
	c.awaitLedgers()
	c.AwaitWhole(0)
	c.AwaitWhole(1)
	c.Kill(c.Nodes...)
	for _, n := range c.Nodes {
		for id, end := range between {
			require.LessOrEqual(t, stored(n, cluster.PartitionID(id)).Checkpoint.Index, end.Index+1, "the second sample is checkpointed")
		}
	}
	pack(t, dir, newest.archive())
}

// pack leaves out the reserves, which a node makes again.
func pack(t *testing.T, dir, archive string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(archive), 0o750))
	file, err := os.Create(archive)
	require.NoError(t, err)
	zipped := gzip.NewWriter(file)
	w, contents := tar.NewWriter(zipped), folderContents(t, dir)
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		if filepath.Base(path) != "reserve" {
			require.NoError(t, w.WriteHeader(&tar.Header{Name: path[len(dir)+1:], Mode: 0o600, Size: int64(len(contents[path]))}))
			_, err := w.Write(contents[path])
			require.NoError(t, err)
		}
	}
	require.NoError(t, errors.Join(w.Close(), zipped.Close(), file.Close()))
}

func unpack(t *testing.T, archive string) (dir string) {
	dir = t.TempDir()
	file, err := os.Open(archive)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	zipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	for r := tar.NewReader(zipped); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		require.NoError(t, err)
		require.True(t, filepath.IsLocal(header.Name), header.Name)
		content, err := io.ReadAll(r)
		path := filepath.Join(dir, header.Name)
		require.NoError(t, errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)))
	}
}

func TestFoldersOfEachFormatOpenWithEverythingInThem(t *testing.T) {
	t.Parallel()
	if *writeFormat {
		writeNewestFixture(t)
	}
	for _, f := range fixtures {
		t.Run(fmt.Sprintf("format %d held at its level", f.level), func(t *testing.T) {
			t.Parallel()
			dir, stores := f.unpackChecked(t)
			c := Start(t, 3, inFolder(dir), Configure(func(config *broker.Config) { config.HoldLevel = true }))
			f.check(t, c, stores)
			c.Stop(c.Nodes...)
			requireFoldersAt(t, dir, f.level)
		})
		t.Run(fmt.Sprintf("format %d at the newest level after a restart", f.level), func(t *testing.T) {
			t.Parallel()
			dir, stores := f.unpackChecked(t)
			c := Start(t, 3, inFolder(dir))
			for _, n := range c.Nodes {
				Eventually(t, func() error { return Unless(n.View().Level == cluster.NewestLevel, "%s has not risen", n.Name) })
			}
			newSample(t, c.Conn, "later").write()
			newSample(t, c.Conn, "later").writeLevel2()
			c.Kill(c.Nodes...)
			requireFoldersAt(t, dir, cluster.NewestLevel)
			c.RestartAll()
			later := newSample(t, c.Conn, "later")
			later.check()
			later.checkLevel2()
			later.remove()
			for _, name := range sampleNames {
				newSample(t, c.Conn, name).checkIndexed()
			}
			f.check(t, c, stores)
		})
	}
}

// unpackChecked returns the nodes' folders, and the ID of each store in them.
func (f fixture) unpackChecked(t *testing.T) (dir string, stores map[string]cluster.StoreID) {
	if f.released != "" {
		require.Equal(t, f.released, fmt.Sprintf("%x", sha256.Sum256([]byte(readText(t, f.archive())))), "a released fixture has changed")
	}
	dir = unpack(t, f.archive())
	requireFoldersAt(t, dir, f.level)
	require.Regexp(t, `snapshot .* queues=[1-9]`, runOffline(t, 0, "", "dump", filepath.Join(dir, "n1"), "--ledger"))
	paths, err := filepath.Glob(filepath.Join(dir, "*", "partitions", "*"))
	require.NoError(t, err)
	require.Len(t, paths, 6)
	stores = map[string]cluster.StoreID{}
	for _, path := range paths {
		verdict, err := filestore.Verify(vfs.OS(), path, nil)
		require.NoError(t, err)
		require.NotZero(t, verdict.Checkpoint.Index)
		require.Greater(t, verdict.Last.Index, verdict.Checkpoint.Index)
		stores[path] = verdict.Identity.Store
	}
	return dir, stores
}

// requireFoldersAt requires the folders of three stopped nodes to be sound, and at a level.
func requireFoldersAt(t *testing.T, dir string, level cluster.Level) {
	verified := runOffline(t, 0, "", "verify", dir)
	require.Contains(t, verified, "No damage found.")
	require.Equal(t, 3, strings.Count(verified, fmt.Sprintf("feature level %d\n", level)), verified)
}

func (f fixture) check(t *testing.T, c *Cluster, stores map[string]cluster.StoreID) {
	if f.level > cluster.Level1 {
		for _, name := range sampleNames {
			newSample(t, c.Conn, name).checkLevel2()
		}
	}
	all := newSample(t, c.Conn, "")
	queues, err := all.Queues(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"checkpointed-events", "checkpointed-orders", "logged-events", "logged-orders", "q0", "q1"}, queues)
	for _, queue := range largeQueues {
		require.True(t, bytes.Equal(largeBody, all.only(all.Peek(t.Context(), queue, "default")).Body))
	}
	for _, name := range sampleNames {
		newSample(t, c.Conn, name).check()
	}
	for path, id := range stores {
		identity, err := filestore.ReadIdentity(vfs.OS(), path)
		require.NoError(t, err)
		require.Equal(t, id, identity.Store, "%s was not read, but copied again", path)
	}
}

// raiseVersion makes a file's opening block, whose checksum is at end, one of format 99.
func raiseVersion(t *testing.T, path string, content []byte, end int) {
	content = slices.Clone(content)
	binary.LittleEndian.PutUint32(content[8:], 99)
	binary.LittleEndian.PutUint32(content[end:], crc32.Checksum(content[:end], crc32.MakeTable(crc32.Castagnoli)))
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func TestANodeRefusesAFileOfALaterFormatByNameAndLeavesItAlone(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	c.createOrders()
	c.Put("orders", "kept")
	n := c.Nodes[0]
	c.Stop(n)

	// Each file is put back as it was, once it has been refused.
	refused := func(dir, path string, end int, start func()) {
		original := folderContents(t, dir)[path]
		raiseVersion(t, path, original, end)
		before := folderContents(t, dir)
		start()
		require.Contains(t, runOffline(t, 1, "", "verify", n.Dir), path)
		require.Contains(t, runOffline(t, 1, "", "recover", n.Dir, "--yes"), path)
		require.Equal(t, before, folderContents(t, dir))
		require.NoError(t, os.WriteFile(path, original, 0o600))
	}

	ledger := folderContents(t, filepath.Join(n.Dir, "ledger"))
	require.Len(t, ledger, 2)
	for path := range ledger {
		end := 12
		if filepath.Base(path) == "mark" {
			end = 40
		}
		refused(n.Dir, path, end, func() {
			err := n.Start()
			require.ErrorContains(t, err, path)
			require.ErrorContains(t, err, "version 99")
		})
	}

	store := folderContents(t, n.StoreDir(0))
	require.Len(t, store, 4)
	for path, content := range store {
		refused(n.StoreDir(0), path, 16+int(binary.LittleEndian.Uint32(content[12:])), func() {
			c.Start(n)
			Eventually(t, func() error { return mentions(errors.New(c.Log()), path+": unknown file format: version 99") })
			require.Error(t, n.Ready())
			c.Kill(n)
		})
	}

	c.RestartAll()
	c.Audit()
}
