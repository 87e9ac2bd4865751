package fsm

import (
	"io"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Task is work on the store or the state machine. Whoever performs it fills in
// the fields marked as results.
type Task interface {
	// done takes the results in. It is not called after an error or a failure.
	done(c *Core)
}

// Tasks that run on the disk lane, alone.
type (
	// Open opens the store, and builds a state machine from its checkpoint.
	Open struct {
		Recovery filestore.Recovery // result
	}

	// Close discards the state machine and closes the store, if they are open.
	Close struct{}

	// Remove deletes the closed store, if it is one of those retired.
	Remove struct {
		Retired []cluster.StoreID
		// SetAside is where the store was moved to, if it was not one of those.
		SetAside string // result
	}

	// Install swaps the staged snapshot in, and restores the state machine from it.
	Install struct{ Lease cluster.LeaseID }

	// Empty gives up the state, and the frames that a snapshot does not need, to make room for
	// it. The state machine is left paused until Install.
	Empty struct {
		Lease    cluster.LeaseID
		Snapshot filestore.Manifest
	}
)

// Tasks of the disk lane.
type (
	// Renew gives the store a new ID.
	Renew struct{}

	// SetPrimary sets the store's active primary or, with the zero Primary, clears it.
	SetPrimary struct {
		Primary ActivePrimary
		Receipt cluster.Position // result
	}

	// Write appends and syncs live frames.
	Write struct {
		Primary ActivePrimary
		Frames  []filestore.Frame
		// Uncache drops full segments from the page cache. It is set unless this is the
		// primary, which alone serves readers.
		Uncache bool
		Receipt cluster.Position // result
	}

	// Heal appends and syncs frames of the adopted log.
	Heal struct {
		Lease cluster.LeaseID
		// Cut first removes what follows the first frame's predecessor.
		Cut    bool
		Frames []filestore.Frame
	}

	// FinishHealing records that the store is no longer lost.
	FinishHealing struct{ Lease cluster.LeaseID }

	// ClearTorn records that the store has back whatever was cut off its log.
	ClearTorn struct{}

	// MakeRoom deletes what is left of a log that could not be opened.
	MakeRoom struct{ Lease cluster.LeaseID }

	// Examine finds the holes around a frame that could not be read.
	Examine struct{ Frame cluster.Index }

	// Repair fills holes.
	Repair struct{ Frames []filestore.Frame }

	// SyncMark makes the mark durable.
	SyncMark struct{}

	// Refresh does nothing but return the store's state.
	Refresh struct{}
)

// ActivePrimary names the primary that a store takes live frames from.
type ActivePrimary struct {
	Node  cluster.NodeID
	Lease cluster.LeaseID
}

// Tasks of the apply lane.
type (
	// Apply applies committed frames. With none given, it reads the start of Span,
	// and the result is the frames that it applied.
	Apply struct {
		Span    filestore.Span
		Frames  []filestore.Frame
		Damaged cluster.Index // result
	}

	// SetRole tells the state machine its role.
	SetRole struct {
		Active bool
		Lease  cluster.LeaseID
	}

	// Estimate asks what a checkpoint after the given frame would achieve.
	Estimate struct {
		Applied cluster.Index
		Needed  cluster.Index // result: the oldest frame that it would need
		Freed   int64         // result: the bytes that could then be reclaimed
	}

	// Capture takes the state machine's state, which includes the frame at Position.
	Capture struct {
		Position cluster.Position
		Needed   cluster.Index // result
		State    io.WriterTo   // result
	}
)

// Read is the task of the read lane. It reads the start of Span for a peer.
type Read struct {
	Span     filestore.Span
	MaxBytes int
	Frames   []filestore.Frame // result: none if they are no longer there
	Damaged  cluster.Index     // result

	lease cluster.LeaseID
	to    cluster.NodeID
	// fetch is the request that the frames answer, or nil for the live path.
	fetch *Fetch
}

// Tasks of the background lane.
type (
	// Checkpoint writes a captured state.
	Checkpoint struct {
		Capture *Capture
		NoRoom  bool // result: the disk is too full, and nothing changed
	}

	// Reclaim deletes the segments that nothing needs; see filestore.Store.Reclaim.
	Reclaim struct {
		Wanted cluster.Index
		Spare  int64
		// Stepwise asks for only the oldest few to be deleted.
		Stepwise bool
		// Results: the bytes deleted, and those that are left though the state needs none of them.
		Freed, Left int64
	}

	// Scrub checks the next part of the store.
	Scrub struct {
		From   cluster.Index
		Result filestore.Scrubbed // result
	}

	// Pin pins the checkpoint and its frames as a snapshot.
	Pin struct {
		ID       SnapshotID
		Manifest filestore.Manifest // result
		Damaged  bool               // result: the checkpoint is bad, and nothing was pinned
	}

	// ReadChunk reads part of a pinned checkpoint.
	ReadChunk struct {
		ID     SnapshotID
		Offset int64
		Size   int
		Data   []byte // result
	}

	// Release unpins a snapshot.
	Release struct{ ID SnapshotID }

	// Stage adds to the snapshot being received, or starts one: the next Chunk of
	// its checkpoint, or the next of its Frames.
	Stage struct {
		ID     SnapshotID
		Chunk  []byte
		Frames []filestore.Frame
		// Verify is set with the last chunk.
		Verify   *filestore.Manifest
		Rejected bool // result: it failed to verify
	}

	// Unstage removes a snapshot that will not be installed.
	Unstage struct{}
)
