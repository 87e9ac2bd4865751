package natsapi

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) openBackup(ctx context.Context, _ adminRequest, asked wire.BackupOpen) (wire.BackupSession, error) {
	contents, err := a.engine.OpenBackup(ctx, cluster.PartitionID(asked.Partition))
	return a.backupSession(contents), err
}

func (a *queueAdmin) backupSession(contents backup.Contents) wire.BackupSession {
	return wire.BackupSession{
		Partitions: uint32(a.engine.Partitions()), Session: string(contents.Session),
		Queues: contents.Queues, Messages: contents.Messages, Bytes: contents.Bytes,
	}
}

func (a *queueAdmin) readBackup(ctx context.Context, r adminRequest) ([]byte, error) {
	var asked wire.BackupRead
	if err := wire.Decode(r.body, &asked); err != nil {
		return nil, err
	}
	page, err := a.engine.ReadBackup(ctx, cluster.PartitionID(asked.Partition), backup.SessionID(asked.Session), asked.Page, int(a.conn.MaxPayload()))
	return wire.BackupPage(page).Append(nil), err
}

func (a *queueAdmin) closeBackup(ctx context.Context, _ adminRequest, asked wire.BackupRead) (wire.Done, error) {
	return done, a.engine.CloseBackup(ctx, cluster.PartitionID(asked.Partition), backup.SessionID(asked.Session))
}

func (a *queueAdmin) restorePage(ctx context.Context, r adminRequest) ([]byte, error) {
	page, err := a.checkedPage(r.body)
	if err != nil {
		return nil, err
	}
	if page.Queue != r.queue {
		return nil, wire.Errorf(wire.CodeWrongQueue, "the page is of queue %q, but the subject names %q", page.Queue, r.queue)
	}
	id, err := a.engine.RestorePage(ctx, page)
	return wire.Encode(wire.Restoring{Done: done, Restore: uint64(id)}), err
}

// checkedPage decodes a page, and holds each of its messages to the rules for a stored one.
func (a *queueAdmin) checkedPage(body []byte) (backup.Page, error) {
	if wire.ReplyError(body) != nil {
		return backup.Page{}, wire.Errorf(wire.CodeBadRequest, "the request is not a page of a backup")
	}
	decoded, err := wire.DecodeBackupPage(body)
	if err != nil {
		return backup.Page{}, err
	}
	page, maxPayload := backup.Page(decoded), a.conn.MaxPayload()
	err = page.Check(func(m *queue.Message) error {
		if _, err := wire.CheckStored(m.Headers, len(m.Body), maxPayload); err != nil {
			return err
		}
		if !wire.Headers(m.Headers).WellFormed() || len(m.Subject) > wire.MaxPutSubject {
			return wire.Errorf(wire.CodeBadRequest, "queue %q cannot be restored: a message is malformed", page.Queue)
		}
		return nil
	})
	return page, err
}

func (a *queueAdmin) finishRestore(ctx context.Context, r adminRequest, asked wire.RestoreFinish) (wire.QueueInfo, error) {
	info, err := a.engine.FinishRestore(ctx, r.queue, queue.ID(asked.Restore))
	return a.onceReachable(ctx, info, err)
}
