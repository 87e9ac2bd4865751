package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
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
	Priority   int

	// fetched is nil unless the delivery is from Fetch.
	fetched *fetched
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
		switch {
		case len(value) == 0:
		case bytes.EqualFold(name, []byte(wire.HeaderKey)):
			out.Key = string(value)
		case bytes.EqualFold(name, []byte(wire.HeaderPriority)):
			out.Priority, _ = strconv.Atoi(string(value)) // the put was checked
		}
	}
	return out
}

// Handler does a message's work. Its result decides what becomes of the message:
//
//   - nil confirms it;
//   - an error from [RetryAfter], [Defer] or [Reject], wrapped or not, does what those say;
//   - ctx's own error, once ctx has ended, gives it back as if it had not been delivered;
//   - any other error, or a panic, has it delivered again after the group's backoff.
//
// A message that dies keeps the first KiB of its last error's text as the reason. A panic is
// also logged, with its stack, to slog's default logger.
//
// A handler may take longer than the group's AckWait: the client asks for more
// time for as long as it runs. If the message may be another consumer's by now, ctx ends
// with the cause [ErrDeliveryLost], and no error counts against the message.
type Handler func(ctx context.Context, d *Delivery) error

// RetryAfter is a handler's result that has the message delivered again after a
// delay, in place of the group's backoff. The delivery counts toward MaxDeliveries.
func RetryAfter(delay time.Duration) error {
	return handlerResult{Action: wire.ActionNak, Delay: max(delay, 1)}
}

// Defer is a handler's result that has the message delivered again after a delay, or if that is
// zero after the group's backoff. The delivery is not counted, so it suits a wait that is not the
// message's fault, as for a rate limit.
func Defer(delay time.Duration) error {
	return handlerResult{Action: wire.ActionNak, Delay: max(delay, 0), Uncounted: true}
}

// Reject is a handler's result that makes the message dead at once. The reason is kept with it.
func Reject(reason string) error { return handlerResult{Action: wire.ActionTerm, Reason: reason} }

type handlerResult wire.Confirm

func (v handlerResult) Error() string {
	switch {
	case v.Action == wire.ActionTerm:
		return "rejected: " + v.Reason
	case v.Uncounted && v.Delay == 0:
		return "deferred"
	case v.Uncounted:
		return fmt.Sprintf("deferred for %s", v.Delay)
	}
	return fmt.Sprintf("retry after %s", v.Delay)
}

// confirmOf turns a handler's result into the confirm to send. consuming is Consume's context.
func confirmOf(consuming context.Context, result error) wire.Confirm {
	if result == nil {
		return wire.Confirm{Action: wire.ActionAck}
	}
	chosen, isChosen := errors.AsType[handlerResult](result)
	switch text := result.Error(); {
	case isChosen && (chosen.Action == wire.ActionTerm || text == chosen.Error()):
	case isChosen:
		chosen.Reason = text
	case consuming.Err() != nil && (errors.Is(result, consuming.Err()) || errors.Is(result, context.Cause(consuming))):
		chosen.Action = wire.ActionRelease
	default:
		chosen.Action, chosen.Reason = wire.ActionNak, text
	}
	chosen.Reason = wire.CutReason(chosen.Reason)
	return wire.Confirm(chosen)
}
