package request

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// followWait is short because a request that waits at a node is lost if that dies.
const followWait = time.Second

// Replay yields kept messages with their whole bodies, up to the newest. With follow it then
// waits for more. An error ends it, as does the end of ctx, whose error it yields.
func (c Caller) Replay(ctx context.Context, queue string, ask wire.ReplayRequest, follow bool) iter.Seq2[wire.StoredMessage, error] {
	return func(yield func(wire.StoredMessage, error) bool) {
		for ask, answered := ask, false; ; answered = true {
			page, err := Call[wire.ReplayPage](ctx, c, wire.OpQueueReplay, ask, queue)
			for i := 0; err == nil && i < len(page.Messages); i++ {
				m := page.Messages[i]
				switch err = c.completeBody(ctx, queue, &m); {
				case errors.Is(err, wire.CodeNotFound): // it has gone since
					err = nil
				case err == nil && !yield(m, nil):
					return
				case err != nil:
					ask.From = wire.Point{Seq: m.Seq}
				}
			}
			switch {
			case follow && answered && Transient(err) && ctx.Err() == nil: // a follower waits through any outage
				continue
			case err != nil:
				yield(wire.StoredMessage{}, err)
				return
			case page.AtEnd && !follow:
				return
			case page.AtEnd:
				ask.Wait = wire.Duration(min(followWait, c.Patience/2))
			}
			ask.From = wire.Point{Seq: page.Next}
		}
	}
}

// Get returns one message with its whole body.
func (c Caller) Get(ctx context.Context, queue string, ask wire.GetRequest) (wire.StoredMessage, error) {
	m, err := Call[wire.StoredMessage](ctx, c, wire.OpMessageGet, ask, queue)
	if err != nil {
		return m, err
	}
	err = c.completeBody(ctx, queue, &m)
	if errors.Is(err, wire.CodeNotFound) && ask.Seq == 0 {
		err = wire.Errorf(wire.CodeConflict, "the last message on %q was removed while it was being read; ask again", ask.Subject)
	}
	return m, err
}

// completeBody reads what did not fit in the reply that m came in.
func (c Caller) completeBody(ctx context.Context, queue string, m *wire.StoredMessage) error {
	for len(m.Body) < m.Size {
		rest, err := Call[wire.StoredMessage](ctx, c, wire.OpMessageGet, wire.GetRequest{Seq: m.Seq, Offset: len(m.Body)}, queue)
		switch {
		case err != nil:
			return err
		case !rest.Time.Equal(m.Time):
			return wire.Errorf(wire.CodeNotFound, "queue %q was made again while message %d was being read", queue, m.Seq)
		case len(rest.Body) == 0:
			return wire.Errorf(wire.CodeTooLarge, "no part of the body of message %d fits in a reply; raise NATS's max_payload", m.Seq)
		}
		m.Body = append(m.Body, rest.Body...)
	}
	return nil
}
