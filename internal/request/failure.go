package request

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// Failure returns nats.ErrNoResponders or the *wire.Error that a reply stands for, or nil.
func Failure(reply *nats.Msg) error {
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return nats.ErrNoResponders
	}
	return wire.ReplyError(reply.Data)
}

// Transient reports whether err may well go away by itself within moments.
func Transient(err error) bool {
	code, _ := errors.AsType[wire.Code](err)
	switch code {
	case wire.CodeBusy, wire.CodeNotPrimary, wire.CodeOutcomeUnknown, wire.CodeUnavailable, wire.CodeOutOfOrder, wire.CodeDamaged:
		return true
	default:
		return errors.Is(err, nats.ErrNoResponders)
	}
}

// StoredNothing reports whether the copy of a request that met err is sure to have stored nothing.
func StoredNothing(err error) bool {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known.Status < 500 || known.Code == wire.CodeBusy || known.Code == wire.CodeNoRoom
	}
	return errors.Is(err, nats.ErrNoResponders)
}

// RetryDelay is the wait before the next try of a request that has failed for so long.
// It is short at first, so that it adds little to a failover.
func RetryDelay(failingFor time.Duration) time.Duration {
	return min(max(failingFor/16, 2*time.Millisecond), 500*time.Millisecond)
}

// NoReply is the error of a request that has had no reply.
func NoReply(subject string) error {
	return wire.Errorf(wire.CodeUnavailable, "nothing came back from %s; 'holdfast status' shows what the cluster is waiting for", subject)
}

// GaveUp is the error of a request that kept failing until its patience ran out.
func GaveUp(lastErr error, patience time.Duration) error {
	return codedError{fmt.Errorf("%w (tried for %s)", lastErr, wire.Duration(patience)), wire.CodeUnavailable}
}

// OutcomeUnknown adds to err that the request may have taken effect all the same.
func OutcomeUnknown(err error) error {
	if errors.Is(err, wire.CodeOutcomeUnknown) {
		return err
	}
	return fmt.Errorf("%w: it may or may not have taken effect: %w", wire.CodeOutcomeUnknown, err)
}

// codedError is an error that matches a code as well, which its text does not show.
type codedError struct {
	error
	code wire.Code
}

func (e codedError) Unwrap() []error { return []error{e.error, e.code} }
