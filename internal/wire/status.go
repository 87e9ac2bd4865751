package wire

// Status is one node's view of the cluster.
type Status struct {
	Cluster string `json:"cluster"`
	// Node is the one that answered.
	Node string `json:"node"`
	// Healthy is set when there are no Problems.
	Healthy bool `json:"healthy"`
	// Problems says why the cluster is degraded, a sentence each.
	Problems     []string          `json:"problems,omitempty"`
	LedgerLeader string            `json:"ledger_leader"`
	Queues       int               `json:"queues"`
	Nodes        []NodeStatus      `json:"nodes"`
	Partitions   []PartitionStatus `json:"partitions"`
	// Level is the feature level. It is zero if the node has not started, or runs the first release.
	Level uint32 `json:"level,omitempty"`
	// LevelHeldBy names each member that keeps the level from rising, with the reason.
	LevelHeldBy []string `json:"level_held_by,omitempty"`
	// Replicas is how many copies each partition should have. It is zero when Level is.
	Replicas int `json:"replicas,omitempty"`
	// NotSpread says, a sentence each, what the loss of one zone would stop, and why. It is
	// empty if that is nothing, or if no node has a zone. It has no bearing on Healthy.
	NotSpread []string `json:"not_spread,omitempty"`
	// JetStream is the start of the subjects under which Node serves JetStream's API, such as
	// "$JS.API.". It is empty if that is off.
	JetStream string `json:"jetstream,omitempty"`
}

// NodeStatus is the latest that is known of one member.
type NodeStatus struct {
	Name      string `json:"name"`
	Alive     bool   `json:"alive"`
	Available bool   `json:"available"`
	// Voter is set if the node votes in the ledger.
	Voter    bool `json:"voter"`
	Draining bool `json:"draining,omitempty"`
	Stopping bool `json:"stopping,omitempty"`
	DiskFull bool `json:"disk_full,omitempty"`
	// Waiting says why the node is not available, if that is known.
	Waiting string `json:"waiting,omitempty"`
	// NewestLevel is the highest feature level that the node's build understands, if that is known.
	NewestLevel uint32 `json:"newest_level,omitempty"`
	// HoldsLevel is set if the node was started with --hold-level.
	HoldsLevel bool `json:"holds_level,omitempty"`
	// Zone is the node's --zone.
	Zone string `json:"zone,omitempty"`
}

// PartitionStatus is the latest that is known of one partition.
type PartitionStatus struct {
	ID      uint32 `json:"id"`
	Primary string `json:"primary"`
	Lease   uint64 `json:"lease"`
	// Active is set while the primary takes puts.
	Active   bool            `json:"active"`
	Replicas []ReplicaStatus `json:"replicas"`
	// Successor is the node that the primary is handing over to, if any.
	Successor string      `json:"successor,omitempty"`
	Move      *MoveStatus `json:"move,omitempty"`
	// NeedsZones lists the zones without any one of which the partition has no majority.
	NeedsZones []string `json:"needs_zones,omitempty"`
}

// ReplicaStatus is the latest that is known of one copy of a partition.
type ReplicaStatus struct {
	Node  string `json:"node"`
	State string `json:"state"`
	// Lag is how many frames the copy is behind.
	Lag uint64 `json:"lag"`
	// Seat is "learner", "joining" or "leaving" during a move, and otherwise empty.
	Seat  string `json:"seat,omitempty"`
	Lost  bool   `json:"lost,omitempty"`
	Holes uint64 `json:"holes,omitempty"`
	// Waiting says what the copy lacks, and from whom.
	Waiting string `json:"waiting,omitempty"`
}

// MoveStatus is a move in progress. Its progress is the Lag of the copy on To.
type MoveStatus struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Step is "copying", then "switching".
	Step string `json:"step"`
}

// MemberRequest adds, drains or removes a member.
type MemberRequest struct {
	Node string `json:"node"`
	// Abort, in a drain, lets the node hold replicas again.
	Abort bool `json:"abort,omitempty"`
}

// ReplicasRequest changes how many copies each partition has.
type ReplicasRequest struct {
	Replicas int `json:"replicas"`
}

// PartitionAddRequest adds partitions.
type PartitionAddRequest struct {
	// Count is 1 if zero.
	Count int `json:"count,omitempty"`
}

// PartitionsAdded names the new partitions.
type PartitionsAdded struct {
	Partitions []uint32 `json:"partitions"`
}

// MoveRequest moves a partition's copy from one node to another. Partition is a
// pointer, here and below, so that leaving it out cannot mean partition 0.
type MoveRequest struct {
	Partition *uint32 `json:"partition"`
	From      string  `json:"from"`
	To        string  `json:"to"`
}

// TransferRequest makes another of a partition's replicas its primary.
type TransferRequest struct {
	Partition *uint32 `json:"partition"`
	To        string  `json:"to"`
}

// AbortRequest takes a partition's move back.
type AbortRequest struct {
	Partition *uint32 `json:"partition"`
}
