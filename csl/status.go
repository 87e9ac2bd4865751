package csl

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Status is one node's knowledge of the cluster, for operators. Until the node has
// started it lists no members and no partitions.
type Status struct {
	Cluster cluster.ID
	// Leader is the ledger's, or empty while there is none.
	Leader cluster.NodeID
	// Term counts the ledger's elections, and Applied its entries.
	Term, Applied uint64
	Queues        int
	// Rebalancing is set from a call of Rebalance until the cluster is balanced.
	Rebalancing bool
	// Members is sorted by name.
	Members []MemberStatus
	// Partitions is indexed by PartitionID.
	Partitions []PartitionStatus
}

// MemberStatus is the ledger's record of a member, and the latest word from it.
type MemberStatus struct {
	Member
	// Joined is set once the node has been given its copy of the ledger.
	Joined bool
	Voter  bool
	// Draining is set for a member that is being drained or removed, or has been drained.
	Draining bool
	Removing bool
	Alive    bool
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
	n := l.board.read()
	status := Status{
		Cluster: n.view.Cluster, Leader: n.leader, Term: n.term, Applied: n.applied,
		Queues: n.state.Catalog.Len(), Rebalancing: n.state.Rebalancing,
	}
	peers := map[cluster.NodeID]cluster.Peer{}
	for _, p := range l.monitor.Peers() {
		peers[p.Node] = p.Peer
	}
	for _, m := range n.state.Members {
		status.Members = append(status.Members, MemberStatus{
			Member: Member{Node: m.Node, Address: m.Address}, Joined: m.RaftID != 0, Voter: m.Voter,
			Draining: m.Standing != ledgerstate.Serving, Removing: m.Standing == ledgerstate.Removing,
			Alive: peers[m.Node].Alive, Report: peers[m.Node].Report,
		})
	}
	for _, p := range n.state.Partitions {
		status.Partitions = append(status.Partitions, PartitionStatus{Assignment: p.Assignment, MoveFrom: p.Move.From, MoveTo: p.Move.To})
	}
	return status
}
