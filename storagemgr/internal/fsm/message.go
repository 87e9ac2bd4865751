package fsm

import (
	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// Envelope is a message between two replicas. A core deals with it only while its
// own ledger shows Lease, so to answer a new primary is also to promise to refuse
// every older one.
type Envelope struct {
	Partition cluster.PartitionID
	Lease     cluster.LeaseID
	Message   Message
	// Level is the feature level that the message's records may need, or zero if any will
	// do. The storage manager sets and checks it, and a core does neither.
	Level cluster.Level
}

// HasRecords reports whether the message carries frames or a part of a snapshot.
func (e Envelope) HasRecords() bool {
	switch m := e.Message.(type) {
	case Live:
		return len(m.Frames) > 0
	case Supply:
		return len(m.Frames) > 0
	case SnapshotChunk:
		return true
	}
	return false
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
	// Survey is a new primary's request for each replica's LogStatus.
	Survey struct{}

	// LogStatus says what a replica's log holds. It is repeated until the replica is
	// on the live path, and is not a receipt.
	LogStatus struct {
		History    filestore.History
		Lost, Torn bool
		Healed     bool
		Room       filestore.Room
		Grant      space.Grant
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

	// Advisory is the sender's advisory, in the envelope's lease.
	Advisory struct {
		Serial uint64
		Status advisories.Status
	}

	// Live carries the active primary's frames. With none, it only says how far they go.
	Live struct {
		// Next is the index of the first frame, or of the next to be sent.
		Next   cluster.Index
		First  cluster.Index
		Commit cluster.Index
		Demand space.Demand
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
		Grant    space.Grant
	}

	// Probe asks a replica to confirm that it knows of no later lease. It needs feature level 2.
	Probe struct{ ID ProbeID }

	// Echo answers a Probe.
	Echo struct{ ID ProbeID }

	// SnapshotRequest asks for part of a snapshot's checkpoint. The first for an ID
	// makes the snapshot, and one that is Finished releases it.
	SnapshotRequest struct {
		ID       SnapshotID
		Offset   int64
		Finished bool
		// Committed is a frame that the snapshot must include. An emptied replica sets it.
		Committed cluster.Position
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
func (LogStatus) message()       {}
func (Plan) message()            {}
func (Fetch) message()           {}
func (Supply) message()          {}
func (Advisory) message()        {}
func (Live) message()            {}
func (Receipt) message()         {}
func (Probe) message()           {}
func (Echo) message()            {}
func (SnapshotRequest) message() {}
func (SnapshotChunk) message()   {}

// Advisory returns the advisory in the envelope, if it holds one, with its sender and lease.
func (e Envelope) Advisory(from cluster.NodeID) (advisories.Advisory, bool) {
	advisory, ok := e.Message.(Advisory)
	return advisories.Advisory{Partition: e.Partition, Node: from, Lease: e.Lease, Serial: advisory.Serial, Status: advisory.Status}, ok
}
