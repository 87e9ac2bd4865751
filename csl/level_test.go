package csl

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

// build is what a node is started as.
type build struct {
	newest cluster.Level
	hold   bool
}

var (
	oldBuild     = build{newest: cluster.Level1}
	newBuild     = build{newest: cluster.NewestLevel}
	holdingBuild = build{newest: cluster.NewestLevel, hold: true}
)

// bearCutLinks keeps a leader that does not hear a member from handing over to one that does.
func bearCutLinks(c *Config) { c.Tuning.Patience = time.Hour }

// startAs starts nodes as a build, killing those that run.
func (r *rig) startAs(b build, names ...cluster.NodeID) {
	r.t.Helper()
	for _, name := range names {
		n := r.node(name)
		if n.Ledger != nil {
			r.kill(name)
		}
		n.build = b
		r.start(name)
	}
}

func (r *rig) foundAs(b build) {
	r.t.Helper()
	r.startAs(b, r.names()...)
	r.settle()
}

// awaitLevel waits until every running node shows the level.
func (r *rig) awaitLevel(level cluster.Level) {
	r.t.Helper()
	r.await(fmt.Sprint("level ", level), func() bool { return r.allAt(level) })
}

func (r *rig) staysAtLevel1(why string) {
	r.t.Helper()
	r.awaitLevel(cluster.Level1)
	r.holds(why, 5*time.Second, func() bool { return r.allAt(cluster.Level1) })
}

func (r *rig) allAt(level cluster.Level) bool {
	return !slices.ContainsFunc(r.running(), func(name cluster.NodeID) bool { return r.nodes[name].view().Level != level })
}

// awaitTooOld waits for a node to stop because of the level, and requires that it never started.
func (r *rig) awaitTooOld(name cluster.NodeID) {
	r.t.Helper()
	n := r.nodes[name]
	r.await(string(name)+" to stop", func() bool { return n.Err() != nil })
	require.ErrorIs(r.t, n.Err(), ErrFormat)
	require.ErrorContains(r.t, n.Err(), "understands only level 1; run a newer Holdfast")
	require.False(r.t, n.view().Started)
	r.kill(name)
}

// requireRefusedByOldBuild requires that a stopped node's folder is refused, and left as it is.
func (r *rig) requireRefusedByOldBuild(name cluster.NodeID) {
	r.t.Helper()
	n := r.nodes[name]
	before := fileBytes(r.t, n.disk)
	n.build = oldBuild
	require.ErrorIs(r.t, r.open(n), ErrFormat)
	require.Equal(r.t, before, fileBytes(r.t, n.disk))
	n.build = newBuild
}

func fileBytes(t *testing.T, disk *vfs.Mem) map[string][]byte {
	files := map[string][]byte{}
	for _, file := range disk.Files() {
		data, err := vfs.ReadFile(disk, file.Path, file.Size)
		require.NoError(t, err)
		files[file.Path] = data
	}
	return files
}

// countLogged counts the entries in a node's log that begin with text.
func countLogged(t *testing.T, disk *vfs.Mem, text string) (count int) {
	entries, err := Dump(disk.Clone(1), nodeDir)
	require.NoError(t, err)
	for _, e := range entries {
		if strings.HasPrefix(e.Text, text) {
			count++
		}
	}
	return count
}

func raftType(p memnet.Packet) raftpb.MessageType {
	if p.Topic != cluster.TopicLedger {
		return raftpb.MsgHup
	}
	_, m, _ := decodeEnvelope(p.Payload)
	return m.GetType()
}

func TestANewClusterStartsAtTheNewestLevelThatAllItsFoundersUnderstand(t *testing.T) {
	for name, story := range map[string]struct {
		builds [3]build
		want   cluster.Level
	}{
		"all new":        {[3]build{newBuild, newBuild, newBuild}, cluster.NewestLevel},
		"all holding":    {[3]build{holdingBuild, holdingBuild, holdingBuild}, cluster.NewestLevel},
		"an old founder": {[3]build{oldBuild, newBuild, newBuild}, cluster.Level1},
		"an old member":  {[3]build{newBuild, newBuild, oldBuild}, cluster.Level1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				for i, name := range r.names() {
					r.startAs(story.builds[i], name)
				}
				r.settle()
				for i, name := range r.names() {
					require.Equal(t, story.want, r.nodes[name].view().Level)
					found, err := Verify(r.nodes[name].disk, nodeDir)
					require.NoError(t, err)
					require.Equal(t, story.want, found.Level)
					m := r.any().member(name)
					require.Equal(t, story.builds[i], build{m.NewestLevel, m.HoldsLevel})
				}
			})
		})
	}
}

func TestTheLevelRisesOnlyWhenNoMemberHoldsItBack(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.foundAs(oldBuild)
		r.create("n1", "orders")
		r.startAs(newBuild, "n1", "n2")
		r.staysAtLevel1("n3 is old")
		r.startAs(holdingBuild, "n3")
		r.staysAtLevel1("n3 holds")
		// A member holds the level back only once the leader can know of the change in it.
		r.startAs(oldBuild, "n1")
		r.settle()
		r.startAs(newBuild, "n3")
		r.staysAtLevel1("n1 has gone back")

		r.kill("n2")
		r.settle()
		r.startAs(newBuild, "n1")
		r.staysAtLevel1("n2 is down, though it was new when last heard")
		require.NoError(t, r.any().AddMember(r.ctx(), Member{Node: "n4"}))
		r.start("n2")
		r.staysAtLevel1("n4 has not joined")
		r.startAs(oldBuild, "n4")
		r.staysAtLevel1("n4 is old")

		r.startAs(newBuild, "n4")
		r.awaitLevel(cluster.NewestLevel)
		r.powerCut(r.names()...)
		for _, name := range r.names() {
			r.requireRefusedByOldBuild(name)
		}
		r.foundAs(holdingBuild)
		require.True(t, r.allAt(cluster.NewestLevel), "holding does not lower the level")
		r.requireQueues("orders")
	})
}

func TestRemovingADeadMemberLetsTheLevelRise(t *testing.T) {
	simulate(t, 4, func(t *testing.T, r *rig) {
		r.foundAs(oldBuild)
		r.kill("n4")
		r.startAs(newBuild, r.running()...)
		r.settle()
		r.staysAtLevel1("n4 is down")
		require.NoError(t, r.any().RemoveMember(r.ctx(), "n4"))
		r.awaitLevel(cluster.NewestLevel)
	})
}

// stepBackUnnoticed brings about the moment at which the leader hears, from every
// member's started run, that it understands the newest level, while a follower has in
// fact gone back to the old build. Until the returned function is called, the leader
// holds all Raft messages of the given type.
func stepBackUnnoticed(r *rig, held raftpb.MessageType) (follower cluster.NodeID, release func()) {
	r.configure = bearCutLinks
	r.foundAs(oldBuild)
	r.kill("n3")
	r.startAs(newBuild, "n1", "n2")
	r.settle()
	leader, follower := r.nodes[r.leader()], r.follower()
	admit := func(holding bool, unheard ...cluster.NodeID) {
		leader.filter.Incoming(func(p memnet.Packet) memnet.Verdict {
			switch {
			case p.Topic == cluster.TopicHeartbeat && slices.Contains(unheard, p.From):
				return memnet.Drop
			case holding && raftType(p) == held:
				return memnet.Hold
			}
			return memnet.Pass
		})
	}
	admit(false, "n3")
	r.startAs(newBuild, "n3")
	r.staysAtLevel1("the leader does not hear n3")

	leader.filter.MuteHints(true)
	admit(true, "n3", follower)
	starts := countLogged(r.t, leader.disk, "start")
	r.startAs(oldBuild, follower)
	r.await("the old build to propose its start", func() bool {
		proposed := func(p memnet.Packet) bool { return raftType(p) == raftpb.MsgProp }
		return countLogged(r.t, leader.disk, "start") > starts || len(leader.filter.Held(proposed)) > 0
	})
	admit(true, follower)
	r.await("the leader to hear n3", func() bool { return leader.member("n3").Alive })
	<-time.After(100 * time.Millisecond) // one tick of the leader's, in which it plans
	require.Equal(r.t, cluster.NewestLevel, leader.member(follower).NewestLevel)
	require.True(r.t, leader.member(follower).Alive)
	return follower, func() {
		leader.filter.Incoming(nil)
		leader.filter.Inject(leader.filter.Take(nil)...)
	}
}

func TestTheLevelDoesNotRiseBehindAnOldBuildsStartThatIsNotYetCommitted(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		follower, release := stepBackUnnoticed(r, raftpb.MsgAppResp)
		release()
		r.settle()
		r.staysAtLevel1("the follower is old")
		require.NoError(t, r.nodes[follower].Err())
	})
}

func TestAnOldBuildWhoseStartComesAfterTheRiseStopsWithoutStarting(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, r *rig) {
		follower, release := stepBackUnnoticed(r, raftpb.MsgProp)
		release()
		r.awaitTooOld(follower)
		r.startAs(newBuild, follower)
		r.awaitLevel(cluster.NewestLevel)
	})
}

func TestARiseThatWasNeverCommittedDiesWithItsLeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = bearCutLinks
		r.foundAs(oldBuild)
		r.kill("n3")
		r.startAs(newBuild, "n1", "n2")
		r.settle()
		leader := r.nodes[r.leader()]
		leader.filter.Incoming(func(p memnet.Packet) memnet.Verdict {
			if p.Topic == cluster.TopicHeartbeat && p.From == "n3" {
				return memnet.Drop
			}
			return memnet.Pass
		})
		r.startAs(newBuild, "n3")
		r.staysAtLevel1("the leader does not hear n3")
		leader.filter.Outgoing(dropTopic(cluster.TopicLedger))
		leader.filter.Incoming(nil)
		r.await("the leader to append the rise", func() bool { return countLogged(t, leader.disk, "raise-level") == 1 })
		r.kill(leader.name)

		r.startAs(oldBuild, r.running()...)
		r.settle()
		r.startAs(oldBuild, leader.name)
		r.settle()
		r.staysAtLevel1("all are old")
		require.Zero(t, countLogged(t, leader.disk, "raise-level"))
	})
}

func TestAnOldBuildNeverStartsInARaisedCluster(t *testing.T) {
	for name, arrive := range map[string]func(r *rig, before *node) cluster.NodeID{
		"with an old copy of its folder": func(r *rig, before *node) cluster.NodeID { r.nodes["n3"] = before; return "n3" },
		"with an empty folder":           func(r *rig, _ *node) cluster.NodeID { r.wipe("n3"); return "n3" },
		"as a new member": func(r *rig, _ *node) cluster.NodeID {
			r.start("n3")
			require.NoError(r.t, r.any().AddMember(r.ctx(), Member{Node: "n4"}))
			return "n4"
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				r.foundAs(oldBuild)
				before := copyOf(r.nodes["n3"])
				r.startAs(newBuild, r.names()...)
				r.awaitLevel(cluster.NewestLevel)
				r.kill("n3")
				old := arrive(r, before)
				r.startAs(oldBuild, old)
				r.awaitTooOld(old)
				r.startAs(newBuild, old)
				r.settle()
				require.True(t, r.allAt(cluster.NewestLevel))
			})
		})
	}
}

func TestANodeThatMissedTheRiseTakesItFromASnapshot(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Tuning.CompactAfter = 4 }
		r.foundAs(oldBuild)
		r.startAs(newBuild, "n3")
		r.startAs(holdingBuild, "n1", "n2")
		r.settle()
		behind := r.nodes["n3"]
		behind.filter.Incoming(dropTopic(cluster.TopicLedger, cluster.TopicLedgerBulk))
		r.startAs(newBuild, "n1", "n2")
		r.await("the others to rise", func() bool { return r.nodes["n1"].view().Level == cluster.NewestLevel })
		r.create("n1", numbered("q", 20)...)
		require.Equal(t, cluster.Level1, behind.view().Level)

		behind.filter.Incoming(nil)
		r.awaitLevel(cluster.NewestLevel)
		r.powerCut("n3")
		r.requireRefusedByOldBuild("n3")
	})
}

func TestAPowerCutAtEveryDiskOperationOfARiseLeavesASoundFolder(t *testing.T) {
	type image struct {
		disk *vfs.Mem
		// shown is the level that the node had shown when the power went.
		shown cluster.Level
	}
	var images []image
	simulate(t, 1, func(_ *testing.T, r *rig) {
		r.foundAs(oldBuild)
		r.create("n1", "orders")
		r.kill("n1")
		n := r.nodes["n1"]
		var ledger atomic.Pointer[Ledger]
		cut := func(vfs.Op) error {
			var view cluster.View
			if l := ledger.Load(); l != nil {
				view, _ = l.Watch()
			}
			for _, powerCut := range []func(*vfs.Mem){(*vfs.Mem).PowerCutKeepingAll, (*vfs.Mem).PowerCutLosingAll, (*vfs.Mem).PowerCut} {
				disk := n.disk.Clone(uint64(len(images)))
				powerCut(disk)
				images = append(images, image{disk, view.Level})
			}
			return nil
		}
		n.intercept(cut)
		r.startAs(newBuild, "n1")
		ledger.Store(n.Ledger)
		r.awaitLevel(cluster.NewestLevel)
		r.create("n1", "invoices")
	})

	outcomes := map[string]int{}
	for _, at := range images {
		simulate(t, 1, func(t *testing.T, r *rig) {
			r.quiet = true
			n := r.nodes["n1"]
			n.disk, n.build = at.disk, oldBuild
			before := fileBytes(t, n.disk)
			if err := r.open(n); err != nil {
				require.ErrorIs(t, err, ErrFormat)
				require.Equal(t, before, fileBytes(t, n.disk))
				outcomes["refused"]++
			} else {
				require.Less(t, at.shown, cluster.NewestLevel)
				r.await("the old build to start or stop", func() bool { return n.view().Started || n.Err() != nil })
				if n.view().Started {
					r.staysAtLevel1("the rise was never stored")
					outcomes["served"]++
				} else {
					r.awaitTooOld("n1")
					outcomes["stopped"]++
				}
			}
			r.startAs(newBuild, "n1")
			r.awaitLevel(cluster.NewestLevel)
			require.Contains(t, n.queues(), "orders")
		})
	}
	require.Len(t, outcomes, 3, "%v", outcomes)
}

func TestAFolderStaysRaisedWhenItsLedgerIsSetAside(t *testing.T) {
	for name, damage := range map[string]func(*vfs.Mem) error{
		"last bit flipped": flipLastBit,
		"log missing":      func(d *vfs.Mem) error { return d.RemoveAll(logFile(d).Path) },
		"mark missing":     func(d *vfs.Mem) error { return d.RemoveAll(markPath) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				r.found()
				r.kill(r.names()...)
				disk := r.nodes["n1"].disk
				require.NoError(t, damage(disk))
				r.requireRefusedByOldBuild("n1")
				for range 2 {
					r.start("n1")
					r.awaitWaiting("n1", "has lost its ledger")
					r.powerCut("n1")
					r.requireRefusedByOldBuild("n1")
					require.NoError(t, disk.RemoveAll(nodeDir+"/ledger"))
				}
				r.found()
			})
		})
	}
}

func TestRecoveryKeepsTheFoldersLevel(t *testing.T) {
	t.Run("at level 1", func(t *testing.T) {
		simulate(t, 3, func(_ *testing.T, r *rig) {
			r.foundAs(oldBuild)
			r.kill(r.names()...)
			r.recoverOn("n1")
			r.start("n1")
			r.staysAtLevel1("the old build goes on")
		})
	})
	t.Run("from a ledger that was set aside before the rise", func(t *testing.T) {
		simulate(t, 3, func(t *testing.T, r *rig) {
			r.foundAs(oldBuild)
			r.kill("n1")
			disk := r.nodes["n1"].disk
			require.NoError(t, flipLastBit(disk))
			r.startAs(newBuild, r.names()...)
			r.awaitLevel(cluster.NewestLevel)
			r.kill(r.names()...)
			require.NoError(t, disk.RemoveAll(logFile(disk).Path))

			r.recoverOn("n1")
			r.requireRefusedByOldBuild("n1")
			r.start("n1")
			r.awaitLevel(cluster.NewestLevel)
		})
	})
}

func TestRecoveryFromANodeThatMissedTheRiseTakesTheLevelOfASurvivor(t *testing.T) {
	simulate(t, 4, func(t *testing.T, r *rig) {
		r.foundAs(oldBuild)
		r.startAs(newBuild, "n3", "n4")
		r.startAs(holdingBuild, "n1", "n2")
		r.settle()
		r.nodes["n3"].filter.Incoming(dropTopic(cluster.TopicLedger, cluster.TopicLedgerBulk))
		r.startAs(newBuild, "n1", "n2")
		r.await("the others to rise", func() bool { return r.nodes["n1"].view().Level == cluster.NewestLevel })
		r.kill(r.names()...)

		// The members that are gone keep the level from rising in the usual way.
		r.recoverOn("n3", "n1")
		r.start("n3")
		r.staysAtLevel1("n3 knows of no rise")
		r.start("n1")
		survivor := r.nodes["n1"]
		r.await("the survivor to start", func() bool { return survivor.view().Started })
		require.Equal(t, cluster.NewestLevel, survivor.view().Level)
		r.awaitLevel(cluster.NewestLevel)
		r.powerCut("n3")
		r.requireRefusedByOldBuild("n3")
	})
}

// Nodes go back and forth between the builds, amid the faults of TestRandomFaults.
func TestRandomUpgradesNeverStopAnOldBuildThatHasStarted(t *testing.T) {
	for seed := range *chaosRuns {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, 3, func(_ *testing.T, r *rig) {
				r.configure = func(c *Config) { c.Tuning.CompactAfter = 24 }
				r.foundAs(oldBuild)
				c := &chaos{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 1)), created: map[string]QueueID{}}
				for step := range 40 {
					for _, name := range r.running() {
						if n := r.nodes[name]; n.Err() != nil {
							r.awaitTooOld(name)
						}
					}
					if n := c.pick(); step%2 == 0 {
						c.swapBuild(n)
					} else {
						c.inflict()
					}
					c.create(fmt.Sprint("q", step))
					<-time.After(time.Millisecond << c.random.IntN(11))
				}
				c.mend()
				for _, name := range r.names() {
					r.nodes[name].hook.Store(nil)
					r.startAs(newBuild, name)
				}
				c.audit()
				r.awaitLevel(cluster.NewestLevel)
			})
		})
	}
}

// swapBuild restarts a node, mostly on the new build. If the old one refuses the folder, the node stays down.
func (c *chaos) swapBuild(n *node) {
	if n.Ledger != nil {
		c.kill(n.name)
	}
	n.hook.Store(nil)
	n.build = [...]build{oldBuild, newBuild, newBuild}[c.random.IntN(3)]
	if err := c.open(n); err != nil {
		require.ErrorIs(c.t, err, ErrFormat)
		require.Equal(c.t, oldBuild, n.build)
	}
}
