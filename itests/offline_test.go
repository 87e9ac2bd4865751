package itests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr"
)

// runOffline runs an offline command, checks its exit status, and returns its output
// followed by its errors.
func runOffline(t *testing.T, status int, input string, args ...string) string {
	t.Helper()
	output, exited := runWithInput(t, input, args...)
	require.Equal(t, status, exited, "%v\n%s", args, output)
	return output
}

// folderContents returns every file under dir.
func folderContents(t *testing.T, dir string) map[string][]byte {
	contents := make(map[string][]byte)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			contents[path], err = os.ReadFile(path)
		}
		return err
	}))
	return contents
}

// spoil flips a bit of a text in the files under dir, and returns where.
func spoil(t *testing.T, dir, text string) (path string, offset int) {
	for path, content := range folderContents(t, dir) {
		offset = bytes.Index(content, []byte(text))
		if offset >= 0 {
			content[offset] ^= 1
			require.NoError(t, os.WriteFile(path, content, 0o600))
			return path, offset
		}
	}
	require.Failf(t, "not found", "%s has no %q", dir, text)
	return "", 0
}

// forgetPromises has the users forget what they were promised, once that has been given up.
func (c *Cluster) forgetPromises() {
	c.Forget()
	c.history = newHistory()
}

// createOrders makes a queue, and waits until every node's ledger has it.
func (c *Cluster) createOrders() {
	c.CreateQueue("orders", "")
	c.awaitLedgers()
}

func (c *Cluster) awaitLedgers() {
	for _, n := range c.Nodes {
		require.NoError(c.t, n.Parts().Ledger.Barrier(c.t.Context()))
	}
}

func (c *Cluster) putAll(queue string, bodies ...string) {
	for _, body := range bodies {
		c.Put(queue, body)
	}
}

func TestVerifyAndDumpReadAStoppedClusterAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(2))
	c.createOrders()
	c.putAll("orders", "first order", "\x1b[31m"+Body("long order", 400)+"its end")
	c.AwaitWhole(c.PartitionOf("orders"))
	dir := c.Nodes[0].Dir
	for _, command := range []string{"verify", "dump", "recover"} {
		require.Contains(t, runOffline(t, 1, "yes\n", command, dir), "in use by a running node")
	}
	c.Stop(c.Nodes...)
	require.NoError(t, os.Remove(filepath.Join(dir, "lock")))
	before := folderContents(t, filepath.Dir(dir))

	out := runOffline(t, 0, "", "verify", filepath.Dir(dir))
	require.Equal(t, 3, strings.Count(out, "ledger: ok, 3 members, 1 queue"), out)
	require.Equal(t, 3, strings.Count(out, "partition 1: ok"), out)
	require.Contains(t, out, "No damage found.")

	out = runOffline(t, 0, "", "dump", dir)
	require.Contains(t, out, `create-queue queue="orders"`)
	require.Contains(t, out, "first order")
	require.NotContains(t, out, "\x1b")
	require.NotContains(t, out, "its end")
	out = runOffline(t, 0, "", "dump", dir, "--full", "--partition", fmt.Sprint(c.PartitionOf("orders")))
	require.Contains(t, out, "its end")
	require.NotContains(t, out, "create-queue")
	require.NotContains(t, runOffline(t, 0, "", "dump", dir, "--ledger"), "first order")
	require.Contains(t, runOffline(t, 1, "", "dump", dir, "--partition", "7"), "no copy of partition 7")

	found := false
	for text := range strings.Lines(runOffline(t, 0, "", "dump", dir, "--json")) {
		var line struct {
			Path    string
			Offset  int
			Records [][]byte
		}
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		for _, record := range line.Records {
			require.True(t, bytes.Contains(before[line.Path][line.Offset:], record))
			found = found || bytes.HasSuffix(record, []byte("its end"))
		}
	}
	require.True(t, found)
	require.Equal(t, before, folderContents(t, filepath.Dir(dir)))
}

func TestVerifyNamesEachKindOfDamageAndTheNodeThenRepairsIt(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(3))
	queues := c.QueuePerPartition("")
	c.awaitLedgers()
	c.putAll(queues[0], "before", "rotten", "after")
	c.AwaitWhole(0)
	c.Stop(c.Nodes...)
	n := c.Nodes[1]
	segment, offset := spoil(t, n.StoreDir(0), "rotten")
	ledger, _ := spoil(t, filepath.Join(n.Dir, "ledger"), "dedup_window")
	require.NoError(t, os.RemoveAll(n.StoreDir(1)))

	var report struct {
		OK    bool
		Nodes []struct {
			Partitions []struct {
				Holes  int
				Damage []struct {
					Path   string
					Offset int
				}
			}
		}
	}
	require.NoError(t, json.NewDecoder(strings.NewReader(runOffline(t, 1, "", "verify", n.Dir, "--json"))).Decode(&report))
	require.False(t, report.OK)
	stores := report.Nodes[0].Partitions
	require.Equal(t, 1, stores[0].Holes)
	require.Equal(t, segment, stores[0].Damage[0].Path)
	require.InDelta(t, offset-50, stores[0].Damage[0].Offset, 50, "the start of the frame")
	require.Empty(t, stores[2].Damage)

	dump := runOffline(t, 1, "", "dump", n.Dir)
	require.Contains(t, dump, "after")
	for _, out := range []string{dump, runOffline(t, 1, "", "verify", n.Dir)} {
		require.Contains(t, out, fmt.Sprintf("%s at offset %d: frame", segment, stores[0].Damage[0].Offset))
		require.Contains(t, out, ledger+" at offset")
		require.Contains(t, out, n.StoreDir(1)+" at offset 0: the folder is missing")
	}

	c.RestartAll()
	c.Audit()
	c.Stop(c.Nodes...)
	runOffline(t, 0, "", "verify", n.Dir)

	require.NoError(t, os.RemoveAll(n.StoreDir(1)))
	require.NoError(t, os.Rename(n.StoreDir(2), n.StoreDir(1)))
	require.Contains(t, runOffline(t, 1, "", "verify", n.Dir), "it is partition 2 of cluster")
}

func TestRecoveryFromOneSurvivorOfThreeTakesPutsAndGrowsAgain(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(2))
	queues := c.QueuePerPartition("")
	c.awaitLedgers()
	for id, queue := range queues {
		c.Fill(queue, "before", 100, 100)
		require.NoError(t, c.Confirm(c.Take(queue, "default", 30)...))
		c.AwaitWhole(cluster.PartitionID(id))
	}
	survivor := c.Nodes[2]
	c.Wipe(c.Except(survivor)...)
	c.Kill(survivor)

	before := folderContents(t, survivor.Dir)
	for _, answer := range []string{"", "no\n"} {
		out := runOffline(t, 1, answer, "recover", survivor.Dir)
		require.Contains(t, out, "All data on n1")
		require.Contains(t, out, "any acknowledged messages")
		require.Contains(t, out, "nothing was changed")
	}
	require.Contains(t, runOffline(t, 1, "", "recover", survivor.Dir, "--yes", "--survivors", "n9"), "n9")
	require.Equal(t, before, folderContents(t, survivor.Dir))

	require.Contains(t, runOffline(t, 0, "yes\n", "recover", survivor.Dir), "Recovered. Start n3 as usual.")
	c.Start(survivor)
	c.AwaitAvailable(survivor)
	for _, queue := range queues {
		require.EqualValues(t, 101, c.Put(queue, "alone"))
	}

	c.RestartAll()
	for id := range cluster.PartitionID(2) {
		Eventually(t, func() error {
			a := c.Assignment(id)
			return Unless(len(a.Replicas) == 3 && a.Majority(func(node cluster.NodeID) bool { return node != survivor.Name }), "%+v", a)
		})
		c.AwaitWhole(id)
	}
	c.AwaitAvailable(c.Nodes...)
	c.Wipe(survivor)
	c.Audit()
}

func TestRecoveryWithTwoSurvivorsOfFiveGoesOnFromTheLongerLog(t *testing.T) {
	t.Parallel()
	c := Start(t, 5, Configure(func(config *broker.Config) { config.Replicas = 5 }))
	c.createOrders()
	c.putAll("orders", "on both", "rotten on one")
	c.AwaitWhole(0)
	behind, ahead := c.Nodes[3], c.Nodes[4]
	c.Stop(behind)
	c.Put("orders", "on one")
	c.AwaitWhole(0)
	c.Kill(c.Nodes...)
	c.Wipe(c.Nodes[:3]...)
	spoil(t, behind.StoreDir(0), "rotten on one")

	out := runOffline(t, 0, "", "recover", behind.Dir, "--survivors", string(ahead.Name), "--yes")
	require.Contains(t, out, "left to be repaired from n5")
	c.Start(behind, ahead)
	c.AwaitAvailable(behind, ahead)
	c.Audit()
}

func TestRecoveryGivesUpOnlyTheMessageThatHasNoGoodCopy(t *testing.T) {
	t.Parallel()
	for name, checkpointEvery := range map[string]int64{"in the log": 1 << 30, "behind the checkpoint": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3, Tuned(func(tuning *storagemgr.Tuning) { tuning.CheckpointEvery = checkpointEvery }))
			c.createOrders()
			last := Body("last", 8<<10)
			c.putAll("orders", "first", "rotten", last)
			c.AwaitWhole(0)
			n := c.Nodes[0]
			Eventually(t, func() error {
				// Read under a running node, the store may look damaged, but its checkpoint is whole.
				verdict, _ := filestore.Verify(n.Disk(), n.StoreDir(0), nil)
				return Unless(checkpointEvery > 1 || verdict.Checkpoint.Index >= n.Replica(0).Applied, "no checkpoint yet")
			})
			c.Stop(c.Nodes...)
			for _, n := range c.Nodes {
				spoil(t, n.StoreDir(0), "rotten")
			}

			out := runOffline(t, 0, "", "recover", n.Dir, "--yes")
			require.Contains(t, out, "Partition 0 (orders) loses the damaged records of 1 frame")
			require.Equal(t, checkpointEvery > 1, strings.Contains(out, "numbers its later messages again"))
			runOffline(t, 0, "", "verify", n.Dir)
			c.Wipe(c.Except(n)...)
			c.forgetPromises()
			c.RestartAll()
			require.Equal(t, []string{"first", last}, c.Drain("orders", "default"))
			c.Put("orders", "next")
		})
	}
}

func TestRecoveryBringsBackALoneNodeWhateverFileIsDamaged(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"partitions/0/identity", "partitions/0/log-000001/mark", "ledger/mark"} {
		t.Run(filepath.Dir(file), func(t *testing.T) {
			t.Parallel()
			c := Start(t, 1)
			c.createOrders()
			c.putAll("orders", "first", "second")
			n := c.Nodes[0]
			c.Stop(n)
			require.NoError(t, os.Remove(filepath.Join(n.Dir, file)))
			require.Contains(t, runOffline(t, 1, "", "verify", n.Dir), file)

			runOffline(t, 0, "", "recover", n.Dir, "--yes")
			c.RestartAll()
			c.Audit()
		})
	}
}
