package storagemgr

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/rpc"
)

// Responder is an optional interface of a StateMachine. It answers [Manager.Request].
type Responder interface {
	// Respond runs only on the active primary, after RoleChanged has said so, on a
	// goroutine of its own for each request. So it needs a lock against Apply. It may
	// read, and append and wait. It must not change the request. The reply is copied.
	//
	// The context ends when the role does, when the caller's deadline passes or it gives
	// up, and when the replica fails. Before a snapshot is installed or the replica closes,
	// Respond is cancelled and waited for, like a service. A panic fails the replica.
	//
	// To return ErrNotPrimary or ErrBusy is to say that nothing was done, and that the
	// request may be made again. If an Append or a Request that was given this context
	// may have taken effect, the caller gets ErrOutcomeUnknown in place of the refusal.
	// AppendAsync has no context, so whoever uses it must see to that.
	Respond(ctx context.Context, request []byte) (reply []byte, err error)
}

// requestHandler runs the requests that reach this node on its state machines.
type requestHandler struct {
	ledger  Ledger
	replica func(cluster.PartitionID) (*Replica, bool)
}

// current returns the node's replica, if the ledger still shows the lease. The state
// machine may hear of a new one some time later.
func (h requestHandler) current(partition cluster.PartitionID, lease cluster.LeaseID) (*Replica, bool) {
	if view, _ := h.ledger.Watch(); !hasLease(view, partition, lease) {
		return nil, false
	}
	return h.replica(partition)
}

func (h requestHandler) IsPrimary(partition cluster.PartitionID, lease cluster.LeaseID) bool {
	replica, ok := h.current(partition, lease)
	return ok && replica.services.inRole(lease)
}

func (h requestHandler) Start(request rpc.Request, finish func(rpc.Result)) (cancel func(), started bool) {
	replica, ok := h.current(request.Partition, request.Lease)
	if !ok {
		return nil, false
	}
	return replica.services.startInRole(request.Lease, func(ctx context.Context) error {
		result := encodeFailure(fmt.Errorf("%w: the state machine panicked", ErrOutcomeUnknown))
		err := panics.Catch(func() error {
			result = respond(ctx, replica.machine, request)
			return nil
		})
		finish(result)
		if err != nil {
			return fmt.Errorf("respond to a request: %w", err)
		}
		return nil
	})
}

func respond(ctx context.Context, machine StateMachine, request rpc.Request) rpc.Result {
	responder, ok := machine.(Responder)
	if !ok {
		return encodeFailure(fmt.Errorf("its state machine, a %T, is no storagemgr.Responder", machine))
	}
	if request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, request.Timeout)
		defer cancel()
	}
	ctx, steps := withSteps(ctx)
	reply, err := responder.Respond(ctx, request.Data)
	switch {
	case err == nil && len(reply) <= MaxRecord:
		return rpc.Result{Data: bytes.Clone(reply)}
	case err == nil:
		err = fmt.Errorf("%w: the request was run, but its reply has %d bytes, and the limit is %d", ErrOutcomeUnknown, len(reply), MaxRecord)
	case steps.hidesEffect(err):
		err = fmt.Errorf("%w: the request was done in part: %w", ErrOutcomeUnknown, err)
	case ctx.Err() != nil && errors.Is(err, ctx.Err()) && failureOf(err) == 0:
		err = fmt.Errorf("%w: the request was interrupted: %w", ErrOutcomeUnknown, err)
	}
	return encodeFailure(err)
}

// awaitAnswers gives a stopping node's last answers time to reach their callers.
func (m *Manager) awaitAnswers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	for ctx.Err() == nil && m.server.HasAnswers() {
		select {
		case <-time.After(firstRetry):
		case <-ctx.Done():
		}
	}
}
