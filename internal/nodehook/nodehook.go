// Package nodehook lets this module's commands and tests reach into a node,
// without any of it becoming part of the broker's public API.
package nodehook

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/storagemgr"
)

// Hooks changes how a node is put together. Every field is optional.
type Hooks struct {
	// FS is the disk for all of the node's folder, lock and reserve included.
	FS vfs.FS
	// WrapTransport can intercept the messages between the node and its peers.
	WrapTransport func(cluster.Transport) cluster.Transport
	// WrapMachine can intercept the calls from each replica to its state machine.
	WrapMachine func(cluster.PartitionID, storagemgr.StateMachine) storagemgr.StateMachine

	// Server is an embedded NATS server to share with other nodes in the process.
	// It remains the caller's to close. Members then need no addresses.
	Server *natsserver.Server
	// Gatherer is served at /metrics in place of this node's own metrics, so that one
	// port can show all of those nodes.
	Gatherer prometheus.Gatherer

	// Started is called just before a successful Start returns.
	Started func(Parts)
}

// Parts are the insides of a running node.
type Parts struct {
	Ledger  *csl.Ledger
	Manager *storagemgr.Manager
	// Kill stops the node as a crash would look to everyone else: its connections
	// go first, and nothing is handed over. It returns once the node has let go of
	// its folder and ports. A later Close does nothing.
	Kill func()
}
