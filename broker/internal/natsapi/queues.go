package natsapi

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/triage"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// queueAdmin does the admin operations on queues, their groups and their messages.
type queueAdmin struct {
	engine  *engine.Engine
	nodes   *nodes
	streams *streamWatch
	conn    *natsconn.Conn
	prefix  wire.Prefix
}

func (a *queueAdmin) operations() map[wire.Op]operation {
	return map[wire.Op]operation{
		wire.OpQueueCreate: {names: 1, handle: withJSON(a.create)},
		wire.OpQueueInfo:   {names: 1, handle: withJSON(a.info)},
		wire.OpQueueList:   {names: 0, handle: withJSON(a.list)},
		wire.OpQueueUpdate: {names: 1, handle: withJSON(a.update)},
		wire.OpQueuePurge:  {names: 1, handle: withJSON(a.purge)},
		wire.OpQueueDelete: {names: 1, handle: withJSON(a.delete)},
		wire.OpQueuePeek:   {names: 1, handle: withJSON(a.peek)},

		wire.OpQueueReplay:   {names: 1, handle: withJSON(a.replay)},
		wire.OpQueueSubjects: {names: 1, handle: withJSON(a.countSubjects)},

		wire.OpGroupAdd:    {names: 2, handle: withJSON(a.addGroup)},
		wire.OpGroupUpdate: {names: 2, handle: withJSON(a.updateGroup)},
		wire.OpGroupRemove: {names: 2, handle: withJSON(a.removeGroup)},
		wire.OpGroupSeek:   {names: 2, handle: withJSON(a.seek)},
		wire.OpGroupPause:  {names: 2, handle: withJSON(a.pauseOrResume)},
		wire.OpGroupResume: {names: 2, handle: withJSON(a.pauseOrResume)},

		wire.OpMessageGet:     {names: 1, handle: withJSON(a.getMessage)},
		wire.OpMessageDelete:  {names: 1, handle: withJSON(a.deleteMessages)},
		wire.OpMessageRelease: {names: 1, handle: withJSON(a.releaseMessages)},

		wire.OpScheduleAdd:    {names: 1, handle: withJSON(a.addSchedule)},
		wire.OpScheduleList:   {names: 1, handle: withJSON(a.listSchedules)},
		wire.OpScheduleDelete: {names: 1, handle: withJSON(a.deleteSchedule)},

		wire.OpDeadList:    {names: 2, handle: withJSON(a.listDead)},
		wire.OpDeadRetry:   {names: 2, handle: withJSON(a.retryOrDiscard)},
		wire.OpDeadDiscard: {names: 2, handle: withJSON(a.retryOrDiscard)},

		wire.OpBackupOpen:    {names: 0, handle: withJSON(a.openBackup)},
		wire.OpBackupRead:    {names: 0, handle: a.readBackup},
		wire.OpBackupClose:   {names: 0, handle: withJSON(a.closeBackup)},
		wire.OpRestorePage:   {names: 1, handle: a.restorePage},
		wire.OpRestoreFinish: {names: 1, handle: withJSON(a.finishRestore)},

		wire.OpImportPage:   {names: 1, handle: a.importPage},
		wire.OpImportMatch:  {names: 1, handle: withJSON(a.matchImport)},
		wire.OpImportFinish: {names: 1, handle: withJSON(a.finishImport)},
	}
}

func (a *queueAdmin) create(ctx context.Context, r adminRequest, given wire.Settings) (wire.QueueInfo, error) {
	if err := a.streams.admit(ctx, r.queue, given); err != nil {
		return wire.QueueInfo{}, err
	}
	info, err := a.engine.Create(ctx, r.queue, given.Conf())
	return a.onceReachable(ctx, info, err)
}

func (a *queueAdmin) update(ctx context.Context, r adminRequest, given wire.Settings) (wire.QueueInfo, error) {
	if err := a.streams.admit(ctx, r.queue, given); err != nil {
		return wire.QueueInfo{}, err
	}
	info, err := a.engine.Amend(ctx, r.queue, catalog.UpdateSettings(given.Conf()))
	if given.Subjects == nil {
		return a.describe(ctx, info, err)
	}
	return a.onceReachable(ctx, info, err)
}

// onceReachable holds back the reply to a change of subjects until this node's NATS server
// has the primary's subscriptions. The primary waits only a moment for each node, and the
// client is most likely on this one. Success means that the queue is ready, so a refused
// subscription is an error.
func (a *queueAdmin) onceReachable(ctx context.Context, info engine.Info, err error) (wire.QueueInfo, error) {
	if err != nil {
		return wire.QueueInfo{}, err
	}
	if problem := a.nodes.ping(ctx, info.Primary, info.Name); problem != "" {
		return wire.QueueInfo{}, wire.Errorf(wire.CodeOutcomeUnknown, "the change is recorded, and takes effect when this is mended: %s", problem)
	}
	return a.infoReply(info, nil)
}

func (a *queueAdmin) delete(ctx context.Context, r adminRequest, _ noFields) (wire.Done, error) {
	return done, a.engine.Delete(ctx, r.queue)
}

func (a *queueAdmin) addGroup(ctx context.Context, r adminRequest, asked wire.GroupAddRequest) (wire.QueueInfo, error) {
	if err := asked.Validate(); err != nil {
		return wire.QueueInfo{}, err
	}
	return a.infoReply(a.engine.Amend(ctx, r.queue, catalog.AddGroup(asked.Conf(r.group), false)))
}

func (a *queueAdmin) updateGroup(ctx context.Context, r adminRequest, asked wire.GroupUpdateRequest) (wire.QueueInfo, error) {
	return a.infoReply(a.engine.Amend(ctx, r.queue, catalog.ChangeGroup(r.group, asked.Conf())))
}

func (a *queueAdmin) removeGroup(ctx context.Context, r adminRequest, _ noFields) (wire.QueueInfo, error) {
	return a.infoReply(a.engine.Amend(ctx, r.queue, catalog.RemoveGroup(r.group)))
}

func (a *queueAdmin) pauseOrResume(ctx context.Context, r adminRequest, _ noFields) (wire.QueueInfo, error) {
	return a.infoReply(a.engine.Amend(ctx, r.queue, catalog.SetPaused(r.group, r.op == wire.OpGroupPause)))
}

func (a *queueAdmin) retryOrDiscard(ctx context.Context, r adminRequest, asked wire.DeadRequest) (wire.Count, error) {
	if err := asked.Validate(); err != nil {
		return wire.Count{}, err
	}
	count, err := a.engine.DecideFate(ctx, r.queue, r.group, fateOf(r.op), convertAll[queue.Seq](asked.Seqs))
	return wire.Count{Count: count}, err
}

func fateOf(op wire.Op) queue.Fate {
	if op == wire.OpDeadDiscard {
		return queue.Discard
	}
	return queue.Retry
}

// list may give fewer queues than were asked for, so that the reply fits.
func (a *queueAdmin) list(ctx context.Context, _ adminRequest, asked wire.ListRequest) (wire.QueueList, error) {
	limit, err := wire.PageSize(asked.Limit)
	if err != nil {
		return wire.QueueList{}, err
	}
	list, err := a.engine.List(ctx, asked.After, limit)
	if err != nil {
		return wire.QueueList{}, err
	}
	const headingRoom = 256
	reply, room := wire.QueueList{Queues: []wire.QueueSummary{}, Total: list.Total}, int(a.conn.MaxPayload())-headingRoom
	for _, q := range list.Queues {
		summary := triage.Summary(q)
		room -= len(wire.Encode(summary)) + len(",")
		if room < 0 && len(reply.Queues) > 0 {
			break
		}
		reply.Queues = append(reply.Queues, summary)
	}
	if given := len(reply.Queues); list.More || given < len(list.Queues) {
		reply.Next = reply.Queues[given-1].Name
	}
	return reply, nil
}
