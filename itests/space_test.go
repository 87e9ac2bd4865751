package itests

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

func promptUpkeep() Option {
	return Tuned(func(tuning *storagemgr.Tuning) { tuning.SegmentSize, tuning.Upkeep = 64<<10, 50*time.Millisecond })
}

func TestAFloodOnSlowDisksLeavesTheReserveForAPurge(t *testing.T) {
	t.Parallel()
	const reserve, size = 2 << 20, 32 << 10
	c := Start(t, 3, MemDisks(), Partitions(4), promptUpkeep())
	queues := c.QueuePerPartition("")
	for _, n := range c.Nodes {
		n.Mem.SetCapacity(n.Mem.Used() + 2<<20)
	}
	for _, queue := range queues {
		Eventually(t, func() error {
			err := c.BrieflyTryPut(queue, Body("larger than a share", 600<<10))
			if err == nil {
				c.MustAdmin(wire.OpQueuePurge, "", nil, queue)
			}
			return Unless(errors.Is(err, wire.CodeBusy), "the grants have not shrunk: %v", err)
		})
		// Its room is granted on request.
		c.Put(queue, Body("larger than a share", 600<<10))
		c.MustAdmin(wire.OpQueuePurge, "", nil, queue)
	}

	// More than the disks hold, reserve and all, arrives before any of it is written.
	var releases []func()
	for _, n := range c.Nodes {
		releases = append(releases, n.stall(func(op vfs.Op) bool { return op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, ".segment") }))
	}
	flood := func(round int, put func(queue, body string)) {
		for _, queue := range queues {
			for i := range 40 {
				put(queue, Body(fmt.Sprint("flood ", round, "-", i), size))
			}
		}
	}
	var puts []*Put
	flood(0, func(queue, body string) { puts = append(puts, c.PutAsync(queue, body)) })
	Eventually(t, func() error {
		taken := len(slices.DeleteFunc(slices.Clone(puts), func(p *Put) bool { return !p.Pending() }))
		return Unless(taken*size <= 2<<20, "%d puts have not been refused", taken)
	})
	for _, release := range releases {
		release()
	}
	round := 0
	Eventually(t, func() error {
		// Primaries move off the first disks to fill, and a put that meets that may get no answer.
		var sent sync.WaitGroup
		var others atomic.Int64
		round++
		flood(round, func(queue, body string) {
			sent.Go(func() {
				if !errors.Is(c.BrieflyTryPut(queue, body), wire.CodeNoRoom) {
					others.Add(1)
				}
			})
		})
		sent.Wait()
		return Unless(others.Load() == 0, "%d puts were not told that the disks are full", others.Load())
	})

	for _, n := range c.Nodes {
		free, err := n.Mem.Free("/")
		require.NoError(t, err)
		require.True(t, len(n.files("/reserve")) > 0 || free > reserve/2, "%s has %d bytes left", n.Name, free)
		for id := range queues {
			require.Zero(t, n.Replica(cluster.PartitionID(id)).Faults)
		}
	}
	for _, queue := range queues {
		c.MustAdmin(wire.OpQueuePurge, "", nil, queue)
	}
	c.Put(queues[0], Body("room again", size))
}

func TestANodeThatWasAwayReplacesABacklogThatTakesMostOfItsDisk(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), promptUpkeep())
	c.CreateQueue("orders", "")
	blank := c.Nodes[0].Mem.Used()
	for _, n := range c.Nodes {
		n.Mem.SetCapacity(blank + 6<<20)
	}
	c.Fill("orders", "old", 300, 16000)
	c.AwaitWhole(0)
	away := c.Replicas("orders")[0]
	c.Kill(away)
	c.Fill("orders", "missed", 10, 16000)
	c.Drain("orders", "default")
	for _, n := range c.Except(away) {
		Eventually(t, func() error { return Unless(n.Mem.Used() < blank+100<<10, "%s has not reclaimed its log", n.Name) })
	}
	c.Fill("orders", "new", 300, 16000)

	c.RestartAll()
	stats := away.Replica(0)
	require.Equal(t, uint64(1), stats.SnapshotsInstalled)
	require.Zero(t, stats.Faults)
	c.Kill(c.Except(away)[0])
	require.Len(t, c.Drain("orders", "default"), 300)
	c.RestartAll()
	c.Audit()
}
