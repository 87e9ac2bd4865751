package storagemgr

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/holdfast/holdfast/storagemgr/internal/rpc"
)

// failureBits lists the errors that still match after they have crossed the network.
var failureBits = [...]struct {
	bit rpc.Failure
	err error
}{
	{rpc.NotPrimary, ErrNotPrimary},
	{rpc.Busy, ErrBusy},
	{rpc.NoRoom, ErrNoRoom},
	{rpc.TooLarge, ErrTooLarge},
	{rpc.OutcomeUnknown, ErrOutcomeUnknown},
	{rpc.Damaged, ErrDamaged},
	{rpc.Reclaimed, ErrReclaimed},
	{rpc.Closed, ErrClosed},
}

const (
	// refusals are the failures which say that nothing was done.
	refusals = rpc.NotPrimary | rpc.Busy | rpc.NoRoom | rpc.TooLarge
	// maxErrorText is where the text of a Responder's error is cut.
	maxErrorText = 16 << 10
)

// failureOf never finds a refusal beside ErrOutcomeUnknown, since both cannot be true.
func failureOf(err error) (failure rpc.Failure) {
	for _, f := range failureBits {
		if errors.Is(err, f.err) {
			failure |= f.bit
		}
	}
	if failure&rpc.OutcomeUnknown != 0 {
		failure &^= refusals
	}
	return failure
}

func encodeFailure(err error) rpc.Result {
	text := err.Error()
	return rpc.Result{Failure: rpc.Failed | failureOf(err), Data: []byte(text[:min(len(text), maxErrorText)])}
}

// requestError is a failed request, as its caller sees it.
type requestError struct {
	text    string
	matches []error
}

func (e *requestError) Error() string   { return e.text }
func (e *requestError) Unwrap() []error { return e.matches }

func decodeFailure(result rpc.Result) *requestError {
	err := &requestError{text: string(result.Data)}
	for _, f := range failureBits {
		if result.Failure&f.bit != 0 {
			err.matches = append(err.matches, f.err)
		}
	}
	return err
}

// steps follows the appends and requests that one call of Respond makes with its context.
// The request can be refused only if none of them took effect.
type steps struct {
	// effective counts those that may take effect: all that have begun and were not refused.
	effective atomic.Int64
}

type stepsKey struct{}

func withSteps(ctx context.Context) (context.Context, *steps) {
	s := &steps{}
	return context.WithValue(ctx, stepsKey{}, s), s
}

// asStep runs an append or a request, and counts it if ctx is that of a Respond.
func asStep(ctx context.Context, step func() ([]byte, error)) ([]byte, error) {
	s, responding := ctx.Value(stepsKey{}).(*steps)
	if !responding {
		return step()
	}
	s.effective.Add(1)
	reply, err := step()
	if failureOf(err)&refusals != 0 {
		s.effective.Add(-1)
	}
	return reply, err
}

// hidesEffect reports whether err is a refusal, though a step may have taken effect.
func (s *steps) hidesEffect(err error) bool {
	return failureOf(err)&refusals != 0 && s.effective.Load() > 0
}
