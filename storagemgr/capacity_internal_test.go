package storagemgr

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestNodeWhoseDiskIsNotKnownLimitsNothing(t *testing.T) {
	on := func(id cluster.PartitionID, nodes ...cluster.NodeID) cluster.Assignment {
		a := cluster.Assignment{Partition: id}
		for _, node := range nodes {
			a.Replicas = append(a.Replicas, cluster.Replica{Node: node})
		}
		return a
	}
	primary := func(node cluster.NodeID, disk int64, id cluster.PartitionID, size int64) cluster.Peer {
		replica := cluster.ReplicaReport{Partition: id, Lease: 1, State: cluster.PrimaryActive, Size: size}
		return cluster.Peer{Node: node, Report: cluster.NodeReport{DiskSize: disk, Replicas: []cluster.ReplicaReport{replica}}}
	}
	partitions := []cluster.Assignment{on(0, "both", "large"), on(1, "both", "small")}
	peers := []cluster.Peer{primary("large", 9000, 0, 5000), primary("small", 1000, 1, 200), {Node: "both"}}

	var c capacity
	c.update(partitions, peers)
	require.Empty(t, c.problem(partitions[1]))

	peers[2].Report.DiskSize = 1000
	c.update(partitions, peers)
	require.Contains(t, c.problem(partitions[1]), "the partitions of both would not fit")
}
