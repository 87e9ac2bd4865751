package cluster

// Seat says which of a partition's replica sets a replica counts in. During a
// move there are two sets, and every decision needs both.
type Seat uint8

// The seats.
const (
	// Voter counts in the old set and in the new.
	Voter Seat = iota
	// Learner receives the log and counts toward nothing.
	Learner
	// Joining counts only in the new set.
	Joining
	// Leaving counts only in the old set.
	Leaving
)

// Replica is the ledger's record of one copy of a partition.
type Replica struct {
	Node NodeID
	Seat Seat
	// Store is zero until the node has registered one.
	Store StoreID
	// Replaced is the lease that began when Store replaced an earlier store, or
	// zero. The replica is lost until it has healed in that lease or a later one.
	Replaced LeaseID
}

// Retired names a copy that has left its partition and is yet to be deleted.
type Retired struct {
	Node  NodeID
	Store StoreID
}

// Assignment is what the ledger says about one partition. Its slices are shared
// and must not be changed.
type Assignment struct {
	Partition PartitionID
	Lease     LeaseID
	Primary   NodeID
	// Successor, when set, asks the primary to finish what is in flight and go
	// passive, so that the ledger can name this node in its place.
	Successor NodeID
	Replicas  []Replica
	Retired   []Retired
}

// Replica returns the record of node's copy, if it has one.
func (a Assignment) Replica(node NodeID) (Replica, bool) {
	for _, r := range a.Replicas {
		if r.Node == node {
			return r, true
		}
	}
	return Replica{}, false
}

// Majority reports whether the chosen nodes are a majority of each replica set.
func (a Assignment) Majority(chosen func(NodeID) bool) bool {
	return a.inEachSet(chosen, func(count, size int) bool { return 2*count > size })
}

// MeetsEveryMajority reports whether the chosen nodes share a member with every
// majority of each replica set: 1 of 1 or 2, 2 of 3 or 4, 3 of 5.
func (a Assignment) MeetsEveryMajority(chosen func(NodeID) bool) bool {
	return a.inEachSet(chosen, func(count, size int) bool { return size > 0 && 2*count >= size })
}

func (a Assignment) inEachSet(chosen func(NodeID) bool, enough func(count, size int) bool) bool {
	for _, only := range [...]Seat{Leaving, Joining} {
		count, size := 0, 0
		for _, r := range a.Replicas {
			if r.Seat != Voter && r.Seat != only {
				continue
			}
			size++
			if chosen(r.Node) {
				count++
			}
		}
		if !enough(count, size) {
			return false
		}
	}
	return true
}

// View is one node's knowledge of the ledger. Its slices are shared and must
// not be changed.
type View struct {
	// Started is set once this run's own "started" entry has been applied. Until
	// then the ledger may be replaying the past, and Members and Partitions are empty.
	Started bool
	// Connected is set while the node hears from a ledger leader. It rides out an
	// ordinary election.
	Connected bool
	// Seated is set when the node has its ledger vote, or is not meant to have one.
	Seated bool
	// Waiting says, for an operator, why one of the above is not set.
	Waiting string

	Cluster ID
	// Level is the feature level. Nothing of a higher one may be stored or sent. It is
	// zero until Started.
	Level   Level
	Members []NodeID
	// Partitions is indexed by PartitionID.
	Partitions []Assignment
}
