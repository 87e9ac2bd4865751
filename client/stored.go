package client

import (
	"context"
	"iter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// StoredMessage is a message that is looked at and not consumed.
type StoredMessage struct {
	Seq uint64
	// Body is shorter than Size if the whole does not fit in one reply. Replay and Last give the whole.
	Body     []byte
	Size     int
	Header   nats.Header
	Subject  string
	Time     time.Time
	Priority int
	// Deliveries is how often the group has had the message.
	Deliveries int
	// Reason says why a dead message is dead.
	Reason string
	// State is the message's in the group, if one was named.
	State State
	// Due is when its delay or back-off ends, or zero.
	Due time.Time
}

// State is where a message stands in a group.
type State string

// The states.
const (
	StateReady   State = "ready"
	StateDelayed State = "delayed"
	// StateBlocked waits for an earlier message with the same key.
	StateBlocked  State = "blocked"
	StateInFlight State = "in_flight"
	StateDead     State = "dead"
	// StateRetained is kept though no group owes it.
	StateRetained State = "retained"
)

func storedMessageOf(m wire.StoredMessage) StoredMessage {
	return StoredMessage{
		Seq: m.Seq, Body: m.Body, Size: m.Size, Header: m.Headers, Subject: m.Subject, Time: m.Time, Priority: int(m.Priority),
		Deliveries: int(m.Deliveries), Reason: m.Reason, State: State(m.State), Due: m.Due,
	}
}

func storedMessages(all iter.Seq2[wire.StoredMessage, error]) iter.Seq2[StoredMessage, error] {
	return func(yield func(StoredMessage, error) bool) {
		for m, err := range all {
			if !yield(storedMessageOf(m), err) {
				return
			}
		}
	}
}

// Peek yields, in order, the messages that a group has yet to confirm, or with no
// group all that the queue keeps. An error is the last thing that it yields.
func (c *Client) Peek(ctx context.Context, queue, group string) iter.Seq2[StoredMessage, error] {
	return c.Find(ctx, queue, Query{Group: group})
}

// Query chooses the messages that match all of its fields that are not zero.
type Query struct {
	// Group chooses those that it has yet to confirm.
	Group   string
	ID, Key string
	// Subject is a NATS pattern.
	Subject string
	// State is in Group, or else in the queue's only group.
	State State
	// From is the lowest sequence number.
	From uint64
}

// Find yields, in order, the messages that a query chooses. The cluster does the search. An
// error is the last thing that it yields.
func (c *Client) Find(ctx context.Context, queue string, query Query) iter.Seq2[StoredMessage, error] {
	return storedMessages(c.caller.Peek(ctx, queue, wire.PeekRequest{
		PageRequest: wire.PageRequest{From: query.From}, Group: query.Group,
		ID: query.ID, Key: query.Key, Subject: query.Subject, State: wire.State(query.State),
	}))
}

// ReplayOptions are the settings of a replay. The zero value gives all that a queue keeps.
type ReplayOptions struct {
	From Point
	// Subject, if given, is a NATS pattern that the messages must match.
	Subject string
	// Follow waits for more messages until the context ends, and through any outage.
	Follow bool
}

// Replay yields a queue's kept messages in order, whatever their states. It needs no group, and
// changes nothing. An error, which may be ctx's, is the last thing that it yields.
func (c *Client) Replay(ctx context.Context, queue string, options ReplayOptions) iter.Seq2[StoredMessage, error] {
	from, err := options.From.encode()
	if err != nil {
		return func(yield func(StoredMessage, error) bool) { yield(StoredMessage{}, err) }
	}
	return storedMessages(c.caller.Replay(ctx, queue, wire.ReplayRequest{From: from, Subject: options.Subject, Limit: wire.MaxPage}, options.Follow))
}

// Last returns the newest kept message whose subject matches a NATS pattern, or [ErrNotFound].
func (c *Client) Last(ctx context.Context, queue, subject string) (StoredMessage, error) {
	if err := wire.CheckPattern(subject); err != nil {
		return StoredMessage{}, err
	}
	m, err := c.caller.Get(ctx, queue, wire.GetRequest{Subject: subject})
	if err != nil {
		return StoredMessage{}, err
	}
	return storedMessageOf(m), nil
}

// Subjects returns how many messages are kept on each subject that matches a NATS pattern.
func (c *Client) Subjects(ctx context.Context, queue, pattern string) (map[string]uint64, error) {
	counts := map[string]uint64{}
	for count, err := range c.caller.Subjects(ctx, queue, pattern) {
		if err != nil {
			return nil, err
		}
		counts[count.Subject] = count.Messages
	}
	return counts, nil
}

// DeleteMessages deletes messages in any state, for all groups, and returns how many of them were kept.
func (c *Client) DeleteMessages(ctx context.Context, queue string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeMessages(ctx, wire.OpMessageDelete, seqs, queue)
}

// ReleaseMessages makes messages due now, for all groups, and returns how many of them were
// delayed or backing off.
func (c *Client) ReleaseMessages(ctx context.Context, queue string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeMessages(ctx, wire.OpMessageRelease, seqs, queue)
}

// Dead yields a group's dead messages in order. An error is the last thing that it yields.
func (c *Client) Dead(ctx context.Context, queue, group string) iter.Seq2[StoredMessage, error] {
	return storedMessages(c.caller.Dead(ctx, queue, group, wire.PageRequest{}))
}

// RetryDead offers the given dead messages to their group again, and returns how many of them were dead.
func (c *Client) RetryDead(ctx context.Context, queue, group string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeDead(ctx, wire.OpDeadRetry, queue, group, wire.DeadRequest{Seqs: seqs})
}

// DiscardDead confirms the given dead messages unhandled, and returns how many of them were dead.
func (c *Client) DiscardDead(ctx context.Context, queue, group string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeDead(ctx, wire.OpDeadDiscard, queue, group, wire.DeadRequest{Seqs: seqs})
}
