package storagemgr

import (
	"io"

	"github.com/holdfast/holdfast/cluster"
)

// StateMachine is the embedder's side of one replica. Its state must be a
// function of the records applied to it and of nothing else.
//
// The manager calls its methods one at a time, on the replica's own goroutines and
// never on a caller's. Each call happens before the next, so the machine needs a lock
// only against its own services and readers. The methods may call
// Replica.AppendAsync and Replica.Read, but must not wait for an append. A panic in
// one, or a call that does not return, fails that replica alone: the machine is
// discarded, and a new one is built from the disk. A machine that cannot go on without a
// damaged record panics with the error of Replica.Read, or one that wraps it. The next is then
// given nothing to apply until that record has been repaired, or a snapshot has replaced it.
//
// A machine that is also a Responder answers requests. One that is also an io.Closer is
// closed when it is discarded, for whatever reason, after its services have ended.
type StateMachine interface {
	// Apply applies one committed record. Every replica sees the same records in
	// the same order. The reply goes to the record's appender, if that is this
	// node, and need stay valid only until the next call. Return one in every
	// role: the next primary can commit an append that this replica took as primary.
	Apply(record Record) (reply []byte)

	// OldestNeeded returns the lowest Address.Frame that the state still refers
	// to, or false when there is none. Older frames are reclaimed once a
	// checkpoint is synced. It is called about once a second, and with Checkpoint.
	OldestNeeded() (cluster.Index, bool)

	// Checkpoint captures the state as it is now. It should be quick: the result
	// is written later, on another goroutine, while Apply goes on.
	Checkpoint() io.WriterTo

	// Restore replaces the whole state with what a Checkpoint wrote, on this node
	// or another. The bytes have passed their checksum. The replica's services are
	// not running meanwhile, and its role is not active.
	Restore(checkpoint io.Reader) error

	// RoleChanged says that this replica has become the active primary, with every
	// earlier record applied, or has ceased to be. The two alternate. Appends are
	// taken from just before the call that starts the role, and refused from some time
	// before the call that ends it. Other nodes hear that the primary is active only
	// after the call has returned.
	RoleChanged(role Role)
}

// Role is what a replica may do.
type Role struct {
	// Active is set while the replica is the partition's active primary.
	Active bool
	// Lease is the lease in which it is, or last was, active.
	Lease cluster.LeaseID
}

// Record is one committed append.
type Record struct {
	// Address reads the record back later, on any replica.
	Address Address
	// Data is valid only during Apply, and must not be changed.
	Data []byte
}

// Address says where in a partition's log a record lies. It is the same on every
// replica, so a state machine can keep it in place of the bytes.
type Address struct {
	Frame cluster.Index
	// Offset grows from one record of a frame to the next, by the earlier one's
	// Length and RecordOverhead.
	Offset uint32
	Length uint32
}

const (
	// RecordOverhead is how many bytes the log adds to each record.
	RecordOverhead = 8
	// MaxRecord is the size of the largest record.
	MaxRecord = 65 << 20
)

// Class says what happens to an append when room is short.
type Class uint8

// The classes.
const (
	// Growing is for records that add data. They are refused first, when the disk
	// is down to its reserve or too much is in flight.
	Growing Class = iota
	// Upkeep is for records that let data go, such as confirms. They may use the
	// disk's reserve, and have room in flight of their own.
	Upkeep

	classCount
)

// Extent is a stretch of the log that is reclaimed as a whole.
type Extent struct {
	// Last is the stretch's newest frame.
	Last cluster.Index
	// Bytes is the disk space that it takes.
	Bytes int64
}
