package csl

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/memnet"
)

const markPath = nodeDir + "/ledger/mark"

// logFile returns the newest log. A power cut may have brought a deleted one back.
func logFile(disk *vfs.Mem) vfs.FileInfo {
	for _, file := range slices.Backward(disk.Files()) {
		if strings.HasPrefix(file.Path, nodeDir+"/ledger/log-") {
			return file
		}
	}
	return vfs.FileInfo{}
}

func flipLastBit(disk *vfs.Mem) error {
	log := logFile(disk)
	return disk.FlipBit(log.Path, log.Size-1, 0)
}

// copyOf is a backup of a node's whole folder.
func copyOf(n *node) *node {
	copied := &node{name: n.name, disk: n.disk.Clone(1), mimic: newMimic(n.name)}
	copied.mimic.stores = n.mimic.copyStores()
	return copied
}

// replaced counts the node's replicas whose stores have been replaced.
func (r *rig) replaced(name cluster.NodeID) (count int) {
	for _, p := range r.any().view().Partitions {
		if record, _ := p.Replica(name); record.Replaced != 0 {
			count++
		}
	}
	return count
}

func TestNodeWithADamagedLedgerRejoinsAndKeepsItsStores(t *testing.T) {
	for name, damage := range map[string]func(*vfs.Mem) error{
		"last bit flipped": flipLastBit,
		"header flipped":   func(d *vfs.Mem) error { return d.FlipBit(logFile(d).Path, 8, 1) },
		"snapshot zeroed":  func(d *vfs.Mem) error { return d.ZeroRange(logFile(d).Path, 100, 50) },
		"log cut short":    func(d *vfs.Mem) error { return d.CutShort(logFile(d).Path, logFile(d).Size-3) },
		"log missing":      func(d *vfs.Mem) error { return d.RemoveAll(logFile(d).Path) },
		"mark missing":     func(d *vfs.Mem) error { return d.RemoveAll(markPath) },
		"mark emptied":     func(d *vfs.Mem) error { return d.CutShort(markPath, 0) },
		"folder missing":   func(d *vfs.Mem) error { return d.RemoveAll(nodeDir + "/ledger") },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				r.found()
				r.create("n2", "orders")
				old := r.any().raftID("n1")
				r.kill("n1")
				require.NoError(t, damage(r.nodes["n1"].disk))
				r.start("n1")
				r.settle()
				r.requireQueues("orders")
				require.Greater(t, r.any().raftID("n1"), old)
				require.True(t, r.any().member("n1").Voter)
				require.Zero(t, r.replaced("n1"))
			})
		})
	}
}

func TestEveryDiskIsReplacedInTurn(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.create("n1", "orders")
		for _, name := range append(r.names(), r.names()...) {
			r.kill(name)
			r.wipe(name)
			r.start(name)
			r.await("its vote", func() bool { return r.nodes[name].view().Seated })
		}
		r.settle()
		r.requireQueues("orders")
		require.Equal(t, 4, r.replaced("n1"))
	})
}

// The damaged node and the one that is behind would make a majority that has never
// heard of the queue.
func TestDamagedLedgerCouldHaveLed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.kill("n3")
		r.create("n2", "orders")
		r.powerCut("n1", "n2")
		require.NoError(t, flipLastBit(r.nodes["n1"].disk))
		for range 3 {
			r.start("n1", "n3")
			r.awaitWaiting("n3", "waiting for 2 of the ledger's 3 voters: n1 has lost its ledger, n2 is not answering")
			r.awaitWaiting("n1", "cannot join yet: n3 is waiting for 2 of")
			r.holds("nobody starts", 10*time.Second, func() bool { return !r.nodes["n1"].view().Started && !r.nodes["n3"].view().Started })
			r.powerCut("n1", "n3")
		}
		r.found()
		r.requireQueues("orders")
		found, err := Verify(r.nodes["n1"].disk, nodeDir)
		require.NoError(t, err)
		require.Equal(t, []string{nodeDir + "/ledger.old-1"}, found.SetAside)
	})
}

func TestFolderThatWentBackInTimeLosesItsVoteAndItsStores(t *testing.T) {
	stories := map[string]func(r *rig) (backup *node){
		"copied while running": func(r *rig) *node {
			r.found()
			return copyOf(r.nodes["n3"])
		},
		"copied while stopped": func(r *rig) *node {
			r.found()
			r.kill("n3")
			backup := copyOf(r.nodes["n3"])
			r.start("n3")
			r.settle()
			return backup
		},
		"copied before it was wiped": func(r *rig) *node {
			r.found()
			backup := copyOf(r.nodes["n3"])
			r.kill("n3")
			r.wipe("n3")
			r.start("n3")
			r.settle()
			return backup
		},
		"copied before founding": func(r *rig) *node {
			r.start("n3")
			backup := copyOf(r.nodes["n3"])
			r.start("n1", "n2")
			r.settle()
			return backup
		},
	}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				backup := story(r)
				r.create("n3", "orders", "invoices", "letters")
				old := r.any().raftID("n3")
				r.kill("n3")
				r.nodes["n3"] = backup
				stores := backup.mimic.copyStores()
				r.start("n3")
				r.settle()
				r.requireQueues("orders", "invoices", "letters")
				require.Greater(t, r.any().raftID("n3"), old)
				require.Equal(t, 4, r.replaced("n3"))
				for partition, store := range backup.mimic.copyStores() {
					require.NotEqual(t, stores[partition], store)
				}
			})
		})
	}
}

// No leader is there to notice, and the old copy would elect a node that is behind.
func TestFolderThatWentBackInTimeElectsNobody(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, r *rig) {
		r.found()
		r.kill("n2")
		backup := copyOf(r.nodes["n2"])
		r.start("n2")
		r.settle()
		r.kill("n3")
		r.create("n2", "orders")
		r.kill("n1", "n2")
		r.nodes["n2"] = backup
		r.start("n2", "n3")
		r.holds("no leader", 10*time.Second, func() bool { return r.leader() == "" })
		r.start("n1")
		r.settle()
		r.requireQueues("orders")
	})
}

func TestSecondProcessWithAMembersNameUnseatsNobody(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		id := r.any().raftID("n3")
		twins := newRig(t, 3)
		twins.start("n3")
		twin := twins.nodes["n3"]
		// On NATS both processes would get what is sent to their name.
		twin.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			r.nodes[p.To].filter.Inject(p)
			return memnet.Drop
		})
		r.nodes["n3"].filter.Incoming(func(p memnet.Packet) memnet.Verdict {
			twin.filter.Inject(p)
			return memnet.Pass
		})
		twins.awaitWaiting("n3", "another process named n3 is running")
		r.holds("n3 keeps its Raft ID", 5*time.Second, func() bool { return r.any().raftID("n3") == id })
	})
}

func TestLoneNodeWithADamagedLedgerRefusesToStart(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r *rig) {
		r.found()
		r.kill("n1")
		n := r.nodes["n1"]
		require.NoError(t, flipLastBit(n.disk))
		files := n.disk.Files()
		err := r.open(n)
		require.ErrorIs(t, err, ErrDamaged)
		require.ErrorContains(t, err, logFile(n.disk).Path)
		require.Equal(t, files, n.disk.Files())
	})
}

func TestFailedSyncCostsNeitherTheSeatNorAChange(t *testing.T) {
	for _, size := range []int{1, 3} {
		for failing := range int32(4) {
			t.Run(fmt.Sprintf("sync %d of %d nodes", failing, size), func(t *testing.T) {
				simulate(t, size, func(t *testing.T, r *rig) {
					r.found()
					var failed atomic.Int32
					for _, n := range r.nodes {
						var syncs atomic.Int32
						n.intercept(func(op vfs.Op) error {
							if op.Kind == vfs.OpSync && syncs.Add(1) == failing+1 {
								failed.Add(1)
								return syscall.EIO
							}
							return nil
						})
					}
					// A majority can make a change without the third node, whose fault would
					// then be left to strike its next start.
					var made []string
					r.await("every node's sync to fail", func() bool {
						made = append(made, fmt.Sprint("q", len(made)))
						r.create("n1", made[len(made)-1])
						return len(made) >= 3 && int(failed.Load()) == size
					})
					r.powerCut(r.names()...)
					r.found()
					r.requireQueues(made...)
					require.EqualValues(t, 1, r.any().raftID("n1"))
				})
			})
		}
	}
}

func TestFullDiskIsReportedAndOutlived(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n := r.nodes[r.leader()]
		n.disk.SetCapacity(n.disk.Used())
		r.create(r.follower(), "orders")
		r.awaitWaiting(n.name, "the ledger has failed: .*no space left")
		require.True(t, n.view().Started)
		n.disk.SetCapacity(1 << 30)
		r.settle()
		r.requireQueues("orders")
	})
}

// The power fails at each disk operation of a node's life in turn: its first start,
// its joining, appends, compaction, and the install of a snapshot.
func TestPowerCutAtEveryDiskOperationOfANode(t *testing.T) {
	for _, victim := range []cluster.NodeID{"n1", "n2"} {
		for at, reached := int32(1), true; reached; at++ {
			simulate(t, 3, func(t *testing.T, r *rig) {
				r.quiet = true
				n := r.nodes[victim]
				var count atomic.Int32
				n.intercept(func(op vfs.Op) error {
					if op.Kind != vfs.OpClose && op.Kind != vfs.OpSize && op.Kind != vfs.OpList && count.Add(1) == at {
						n.disk.PowerCut()
					}
					return nil
				})
				r.configure = func(c *Config) { c.Partitions, c.Tuning.CompactAfter = 1, 6 }
				r.start(without(r.names(), victim)...)
				_ = r.open(n) // the cut may come this early
				revive := func() {
					if count.Load() >= at && n.hook.Swap(nil) != nil {
						if n.Ledger != nil {
							r.kill(victim)
						}
						r.start(victim)
					}
				}
				r.await("a start", func() bool { revive(); return r.nodes["n3"].view().Started && n.view().Started })
				r.network.Isolate(victim)
				queues := numbered("q", 8)
				r.create("n3", queues...)
				r.network.Heal()
				r.await("the queues", func() bool { revive(); return len(n.queues()) == len(queues) })
				reached = n.hook.Swap(nil) == nil || count.Load() >= at
				r.powerCut(r.names()...)
				r.found()
				r.requireQueues(queues...)
				require.LessOrEqual(t, r.any().raftID(victim), uint64(3), "a power cut at operation %d is no damage", at)
			})
		}
	}
}

// No heartbeat tells of the missing entry, because the leader has stepped down.
func TestFolderThatWentBackByOneWriteIsFoundOut(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader, victim := r.nodes[r.leader()], r.follower()
		absent := r.others(leader.name, victim)[0]
		r.kill(absent)
		r.settle()
		old, backup := leader.raftID(victim), copyOf(r.nodes[victim])
		r.create(leader.name, "orders")
		r.kill(victim)
		r.await("the leader to step down", func() bool { return leader.Status().Leader == "" })
		r.nodes[victim] = backup
		// It is heard before it hears anything, and by then its new run is further on.
		r.network.Block(leader.name, victim)
		r.start(victim)
		r.holds("it is cut off", 5*time.Second, func() bool { return leader.Status().Leader == "" })
		r.network.Heal()
		r.holds("its vote elects nobody", 5*time.Second, func() bool { return leader.Status().Leader == "" })
		r.start(absent)
		r.settle()
		require.Greater(t, leader.raftID(victim), old)
		require.Equal(t, 4, r.replaced(victim))
	})
}

// raftIn returns the consensus message in a packet, or nil.
func raftIn(p memnet.Packet) *raftpb.Message {
	if p.Topic != cluster.TopicLedger {
		return nil
	}
	_, m, _ := decodeEnvelope(p.Payload)
	return m
}

// The newcomer knows that it has a vote, but has the shorter log. The other survivor
// has the longer, and does not know that the newcomer's vote counts.
func TestLeaderDiesWhenOnlyTheNewVoterKnowsOfItsVote(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		leader, newcomer := r.nodes[r.leader()], r.follower()
		other := r.others(leader.name, newcomer)[0]
		r.kill(newcomer)
		r.wipe(newcomer)
		r.settle()

		var promotion atomic.Uint64
		var sentMore, deaf atomic.Bool
		leader.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			more := false
			for _, e := range raftIn(p).GetEntries() {
				if batch, _ := decodeEntry(e); len(batch.Commands) == 1 && batch.Commands[0].Kind == ledgerstate.Promote {
					promotion.Store(e.GetIndex())
				}
				more = promotion.Load() != 0 && e.GetIndex() > promotion.Load()
			}
			if p.To == newcomer && more || p.To == other && deaf.Load() {
				return memnet.Drop
			}
			sentMore.CompareAndSwap(false, more)
			return memnet.Pass
		})
		leader.filter.Incoming(func(p memnet.Packet) memnet.Verdict {
			if at := promotion.Load(); at != 0 && p.From == other && raftIn(p).GetIndex() >= at {
				return memnet.Hold
			}
			return memnet.Pass
		})
		r.start(newcomer)
		r.await("the promotion", func() bool { return promotion.Load() != 0 })
		_, err := leader.CreateQueue(r.within(200*time.Millisecond), "orders", nil, 0)
		require.ErrorIs(t, err, ErrUnavailable)
		require.True(t, sentMore.Load())
		deaf.Store(true)
		leader.filter.Release(nil)
		r.await("the newcomer to hear of its vote", func() bool {
			entries, _ := Dump(r.nodes[newcomer].disk, nodeDir)
			return slices.ContainsFunc(entries, func(e Entry) bool { return e.Index == promotion.Load() && e.Committed })
		})
		r.kill(leader.name)
		r.settle()
		r.requireQueues("orders")
	})
}
