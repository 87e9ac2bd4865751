package csl

import (
	"cmp"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Status is one node's knowledge of the cluster, for operators. Until the node has
// started it lists no members and no partitions.
type Status struct {
	Cluster cluster.ID
	// Level is the feature level, as in cluster.View.
	Level cluster.Level
	// Leader is the ledger's, or empty while there is none.
	Leader cluster.NodeID
	// Term counts the ledger's elections, and Applied its entries.
	Term, Applied uint64
	Queues        int
	// Replicas is how many each partition should have.
	Replicas int
	// Rebalancing is set from a call of Rebalance until the cluster is balanced.
	Rebalancing bool
	// Members is sorted by name.
	Members []MemberStatus
	// Partitions is indexed by PartitionID.
	Partitions []PartitionStatus
}

// MemberStatus is the ledger's record of a member, and the latest that was heard from
// it.
type MemberStatus struct {
	Member
	// Zone is the one that the node was last started with. At feature level 1 it has no
	// effect, and is known only of a node that has been heard.
	Zone cluster.Zone
	// Joined is set once the node has been given its copy of the ledger.
	Joined bool
	Voter  bool
	// Draining is set for a member that is being drained or removed, or has been drained.
	Draining bool
	Removing bool
	Alive    bool
	// NewestLevel is the highest feature level that the node's build understands, or zero
	// if it has not been heard. HoldsLevel is set if it was started with Config.HoldLevel.
	NewestLevel cluster.Level
	HoldsLevel  bool
	// Report is the last that was heard. Its slices must not be changed.
	Report cluster.NodeReport
}

// PartitionStatus is the ledger's record of a partition.
type PartitionStatus struct {
	cluster.Assignment
	// MoveFrom is the node that a replica is leaving, and MoveTo the one that is
	// getting one. Either is empty if there is none.
	MoveFrom, MoveTo cluster.NodeID
}

// Status returns what this node knows now.
func (l *Ledger) Status() Status {
	n := l.summary.load()
	status := Status{
		Cluster: n.view.Cluster, Level: n.view.Level, Leader: n.leader, Term: n.term, Applied: n.applied,
		Queues: n.state.Catalog.Len(), Replicas: n.state.Replicas, Rebalancing: n.state.Rebalancing,
	}
	peers := map[cluster.NodeID]liveness.Peer{}
	for _, p := range l.monitor.Peers() {
		peers[p.Node] = p
	}
	for _, m := range n.state.Members {
		levels := cmp.Or(n.greeted[m.Node], peers[m.Node].Levels)
		zone := m.Zone
		if n.state.Level < cluster.Level2 {
			zone = peers[m.Node].Zone
		}
		status.Members = append(status.Members, MemberStatus{
			Member: Member{Node: m.Node, Address: m.Address}, Zone: zone, Joined: m.RaftID != 0, Voter: m.Voter,
			Draining: m.Membership != ledgerstate.Serving, Removing: m.Membership == ledgerstate.Removing,
			Alive: peers[m.Node].Alive, Report: peers[m.Node].Report, NewestLevel: levels.Newest, HoldsLevel: levels.Hold,
		})
	}
	for _, p := range n.state.Partitions {
		status.Partitions = append(status.Partitions, PartitionStatus{Assignment: p.Assignment, MoveFrom: p.Move.From, MoveTo: p.Move.To})
	}
	return status
}
