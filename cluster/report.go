package cluster

import "time"

// State is a replica's state in the partition state machine.
type State uint8

// The states. Their numbers travel between nodes.
const (
	Unknown State = iota
	PrimaryGathering
	PrimaryCatchingUp
	PrimaryReplicating
	PrimaryActive
	PrimaryPassive
	ReplicaHealing
	ReplicaHealed
	Failed
	Offline
	Dropped
)

var stateNames = [...]string{
	"Unknown", "PrimaryGathering", "PrimaryCatchingUp", "PrimaryReplicating", "PrimaryActive",
	"PrimaryPassive", "ReplicaHealing", "ReplicaHealed", "Failed", "Offline", "Dropped",
}

func (s State) String() string {
	if int(s) >= len(stateNames) {
		return stateNames[Unknown]
	}
	return stateNames[s]
}

// Primary reports whether s is one of the primary's states.
func (s State) Primary() bool { return s >= PrimaryGathering && s <= PrimaryPassive }

// ReplicaReport is what a node says about its copy of one partition. Reports are the
// only way in which a replica asks anything of the ledger: they are repeated in every
// heartbeat, so a lost one costs time and nothing else.
type ReplicaReport struct {
	Partition PartitionID
	// Lease is the newest that the replica knows of.
	Lease LeaseID
	State State
	// Store is the copy's identity, or zero while it has none to offer. The
	// ledger registers it when it differs from the one on record for Lease.
	Store StoreID
	// Last is the newest synced frame, and Commit the newest known to be committed.
	Last   Position
	Commit Index
	// Lost is set while the copy may have forgotten something that it acknowledged.
	Lost bool
	// Holes counts the damaged frames that await repair.
	Holes uint64
	// CaughtUp is set once the replica has healed and applied its backlog in Lease.
	CaughtUp bool
	// Resigned is set by a named primary that may not lead in Lease, because it
	// has already led and failed in it. Only a new lease helps.
	Resigned bool
	// Stalled is set by a primary that has for seconds reached no majority or
	// made no progress.
	Stalled bool
	// Failures counts the times that the replica has failed, or been found still
	// failed, since it last ran well, and each earlier series of failures as one more.
	// It is zero while the replica runs well.
	Failures uint32
	// Waiting says, for an operator, what the replica lacks and from whom.
	Waiting string
	// Size is about how many bytes the copy takes, with the appends in flight. The first
	// release reports none.
	Size int64
}

// NodeReport is what a node says of itself in each heartbeat.
type NodeReport struct {
	// Available is set while the node passes the availability gate.
	Available bool
	// Stopping asks the ledger to hand the node's primaries over and name it no more.
	Stopping bool
	// Full is set while the node's disk is down to its reserve.
	Full bool
	// DiskSize is that of the whole disk in bytes, or zero if it is not known.
	DiskSize int64
	// NotServing says why the node cannot serve its own clients, or is empty. It asks the
	// ledger to give the node's primaries to nodes that can.
	NotServing string
	// Silent lists, in order, the members whose heartbeats the node does not hear. The ledger
	// fills it in, and sets ListsSilent. The first release does neither.
	Silent      []NodeID
	ListsSilent bool

	Replicas []ReplicaReport
	// Gone lists the partitions in which the ledger has retired a copy of this
	// node's, with the store that the node no longer holds.
	Gone []GoneStore
}

// GoneStore confirms that a retired copy has been deleted.
type GoneStore struct {
	Partition PartitionID
	Store     StoreID
}

// Peer is the latest that was heard from one member.
type Peer struct {
	Node NodeID
	// Alive is set while its heartbeats arrive.
	Alive bool
	// SilentFor is about how long ago the last one came.
	SilentFor time.Duration
	Report    NodeReport
}
