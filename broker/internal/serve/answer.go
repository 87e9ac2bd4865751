package serve

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// answer serves the calls that nodes make to this primary.
func (t *term) answer(ctx context.Context) {
	root := t.server.callSubject(t.partition, t.lease)
	t.server.serveEach(ctx, t.calls, t.spawn, func(ctx context.Context, m *nats.Msg) ([]byte, error) {
		c, err := parseCall(strings.TrimPrefix(m.Subject, root), m.Data)
		if err != nil {
			return nil, err
		}
		if t.followed.await(ctx, c.revision) != nil {
			return nil, errMoved
		}
		return t.answerPartition(ctx, c)
	})
}

func (t *term) answerPartition(ctx context.Context, c call) ([]byte, error) {
	switch c.op {
	case opSettle:
		t.server.spread(ctx)
		return nil, nil
	case opSizes:
		return t.sizes(c.body)
	case wire.OpBackupOpen:
		return t.openBackup()
	case wire.OpBackupRead, wire.OpBackupClose:
		return t.continueBackup(c)
	}
	var def queue.Definition
	err := t.locked(func(state *queue.State) error {
		var found bool
		if def, found = state.Definition(c.queue); !found {
			return queue.ErrNoQueue
		}
		return nil
	})
	var reply []byte
	if err == nil {
		reply, err = t.answerQueue(ctx, c, &def)
	}
	return reply, groupError(err, def.Name, c.group)
}

func (t *term) answerQueue(ctx context.Context, c call, def *queue.Definition) ([]byte, error) {
	switch c.op {
	case opSettledInfo:
		t.server.spread(ctx)
		return t.info(c)
	case wire.OpQueueInfo:
		return t.info(c)
	case wire.OpQueuePurge:
		if err := noRequest(c.body); err != nil {
			return nil, err
		}
		return t.commitCount(ctx, def, queue.PurgeRecord(c.queue))
	case wire.OpQueuePeek, wire.OpDeadList:
		return t.peek(c, def)
	case wire.OpDeadRetry, wire.OpDeadDiscard:
		return t.revive(ctx, c, def)
	case wire.OpRestorePage:
		return t.importPage(ctx, c, def)
	case wire.OpRestoreFinish:
		return nil, t.checkWhole(c)
	default:
		return nil, wire.Errorf(wire.CodeUnknownOperation, "node %s does not know the operation %.100q; upgrade it", t.server.node, c.op)
	}
}

func (t *term) info(c call) ([]byte, error) {
	if err := noRequest(c.body); err != nil {
		return nil, err
	}
	summary, groups, err := t.census(c.queue)
	if err != nil {
		return nil, err
	}
	charter, err := readCharter(summary.Source)
	if err != nil {
		return nil, err
	}
	for i := range groups {
		if g := charter.group(groups[i].Name); g != nil {
			groups[i].Policy = g.Policy
		}
	}
	return wire.Encode(wire.QueueInfo{
		Name: summary.Name, Partition: uint32(t.partition), Primary: string(t.server.node),
		Messages: uint64(summary.Messages), Bytes: uint64(summary.Bytes), LastSeq: uint64(summary.LastSeq),
		Groups: groups, Settings: charter.Settings,
	}), nil
}

// commitCount appends a record, and answers with how many messages it touched.
func (t *term) commitCount(ctx context.Context, def *queue.Definition, record []byte) ([]byte, error) {
	result, err := t.commit(ctx, storagemgr.Upkeep, record)
	if err != nil {
		return nil, err
	}
	return wire.Encode(wire.Count{Count: result.Number}), outcomeError(result, def.Name)
}

func (t *term) revive(ctx context.Context, c call, def *queue.Definition) ([]byte, error) {
	var asked wire.DeadRequest
	if err := wire.Decode(c.body, &asked); err != nil {
		return nil, err
	}
	if err := asked.Validate(); err != nil {
		return nil, err
	}
	chosen := make([]queue.Seq, len(asked.Seqs))
	for i, seq := range asked.Seqs {
		chosen[i] = queue.Seq(seq)
	}
	fate := queue.Retry
	if c.op == wire.OpDeadDiscard {
		fate = queue.Discard
	}
	for _, g := range def.Groups {
		if g.Name == c.group {
			return t.commitCount(ctx, def, queue.ReviveRecord(c.queue, g.ID, fate, chosen))
		}
	}
	return nil, queue.ErrNoGroup
}

// peek lists messages, waiting or dead, and changes nothing.
func (t *term) peek(c call, def *queue.Definition) ([]byte, error) {
	asked := wire.PeekRequest{Group: c.group}
	var err error
	if c.op == wire.OpDeadList {
		err = wire.Decode(c.body, &asked.PageRequest)
	} else {
		err = wire.Decode(c.body, &asked)
	}
	if err != nil {
		return nil, err
	}
	limit, err := wire.PageSize(asked.Limit)
	if err != nil {
		return nil, err
	}
	filter := queue.Filter{Group: asked.Group, Dead: c.op == wire.OpDeadList, From: queue.Seq(asked.From), Limit: limit + 1}
	for tries := 3; ; tries-- {
		var listed []queue.Listed
		if err := t.locked(func(state *queue.State) (err error) {
			listed, err = state.List(c.queue, filter)
			return err
		}); err != nil {
			return nil, groupError(err, def.Name, asked.Group)
		}
		// A message may be confirmed or carried, and its frame reclaimed, before it is read.
		if page, err := t.readPage(c.queue, def.Name, listed, limit); !errors.Is(err, storagemgr.ErrReclaimed) || tries == 0 {
			return wire.Encode(page), err
		}
	}
}

// readPage reads as many of the first limit messages as fit in a reply.
func (t *term) readPage(id queue.ID, name string, listed []queue.Listed, limit int) (wire.MessagePage, error) {
	page := wire.MessagePage{Messages: []wire.StoredMessage{}}
	locations := make([]queue.Location, min(len(listed), limit))
	for i := range locations {
		locations[i] = listed[i].Location
	}
	const pageRoom = 64
	room := int(t.server.conn.MaxPayload()) - pageRoom
	count, err := (&reader{replica: t.replica}).read(locations, func(i int, m *queue.Message) error {
		stored := wire.StoredMessage{
			Seq: uint64(listed[i].Seq), Time: m.Time.Time(), Subject: string(m.Subject), Headers: wire.Headers(m.Headers).Map(),
			Size: len(m.Body), Deliveries: listed[i].Count, Reason: listed[i].Reason, Body: []byte{},
		}
		if stored.Subject == "" {
			stored.Subject = t.server.prefix.Put(name)
		}
		if i == 0 && len(wire.Encode(stored)) >= room {
			stored.Headers = nil
		}
		// Base64 takes four bytes for three.
		room -= len(wire.Encode(stored)) + len(",")
		fits := min(len(m.Body), max(room, 0)/4*3)
		if i > 0 && (room < 0 || fits < len(m.Body)) {
			return errEnough
		}
		room -= (fits + 2) / 3 * 4
		stored.Body = append(stored.Body, m.Body[:fits]...)
		page.Messages = append(page.Messages, stored)
		return nil
	})
	if count < len(listed) {
		page.Next = uint64(listed[count].Seq)
	}
	if err != nil && count == 0 {
		t.unreadable(queue.Straggler{Location: listed[0].Location, Queue: id, Seq: listed[0].Seq}, err)
		return page, err
	}
	return page, nil
}
