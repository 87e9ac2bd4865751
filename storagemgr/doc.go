// Package storagemgr keeps a node's replicas of a cluster's partitions: logs of
// opaque records, each synced on a majority of disks before it counts. It heals,
// repairs, snapshots and drops them as the ledger directs, with no operator.
//
// To embed it, open a ledger (package csl) and a transport (package
// cluster/natsnet), and give [Open] a function that builds a [StateMachine] for
// each [Replica]. The machine is told when its replica becomes the active primary.
// From then on [Replica.Append] adds records, and every replica's machine applies
// them in the same order. Package storagetest runs a whole cluster in memory.
//
// # Goroutines
//
// Each replica has one goroutine that decides, and four that work: one writes the
// log, one calls the state machine, one reads for peers, and one makes checkpoints
// and snapshots. A fault on any of them stops that replica alone, which is then
// opened again after a back-off.
//
// # Buffers
//
// An append copies its record before it returns. Bytes handed to the embedder (a
// record being applied, a reply, the data of a read) are lent for the length of
// the call and must not be changed.
//
// # Memory
//
// Records stay on disk, so memory does not grow with the log. A replica holds at
// most [Tuning.InFlight] bytes of appends that are not yet applied, a quarter as
// much again for [Upkeep] records, 16 MiB of recent frames for its peers, and
// 32 MiB of peers' messages. It also keeps 8 bytes for each frame of the log.
package storagemgr
