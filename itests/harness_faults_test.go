package itests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// when returns the rule that gives matching packets the verdict, and passes the rest.
func when(match memnet.Match, verdict memnet.Verdict) memnet.Rule {
	return func(p memnet.Packet) memnet.Verdict {
		if match(p) {
			return verdict
		}
		return memnet.Pass
	}
}

// awaitReplica waits until a node's replica is as wanted.
func awaitReplica(n *Node, id cluster.PartitionID, wanted func(storagemgr.ReplicaStats) bool) {
	n.cluster.t.Helper()
	Eventually(n.cluster.t, func() error {
		stats := n.Replica(id)
		return Unless(wanted(stats), "the replica on %s is %+v", n.Name, stats)
	})
}

func inState(state cluster.State) func(storagemgr.ReplicaStats) bool {
	return func(stats storagemgr.ReplicaStats) bool { return stats.State == state }
}

// inStore reports whether a path is, or is in, the folder of one of the node's replicas.
func (n *Node) inStore(id cluster.PartitionID, path string) bool {
	return strings.HasPrefix(path+"/", n.StoreDir(id)+"/")
}

// failStore returns a disk hook under which one kind of operation fails in one replica.
func failStore(n *Node, id cluster.PartitionID, kind vfs.OpKind) func(vfs.Op) error {
	return func(op vfs.Op) error {
		if op.Kind == kind && n.inStore(id, op.Path) {
			return syscall.EIO
		}
		return nil
	}
}

// stall makes the matching operations on the node's disk wait until release is called,
// or the test ends.
func (n *Node) stall(match func(vfs.Op) bool) (release func()) {
	ctx, release := context.WithCancel(n.cluster.t.Context())
	n.OnDisk(func(op vfs.Op) error {
		if match(op) {
			<-ctx.Done()
		}
		return nil
	})
	return release
}

// files lists the files on a disk in memory whose paths hold the given text.
func (n *Node) files(holding string) (paths []string) {
	for _, file := range n.Mem.Files() {
		if strings.Contains(file.Path, holding) {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

// find returns where a text lies in a node's segments, on a disk in memory.
func (n *Node) find(text string) (path string, offset int64) {
	t := n.cluster.t
	t.Helper()
	for _, path := range n.files(".segment") {
		content, err := vfs.ReadFile(n.Mem, path, 1<<30)
		require.NoError(t, err)
		if at := bytes.Index(content, []byte(text)); at >= 0 {
			return path, int64(at)
		}
	}
	require.Failf(t, "not found", "%s has no %q in its log", n.Name, text)
	return "", 0
}

// rot flips a bit of a text in a node's log.
func (n *Node) rot(text string) {
	path, offset := n.find(text)
	require.NoError(n.cluster.t, n.Mem.FlipBit(path, offset+2, 3))
}

// storeFolders lists what the node has in its folder of stores.
func (n *Node) storeFolders() []string {
	names, err := n.Disk().List(filepath.Dir(n.StoreDir(0)))
	require.NoError(n.cluster.t, err)
	return names
}

func (c *Cluster) holds(n *Node, id cluster.PartitionID) bool {
	_, held := c.Assignment(id).Replica(n.Name)
	return held
}

// startMove asks for a move until the cluster takes it.
func (c *Cluster) startMove(id cluster.PartitionID, from, to *Node) {
	c.t.Helper()
	c.MustAdmin(wire.OpPartitionMove, fmt.Sprintf(`{"partition":%d,"from":%q,"to":%q}`, id, from.Name, to.Name), nil)
}

// awaitMoved waits until a replica has left one node, whether or not that has heard.
func (c *Cluster) awaitMoved(id cluster.PartitionID, from *Node) {
	c.t.Helper()
	Eventually(c.t, func() error {
		return Unless(!c.holds(from, id), "%s still has its place: %+v", from.Name, c.Assignment(id))
	})
}

// move moves a replica, and waits until the old copy is deleted.
func (c *Cluster) move(id cluster.PartitionID, from, to *Node) {
	c.t.Helper()
	c.startMove(id, from, to)
	c.awaitMoved(id, from)
	c.awaitDropped(id, from)
}

// awaitDropped waits until neither the node nor the ledger has a trace of its replica.
func (c *Cluster) awaitDropped(id cluster.PartitionID, n *Node) {
	c.t.Helper()
	Eventually(c.t, func() error {
		left := slices.DeleteFunc(n.storeFolders(), func(name string) bool { return strings.Split(name, ".")[0] != fmt.Sprint(id) })
		view := n.View()
		forgotten := view.Started && len(view.Partitions[id].Retired) == 0
		return Unless(len(left) == 0 && forgotten, "%s still has %q, and its ledger says %+v", n.Name, left, view)
	})
}

// transfer makes a node a partition's active primary.
func (c *Cluster) transfer(id cluster.PartitionID, to *Node) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if stats := to.Replica(id); stats.State == cluster.PrimaryActive && stats.CaughtUp {
			return nil
		}
		err := c.Admin(wire.OpPartitionTransfer, fmt.Sprintf(`{"partition":%d,"to":%q}`, id, to.Name), nil)
		return errors.Join(err, fmt.Errorf("%s is not the primary yet", to.Name))
	})
}
