// Package request is what the Go client and the commands share: it makes admin
// requests that ride out a failover, sorts failures by what they allow a caller
// to do next, and finds out why a queue does not answer.
package request

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// Caller reaches one cluster through one connection.
type Caller struct {
	Conn   *nats.Conn
	Prefix wire.Prefix
	// Patience is how long one request is retried.
	Patience time.Duration
}

// pollInterval is how often a waiting request looks for a refusal by NATS.
const pollInterval = 100 * time.Millisecond

// repeatAfter is how long a repeatable request waits for its reply before it is sent again.
func repeatAfter(op wire.Op) time.Duration {
	if op == wire.OpRestorePage {
		// A first page starts its queue afresh, so the cluster must have finished with the
		// earlier copy, or timed it out, before another is sent.
		return 11 * time.Second
	}
	return 2 * time.Second
}

// repeatable reports whether doing op twice has the effect and the reply of doing it once.
func repeatable(op wire.Op) bool {
	switch op {
	case wire.OpQueueCreate, wire.OpQueueUpdate, wire.OpGroupAdd, wire.OpGroupUpdate, wire.OpGroupPause,
		wire.OpGroupResume, wire.OpMemberDrain, wire.OpPartitionRebalance, wire.OpRestorePage, wire.OpRestoreFinish,
		wire.OpClusterReplicas, wire.OpScheduleAdd, wire.OpImportPage, wire.OpImportMatch, wire.OpImportFinish:
		return true
	default:
		return readOnly(op)
	}
}

func readOnly(op wire.Op) bool {
	switch op {
	case wire.OpQueueInfo, wire.OpQueueList, wire.OpQueuePeek, wire.OpDeadList, wire.OpStatus,
		wire.OpQueueReplay, wire.OpQueueSubjects, wire.OpMessageGet, wire.OpScheduleList,
		wire.OpBackupOpen, wire.OpBackupRead, wire.OpBackupClose:
		return true
	default:
		return false
	}
}

// Call makes an admin request in JSON. A nil request is an empty one. The names
// are a queue's and then a group's, as far as op has them.
func Call[Reply any](ctx context.Context, c Caller, op wire.Op, request any, names ...string) (reply Reply, err error) {
	var body []byte
	if request != nil {
		body = wire.Encode(request)
	}
	data, err := c.Exchange(ctx, op, body, names...)
	if err == nil {
		err = wire.DecodeReply(data, &reply)
	}
	return reply, err
}

// Exchange sends an admin request until it is answered, and returns the reply
// unless that is an error. A request that cannot safely be repeated is sent again
// only when it is known to have done nothing.
func (c Caller) Exchange(ctx context.Context, op wire.Op, body []byte, names ...string) ([]byte, error) {
	if err := CheckNames(names...); err != nil {
		return nil, err
	}
	return c.exchange(ctx, c.Prefix.Admin(op, names...), body, repeating{
		readOnly: readOnly(op), repeatable: repeatable(op), after: repeatAfter(op),
		explain: func(error) error { return c.noCluster() },
	})
}

// Confirm sends a wire.ConfirmBatch until it is answered, and returns the reply unless that is an error.
func (c Caller) Confirm(ctx context.Context, queue, group string, batch []byte) ([]byte, error) {
	lookup := c.QueueLookup(queue)
	defer lookup.Forget()
	return c.exchange(ctx, c.Prefix.AckBatch(queue, group), batch, repeating{repeatable: true, after: time.Second, explain: lookup.Explain})
}

// repeating says when a request is sent again.
type repeating struct {
	readOnly, repeatable bool
	// after is how long a repeatable request waits for its reply.
	after time.Duration
	// explain says why the subject has no responders.
	explain func(error) error
}

func (c Caller) exchange(ctx context.Context, subject string, body []byte, rules repeating) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	permissions := WatchPermissions(c.Conn)
	replies := make(chan *nats.Msg, 8)
	inbox, err := c.Conn.ChanSubscribe(c.Conn.NewInbox(), replies)
	if errors.Is(err, nats.ErrConnectionClosed) {
		return nil, Closed(c.Conn)
	}
	if err != nil {
		return nil, err
	}
	defer Unsubscribe(inbox)

	began := time.Now()
	next, unanswered, lastErr := began, 0, error(nil)
	giveUp := func(why error) error {
		if unanswered > 0 && !rules.readOnly {
			return OutcomeUnknown(why)
		}
		return why
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		if now := time.Now(); !now.Before(next) && (unanswered == 0 || rules.repeatable) {
			lastErr = Publish(c.Conn, subject, inbox.Subject, body)
			if lastErr == nil {
				unanswered++
				next, lastErr = now.Add(rules.after), NoReply(subject)
			} else if Transient(lastErr) {
				next = now.Add(pollInterval)
			} else {
				return nil, giveUp(lastErr)
			}
		}
		if wait := time.Until(next); wait > 0 && wait < pollInterval {
			timer.Reset(wait)
		} else {
			timer.Reset(pollInterval)
		}
		select {
		case <-ctx.Done():
			return nil, giveUp(ctx.Err())
		case <-timer.C:
			if err := permissions.Check(subject, inbox.Subject); err != nil {
				return nil, err
			}
			if c.Conn.IsClosed() {
				return nil, giveUp(Closed(c.Conn))
			}
		case reply := <-replies:
			lastErr = Failure(reply)
			if lastErr == nil {
				return reply.Data, nil
			}
			if StoredNothing(lastErr) || errors.Is(lastErr, wire.CodeUnavailable) || errors.Is(lastErr, wire.CodeNotPrimary) {
				unanswered--
			}
			if errors.Is(lastErr, nats.ErrNoResponders) {
				lastErr = rules.explain(lastErr)
			}
			if !Transient(lastErr) || unanswered > 0 && !rules.repeatable {
				return nil, lastErr
			}
			next = time.Now().Add(RetryDelay(time.Since(began)))
		}
		if time.Since(began) >= c.Patience {
			return nil, giveUp(GaveUp(lastErr, c.Patience))
		}
	}
}

func (c Caller) noCluster() error {
	return wire.Errorf(wire.CodeUnavailable,
		"NATS is reachable, but no Holdfast node answers under the prefix %q; start the nodes, or check the server and the prefix", c.Prefix)
}

// CheckNames checks a queue's name and then a group's, as far as they are given.
func CheckNames(names ...string) error {
	for i, name := range names {
		check := wire.CheckQueueName
		if i > 0 {
			check = wire.CheckGroupName
		}
		if err := check(name); err != nil {
			return err
		}
	}
	return nil
}

// Publish sends a request, unless the connection is down. NATS would keep it and
// send it on reconnecting, perhaps long after its sender has given up.
func Publish(conn *nats.Conn, subject, reply string, body []byte) error {
	switch conn.Status() {
	case nats.CONNECTED:
	case nats.RECONNECTING, nats.CONNECTING, nats.DISCONNECTED:
		return errDisconnected()
	default:
		return Closed(conn)
	}
	switch err := conn.PublishRequest(subject, reply, body); {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload):
		return wire.Errorf(wire.CodeTooLarge, "the request has %d bytes, and NATS's max_payload is %d; raise that", len(body), conn.MaxPayload())
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return errDisconnected()
	case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrConnectionDraining):
		return Closed(conn)
	case errors.Is(err, nats.ErrBadSubject):
		return fmt.Errorf("sending to %s: %w", subject, err)
	default:
		// A write failed, perhaps halfway, so the request counts as sent and lost.
		return nil
	}
}

func errDisconnected() error {
	return wire.Errorf(wire.CodeUnavailable, "the connection to NATS is down; check the nodes and the network")
}

// Unsubscribe ends a subscription. That fails only if it has ended already.
func Unsubscribe(s *nats.Subscription) { _ = s.Unsubscribe() }
