package csl

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

func TestClustersOfEachSizeAreFoundedAndSurviveAPowerCut(t *testing.T) {
	for _, size := range []int{1, 2, 3, 5, 7} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			simulate(t, size, func(t *testing.T, r *rig) {
				r.found()
				r.create(r.names()[size-1], "orders")
				before, voters := r.any().view(), 0
				for _, m := range r.any().Status().Members {
					require.Equal(t, "address of "+string(m.Node), m.Address)
					if m.Voter {
						voters++
					}
				}
				require.Equal(t, min(size, 5), voters)
				require.Len(t, before.Partitions, 4)
				require.Len(t, before.Partitions[0].Replicas, min(size, 3))
				require.Len(t, primaries(before), min(size, 4))

				r.powerCut(r.names()...)
				r.found()
				r.requireQueues("orders")
				after := r.any().view()
				require.Equal(t, before.Cluster, after.Cluster)
				for i, p := range after.Partitions {
					require.Greater(t, p.Lease, before.Partitions[i].Lease, "no run resumes another's lease")
					require.Equal(t, before.Partitions[i].Replicas, p.Replicas)
				}
			})
		})
	}
}

func TestFoundingWaitsForEveryMember(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.start("n1", "n2")
		r.awaitWaiting("n1", "waiting for n3: founding")
		r.holds("nobody starts", 5*time.Second, func() bool { return r.nodes["n1"].view().Cluster == 0 })
		catalog, _ := r.nodes["n1"].Catalog()
		require.Zero(t, catalog.Revision())
		_, err := r.nodes["n2"].CreateQueue(r.within(time.Second), "early", nil, 0)
		require.ErrorIs(t, err, ErrUnavailable)
		require.ErrorContains(t, err, "waiting for n3")

		r.start("n3")
		r.settle()
		r.requireQueues()
	})
}

func TestFoundingNeedsOneMemberList(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.start("n1", "n3")
		r.configure = func(c *Config) { c.Members = []Member{c.Members[1], c.Members[0], c.Members[2]} }
		r.start("n2")
		r.awaitWaiting("n1", "n2 lists the members as n2, n1, n3")
		r.awaitWaiting("n2", "n1 lists the members as n1, n2, n3")
		require.Zero(t, r.nodes["n1"].view().Cluster)
		require.Zero(t, r.nodes["n2"].view().Cluster)
	})
}

func TestNodesWithStoresNeverFoundANewCluster(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.kill(r.names()...)
		r.wipe("n1")
		r.wipe("n2")
		require.NoError(t, r.nodes["n3"].disk.RemoveAll(nodeDir+"/ledger"))
		r.start(r.names()...)
		r.awaitWaiting("n1", "n3 has been in one, and has lost its ledger")
		r.awaitWaiting("n3", "holdfast recover")
		r.holds("no new cluster", 5*time.Second, func() bool { return r.any().view().Cluster == 0 })
	})
}

func TestStoresInTheFolderAreFoundWithoutBeingDeclared(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r *rig) {
		n := r.nodes["n1"]
		require.NoError(t, vfs.MkdirAll(n.disk, nodeDir+"/partitions/3"))
		require.False(t, n.mimic.hasStores())
		require.ErrorIs(t, r.open(n), ErrDamaged, "it must not found a new cluster over them")

		require.NoError(t, n.disk.Rename(nodeDir+"/partitions/3", nodeDir+"/partitions/3.unknown-1"))
		require.NoError(t, n.disk.SyncDir(nodeDir+"/partitions"))
		r.found()
	})
}

func TestFounderIsWipedWhenOnlyOneOtherHasHeard(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.start("n2", "n3")
		r.nodes["n3"].filter.Incoming(dropTopic(cluster.TopicLedgerBulk))
		r.start("n1")
		r.await("n2 to join", func() bool { return r.nodes["n2"].view().Cluster != 0 })
		id := r.nodes["n2"].view().Cluster
		r.kill("n1")
		r.wipe("n1")
		r.start("n1")
		r.nodes["n3"].filter.Incoming(nil)
		r.settle()
		require.Equal(t, id, r.nodes["n1"].view().Cluster)
	})
}

func dropTopic(topics ...cluster.Topic) memnet.Rule {
	return func(p memnet.Packet) memnet.Verdict {
		if slices.Contains(topics, p.Topic) {
			return memnet.Drop
		}
		return memnet.Pass
	}
}

func TestAnotherNodesFolderIsRefused(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		r.kill("n2", "n3")
		r.nodes["n2"].disk = r.nodes["n3"].disk
		files := r.nodes["n2"].disk.Files()
		err := r.open(r.nodes["n2"])
		require.ErrorIs(t, err, ErrForeign)
		require.ErrorContains(t, err, "belongs to node n3, and this node is n2")
		require.Equal(t, files, r.nodes["n2"].disk.Files())
	})
}

func TestAnotherClustersFolderIsRefused(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("from a cluster of ", size), func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r *rig) {
				other := newRig(t, size)
				other.found()
				foreign := other.any().view().Cluster
				other.kill(other.names()...)
				r.found()
				r.kill("n1")
				r.nodes["n1"].disk = other.nodes["n1"].disk
				r.start("n1")
				r.await("n1 to stop", func() bool { return r.nodes["n1"].Err() != nil })
				require.ErrorIs(t, r.nodes["n1"].Err(), ErrForeign)
				require.ErrorContains(t, r.nodes["n1"].Err(), fmt.Sprintf("belongs to cluster %v, but n2, n3 are in cluster %v", foreign, r.nodes["n2"].view().Cluster))
				r.kill("n1")
				r.create("n2", "orders")
				found, err := Verify(r.nodes["n1"].disk, nodeDir)
				require.NoError(t, err)
				require.Equal(t, foreign, found.Cluster)
			})
		})
	}
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"holds ' '":             func(c *Config) { c.Node = "n 1" },
		"needs a folder":        func(c *Config) { c.Dir = "" },
		"transport of node n1":  func(c *Config) { c.Transport = nil },
		"not among the members": func(c *Config) { c.Members = c.Members[1:] },
		"already a member":      func(c *Config) { c.Members = append(c.Members[:2:2], c.Members[1]) },
		"not UTF-8":             func(c *Config) { c.Members = []Member{{Node: "n1", Address: "\xff"}} },
		"1 to 1024 partitions":  func(c *Config) { c.Partitions = -1 },
		"1 to 3 replicas":       func(c *Config) { c.Replicas = 4 },
		"at least twice":        func(c *Config) { c.Tuning.Silence = time.Millisecond },
		"must not be negative":  func(c *Config) { c.Tuning.CompactAfter = -1 },
	} {
		r := newRig(t, 3)
		r.configure = change
		require.ErrorContains(t, r.open(r.nodes["n1"]), want)
		require.Empty(t, r.nodes["n1"].disk.Files())
	}
}

func TestRealDiskAndRealTime(t *testing.T) {
	r := newRig(t, 3)
	dirs := map[cluster.NodeID]string{"n1": t.TempDir(), "n2": t.TempDir(), "n3": t.TempDir()}
	t.Cleanup(func() { r.kill(r.running()...) })
	r.configure = func(c *Config) {
		c.FS, c.Dir, c.Tuning.CompactAfter = nil, dirs[c.Node], 8
	}
	r.found()
	queues := numbered("q", 20)
	r.create("n2", queues...)
	r.kill(r.names()...)
	require.NoError(t, vfs.OS().RemoveAll(dirs["n1"]))
	r.wipe("n1")
	r.found()
	r.requireQueues(queues...)
}
