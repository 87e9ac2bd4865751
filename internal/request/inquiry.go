package request

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	inquiryTimeout  = 4 * time.Second
	inquiryInterval = time.Second
)

// Inquiry finds out why a queue's subjects have no responders: it may not exist,
// or it may be between primaries. The asking goes on in the background, so that
// it never delays a retry. An Inquiry is for one goroutine.
type Inquiry struct {
	caller Caller
	queue  string

	asked   time.Time
	answer  chan error
	cancel  context.CancelFunc
	finding error
}

// Inquiry prepares to ask about a queue.
func (c Caller) Inquiry(queue string) *Inquiry { return &Inquiry{caller: c, queue: queue} }

// Explain returns err, unless it is "no responders". For that it returns the best
// reason known so far, which is a Passing one until the queue is found missing.
func (i *Inquiry) Explain(err error) error {
	if !errors.Is(err, nats.ErrNoResponders) {
		return err
	}
	select {
	case i.finding = <-i.answer:
		i.answer = nil
	default:
	}
	if i.answer == nil && time.Since(i.asked) >= inquiryInterval {
		ctx, cancel := context.WithTimeout(context.Background(), inquiryTimeout)
		answer := make(chan error, 1)
		i.asked, i.answer, i.cancel = time.Now(), answer, cancel
		go func() {
			defer cancel()
			answer <- i.ask(ctx)
		}()
	}
	if i.finding == nil {
		return i.undecided()
	}
	return i.finding
}

// Forget drops what was found and stops asking. Call it when the queue answers.
func (i *Inquiry) Forget() {
	if i.cancel != nil {
		i.cancel()
	}
	i.asked, i.answer, i.cancel, i.finding = time.Time{}, nil, nil, nil
}

func (i *Inquiry) ask(ctx context.Context) error {
	subject := i.caller.Prefix.Admin(wire.OpQueueInfo, i.queue)
	reply, err := i.caller.Conn.RequestWithContext(ctx, subject, nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return i.caller.noCluster()
	case err != nil:
		return i.undecided()
	}
	switch err := wire.ReplyError(reply.Data); {
	case errors.Is(err, wire.CodeNoQueue), Passing(err):
		return err
	case err != nil:
		return wire.Errorf(wire.CodeUnavailable, "queue %q does not answer: %v", i.queue, err)
	}
	return wire.Errorf(wire.CodeUnavailable, "queue %q exists, but has no active primary; 'holdfast status' shows what it is waiting for", i.queue)
}

func (i *Inquiry) undecided() error {
	return wire.Errorf(wire.CodeUnavailable, "queue %q is missing or between primaries, and %s, which this user may not be allowed, did not say which",
		i.queue, i.caller.Prefix.Admin(wire.OpQueueInfo, i.queue))
}
