package request

import (
	"context"
	"sync/atomic"
	"time"
)

// AckWait is that of a consumer's latest delivery. It lets holdfast work learn that from the Go
// client with no name in the client's public API. It is safe for concurrent use.
type AckWait struct{ latest atomic.Int64 }

type ackWaitKey struct{}

// Watch returns a context with which a consumer keeps a up to date.
func (a *AckWait) Watch(ctx context.Context) context.Context {
	return context.WithValue(ctx, ackWaitKey{}, a)
}

// AckWaitOf returns the AckWait that watches ctx, or one that nobody reads.
func AckWaitOf(ctx context.Context) *AckWait {
	if a, watched := ctx.Value(ackWaitKey{}).(*AckWait); watched {
		return a
	}
	return new(AckWait)
}

// Set is called before the delivery's handler.
func (a *AckWait) Set(ackWait time.Duration) { a.latest.Store(int64(ackWait)) }

// Get is zero until the first delivery.
func (a *AckWait) Get() time.Duration { return time.Duration(a.latest.Load()) }
