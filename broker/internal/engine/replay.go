package engine

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// MaxReplayWait is the longest that one Replay waits.
	MaxReplayWait = 30 * time.Second
	// maxWaitingReplays is how many of a node's callers may wait, and how many may wait on one
	// primary. Each takes the place of an admin request, and most of those must stay free.
	maxWaitingReplays = 256
	// replayMargin is how long before its caller gives up a Replay stops waiting.
	replayMargin = time.Second
)

var errWaitingReplays = refusal.Busy.Errorf(
	"%d replays are waiting for new messages, which is the limit for a node and for a partition; use fewer, or use groups", maxWaitingReplays)

// Replay asks for a page of a queue's messages, with no group.
type Replay struct {
	From Point `json:"from"`
	// Subjects, if there are any, are patterns of which a message's must match one.
	Subjects []string `json:"subjects,omitempty"`
	Limit    int      `json:"limit"`
	MaxBytes int      `json:"max_bytes"`
	// Wait is how long to wait if there is no message yet.
	Wait time.Duration `json:"wait,omitempty"`
}

var opReplay = newOperation("replay", looks, (*answerer).replay)

// Replay is Read, but its list has no end: Next is where later messages will be. It keeps nothing
// between calls, so the next page may come through any node, and from another primary.
func (e *Engine) Replay(ctx context.Context, name string, asked Replay) (Messages, error) {
	if err := queue.CheckPatterns(asked.Subjects); err != nil {
		return Messages{}, err
	}
	wait := min(asked.Wait, MaxReplayWait)
	if deadline, set := ctx.Deadline(); set {
		wait = min(wait, time.Until(deadline)-replayMargin)
	}
	began := time.Now()
	// The first call finds the point, so that one which a failover repeats starts from the same seq.
	asked.Wait = 0
	page, err := opReplay.call(ctx, e, name, asked)
	if err != nil || wait <= 0 || len(page.List) > 0 || !page.AtEnd {
		return page, err
	}
	defer e.waitingReplays.Add(-1)
	if e.waitingReplays.Add(1) > maxWaitingReplays {
		return Messages{}, errWaitingReplays
	}
	asked.From, asked.Wait = Point{Seq: page.Next}, wait-time.Since(began)
	ctx, cancel := context.WithTimeout(ctx, asked.Wait+replayMargin)
	defer cancel()
	later, err := opReplay.call(ctx, e, name, asked)
	if errors.Is(err, refusal.Unavailable) {
		return page, nil // the wait ended in a failover, and the first answer stands
	}
	return later, err
}

func (a *answerer) replay(ctx context.Context, q queueRef, asked Replay) (Messages, error) {
	from, err := a.partition.resolveNow(ctx, q.ID, asked.From)
	if err == nil && asked.Wait > 0 {
		err = a.awaitMessage(ctx, q, ReaderSpec{Subjects: asked.Subjects, From: Point{Seq: from}}, asked.Wait)
	}
	if err != nil {
		return Messages{}, err
	}
	page, end, err := a.read(q.ID, queue.Filter{Subjects: asked.Subjects, From: from, Limit: min(max(asked.Limit, 1), maxGetMessages)}, asked.MaxBytes)
	if page.Next == 0 {
		page.Next, page.AtEnd = max(from, end), true
	}
	return page, err
}

// awaitMessage returns when a reader would have a message, or the wait is over.
func (a *answerer) awaitMessage(ctx context.Context, q queueRef, spec ReaderSpec, wait time.Duration) error {
	defer a.partition.waitingReplays.Add(-1)
	if a.partition.waitingReplays.Add(1) > maxWaitingReplays {
		return errWaitingReplays
	}
	reader, err := a.partition.openReader(ctx, q, spec)
	if err != nil {
		return err
	}
	defer reader.Close()
	if pending, err := reader.Pending(); pending > 0 || err != nil {
		return err
	}
	select {
	case <-reader.Ready():
	case <-time.After(wait):
	case <-ctx.Done():
		return ErrMoved
	}
	return nil
}
