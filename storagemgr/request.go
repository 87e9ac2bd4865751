package storagemgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/rpc"
)

// The wait before a request or a probe is tried again doubles from firstRetry to longestRetry.
const (
	firstRetry   = 5 * time.Millisecond
	longestRetry = 100 * time.Millisecond
)

// Request has a partition's primary answer a request; see [Responder]. It works on any
// node, whether or not that has a replica of the partition.
//
// It waits for there to be an active primary, and tries again for as long as the
// request is known not to be done. So it returns ErrNotPrimary only when ctx has ended.
// Its other errors are those of [Manager.RequestInLease], ErrBusy among them.
func (m *Manager) Request(ctx context.Context, partition cluster.PartitionID, request []byte) ([]byte, error) {
	for wait := firstRetry; ; wait = min(2*wait, longestRetry) {
		view, changed := m.config.Ledger.Watch()
		var lease cluster.LeaseID
		if int(partition) < len(view.Partitions) {
			lease = view.Partitions[partition].Lease
		}
		reply, err := m.RequestInLease(ctx, partition, lease, request)
		if !errors.Is(err, ErrNotPrimary) {
			return reply, err
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			if !errors.Is(err, ctx.Err()) {
				err = fmt.Errorf("%w: %w", err, ctx.Err())
			}
			return nil, err
		}
	}
}

// RequestInLease makes one attempt to have the primary of one lease answer a request.
// The request is run at most once, whatever the network does. It is copied, and the
// reply is the caller's to keep. Each can have MaxRecord bytes.
//
// After these errors the request was not done, and never will be:
//   - ErrNotPrimary: the lease has no active primary that this node knows of and reaches.
//   - ErrBusy: the partition has 1024 requests, or 128 MiB of requests and replies, in progress.
//   - ErrTooLarge, and ErrFeatureLevel while the cluster is below cluster.Level2.
//
// After ErrOutcomeUnknown it may be done, in whole or in part, now or later: it was sent,
// and then the lease ended, ctx ended or the manager closed. If ctx cut the wait short,
// the error matches the context's too. A manager that has already closed returns ErrClosed.
//
// An error from Respond arrives as its text, and still matches this package's errors.
//
// The answer may come from a primary that has just been replaced and does not know yet.
// Its appends cannot succeed, but its state may be out of date.
func (m *Manager) RequestInLease(ctx context.Context, partition cluster.PartitionID, lease cluster.LeaseID, request []byte) ([]byte, error) {
	reply, err := asStep(ctx, func() ([]byte, error) { return m.requestInLease(ctx, partition, lease, request) })
	if err != nil {
		return nil, fmt.Errorf("request to partition %d: %w", partition, err)
	}
	return reply, nil
}

func (m *Manager) requestInLease(ctx context.Context, partition cluster.PartitionID, lease cluster.LeaseID, request []byte) ([]byte, error) {
	view, _ := m.config.Ledger.Watch()
	switch {
	case len(request) > MaxRecord:
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrTooLarge, len(request), MaxRecord)
	case m.stopped():
		return nil, fmt.Errorf("%w: the manager has closed", ErrClosed)
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: it was not sent: %w", ErrNotPrimary, ctx.Err())
	case !view.Started:
		return nil, fmt.Errorf("%w: this node's ledger has not started", ErrNotPrimary)
	case view.Level < cluster.Level2:
		return nil, fmt.Errorf("%w: requests need level %d, and the cluster is at level %d until every node is upgraded",
			ErrFeatureLevel, cluster.Level2, view.Level)
	case int(partition) >= len(view.Partitions):
		return nil, fmt.Errorf("no such partition: the cluster has %d, numbered from 0", len(view.Partitions))
	}
	a := view.Partitions[partition]
	if a.Lease != lease {
		return nil, fmt.Errorf("%w: the lease is %d, not %d", ErrNotPrimary, a.Lease, lease)
	}
	result := m.client.Call(ctx, rpc.Target{Node: a.Primary, Partition: partition, Lease: lease}, request)
	if result.Failure == 0 {
		return result.Data, nil
	}
	err := decodeFailure(result)
	if result.Failure&(rpc.NotPrimary|rpc.OutcomeUnknown) != 0 && ctx.Err() != nil {
		err.matches = append(err.matches, ctx.Err())
	}
	return nil, err
}

// sendRequestMessage sends to a peer, or straight to this node's own client or server.
func (m *Manager) sendRequestMessage(to cluster.NodeID, message rpc.Message) {
	if to == m.node {
		m.deliverRequestMessage(to, message)
	} else {
		m.config.Transport.Send(to, cluster.TopicRequest, message.Encode()...)
	}
}

func (m *Manager) receiveRequestMessage(raw cluster.Message) {
	message, err := rpc.Decode(raw.Payload)
	if err != nil {
		m.logError("refused a peer's message", fmt.Errorf("from %s: %w", raw.From, err))
		return
	}
	m.deliverRequestMessage(raw.From, message)
}

func (m *Manager) deliverRequestMessage(from cluster.NodeID, message rpc.Message) {
	if message.ForServer() {
		m.server.Receive(from, message)
	} else {
		m.client.Receive(from, message)
	}
}

// clientLedger is the ledger as an rpc.Client needs it.
type clientLedger struct {
	ledger Ledger
	self   cluster.NodeID
}

func (l clientLedger) IsCurrent(t rpc.Target) (bool, <-chan struct{}) {
	view, changed := l.ledger.Watch()
	return hasLease(view, t.Partition, t.Lease), changed
}

func (l clientLedger) IsAlive(node cluster.NodeID) bool {
	return node == l.self || findPeer(l.ledger.Peers(), node).Alive
}

func hasLease(view cluster.View, partition cluster.PartitionID, lease cluster.LeaseID) bool {
	return int(partition) < len(view.Partitions) && view.Partitions[partition].Lease == lease
}
