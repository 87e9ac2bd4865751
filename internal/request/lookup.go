package request

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	lookupTimeout  = 4 * time.Second
	lookupInterval = time.Second
)

// QueueLookup finds out why a queue's subjects have no responders: it may not exist,
// or it may be between primaries. The asking goes on in the background, so that
// it never delays a retry. A QueueLookup is for one goroutine.
type QueueLookup struct {
	caller Caller
	queue  string

	asked  time.Time
	answer chan error
	cancel context.CancelFunc
	reason error
}

// QueueLookup prepares to ask about a queue.
func (c Caller) QueueLookup(queue string) *QueueLookup { return &QueueLookup{caller: c, queue: queue} }

// Explain returns err, unless it is "no responders". For that it returns the best
// reason known so far, which is a Transient one until the queue is found missing.
func (l *QueueLookup) Explain(err error) error {
	if !errors.Is(err, nats.ErrNoResponders) {
		return err
	}
	select {
	case l.reason = <-l.answer:
		l.answer = nil
	default:
	}
	if l.answer == nil && time.Since(l.asked) >= lookupInterval {
		ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
		answer := make(chan error, 1)
		l.asked, l.answer, l.cancel = time.Now(), answer, cancel
		go func() {
			defer cancel()
			answer <- l.ask(ctx)
		}()
	}
	if l.reason == nil {
		return l.undecided()
	}
	return l.reason
}

// Forget drops what was found and stops asking. Call it when the queue answers.
func (l *QueueLookup) Forget() {
	if l.cancel != nil {
		l.cancel()
	}
	l.asked, l.answer, l.cancel, l.reason = time.Time{}, nil, nil, nil
}

func (l *QueueLookup) ask(ctx context.Context) error {
	subject := l.caller.Prefix.Admin(wire.OpQueueInfo, l.queue)
	reply, err := l.caller.Conn.RequestWithContext(ctx, subject, nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return l.caller.noCluster()
	case err != nil:
		return l.undecided()
	}
	var info wire.QueueInfo
	switch err := wire.DecodeReply(reply.Data, &info); {
	case errors.Is(err, wire.CodeNoQueue), Transient(err):
		return err
	case err != nil:
		return wire.Errorf(wire.CodeUnavailable, "queue %q does not answer: %v", l.queue, err)
	case info.Problem != "":
		return wire.Errorf(wire.CodeUnavailable, "%s", info.Problem)
	}
	return wire.Errorf(wire.CodeUnavailable, "queue %q exists, but has no active primary; 'holdfast status' shows what it is waiting for", l.queue)
}

func (l *QueueLookup) undecided() error {
	return wire.Errorf(wire.CodeUnavailable, "queue %q is missing or between primaries, and %s, which this user may not be allowed, did not say which",
		l.queue, l.caller.Prefix.Admin(wire.OpQueueInfo, l.queue))
}
