// Package broker runs one Holdfast node: durable, replicated queues that any NATS
// client can use.
//
// For a test, [github.com/holdfast/holdfast/broker/brokertest] starts one in a line.
//
// A node joins up four things: NATS, embedded or existing; a storagemgr.Node, which has
// the ledger and replicates each partition; the queue engine, which is the partitions'
// state machine; and the front end that speaks to clients. Its folder holds
//
//	lock         held by the one process that may use the folder
//	reserve      ballast, given up when the disk fills
//	ledger/      the ledger's log and snapshot
//	partitions/  a folder for each replica
package broker
