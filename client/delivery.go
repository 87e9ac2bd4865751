package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// Delivery is a message as a consumer gets it. The handler may keep it.
type Delivery struct {
	Seq  uint64
	Body []byte
	// Header holds what was put, including Nats-Msg-Id, Holdfast-Key and Holdfast-Delay.
	Header nats.Header
	// Key is the message's ordering key, if it has one.
	Key string
	// Subject is the one that the message was put to.
	Subject string
	// Time is when it was put.
	Time time.Time
	// Deliveries is 1 the first time that the group gets the message.
	Deliveries int
}

func deliveryOf(d wire.Delivery, putSubject string) Delivery {
	out := Delivery{
		Seq: d.Seq, Body: d.Body, Header: d.Headers.Map(),
		Subject: putSubject, Time: time.Unix(0, d.Time), Deliveries: int(d.Deliveries),
	}
	if len(d.Subject) > 0 {
		out.Subject = string(d.Subject)
	}
	for name, value := range d.Headers.All() {
		if len(value) > 0 && bytes.EqualFold(name, []byte(wire.HeaderKey)) {
			out.Key = string(value)
		}
	}
	return out
}

// Handler does a message's work. Its result decides what becomes of the message:
//
//   - nil confirms it;
//   - an error from [RetryAfter] or [Reject] does what those say;
//   - ctx's own error, once ctx has ended, gives it back as if it had not been delivered;
//   - any other error has it delivered again after the group's backoff.
//
// A handler may take longer than the group's AckWait: the client asks for more
// time for as long as it runs.
type Handler func(ctx context.Context, d *Delivery) error

// RetryAfter is a handler's result that has the message delivered again after a
// delay, in place of the group's backoff.
func RetryAfter(delay time.Duration) error {
	return handlerResult{Action: wire.ActionNak, Delay: max(delay, 1)}
}

// Reject is a handler's result that makes the message dead at once. The reason is kept with it.
func Reject(reason string) error { return handlerResult{Action: wire.ActionTerm, Reason: reason} }

type handlerResult wire.Confirm

func (v handlerResult) Error() string {
	if v.Action == wire.ActionTerm {
		return "rejected: " + v.Reason
	}
	return fmt.Sprintf("retry after %s", v.Delay)
}

// confirmOf turns a handler's result into the confirm to send.
func confirmOf(ctx context.Context, result error) wire.Confirm {
	if result == nil {
		return wire.Confirm{Action: wire.ActionAck}
	}
	if v, ok := errors.AsType[handlerResult](result); ok {
		return wire.Confirm(v)
	}
	if ctx.Err() != nil && (errors.Is(result, ctx.Err()) || errors.Is(result, context.Cause(ctx))) {
		return wire.Confirm{Action: wire.ActionRelease}
	}
	return wire.Confirm{Action: wire.ActionNak}
}
