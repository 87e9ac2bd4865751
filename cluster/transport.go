package cluster

import "io"

// Topic says which part of a node a peer message is for. The numbers travel
// between nodes.
type Topic uint8

// The topics.
const (
	// TopicDiscovery is for founding and joining. It is the only topic delivered
	// between nodes that are not bound to the same cluster.
	TopicDiscovery Topic = iota + 1
	// TopicHeartbeat carries liveness and reports.
	TopicHeartbeat
	// TopicLedger carries the ledger's consensus messages.
	TopicLedger
	// TopicLedgerBulk carries the ledger's snapshots.
	TopicLedgerBulk
	// TopicPartition carries advisories, receipts and the steps of healing.
	TopicPartition
	// TopicPartitionBulk carries frames and snapshots.
	TopicPartitionBulk
	// TopicRequest carries requests to primaries, and their replies. It is used from Level2 on.
	TopicRequest
)

// Bulk reports whether the topic's messages may be large. Other topics never
// wait behind them.
func (t Topic) Bulk() bool {
	return t == TopicLedgerBulk || t == TopicPartitionBulk || t == TopicRequest
}

// MaxMessage is the largest payload that a Transport carries.
const MaxMessage = 128 << 20

// Message is one payload from a peer.
type Message struct {
	From NodeID
	// Cluster is the cluster that the sender is bound to, or zero.
	Cluster ID
	// Payload now belongs to the handler, which may keep it but not change it.
	Payload []byte
}

// Transport carries messages between the nodes of a cluster. A message arrives
// whole or not at all. It may be lost, repeated or overtaken, though on a healthy
// network one sender's messages on one topic arrive in order.
//
// All methods are safe for concurrent use.
type Transport interface {
	// Self names the node that this transport belongs to.
	Self() NodeID
	// Bind stamps every later message with the cluster's ID, and from then on
	// admits that cluster's messages.
	Bind(id ID)
	// Send queues the concatenation of parts for another node. It never blocks:
	// at the queue's bound the message is dropped. The caller must not change the
	// parts afterwards.
	Send(to NodeID, topic Topic, parts ...[]byte)
	// Handle sets the topic's one handler, or with nil removes it. A handler must
	// not block, and may be called from several goroutines at once.
	Handle(topic Topic, handler func(Message))
	// HandleUnreachable sets the function told that a heartbeat found nobody
	// listening for a node. That is a quick hint of its death, and no proof.
	HandleUnreachable(handler func(NodeID))
}

// TransportCloser is a Transport that its user must close. Close waits for running handlers.
type TransportCloser interface {
	Transport
	io.Closer
}
