package natsapi

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// Nodes send each other two kinds of request in the clients' own NATS account:
//
//	<prefix>.node.ping.<node>
//	<prefix>.node.call.<partition>.<lease>.<catalog revision>.<queue ID>.<op>[.<group>]
//
// NATS keeps one account's subscriptions and messages in order between two servers. So when
// a node answers a ping, its server has every subscription that the sender made before it;
// and when a primary answers a call, so has the caller's. That is how a node learns that
// clients can reach a queue. At feature level 1, calls also carry admin requests.
const (
	tokenCall = "call"
	tokenPing = "ping"

	pingPatience = time.Second
	// maxPings is how many may wait. NATS drops the rest, and their senders stop waiting.
	maxPings = 16 << 10
)

// opAnnounce is the call for engine.OpAnnounce.
const opAnnounce wire.Op = "partition.settle"

// nodeCall is a request on a call subject.
type nodeCall struct {
	partition cluster.PartitionID
	lease     cluster.LeaseID
	revision  queue.Revision
	queue     queue.ID
	op        wire.Op
	group     string
	body      []byte
}

func pingSubject(prefix wire.Prefix, node cluster.NodeID) string {
	return fmt.Sprintf("%s.node.%s.%s", prefix, tokenPing, node)
}

func callSubject(prefix wire.Prefix, partition cluster.PartitionID, lease cluster.LeaseID) string {
	return fmt.Sprintf("%s.node.%s.%d.%d", prefix, tokenCall, partition, lease)
}

func (c nodeCall) subject(prefix wire.Prefix) string {
	return strings.TrimSuffix(fmt.Sprintf("%s.%d.%d.%s.%s", callSubject(prefix, c.partition, c.lease), c.revision, c.queue, c.op, c.group), ".")
}

func parseNodeCall(prefix wire.Prefix, subject string, body []byte) (nodeCall, error) {
	errMalformed := wire.Errorf(wire.CodeBadRequest, "this subject is for the cluster's own nodes")
	rest, _ := prefix.Cut(subject)
	rest, isCall := strings.CutPrefix(rest, "node."+tokenCall+".")
	tokens := strings.Split(rest, ".")
	if len(tokens) == 6 {
		tokens = append(tokens, "")
	}
	if !isCall || len(tokens) != 7 {
		return nodeCall{}, errMalformed
	}
	var numbers [4]uint64
	for i := range numbers {
		number, err := strconv.ParseUint(tokens[i], 10, 64)
		if err != nil {
			return nodeCall{}, errMalformed
		}
		numbers[i] = number
	}
	return nodeCall{
		partition: cluster.PartitionID(numbers[0]), lease: cluster.LeaseID(numbers[1]), revision: queue.Revision(numbers[2]), queue: queue.ID(numbers[3]),
		op: wire.Op(tokens[4] + "." + tokens[5]), group: tokens[6], body: body,
	}, nil
}

// nodes sends pings and calls.
type nodes struct {
	self    cluster.NodeID
	conn    *natsconn.Conn
	prefix  wire.Prefix
	ledger  *csl.Ledger
	refused *refusedSubscriptions
}

// call returns the reply, or the error that it holds.
func (n *nodes) call(ctx context.Context, c nodeCall) ([]byte, error) {
	reply, err := n.conn.RequestWithContext(ctx, c.subject(n.prefix), c.body)
	if err != nil {
		return nil, err
	}
	return reply.Data, wire.ReplyError(reply.Data)
}

func (n *nodes) probe(ctx context.Context, a cluster.Assignment) error {
	queues, _ := n.ledger.Catalog()
	_, err := n.call(ctx, nodeCall{partition: a.Partition, lease: a.Lease, revision: queue.Revision(queues.Revision()), op: opAnnounce})
	if err != nil {
		return fmt.Errorf("its queues are not reachable through NATS: %w", err)
	}
	return nil
}

// pingAll returns when every live node's NATS server has the subscriptions made here so
// far. One that does not answer finds them by its own probes before it is available.
func (n *nodes) pingAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingPatience)
	defer cancel()
	var pings sync.WaitGroup
	for _, peer := range n.ledger.Peers() {
		if peer.Alive {
			pings.Go(func() { n.ping(ctx, peer.Node, "") })
		}
	}
	pings.Wait()
}

// ping returns when this node's NATS server and another's have each other's subscriptions,
// or the other is gone, or ctx ends. If NATS refuses the other a subscription of the named
// queue, it returns a sentence that says so.
func (n *nodes) ping(ctx context.Context, node cluster.NodeID, queue string) (problem string) {
	if node == n.self {
		return n.refused.ofQueue(queue)
	}
	reply, err := n.conn.RequestWithContext(ctx, pingSubject(n.prefix, node), []byte(queue))
	if err != nil {
		return ""
	}
	// A JetStream stream on the prefix answers too, in JSON.
	if json.Valid(reply.Data) {
		return ""
	}
	return string(reply.Data)
}

// problemOf is like ping, but asks only a node that is known to have been refused something.
func (n *nodes) problemOf(ctx context.Context, node cluster.NodeID, queue string) string {
	if node != n.self && n.refused.others()[node] == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, pingPatience)
	defer cancel()
	return n.ping(ctx, node, queue)
}

func servePings(ctx context.Context, inbox <-chan *nats.Msg, replies *replier, refused *refusedSubscriptions) {
	for {
		select {
		case m := <-inbox:
			if replies.admits(m) {
				replies.send(m.Reply, []byte(refused.ofQueue(string(m.Data))))
			}
		case <-ctx.Done():
			return
		}
	}
}
