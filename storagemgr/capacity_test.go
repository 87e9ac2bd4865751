package storagemgr_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// A tally that is given records of largeRecord keeps 20 MiB, which fits once on a disk of smallDisk.
const (
	largeRecord = 512 << 10
	smallDisk   = 32 << 20
)

// shrinkDisks restarts every node, so that none remembers the size that the disks had.
func (r *rig) shrinkDisks(nodes ...*storagetest.Node) {
	r.t.Helper()
	for _, n := range r.Nodes() {
		require.NoError(r.t, n.PowerCut())
	}
	for _, n := range nodes {
		n.Disk().SetCapacity(smallDisk)
	}
	for _, n := range r.Nodes() {
		require.NoError(r.t, n.Start())
	}
	r.awaitAvailable(r.Nodes()...)
}

// sharedNode returns the one node of five that holds both partitions, and the others of the second.
func (r *rig) sharedNode() (shared *storagetest.Node, others []*storagetest.Node) {
	primary, replicas, _ := r.roles(1)
	holders := append(replicas, primary)
	i := slices.IndexFunc(holders, func(n *storagetest.Node) bool { return len(n.Manager().Stats()) == 2 })
	shared = holders[i]
	return shared, slices.Delete(holders, i, i+1)
}

func (r *rig) append(id cluster.PartitionID, class storagemgr.Class, record []byte) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
	defer cancel()
	_, replica, err := r.Primary(ctx, id)
	if err == nil {
		_, err = replica.Append(ctx, class, record)
	}
	return err
}

func TestNodeWithMorePartitionsIsNotOutgrown(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 5, Partitions: 2, Tuning: small})
	r.shrinkDisks(r.Nodes()...)
	shared, others := r.sharedNode()

	r.fill(0, keep, largeRecord)
	taken := 0
	r.eventually(func() error {
		err := r.append(1, storagemgr.Growing, make([]byte, largeRecord))
		if err == nil {
			taken++
		}
		return unless(errors.Is(err, storagemgr.ErrNoRoom) || taken == keep, "after %d appends: %v", taken, err)
	})
	require.Less(t, taken, keep/2, "the two partitions have outgrown %s", shared.Name())

	// The node has kept up, so the partition can lose another and still free its space.
	require.NoError(t, others[0].PowerCut())
	for range keep {
		r.eventually(func() error { return r.append(1, storagemgr.Upkeep, []byte("small")) })
	}
	r.fill(1, 1, largeRecord)
}

func TestOneSmallDiskStopsNoAppends(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Partitions: 2, Tuning: small})
	r.shrinkDisks(r.Nodes()[2])
	r.fill(0, keep, largeRecord)
	r.fill(1, keep, largeRecord)
	r.eventually(func() error {
		problems := r.Nodes()[2].Manager().Degraded()
		return unless(strings.Contains(strings.Join(problems, "; "), "down to its reserve"), "it says %q", problems)
	})
}

// hoard needs every record until an empty one comes, and its checkpoint has half their size.
// So a checkpoint is seldom worth what it frees.
type hoard struct {
	oldest cluster.Index
	bytes  int64
}

func (h *hoard) Apply(record storagemgr.Record) []byte {
	switch {
	case len(record.Data) == 0:
		*h = hoard{}
	case h.oldest == 0:
		h.oldest = record.Address.Frame
	}
	h.bytes += int64(len(record.Data))
	return nil
}

func (h *hoard) Restore(checkpoint io.Reader) error {
	size, err := io.Copy(io.Discard, checkpoint)
	*h = hoard{oldest: cluster.Index(min(size, 1)), bytes: 2 * size}
	return err
}

func (h *hoard) OldestNeeded() (cluster.Index, bool) { return h.oldest, h.oldest != 0 }
func (h *hoard) Checkpoint() io.WriterTo             { return bytes.NewReader(make([]byte, h.bytes/2)) }
func (h *hoard) RoleChanged(storagemgr.Role)         {}

func TestPartitionsThatCannotGrowReclaimWhatTheyCan(t *testing.T) {
	t.Parallel()
	r, tuning := newRig(t), small
	tuning.SegmentSize, tuning.CheckpointEvery = 256<<10, 8<<20
	var err error
	r.Cluster, err = storagetest.Start(storagetest.Config{
		Nodes: 5, Partitions: 2, Tuning: tuning,
		NewMachine: func(cluster.NodeID, *storagemgr.Replica) storagemgr.StateMachine { return &hoard{} },
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, r.Close()) }()
	r.awaitAvailable(r.Nodes()...)
	r.shrinkDisks(r.Nodes()...)

	record := make([]byte, largeRecord)
	r.eventually(func() error {
		first, second := r.append(0, storagemgr.Growing, record), r.append(1, storagemgr.Growing, record)
		return unless(errors.Is(first, storagemgr.ErrNoRoom) && errors.Is(second, storagemgr.ErrNoRoom), "%v, %v", first, second)
	})
	for id := range cluster.PartitionID(2) {
		r.eventually(func() error { return r.append(id, storagemgr.Upkeep, nil) })
	}
	for id := range cluster.PartitionID(2) {
		r.eventually(func() error { return r.append(id, storagemgr.Growing, record) })
	}
}
