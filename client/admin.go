package client

import (
	"context"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// CreateQueue makes a queue, and returns once it takes puts. With no groups it
// has one, "default". Repeating it with equal settings succeeds, so a program can
// call it at every start.
func (c *Client) CreateQueue(ctx context.Context, queue string, settings Settings, groups ...Group) error {
	encoded := settings.encode()
	for _, g := range groups {
		encoded.Groups = append(encoded.Groups, wire.Group{Name: g.Name, Filters: g.Filters, Policy: g.encode()})
	}
	return c.change(ctx, wire.OpQueueCreate, encoded, queue)
}

// CreateQueueWithoutGroups is CreateQueue for a queue that is only replayed, or gets its groups
// later. It keeps a message only if its settings have Retain or KeepUnmatched.
func (c *Client) CreateQueueWithoutGroups(ctx context.Context, queue string, settings Settings) error {
	encoded := settings.encode()
	encoded.Groups = []wire.Group{}
	return c.change(ctx, wire.OpQueueCreate, encoded, queue)
}

// QueueInfo describes a queue and its groups.
func (c *Client) QueueInfo(ctx context.Context, queue string) (QueueInfo, error) {
	info, err := c.caller.Info(ctx, queue)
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
	info, err := request.Call[wire.QueueInfo](ctx, c.caller, wire.OpQueueInfo, nil, queue)
	if err != nil {
		return err
	}
	settings := settingsOf(info.Settings)
	before := settings.encode()
	edit(&settings)
	return c.change(ctx, wire.OpQueueUpdate, changes(before, settings.encode()), queue)
}

// PurgeQueue deletes all of a queue's messages, and returns how many there were.
func (c *Client) PurgeQueue(ctx context.Context, queue string) (uint64, error) {
	reply, err := request.Call[wire.Count](ctx, c.caller, wire.OpQueuePurge, nil, queue)
	return reply.Count, err
}

// PurgeSubject deletes the messages whose subjects match a NATS pattern, and returns how many there were.
func (c *Client) PurgeSubject(ctx context.Context, queue, pattern string) (uint64, error) {
	reply, err := request.Call[wire.Count](ctx, c.caller, wire.OpQueuePurge, wire.PurgeRequest{Subject: &pattern}, queue)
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

// AddGroup adds a group to a queue. Repeating it with equal filters and policy succeeds.
func (c *Client) AddGroup(ctx context.Context, queue string, group Group, start Start) error {
	return c.AddGroupAt(ctx, queue, group, Point{Now: start == FromNow})
}

// AddGroupAt is AddGroup for a group that starts at any point.
func (c *Client) AddGroupAt(ctx context.Context, queue string, group Group, start Point) error {
	from, err := start.encode()
	if err != nil {
		return err
	}
	return c.change(ctx, wire.OpGroupAdd, wire.GroupAddRequest{From: from, Filters: group.Filters, Policy: group.encode()}, queue, group.Name)
}

// UpdateGroup replaces a group's overrides, and its filters unless those are nil.
func (c *Client) UpdateGroup(ctx context.Context, queue string, group Group) error {
	update := wire.GroupUpdateRequest{Reset: true, Policy: group.encode()}
	if group.Filters != nil {
		update.Filters = &group.Filters
	}
	return c.change(ctx, wire.OpGroupUpdate, update, queue, group.Name)
}

// SeekGroup has a group owe every kept message that it matches from a point on, as if it had
// never been delivered, and none before. It returns the point's sequence number. Other groups
// are not affected.
func (c *Client) SeekGroup(ctx context.Context, queue, group string, to Point) (uint64, error) {
	point, err := to.encode()
	if err != nil {
		return 0, err
	}
	reply, err := request.Call[wire.SeekReply](ctx, c.caller, wire.OpGroupSeek, wire.SeekRequest{To: &point}, queue, group)
	return reply.Seq, err
}

// RemoveGroup removes a group. Messages that only it had yet to confirm are deleted, unless they are retained.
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
