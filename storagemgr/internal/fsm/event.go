package fsm

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Event is something that a core is told.
type Event interface{ event() }

type (
	// Tick says only that time has passed. Send one at least every Tuning.Retry.
	Tick struct{}

	// Assigned gives the ledger's assignment of the partition, and lists the nodes that
	// hear its advisories.
	Assigned struct {
		Assignment cluster.Assignment
		Members    []cluster.NodeID
		Level      cluster.Level
	}

	// Received is a peer's message.
	Received struct {
		From cluster.NodeID
		Envelope
	}

	// Proposed hands over records for the next frame, while WantsBatch holds.
	Proposed struct{ Batch filestore.Batch }

	// Flushed says, while Draining holds, that no more will be proposed.
	Flushed struct{}

	// BarrierAsked begins a barrier, while WantsBarrier holds. Level is the ledger's.
	BarrierAsked struct{ Level cluster.Level }

	// LeaseSeen says that another node knows of this lease.
	LeaseSeen struct{ Lease cluster.LeaseID }

	// DamageSeen says that a reader found a frame damaged.
	DamageSeen struct{ Frame cluster.Index }

	// Fault fails the replica for a reason found outside the core.
	Fault struct{ Err error }

	// Stop takes the replica offline, once what is in flight has finished.
	Stop struct{}

	// Drop takes the replica offline and deletes it, if it is one of these stores.
	Drop struct{ Retired []cluster.StoreID }

	// Done returns a task, with its results filled in.
	Done struct {
		Task Task
		// Err fails the replica.
		Err error
		// Log is the store's state after a task of the disk lane.
		Log filestore.State
	}
)

func (Tick) event()         {}
func (Assigned) event()     {}
func (Received) event()     {}
func (Proposed) event()     {}
func (Flushed) event()      {}
func (BarrierAsked) event() {}
func (LeaseSeen) event()    {}
func (DamageSeen) event()   {}
func (Fault) event()        {}
func (Stop) event()         {}
func (Drop) event()         {}
func (Done) event()         {}

// Effect is something that a core wants done: one of the types below.
type Effect interface{ effect() }

type (
	// Send asks for a message to be sent. It may be lost.
	Send struct {
		To cluster.NodeID
		Envelope
	}

	// Perform asks for a task to be run and returned as Done. Each lane has at
	// most one out at a time, and different lanes may run at once.
	Perform struct {
		Lane Lane
		Task Task
	}

	// BarrierPassed says that, since the latest BarrierAsked, a majority has confirmed the
	// primary, and that what was committed has been applied. It never comes if the lease ends first.
	BarrierPassed struct{}

	// Transition tells of a change of state.
	Transition struct {
		From, To cluster.State
		Lease    cluster.LeaseID
		// Cause is why the replica failed.
		Cause error
	}
)

func (Send) effect()          {}
func (Perform) effect()       {}
func (BarrierPassed) effect() {}
func (Transition) effect()    {}
