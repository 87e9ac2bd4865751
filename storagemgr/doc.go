// Package storagemgr keeps a node's replicas of a cluster's partitions: logs of
// opaque records, each synced on a majority of disks before it counts. It heals,
// repairs, snapshots and drops them as the ledger directs, with no operator.
//
// To embed it, give [OpenNode] a transport (package cluster/natsnet has one) and a
// function that builds a [StateMachine] for each [Replica]. The machine is told when its
// replica becomes the active primary. From then on [Replica.Append] adds records, and
// every replica's machine applies them in the same order. [Manager.Request] reaches the
// primary's machine from any node. Package storagetest runs a whole cluster in memory.
//
// # Goroutines
//
// Each replica has one goroutine that decides, and four that work: one writes the
// log, one calls the state machine, one reads for peers, and one makes checkpoints
// and snapshots. The writer also builds, restores and discards the machine, while the
// other three stand still. A fault on any of them stops that replica alone, which is
// then opened again after a back-off. Each request in progress has a goroutine too.
//
// # Contexts
//
// A context that ends never takes an append back. It ends only the wait, with
// [ErrOutcomeUnknown]; see [Replica.Append].
//
// # Buffers
//
// An append copies its record before it returns. Bytes handed to the embedder (a
// record being applied, a reply, the data of a read) are lent for the length of
// the call and must not be changed.
//
// # Memory
//
// Records stay on disk, and a replica keeps only 8 bytes for each frame of its log.
// Beyond that it holds at most [Tuning.InFlight] bytes of appends that are not yet
// applied, a quarter as much again for [Upkeep] records, 16 MiB of recent frames for
// its peers, and 32 MiB of peers' messages that wait their turn. Each of those bounds
// can be passed by one frame, so that a record of any size gets through. Requests have
// bounds of their own; see [Manager.RequestInLease].
package storagemgr
