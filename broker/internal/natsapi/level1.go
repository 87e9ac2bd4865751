package natsapi

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

// At feature level 1 a peer may be the first release, which knows nothing of the storage
// manager's requests. There, a node passes an admin request to the primary as a call whose
// body and reply are those of the admin operation. This file is both ends of that. It never
// grows: whatever is newer needs a higher level.

// The calls that are not admin operations.
const (
	// opAnnouncedInfo has the reply of wire.OpQueueInfo.
	opAnnouncedInfo wire.Op = "queue.settle"
	// opSizes takes a list of queue IDs, and gives a level1Size by ID.
	opSizes wire.Op = "partition.sizes"
)

type level1Size struct {
	Messages uint64 `json:"m"`
	Bytes    uint64 `json:"b"`
}

// level1Link is the caller's end. It implements engine.Link.
type level1Link struct{ nodes *nodes }

func (l level1Link) Call(ctx context.Context, lease cluster.LeaseID, call engine.Call) (engine.Answer, error) {
	c := nodeCall{partition: call.Partition, lease: lease, revision: call.Revision, queue: call.Queue}
	c.op, c.group, c.body = level1Request(call)
	if c.op == "" {
		return engine.Answer{}, refusal.UnknownOperation.Errorf("%q needs a feature level above 1; see holdfast status", call.Op)
	}
	reply, err := l.nodes.call(ctx, c)
	if err != nil {
		return engine.Answer{}, level1Refusal(err)
	}
	answer, err := level1Answer(call.Op, reply)
	if err != nil {
		return engine.Answer{}, refusal.Internal.Errorf("%v", err)
	}
	return answer, nil
}

func level1Request(call engine.Call) (op wire.Op, group string, body []byte) {
	session := wire.BackupRead{Partition: uint32(call.Partition), Session: string(call.Session), Page: call.PageNumber}
	switch call.Op {
	case engine.OpAnnounce:
		return opAnnounce, "", nil
	case engine.OpSizes:
		return opSizes, "", wire.Encode(call.Queues)
	case engine.OpInfo:
		return wire.OpQueueInfo, "", nil
	case engine.OpAnnouncedInfo:
		return opAnnouncedInfo, "", nil
	case engine.OpRead:
		page := wire.PageRequest{From: uint64(call.Filter.From), Limit: call.Filter.Limit}
		if call.Filter.Dead {
			return wire.OpDeadList, call.Filter.Group, wire.Encode(page)
		}
		return wire.OpQueuePeek, "", wire.Encode(wire.PeekRequest{PageRequest: page, Group: call.Filter.Group})
	case engine.OpPurge:
		return wire.OpQueuePurge, "", nil
	case engine.OpDecideFate:
		op = wire.OpDeadRetry
		if call.Fate == queue.Discard {
			op = wire.OpDeadDiscard
		}
		return op, call.Group, wire.Encode(wire.DeadRequest{Seqs: convertAll[uint64](call.Seqs), All: len(call.Seqs) == 0})
	case engine.OpBackupOpen:
		return wire.OpBackupOpen, "", wire.Encode(wire.BackupOpen{Partition: uint32(call.Partition)})
	case engine.OpBackupRead:
		return wire.OpBackupRead, "", wire.Encode(session)
	case engine.OpBackupClose:
		return wire.OpBackupClose, "", wire.Encode(session)
	case engine.OpImport:
		return wire.OpRestorePage, "", wire.BackupPage(call.Page).Append(nil)
	case engine.OpCheckWhole:
		return wire.OpRestoreFinish, "", nil
	}
	return "", "", nil
}

func level1Answer(op engine.Op, reply []byte) (answer engine.Answer, err error) {
	switch op {
	case engine.OpSizes:
		var sizes map[queue.ID]level1Size
		err, answer.Sizes = wire.DecodeReply(reply, &sizes), map[queue.ID]engine.Size{}
		for id, size := range sizes {
			answer.Sizes[id] = engine.Size(size)
		}
	case engine.OpInfo, engine.OpAnnouncedInfo:
		var info wire.QueueInfo
		err = wire.DecodeReply(reply, &info)
		answer.Info = level1Info(info)
	case engine.OpRead:
		var page wire.MessagePage
		err = wire.DecodeReply(reply, &page)
		answer.Messages = level1Messages(page)
	case engine.OpPurge, engine.OpDecideFate:
		var count wire.Count
		err = wire.DecodeReply(reply, &count)
		answer.Count = count.Count
	case engine.OpBackupOpen:
		var opened wire.BackupSession
		err = wire.DecodeReply(reply, &opened)
		answer.Backup = backup.Contents{Session: backup.SessionID(opened.Session), Queues: opened.Queues, Messages: opened.Messages, Bytes: opened.Bytes}
	case engine.OpBackupRead:
		var page wire.BackupPage
		page, err = wire.DecodeBackupPage(reply)
		answer.Page = backup.Page(page)
	}
	return answer, err
}

func level1Info(reply wire.QueueInfo) engine.Info {
	info := engine.Info{
		Name: reply.Name, Partition: cluster.PartitionID(reply.Partition), Primary: cluster.NodeID(reply.Primary),
		Size: engine.Size{Messages: reply.Messages, Bytes: reply.Bytes}, LastSeq: queue.Seq(reply.LastSeq), Settings: reply.Conf(),
	}
	for _, g := range reply.Groups {
		info.Groups = append(info.Groups, engine.GroupInfo{
			Name: g.Name, Paused: g.Paused, Ready: g.Ready, Delayed: g.Delayed, InFlight: g.InFlight, Blocked: g.Blocked, Dead: g.Dead,
			OldestAge: time.Duration(g.OldestAge), Overrides: queueconf.Policy(g.Policy),
		})
	}
	return info
}

func level1Messages(page wire.MessagePage) engine.Messages {
	messages := engine.Messages{Next: queue.Seq(page.Next)}
	for _, m := range page.Messages {
		messages.List = append(messages.List, engine.Message{
			Seq: queue.Seq(m.Seq), Time: queue.At(m.Time), Subject: []byte(m.Subject), Headers: wire.EncodeHeaders(m.Headers),
			Body: m.Body, Size: m.Size, Deliveries: m.Deliveries, Reason: m.Reason,
		})
	}
	return messages
}

func level1Refusal(err error) error {
	answered, isAnswer := errors.AsType[*wire.Error](err)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return engine.ErrMoved
	case !isAnswer:
		return refusal.OutcomeUnknown.Errorf("the primary did not answer: %v", err)
	}
	return answered.Refusal()
}

// nodeCalls is the primary's end.
type nodeCalls struct {
	local      engine.Link
	queues     *queueAdmin
	operations map[wire.Op]operation
}

func (n nodeCalls) serve(ctx context.Context, c nodeCall) ([]byte, error) {
	ask := func(call engine.Call) (engine.Answer, error) {
		call.Partition, call.Revision, call.Queue = c.partition, c.revision, c.queue
		return n.local.Call(ctx, c.lease, call)
	}
	switch c.op {
	case opAnnounce:
		_, err := ask(engine.Call{Op: engine.OpAnnounce})
		return nil, err
	case opAnnouncedInfo:
		answer, err := ask(engine.Call{Op: engine.OpAnnouncedInfo})
		info, err := infoReply(answer.Info, err)
		return wire.Encode(info), err
	case opSizes:
		var ids []queue.ID
		if json.Unmarshal(c.body, &ids) != nil || len(ids) > wire.MaxPage {
			return nil, wire.Errorf(wire.CodeBadRequest, "the request must list at most %d queue IDs", wire.MaxPage)
		}
		answer, err := ask(engine.Call{Op: engine.OpSizes, Queues: ids})
		sizes := map[queue.ID]level1Size{}
		for id, size := range answer.Sizes {
			sizes[id] = level1Size(size)
		}
		return wire.Encode(sizes), err
	case wire.OpRestorePage:
		page, err := n.queues.checkedPage(c.body)
		if err == nil {
			_, err = ask(engine.Call{Op: engine.OpImport, Page: page})
		}
		return wire.Encode(done), err
	case wire.OpRestoreFinish:
		_, err := ask(engine.Call{Op: engine.OpCheckWhole})
		return nil, err

	// The rest are served as if the client had sent them to this node.
	case wire.OpBackupOpen, wire.OpBackupRead, wire.OpBackupClose:
		if _, err := ask(engine.Call{Op: engine.OpPing}); err != nil {
			return nil, err
		}
		return n.operations[c.op].handle(ctx, adminRequest{op: c.op, body: c.body})
	case wire.OpQueueInfo, wire.OpQueuePurge, wire.OpQueuePeek, wire.OpDeadList, wire.OpDeadRetry, wire.OpDeadDiscard:
		answer, err := ask(engine.Call{Op: engine.OpName})
		if err != nil {
			return nil, err
		}
		return n.operations[c.op].handle(ctx, adminRequest{op: c.op, queue: answer.Name, group: c.group, body: c.body})
	}
	return nil, wire.Errorf(wire.CodeUnknownOperation, "%.100q is not a call between nodes", c.op)
}
