package itests

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAPowerCutOnEveryNodeUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Partitions(2), Tuned(func(tuning *storagemgr.Tuning) {
		tuning.SegmentSize, tuning.Upkeep = 32<<10, 100*time.Millisecond
	}))
	queues := c.QueuePerPartition(`{"ack_wait":"1s"}`)
	consumed := c.Load(Work{Queues: queues[:1], Consume: true, Writers: 4, Size: 700})
	kept := c.Load(Work{Queues: queues[1:], Writers: 4, Size: 700})
	for range 4 {
		consumed.Advance(50)
		kept.Advance(50)
		c.PowerCut(c.Nodes...)
		c.RestartAll()
	}
	consumed.Stop()
	kept.Stop()
	c.Audit()
}

func TestAPartitionWaitsForTheOnlyGoodCopy(t *testing.T) {
	t.Parallel()
	damages := map[string]func(*testing.T, *Node){
		"a flipped bit": func(_ *testing.T, b *Node) { b.rot("on two-7\n") },
		"a file cut short": func(t *testing.T, b *Node) {
			require.NoError(t, b.Mem.CutShort(b.find("on two-7\n")))
		},
		"a wiped store": func(t *testing.T, b *Node) { require.NoError(t, b.Mem.RemoveAll(b.StoreDir(0))) },
		"a wiped disk":  func(_ *testing.T, b *Node) { b.cluster.Wipe(b) },
	}
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3, MemDisks())
			c.CreateQueue("orders", "")
			c.Fill("orders", "on three", 20, 100)
			a, replicas := c.Primary("orders"), c.Replicas("orders")
			b, behind := replicas[0], replicas[1]
			c.Kill(behind)
			c.Fill("orders", "on two", 20, 100)
			c.Stop(a, b)
			damage(t, b)

			c.Start(b, behind)
			for _, n := range []*Node{b, behind} {
				Eventually(t, func() error {
					why := n.Ready()
					require.Error(t, why, "%s is available without the only good copy", n.Name)
					return Unless(strings.Contains(why.Error(), string(a.Name)), "%s does not say whom it waits for: %v", n.Name, why)
				})
			}
			// It goes on waiting after the ledger has tried other primaries.
			if name != "a wiped disk" {
				Eventually(t, func() error {
					waiting := regexp.MustCompile(`level=WARN msg="[^"]*waiting for[^"]*` + string(a.Name) + `[^"]*" node=\w+ partition=0`)
					return Unless(waiting.MatchString(c.Log()), "the log does not say whom the partition waits for")
				})
				require.Contains(t, strings.Join(c.Status().Problems, "\n"), a.Name)
			}
			require.Error(t, c.TryPut("orders", "too soon"))

			c.RestartAll()
			require.Len(t, c.Drain("orders", "default"), 40)
			c.Audit()
		})
	}
}

func TestADifferentFrameDamagedOnEveryNodeIsRepaired(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"found at the start", "found by the scrubber or a read"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3, MemDisks(), Tuned(func(tuning *storagemgr.Tuning) { tuning.Upkeep = 20 * time.Millisecond }))
			c.CreateQueue("orders", "")
			for i := range 9 {
				c.Put("orders", fmt.Sprint("message ", i))
			}
			c.AwaitWhole(0)
			if how == "found at the start" {
				c.Stop(c.Nodes...)
			}
			for i, n := range c.Nodes {
				n.rot(fmt.Sprint("message ", 2*i+1))
			}
			c.RestartAll()

			for _, n := range c.Nodes {
				awaitReplica(n, 0, func(s storagemgr.ReplicaStats) bool { return s.RepairedFrames > 0 && s.Holes == 0 })
			}
			c.AwaitWhole(0)
			require.Len(t, c.Drain("orders", "default"), 9)
			c.Audit()
		})
	}
}

func TestADamagedBodyIsRepairedBeforeItIsDelivered(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks())
	c.CreateQueue("orders", "")
	for _, body := range []string{"the first", "the second", "the third"} {
		c.Put("orders", body)
	}
	c.AwaitWhole(0)
	c.Primary("orders").rot("the second")
	require.ElementsMatch(t, []string{"the first", "the second", "the third"}, c.Drain("orders", "default"))
	c.Audit()
}

func TestANodeWithAnyFileDamagedComesBackByItself(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Tuned(func(tuning *storagemgr.Tuning) {
		tuning.SegmentSize, tuning.CheckpointEvery, tuning.Upkeep = 32<<10, 16<<10, 100*time.Millisecond
	}))
	c.CreateQueue("orders", "")
	c.Fill("orders", "kept", 100, 500)
	damages := []func(disk *vfs.Mem, path string) error{
		func(disk *vfs.Mem, path string) error { return disk.ZeroRange(path, 0, 16) },
		func(disk *vfs.Mem, path string) error { return disk.CutShort(path, 9) },
		(*vfs.Mem).RemoveAll,
	}

	// Each node in turn, as an operator would replace disks: by watching for availability.
	turn := 0
	for _, kind := range []string{"/identity", "/mark", "/checkpoint", ".segment", "/ledger/"} {
		for _, damage := range damages {
			n := c.Nodes[turn%3]
			turn++
			awaitReplica(n, 0, func(storagemgr.ReplicaStats) bool { return len(n.files(kind)) > 0 })
			c.Stop(n)
			require.NoError(t, damage(n.Mem, n.files(kind)[0]))
			c.RestartAll()
			c.Put("orders", fmt.Sprint("after damage ", turn))
		}
	}
	c.Audit()
}

func TestEveryDiskIsReplacedInTurnByWatchingAvailability(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(2))
	queues := c.QueuePerPartition("")
	load := c.Load(Work{Queues: queues, Writers: 1, Size: 2000})
	for _, n := range c.Nodes {
		load.Advance(50)
		c.Wipe(n)
		c.Start(n)
		c.AwaitAvailable(n)
	}
	load.Stop()
	c.Audit()
}

func TestANodeWithADamagedLedgerRejoinsAndDeletesNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Partitions(2))
	queues := c.QueuePerPartition("")
	for _, queue := range queues {
		c.Fill(queue, "kept", 20, 100)
	}
	c.Kill(c.Nodes...)
	damaged := c.Nodes[0]
	for _, file := range damaged.Mem.Files() {
		if strings.Contains(file.Path, "/ledger/") {
			require.NoError(t, damaged.Mem.CutShort(file.Path, min(file.Size/2, 600)))
		}
	}

	// It starts first and stays up, so that it has every chance to lead.
	c.Start(damaged)
	for _, n := range c.Nodes[1:] {
		c.Start(n)
		c.Kill(n)
	}
	c.RestartAll()
	for _, n := range c.Nodes[1:] {
		c.Kill(n)
		c.Put(queues[0], fmt.Sprint("without ", n.Name))
		c.RestartAll()
	}
	require.Equal(t, len(queues), c.Status().Queues)
	c.Audit()
}

// failOneSync fails the next sync of a node's log, and drops what it should have written.
func failOneSync(n *Node) {
	var failed atomic.Bool
	n.OnDisk(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".segment") && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
}

func TestACopyWhoseSyncFailedCountsForNothingUntilItIsRewritten(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Tuned(func(tuning *storagemgr.Tuning) { tuning.AppendTimeout = Patience }))
	c.CreateQueue("orders", "")
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	flaky, absent := replicas[0], replicas[1]
	c.Kill(absent)

	failOneSync(flaky)
	c.Put("orders", "acknowledged on the strength of the flaky disk")
	require.Equal(t, uint64(1), flaky.Replica(0).Faults)
	c.Put("orders", "and later syncs succeed")
	c.Kill(flaky)
	c.Start(flaky)
	c.AwaitAvailable(flaky)
	c.PowerCut(flaky, primary)

	// Now the flaky disk has the only copy within reach.
	c.Start(flaky, absent)
	require.Len(t, c.Drain("orders", "default"), 2)
	c.RestartAll()
	c.Audit()
}

func TestAPrimaryWhoseSyncFailsAfterSendingNeedsANewLease(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks())
	c.CreateQueue("orders", "")
	primary, lease := c.Primary("orders"), c.Assignment(0).Lease

	failOneSync(primary)
	// The others may commit it before the primary fails, so either outcome is right.
	_ = c.BrieflyTryPut("orders", "sent, and not synced by the primary")
	awaitReplica(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.Faults == 1 && s.CaughtUp })
	require.Greater(t, c.Assignment(0).Lease, lease)

	c.transfer(0, primary)
	c.Fill("orders", "after", 20, 100)
	c.PowerCut(c.Nodes...)
	c.RestartAll()
	c.Audit()
}

func TestFullDisksRefusePutsLetConsumersDrainAndResume(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Tuned(func(tuning *storagemgr.Tuning) {
		tuning.SegmentSize, tuning.Upkeep = 64<<10, 100*time.Millisecond
	}))
	c.CreateQueue("orders", "")
	c.Fill("orders", "backlog", 1000, 4000)
	full := func(n *Node) {
		n.Mem.SetCapacity(n.Mem.Used())
		Eventually(t, func() error {
			return Unless(slices.Contains(n.Parts().Manager.Degraded(), "the disk is down to its reserve"), "%s has not noticed", n.Name)
		})
	}

	// One full disk, even the primary's, stops nothing.
	first := c.Primary("orders")
	full(first)
	c.Put("orders", "with one disk full")

	for _, n := range c.Except(first) {
		full(n)
	}
	refused := func() {
		try := 0
		Eventually(t, func() error {
			try++
			err := c.BrieflyTryPut("orders", fmt.Sprint("no room at ", c.history.now()))
			return Unless(errors.Is(err, wire.CodeNoRoom), "try %d: %v", try, err)
		})
	}
	refused()
	c.PowerCut(c.Nodes...)
	c.RestartAll()
	refused()

	require.GreaterOrEqual(t, len(c.Drain("orders", "default")), 1001)
	c.Put("orders", "room again")
	c.Audit()
}
