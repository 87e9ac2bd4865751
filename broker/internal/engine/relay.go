package engine

import (
	"context"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Responder is a FrontEnd that keeps something in a primary's memory, and so has requests that
// only the primary's node can answer. An Engine has at most one.
type Responder interface {
	// Respond answers what Relay was given. It is called after a barrier, and once the listeners
	// have the catalog's changes that the caller has seen. The context ends when the Primary does.
	Respond(ctx context.Context, partition cluster.PartitionID, queueName string, request []byte) ([]byte, error)
}

// relayed is a front end's request or reply.
type relayed struct {
	Bytes []byte `json:"-"`
}

func (r *relayed) rawFields() []*[]byte { return []*[]byte{&r.Bytes} }

var opRelay = newOperation("relay", changes, (*answerer).relay)

// Relay has the Responder on the node of a queue's primary answer a request. After a failover it
// asks again, so the request must do no harm if it is done twice.
func (e *Engine) Relay(ctx context.Context, name string, request []byte) ([]byte, error) {
	reply, err := opRelay.call(ctx, e, name, relayed{request})
	return reply.Bytes, err
}

func (a *answerer) relay(ctx context.Context, q queueRef, request relayed) (reply relayed, err error) {
	for _, front := range *a.frontEnds {
		if responder, ok := front.(Responder); ok {
			reply.Bytes, err = responder.Respond(ctx, a.partition.id, q.Name, request.Bytes)
			if err != nil && ctx.Err() != nil {
				err = ErrMoved
			}
			return reply, err
		}
	}
	return reply, refusal.UnknownOperation.Errorf("node %s, the queue's primary, does not serve this API; give all nodes the same --jetstream", a.node)
}

// AfterBarrier calls send, with nil once a majority has confirmed this primary since the call, or
// else with why it will not. Neither of them blocks.
func (p *Primary) AfterBarrier(send func(error)) { p.partition.barrier.refuse(nil, send) }
