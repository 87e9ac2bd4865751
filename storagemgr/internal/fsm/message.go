package fsm

import (
	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Envelope is a message between two replicas. A core deals with it only while its
// own ledger shows Lease, so to answer a new primary is also to promise to refuse
// every older one.
type Envelope struct {
	Partition cluster.PartitionID
	Lease     cluster.LeaseID
	Message   Message
}

// Message is one of the types below.
type Message interface{ message() }

// SnapshotID tells one request for a snapshot from every other. It is random.
type SnapshotID uint64

// Purpose says what fetched frames are for.
type Purpose uint8

// The purposes.
const (
	ForCatchUp Purpose = iota
	ForRepair
	ForSnapshot
)

type (
	// Survey is a new primary's request for each replica's Standing.
	Survey struct{}

	// Standing is a replica's healing reply. It is repeated until the replica is
	// on the live path, and is not a receipt.
	Standing struct {
		History    filestore.History
		Lost, Torn bool
		Healed     bool
		Room       filestore.Room
	}

	// Plan tells a replica which log to heal to.
	Plan struct {
		// History ends at the frame that starts the lease.
		History filestore.History
		// First is the oldest frame that the primary will supply.
		First  cluster.Index
		Commit cluster.Index
		// Urgent is set when commits wait for this replica.
		Urgent bool
	}

	// Fetch asks any replica for the frames from one position on.
	Fetch struct {
		Purpose Purpose
		From    cluster.Position
		Through cluster.Index
	}

	// Supply answers a Fetch with the first of those frames, or with none.
	Supply struct {
		Purpose Purpose
		From    cluster.Index
		// First is the oldest frame that the sender has.
		First  cluster.Index
		Frames []filestore.Frame
	}

	// Advice is the sender's advisory, in the envelope's lease.
	Advice struct {
		Serial uint64
		Status advisories.Status
	}

	// Live carries the active primary's frames. With none, it is a probe.
	Live struct {
		// Next is the index of the first frame, or of the next to be sent.
		Next   cluster.Index
		First  cluster.Index
		Commit cluster.Index
		Frames []filestore.Frame
	}

	// Receipt says that a replica has synced everything through one frame.
	Receipt struct {
		Synced cluster.Index
		// Received is the last frame that it has, synced or not. Gap says that
		// something after that went missing.
		Received cluster.Index
		Gap      bool
		Room     filestore.Room
	}

	// SnapshotRequest asks for part of a snapshot's checkpoint. The first for an ID
	// makes the snapshot, and one that is Finished releases it.
	SnapshotRequest struct {
		ID       SnapshotID
		Offset   int64
		Finished bool
	}

	// SnapshotChunk answers a SnapshotRequest. With no Data, the snapshot is gone.
	SnapshotChunk struct {
		ID       SnapshotID
		Manifest filestore.Manifest
		Offset   int64
		Data     []byte
	}
)

func (Survey) message()          {}
func (Standing) message()        {}
func (Plan) message()            {}
func (Fetch) message()           {}
func (Supply) message()          {}
func (Advice) message()          {}
func (Live) message()            {}
func (Receipt) message()         {}
func (SnapshotRequest) message() {}
func (SnapshotChunk) message()   {}

// Advisory returns the advisory that an Advice from the given node stands for.
func (e Envelope) Advisory(from cluster.NodeID) (advisories.Advisory, bool) {
	advice, ok := e.Message.(Advice)
	return advisories.Advisory{Partition: e.Partition, Node: from, Lease: e.Lease, Serial: advice.Serial, Status: advice.Status}, ok
}
