package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// MaxReleases is how many messages one call can release.
const MaxReleases = 10_000

// A second release could end a back-off that began after the first.
var opRelease = newOperation("release messages", changesOnce, (*answerer).release)

// Release makes messages that are delayed, or are backing off, due now in every group. It returns
// how many of them were waiting.
func (e *Engine) Release(ctx context.Context, name string, seqs []queue.Seq) (uint64, error) {
	if len(seqs) == 0 {
		return 0, refusal.BadRequest.Errorf("name the messages to release by their sequence numbers")
	}
	if len(seqs) > MaxReleases {
		return 0, refusal.Limit.Errorf("one request may release at most %d messages", MaxReleases)
	}
	return opRelease.call(ctx, e, name, seqs)
}

func (a *answerer) release(ctx context.Context, q queueRef, seqs []queue.Seq) (uint64, error) {
	// A back-off that has been decided must be in the log before the record that ends it.
	if err := a.partition.stepper.flush(ctx); err != nil {
		return 0, err
	}
	now := a.partition.now()
	return a.inStrides(ctx, q, rising(seqs), func(id queue.ID, stride []queue.Seq) []byte { return queue.ReleaseRecord(id, now, stride) })
}
