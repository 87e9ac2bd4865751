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
		FirstSeq: queue.Seq(reply.FirstSeq), GroupCount: len(reply.Groups),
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
			Body: m.Body, Size: m.Size, Deliveries: m.Deliveries, Reason: m.Reason, State: queue.MessageState(m.State),
		})
		if !m.Due.IsZero() {
			messages.List[len(messages.List)-1].Due = queue.At(m.Due)
		}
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

// nodeCalls is the primary's end. A call is for this node's primary of one lease, and is
// never passed on: its caller follows a failover itself, or has given up.
type nodeCalls struct {
	local  engine.Link
	queues *queueAdmin
}

func (n nodeCalls) serve(ctx context.Context, c nodeCall) ([]byte, error) {
	call, err := n.decode(c)
	if err != nil {
		return nil, err
	}
	call.Partition, call.Revision, call.Queue = c.partition, c.revision, c.queue
	answer, err := n.local.Call(ctx, c.lease, call)
	if err != nil {
		return nil, err
	}
	return n.encode(call, answer), nil
}

// decode undoes level1Request. The first release passes a client's request on unchecked.
func (n nodeCalls) decode(c nodeCall) (call engine.Call, err error) {
	switch c.op {
	case opAnnounce:
		call.Op = engine.OpAnnounce
	case opSizes:
		call.Op = engine.OpSizes
		if json.Unmarshal(c.body, &call.Queues) != nil || len(call.Queues) > wire.MaxPage {
			err = wire.Errorf(wire.CodeBadRequest, "the request must list at most %d queue IDs", wire.MaxPage)
		}
	case wire.OpQueueInfo:
		call.Op, err = engine.OpInfo, wire.Decode(c.body, &noFields{})
	case opAnnouncedInfo:
		call.Op = engine.OpAnnouncedInfo
	case wire.OpQueuePeek, wire.OpDeadList:
		call.Op, call.MaxBytes = engine.OpRead, n.queues.pageRoom()
		call.Filter, err = level1Filter(c)
	case wire.OpQueuePurge:
		call.Op, err = engine.OpPurge, wire.Decode(c.body, &noFields{})
	case wire.OpDeadRetry, wire.OpDeadDiscard:
		var asked wire.DeadRequest
		err = wire.Decode(c.body, &asked)
		if err == nil {
			err = asked.Validate()
		}
		call = engine.Call{Op: engine.OpDecideFate, Group: c.group, Fate: fateOf(c.op), Seqs: convertAll[queue.Seq](asked.Seqs)}
	case wire.OpBackupOpen:
		call.Op = engine.OpBackupOpen
	case wire.OpBackupRead, wire.OpBackupClose:
		var asked wire.BackupRead
		err = wire.Decode(c.body, &asked)
		call = engine.Call{Op: engine.OpBackupRead, Session: backup.SessionID(asked.Session), PageNumber: asked.Page, MaxBytes: int(n.queues.conn.MaxPayload())}
		if c.op == wire.OpBackupClose {
			call.Op = engine.OpBackupClose
		}
	case wire.OpRestorePage:
		call.Op = engine.OpImport
		call.Page, err = n.queues.checkedPage(c.body)
	case wire.OpRestoreFinish:
		call.Op = engine.OpCheckWhole
	default:
		err = wire.Errorf(wire.CodeUnknownOperation, "%.100q is not a call between nodes", c.op)
	}
	return call, err
}

func level1Filter(c nodeCall) (queue.Filter, error) {
	// These are the only fields of a wire.PeekRequest that this level has.
	asked := struct {
		wire.PageRequest
		Group string `json:"group"`
	}{Group: c.group}
	dead := c.op == wire.OpDeadList
	var err error
	if dead {
		err = wire.Decode(c.body, &asked.PageRequest)
	} else {
		err = wire.Decode(c.body, &asked)
	}
	if err != nil {
		return queue.Filter{}, err
	}
	return withPage(queue.Filter{Group: asked.Group, Dead: dead}, asked.PageRequest)
}

// encode makes the reply that level1Answer reads.
func (n nodeCalls) encode(call engine.Call, answer engine.Answer) []byte {
	switch call.Op {
	case engine.OpSizes:
		sizes := map[queue.ID]level1Size{}
		for id, size := range answer.Sizes {
			sizes[id] = level1Size(size)
		}
		return wire.Encode(sizes)
	case engine.OpInfo, engine.OpAnnouncedInfo:
		return wire.Encode(wireInfo(answer.Info))
	case engine.OpRead:
		return wire.Encode(n.queues.messagePage(answer.Name, answer.Messages, call.MaxBytes))
	case engine.OpPurge, engine.OpDecideFate:
		return wire.Encode(wire.Count{Count: answer.Count})
	case engine.OpBackupOpen:
		return wire.Encode(n.queues.backupSession(answer.Backup))
	case engine.OpBackupRead:
		return wire.BackupPage(answer.Page).Append(nil)
	case engine.OpBackupClose, engine.OpImport:
		return wire.Encode(done)
	}
	return nil
}
