// Package fsm decides everything about one replica of one partition.
//
// A Core does no I/O, reads no clock and starts no goroutine. Events go in;
// messages to send and tasks to perform come out, and each task comes back as a
// Done event. Package storagemgr drives it with goroutines and a transport, and
// package sim drives the same code from a seed. In both, package worker performs the tasks.
//
// An event does not cause an action directly. It only records a fact, and then
// advance works out from the facts what is due. So a lost message or a restart
// costs time and nothing else.
//
// The files follow the protocol:
//
//	transitions.go  the state table; table.go runs it
//	gather.go       a new primary finds the log that holds every commit
//	catchup.go      a log is brought into line with that one
//	heal.go         the lease starts, and replicas heal in it
//	replicate.go    the primary's side of the live path
//	follow.go       the replica's side
//	grant.go        room for puts
//	pull.go         asking for frames; supply.go answers
//	repair.go       holes
//	snapshot_*.go   sending and receiving a snapshot, and finding room for it
//	upkeep.go       checkpoints, reclaiming and scrubbing
//	lanes.go        which task runs when
//	lifecycle.go    opening, failing, stopping and dropping
package fsm
