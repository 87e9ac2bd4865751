package serve

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// Nodes call each other in the clients' own NATS account, on
//
//	<prefix>.node.call.<partition>.<lease>.<catalog revision>.<queue ID>.<op>[.<group>]
//	<prefix>.node.ping.<node>
//
// NATS keeps one account's subscriptions and messages in order between two servers.
// So when a node answers a ping, its server has every subscription that the sender
// made before it; and when a primary answers a call, so has the caller's.
const (
	tokenCall = "call"
	tokenPing = "ping"
)

// The operations that only nodes ask for, besides the admin operations that they pass on.
const (
	// opSettle is answered once every live node can reach all of the partition's queues.
	opSettle wire.Op = "partition.settle"
	// opSettledInfo is opSettle, answered with a queue's info.
	opSettledInfo wire.Op = "queue.settle"
	// opSizes takes a list of queue IDs, and gives their sizes.
	opSizes wire.Op = "partition.sizes"
)

const (
	callRetry    = 10 * time.Millisecond
	pingPatience = time.Second
)

// call is a request to a partition's primary.
type call struct {
	partition cluster.PartitionID
	// revision is that of the catalog which the primary must have followed first.
	revision queue.Revision
	queue    queue.ID
	op       wire.Op
	group    string
	body     []byte

	// once is set if it would do harm to ask twice.
	once bool
	// patience, if set, is how long to wait for there to be a primary.
	patience time.Duration
}

func (s *Server) pingSubject(node cluster.NodeID) string {
	return fmt.Sprintf("%s.node.%s.%s", s.prefix, tokenPing, node)
}

func (s *Server) callSubject(partition cluster.PartitionID, lease cluster.LeaseID) string {
	return fmt.Sprintf("%s.node.%s.%d.%d", s.prefix, tokenCall, partition, lease)
}

func (c call) tail() string {
	return strings.TrimSuffix(fmt.Sprintf(".%d.%d.%s.%s", c.revision, c.queue, c.op, c.group), ".")
}

func parseCall(tail string, body []byte) (call, error) {
	tokens := strings.Split(tail, ".")
	if len(tokens) == 5 {
		tokens = append(tokens, "")
	}
	if len(tokens) == 6 {
		revision, revisionErr := strconv.ParseUint(tokens[1], 10, 64)
		id, idErr := strconv.ParseUint(tokens[2], 10, 64)
		if revisionErr == nil && idErr == nil {
			op := wire.Op(tokens[3] + "." + tokens[4])
			return call{revision: queue.Revision(revision), queue: queue.ID(id), op: op, group: tokens[5], body: body}, nil
		}
	}
	return call{}, wire.Errorf(wire.CodeBadRequest, "this subject is for the cluster's own nodes")
}

// leaseOf returns a partition's lease in a view, or zero if the view lacks it.
func leaseOf(view cluster.View, partition cluster.PartitionID) cluster.LeaseID {
	if int(partition) >= len(view.Partitions) {
		return 0
	}
	return view.Partitions[partition].Lease
}

// call returns the answer of the partition's primary, following it through failovers.
func (s *Server) call(ctx context.Context, c call) ([]byte, error) {
	began := time.Now()
	for {
		view, _ := s.ledger.Watch()
		reply, err := s.callLease(ctx, leaseOf(view, c.partition), c)
		_, answered := errors.AsType[*wire.Error](err)
		switch {
		case err == nil:
			return reply, nil
		case errors.Is(err, wire.CodeNotPrimary), errors.Is(err, nats.ErrNoResponders):
		case answered && (c.once || !errors.Is(err, wire.CodeOutcomeUnknown)):
			return nil, err
		case c.once:
			return nil, wire.Errorf(wire.CodeOutcomeUnknown,
				"the primary of partition %d did not answer, and may have done this; look before you try again", c.partition)
		}
		if c.patience > 0 && time.Since(began) > c.patience || !pause(ctx, callRetry) {
			return nil, wire.Errorf(wire.CodeUnavailable, "partition %d has no active primary; see holdfast status", c.partition)
		}
	}
}

// callLease asks the primary of one lease, and gives up when that lease ends.
func (s *Server) callLease(ctx context.Context, lease cluster.LeaseID, c call) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		defer cancel()
		for view, changed := s.ledger.Watch(); leaseOf(view, c.partition) == lease; view, changed = s.ledger.Watch() {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	})
	reply, err := s.conn.RequestWithContext(ctx, s.callSubject(c.partition, lease)+c.tail(), c.body)
	if err != nil {
		return nil, err
	}
	return reply.Data, wire.ReplyError(reply.Data)
}

// spread returns when every live node's NATS server has the subscriptions made here
// so far. One that does not answer finds them by its own probes before it is available.
func (s *Server) spread(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingPatience)
	defer cancel()
	var pings sync.WaitGroup
	for _, peer := range s.ledger.Peers() {
		if peer.Alive && peer.Node != s.node {
			pings.Go(func() { _, _ = s.conn.RequestWithContext(ctx, s.pingSubject(peer.Node), nil) })
		}
	}
	pings.Wait()
}

// pause waits, and reports whether ctx lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
