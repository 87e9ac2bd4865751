package storagemgr

import (
	"fmt"
	"math"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// Grants need only a majority's room, so that one small or filled disk stops nothing. By them
// alone, a node that was given more partitions than its peers would be outgrown on a disk as large
// as theirs. It could never catch up, and the next failure would stop a partition for good. So the
// partitions of such a node, whether it is up or not, do not together grow past the size of a disk.

// capacity is how much each node has to hold. The manager's lock guards it.
type capacity struct {
	// margin is kept free on each disk.
	margin int64
	// sizes has, by partition, the latest that a primary has reported.
	sizes []int64
	nodes map[cluster.NodeID]nodeLoad
}

type nodeLoad struct {
	// disk is the largest size that the node has reported. On a file system that shares its
	// space, other data makes it seem to shrink.
	disk int64
	// bytes is the sum of the sizes of its partitions.
	bytes, partitions int64
}

const (
	unbounded = math.MaxInt64
	// turnsUnseen is how many measurements may pass before other primaries hear of an append.
	turnsUnseen = 4
)

// update takes the sizes from the members' latest reports.
func (c *capacity) update(partitions []cluster.Assignment, peers []cluster.Peer) {
	nodes, latest := map[cluster.NodeID]nodeLoad{}, make([]cluster.ReplicaReport, len(partitions))
	for _, peer := range peers {
		nodes[peer.Node] = nodeLoad{disk: max(c.nodes[peer.Node].disk, peer.Report.DiskSize)}
		for _, r := range peer.Report.Replicas {
			if int(r.Partition) < len(latest) && r.State.Primary() && r.Size > 0 && r.Lease > latest[r.Partition].Lease {
				latest[r.Partition] = r
			}
		}
	}
	for i, a := range partitions {
		if i == len(c.sizes) {
			c.sizes = append(c.sizes, 0)
		}
		if latest[i].Size > 0 {
			c.sizes[i] = latest[i].Size
		}
		for _, r := range a.Replicas {
			if load := nodes[r.Node]; stays(r) {
				nodes[r.Node] = nodeLoad{load.disk, load.bytes + c.sizes[i], load.partitions + 1}
			}
		}
	}
	c.nodes = nodes
}

func stays(r cluster.Replica) bool { return r.Seat == cluster.Voter || r.Seat == cluster.Joining }

// growth returns how many bytes a partition may grow by until the next measurement, and the node
// that limits it. A node whose disk is known counts as having the largest among the partition's.
// If they all hold the same, their grants are bound enough.
func (c *capacity) growth(a cluster.Assignment) (int64, cluster.NodeID) {
	var (
		fullest cluster.NodeID
		disk    int64
	)
	least := int64(math.MaxInt64)
	for _, r := range a.Replicas {
		if load := c.nodes[r.Node]; stays(r) {
			disk, least = max(disk, load.disk), min(least, load.bytes)
			if load.disk > 0 && load.bytes > c.nodes[fullest].bytes {
				fullest = r.Node
			}
		}
	}
	load := c.nodes[fullest]
	if load.bytes <= least {
		return unbounded, ""
	}
	return (disk - c.margin - load.bytes) / (turnsUnseen * load.partitions), fullest
}

// problem says why a partition takes no Growing appends, or is empty.
func (c *capacity) problem(a cluster.Assignment) string {
	if bound, node := c.growth(a); bound <= 0 {
		return fmt.Sprintf("it cannot grow, because the partitions of %s would not fit on its disk", node)
	}
	return ""
}

// measure notes the sizes of this node's disk and replicas, and gives its primaries their turns.
func (m *Manager) measure() {
	size, err := vfs.Size(m.config.FS, m.config.Dir)
	if err != nil {
		m.logError("cannot measure the disk", err)
	}
	for _, r := range m.runners() {
		if current := r.current.Load(); current != nil {
			r.size.Store(current.size() + r.appends.inFlight())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.diskSize = size
	for _, p := range m.partitions {
		if p.runner != nil {
			bound, _ := m.capacity.growth(p.assigned.Assignment)
			p.runner.appends.bound(bound)
		}
	}
}
