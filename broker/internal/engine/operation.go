package engine

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// operation is a call on one queue that has its own types of request and reply. It needs feature
// level 2. Both travel as JSON, but for the fields that they name as a linkMessage.
type operation[Request, Reply any] struct{ op Op }

// effect says what an operation does, and so what its caller does at a failover.
type effect uint8

const (
	// looks changes nothing. The caller waits only briefly for a primary.
	looks effect = iota
	// changes does no harm if it is done twice.
	changes
	// changesOnce is never repeated: the caller is told that the outcome is unknown.
	changesOnce
)

// servedOperation is the primary's side of an operation, with the types hidden.
type servedOperation struct {
	effect               effect
	newRequest, newReply func() any
	serve                func(a *answerer, ctx context.Context, q queueRef, request any) (reply any, err error)
}

// operations is filled while the package is initialized, and never changes after that.
var operations = map[Op]servedOperation{}

// newOperation is for the value of a package's variable. The primary calls serve after a barrier,
// on a goroutine of the call's own. The name is shown in refusals, as what needs a higher level.
func newOperation[Request, Reply any](
	name Op, does effect, serve func(a *answerer, ctx context.Context, q queueRef, request Request) (Reply, error),
) operation[Request, Reply] {
	if _, taken := operations[name]; taken {
		panic("two operations are named " + name)
	}
	operations[name] = servedOperation{
		effect: does, newRequest: func() any { return new(Request) }, newReply: func() any { return new(Reply) },
		serve: func(a *answerer, ctx context.Context, q queueRef, request any) (any, error) {
			typed, ok := request.(*Request)
			if !ok {
				return nil, errMalformedCall
			}
			reply, err := serve(a, ctx, q, *typed)
			return &reply, err
		},
	}
	return operation[Request, Reply]{name}
}

// call has the named queue's primary do the operation.
func (o operation[Request, Reply]) call(ctx context.Context, e *Engine, name string, request Request) (reply Reply, err error) {
	if err := e.requireLevel2(string(o.op)); err != nil {
		return reply, err
	}
	answer, err := e.callQueue(ctx, name, Call{Op: o.op, Request: &request}, operations[o.op].effect.patience())
	if err != nil {
		return reply, err
	}
	typed, ok := answer.Reply.(*Reply)
	if !ok {
		return reply, errMalformedCall
	}
	return *typed, nil
}

func (does effect) patience() time.Duration {
	if does == looks {
		return lookPatience
	}
	return untilDone
}

// requireLevel2 refuses something by name while the cluster is at feature level 1.
func (e *Engine) requireLevel2(what string) error {
	if view, _ := e.ledger.Watch(); view.Level == cluster.Level1 {
		return errLevel1(what)
	}
	return nil
}

func errLevel1(what string) error {
	return refusal.UnknownOperation.Errorf("%q needs a feature level above 1; see holdfast status", what)
}

func (a *answerer) answerOperation(ctx context.Context, served servedOperation, call Call) (answer Answer, err error) {
	q, level, err := a.queueRef(call.Queue)
	switch {
	case level == cluster.Level1:
		return answer, ErrMoved // the caller has seen the ledger's rise, which the log is about to follow
	case err == nil:
		answer.Reply, err = served.serve(a, ctx, q, call.Request)
	}
	return answer, groupError(err, q.Name, "")
}
