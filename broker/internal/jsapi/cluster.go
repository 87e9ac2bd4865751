package jsapi

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/cluster"
)

// clusterInfo describes a partition as JetStream does a stream's replicas, from what this node
// has last heard. The leader is the primary, and lag is counted in frames.
func clusterInfo(ledger Ledger, id cluster.PartitionID) *server.ClusterInfo {
	info := &server.ClusterInfo{Name: "holdfast", RaftGroup: fmt.Sprint("holdfast-partition-", id)}
	view, _ := ledger.Watch()
	if int(id) >= len(view.Partitions) {
		return info
	}
	a, peers := view.Partitions[id], ledger.Peers()
	info.Leader = string(a.Primary)
	_, primary := lastHeard(peers, a.Primary, id)
	for _, replica := range a.Replicas {
		if replica.Node == a.Primary {
			continue
		}
		peer, report := lastHeard(peers, replica.Node, id)
		info.Replicas = append(info.Replicas, &server.PeerInfo{
			Name: string(replica.Node), Peer: string(replica.Node), Offline: !peer.Alive,
			Active:  max(peer.SilentFor, time.Millisecond), // tools take zero for never
			Current: peer.Alive && report.CaughtUp && report.Lease == a.Lease,
			Lag:     uint64(primary.Commit - min(report.Last.Index, primary.Commit)),
		})
	}
	return info
}

// lastHeard returns zero values for what has not been heard.
func lastHeard(peers []cluster.Peer, node cluster.NodeID, id cluster.PartitionID) (cluster.Peer, cluster.ReplicaReport) {
	p := slices.IndexFunc(peers, func(p cluster.Peer) bool { return p.Node == node })
	if p < 0 {
		return cluster.Peer{}, cluster.ReplicaReport{}
	}
	for _, report := range peers[p].Report.Replicas {
		if report.Partition == id {
			return peers[p], report
		}
	}
	return peers[p], cluster.ReplicaReport{}
}
