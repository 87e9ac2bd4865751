package client

import (
	"context"
	"iter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// CreateQueue makes a queue, and returns once it takes puts. With no groups it
// has one, "default". Repeating it with equal settings succeeds, so a program can
// call it at every start.
func (c *Client) CreateQueue(ctx context.Context, queue string, settings Settings, groups ...Group) error {
	encoded := settings.encode()
	for _, g := range groups {
		encoded.Groups = append(encoded.Groups, wire.Group{Name: g.Name, Policy: g.encode()})
	}
	return c.change(ctx, wire.OpQueueCreate, encoded, queue)
}

// QueueInfo describes a queue and its groups.
func (c *Client) QueueInfo(ctx context.Context, queue string) (QueueInfo, error) {
	info, err := request.Call[wire.QueueInfo](ctx, c.caller, wire.OpQueueInfo, nil, queue)
	if err != nil {
		return QueueInfo{}, err
	}
	return infoOf(info), nil
}

// Queues returns the names of all queues, in order.
func (c *Client) Queues(ctx context.Context) ([]string, error) {
	queues, err := c.caller.Queues(ctx)
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	return names, err
}

// UpdateQueue calls edit with a queue's settings, and changes those that it changed.
func (c *Client) UpdateQueue(ctx context.Context, queue string, edit func(*Settings)) error {
	info, err := c.QueueInfo(ctx, queue)
	if err != nil {
		return err
	}
	before := info.Settings.encode()
	edit(&info.Settings)
	return c.change(ctx, wire.OpQueueUpdate, changes(before, info.Settings.encode()), queue)
}

// PurgeQueue deletes all of a queue's messages, and returns how many there were.
func (c *Client) PurgeQueue(ctx context.Context, queue string) (uint64, error) {
	reply, err := request.Call[wire.Count](ctx, c.caller, wire.OpQueuePurge, nil, queue)
	return reply.Count, err
}

// DeleteQueue deletes a queue with its messages.
func (c *Client) DeleteQueue(ctx context.Context, queue string) error {
	return c.change(ctx, wire.OpQueueDelete, nil, queue)
}

// Start says which messages a new group gets.
type Start int

// The starts.
const (
	// FromOldest gives it every message that the queue still keeps.
	FromOldest Start = iota
	// FromNow gives it only those that are put later.
	FromNow
)

// AddGroup adds a group to a queue. Repeating it with an equal policy succeeds.
func (c *Client) AddGroup(ctx context.Context, queue string, group Group, start Start) error {
	add := wire.GroupAddRequest{From: wire.FromOldest, Policy: group.encode()}
	if start == FromNow {
		add.From = wire.FromNow
	}
	return c.change(ctx, wire.OpGroupAdd, add, queue, group.Name)
}

// UpdateGroup replaces a group's overrides.
func (c *Client) UpdateGroup(ctx context.Context, queue string, group Group) error {
	return c.change(ctx, wire.OpGroupUpdate, wire.GroupUpdateRequest{Reset: true, Policy: group.encode()}, queue, group.Name)
}

// RemoveGroup removes a group. Messages that only it had yet to confirm are deleted.
func (c *Client) RemoveGroup(ctx context.Context, queue, group string) error {
	return c.change(ctx, wire.OpGroupRemove, nil, queue, group)
}

// PauseGroup stops deliveries to a group. Its messages wait.
func (c *Client) PauseGroup(ctx context.Context, queue, group string) error {
	return c.change(ctx, wire.OpGroupPause, nil, queue, group)
}

// ResumeGroup undoes PauseGroup.
func (c *Client) ResumeGroup(ctx context.Context, queue, group string) error {
	return c.change(ctx, wire.OpGroupResume, nil, queue, group)
}

func (c *Client) change(ctx context.Context, op wire.Op, body any, names ...string) error {
	_, err := request.Call[struct{}](ctx, c.caller, op, body, names...)
	return err
}

// StoredMessage is a message that is looked at and not consumed.
type StoredMessage struct {
	Seq uint64
	// Body is shorter than Size if the whole does not fit in one reply.
	Body    []byte
	Size    int
	Header  nats.Header
	Subject string
	Time    time.Time
	// Deliveries is how often the group has had the message.
	Deliveries int
	// Reason says why a dead message is dead.
	Reason string
}

// Peek yields, in order, the messages that a group has yet to confirm, or with no
// group all that the queue keeps. An error is the last thing that it yields.
func (c *Client) Peek(ctx context.Context, queue, group string) iter.Seq2[StoredMessage, error] {
	return storedMessages(c.caller.Peek(ctx, queue, group, wire.PageRequest{}))
}

// Dead yields a group's dead messages in order. An error is the last thing that it yields.
func (c *Client) Dead(ctx context.Context, queue, group string) iter.Seq2[StoredMessage, error] {
	return storedMessages(c.caller.Dead(ctx, queue, group, wire.PageRequest{}))
}

func storedMessages(all iter.Seq2[wire.StoredMessage, error]) iter.Seq2[StoredMessage, error] {
	return func(yield func(StoredMessage, error) bool) {
		for m, err := range all {
			stored := StoredMessage{
				Seq: m.Seq, Body: m.Body, Size: m.Size, Header: m.Headers, Subject: m.Subject,
				Time: m.Time, Deliveries: int(m.Deliveries), Reason: m.Reason,
			}
			if !yield(stored, err) {
				return
			}
		}
	}
}

// RetryDead offers the given dead messages to their group again, and returns how many of them were dead.
func (c *Client) RetryDead(ctx context.Context, queue, group string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeDead(ctx, wire.OpDeadRetry, queue, group, wire.DeadRequest{Seqs: seqs})
}

// DiscardDead confirms the given dead messages unhandled, and returns how many of them were dead.
func (c *Client) DiscardDead(ctx context.Context, queue, group string, seqs ...uint64) (uint64, error) {
	return c.caller.ChangeDead(ctx, wire.OpDeadDiscard, queue, group, wire.DeadRequest{Seqs: seqs})
}
