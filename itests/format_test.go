package itests

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
)

// firstFormat holds the folders of three nodes. Users have folders like them, so a
// release that cannot read it needs mending, and the fixture does not.
const firstFormat = "testdata/format-1.tar.gz"

var writeFormat = flag.Bool("format.write", false, "write "+firstFormat+" anew; only for a format that was never released")

// century is the longest delay and window. Nothing else in the fixture waits for a time.
const century = 100 * 365 * 24 * time.Hour

// The first era's queues lie in the partitions' checkpoints, and the second's only in
// the logs after them.
var eras = []string{"checkpointed", "logged"}

var (
	orderSettings = client.Settings{
		DedupWindow: century, MaxMessages: 1000,
		Policy: client.Policy{AckWait: time.Hour, Backoff: []time.Duration{time.Second}, MaxUnconfirmed: 50, MaxDeliveries: 9},
	}
	orderGroups = []client.Group{{Name: "billing", Policy: client.Policy{MaxDeliveries: 3}}, {Name: "shipping"}}
	orders      = []client.Message{
		{Body: []byte("confirmed by both"), ID: "remembered"},
		{Body: []byte("dead for billing")},
		{Body: []byte("\x00with headers\xff"), Header: nats.Header{"Trace": {"a", "b"}}},
		{Body: []byte("first of its key"), Key: "customer"},
		{Body: []byte("second of its key"), Key: "customer"},
		{Body: []byte("delayed"), Delay: century},
	}
)

// Each partition has one of these queues. Its message starts a new segment, and brings
// on the checkpoint.
var (
	largeQueues = []string{"q0", "q1"}
	largeBody   = bytes.Repeat([]byte("large "), 50_000)
)

// era is one of the fixture's two sets of queues.
type era struct {
	*client.Client
	cluster *Cluster
	t       *testing.T
	name    string
}

func newEra(t *testing.T, c *Cluster, name string) era {
	hf, err := client.New(c.Conn, client.WithPatience(Patience))
	require.NoError(t, err)
	return era{hf, c, t, name}
}

func (e era) queue(kind string) string { return e.name + "-" + kind }

func (e era) put(kind string, m client.Message) client.Receipt {
	receipt, err := e.Put(e.t.Context(), e.queue(kind), m)
	require.NoError(e.t, err)
	return receipt
}

func (e era) take(kind, group string, count int, result error) (taken []client.Delivery) {
	require.NoError(e.t, e.Consume(e.t.Context(), e.queue(kind), func(_ context.Context, d *client.Delivery) error {
		taken = append(taken, *d)
		return result
	}, client.ConsumeOptions{Group: group, Limit: count, Idle: Patience}))
	require.Len(e.t, taken, count)
	return taken
}

func (e era) info(kind string) client.QueueInfo {
	info, err := e.QueueInfo(e.t.Context(), e.queue(kind))
	require.NoError(e.t, err)
	return info
}

func (e era) only(messages iter.Seq2[client.StoredMessage, error]) client.StoredMessage {
	var all []client.StoredMessage
	for m, err := range messages {
		require.NoError(e.t, err)
		all = append(all, m)
	}
	require.Len(e.t, all, 1)
	return all[0]
}

func (e era) write() {
	t, ctx := e.t, e.t.Context()
	require.NoError(t, e.CreateQueue(ctx, e.queue("orders"), orderSettings, orderGroups...))
	for _, m := range orders {
		e.put("orders", m)
	}
	e.take("orders", "billing", 1, nil)
	e.take("orders", "billing", 1, client.Reject("no such card"))
	e.take("orders", "shipping", 1, nil)

	require.NoError(t, e.CreateQueue(ctx, e.queue("events"), client.Settings{Subjects: []string{e.name + ".>"}}))
	e.put("events", client.Message{Body: []byte("purged")})
	_, err := e.PurgeQueue(ctx, e.queue("events"))
	require.NoError(t, err)
	_, err = e.cluster.Conn.Request(e.name+".login", []byte("captured"), Patience)
	require.NoError(t, err)
	require.NoError(t, e.PauseGroup(ctx, e.queue("events"), "default"))

	require.NoError(t, e.CreateQueue(ctx, e.queue("deleted"), client.Settings{}))
	e.put("deleted", client.Message{Body: []byte("gone")})
	require.NoError(t, e.DeleteQueue(ctx, e.queue("deleted")))
}

func (e era) checkOrders() {
	t, info := e.t, e.info("orders")
	require.Equal(t, orderSettings.Policy, info.Settings.Policy)
	require.Equal(t, century, info.Settings.DedupWindow)
	require.EqualValues(t, 1000, info.Settings.MaxMessages)
	require.EqualValues(t, 5, info.Messages)
	for i := range info.Groups {
		info.Groups[i].OldestAge = 0
	}
	require.Equal(t, []client.GroupInfo{
		{Group: orderGroups[0], Ready: 2, Blocked: 1, Delayed: 1, Dead: 1},
		{Group: orderGroups[1], Ready: 3, Blocked: 1, Delayed: 1},
	}, info.Groups)

	dead := e.only(e.Dead(t.Context(), e.queue("orders"), "billing"))
	require.Equal(t, orders[1].Body, dead.Body)
	require.Contains(t, dead.Reason, "no such card")
	require.Equal(t, 1, dead.Deliveries)

	for group, first := range map[string]int{"billing": 2, "shipping": 1} {
		for i, d := range e.take("orders", group, 5-first, nil) {
			want := orders[first+i]
			require.EqualValues(t, first+i+1, d.Seq)
			require.Equal(t, want.Body, d.Body)
			require.Equal(t, want.Key, d.Key)
			require.Equal(t, want.Header["Trace"], d.Header["Trace"])
			require.Equal(t, 1, d.Deliveries)
		}
	}
	require.Equal(t, client.Receipt{Seq: 1, Duplicate: true}, e.put("orders", orders[0]))
	require.Equal(t, client.Receipt{Seq: 7}, e.put("orders", client.Message{Body: []byte("new")}))
}

func (e era) checkEvents() {
	t := e.t
	require.True(t, e.info("events").Groups[0].Paused)
	kept := e.only(e.Peek(t.Context(), e.queue("events"), "default"))
	require.EqualValues(t, 2, kept.Seq)
	require.Equal(t, "captured", string(kept.Body))
	require.Equal(t, e.name+".login", kept.Subject)
}

// inFolder keeps each node's data under dir.
func inFolder(dir string) Option {
	return Configure(func(config *broker.Config) { config.Dir = filepath.Join(dir, string(config.Name)) })
}

func writeFirstFormat(t *testing.T) {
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
	first := newEra(t, c, eras[0])
	first.write()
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
	newEra(t, c, eras[1]).write()
	c.awaitLedgers()
	c.AwaitWhole(0)
	c.AwaitWhole(1)
	c.Kill(c.Nodes...)
	for _, n := range c.Nodes {
		for id, end := range between {
			require.LessOrEqual(t, stored(n, cluster.PartitionID(id)).Checkpoint.Index, end.Index+1, "the second era is checkpointed")
		}
	}
	pack(t, dir, firstFormat)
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

func TestFoldersOfTheFirstFormatOpenWithEverythingInThem(t *testing.T) {
	t.Parallel()
	if *writeFormat {
		writeFirstFormat(t)
	}
	dir := unpack(t, firstFormat)
	require.Contains(t, runOffline(t, 0, "", "verify", dir), "No damage found.")
	require.Regexp(t, `snapshot .* queues=[1-9]`, runOffline(t, 0, "", "dump", filepath.Join(dir, "n1"), "--ledger"))
	stores, err := filepath.Glob(filepath.Join(dir, "*", "partitions", "*"))
	require.NoError(t, err)
	require.Len(t, stores, 6)
	ids := map[string]cluster.StoreID{}
	for _, store := range stores {
		verdict, err := filestore.Verify(vfs.OS(), store, nil)
		require.NoError(t, err)
		require.NotZero(t, verdict.Checkpoint.Index)
		require.Greater(t, verdict.Last.Index, verdict.Checkpoint.Index)
		ids[store] = verdict.Identity.Store
	}

	c := Start(t, 3, inFolder(dir))
	all := newEra(t, c, "")
	queues, err := all.Queues(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"checkpointed-events", "checkpointed-orders", "logged-events", "logged-orders", "q0", "q1"}, queues)
	for _, queue := range largeQueues {
		require.True(t, bytes.Equal(largeBody, all.only(all.Peek(t.Context(), queue, "default")).Body))
	}
	for _, name := range eras {
		e := newEra(t, c, name)
		e.checkOrders()
		e.checkEvents()
	}
	for store, id := range ids {
		identity, err := filestore.ReadIdentity(vfs.OS(), store)
		require.NoError(t, err)
		require.Equal(t, id, identity.Store, "%s was not read, but copied again", store)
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
