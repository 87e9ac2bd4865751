package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// A backup is taken one partition at a time: open, read pages from number zero until one
// names no queue, and close. A restore gives the same pages back in order, and then
// finishes each queue.

// Partitions returns how many the cluster has, as far as this node knows.
func (e *Engine) Partitions() int {
	view, _ := e.ledger.Watch()
	return len(view.Partitions)
}

// OpenBackup captures a partition as it is at one moment. The session lasts until it is
// closed, is left alone for a minute, or the primary changes.
func (e *Engine) OpenBackup(ctx context.Context, partition cluster.PartitionID) (backup.Contents, error) {
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return backup.Contents{}, err
	}
	answer, err := e.callPartition(ctx, Call{Op: OpBackupOpen, Partition: partition, Revision: d.Revision()})
	return answer.Backup, err
}

// ReadBackup returns a session's next page, or its latest again. The reason
// refusal.Conflict says that the session is over.
func (e *Engine) ReadBackup(ctx context.Context, partition cluster.PartitionID, session backup.SessionID, number uint64, maxBytes int) (backup.Page, error) {
	answer, err := e.callPartition(ctx, Call{Op: OpBackupRead, Partition: partition, Session: session, PageNumber: number, MaxBytes: maxBytes})
	return answer.Page, err
}

// CloseBackup ends a session.
func (e *Engine) CloseBackup(ctx context.Context, partition cluster.PartitionID, session backup.SessionID) error {
	_, err := e.callPartition(ctx, Call{Op: OpBackupClose, Partition: partition, Session: session})
	return err
}

func (e *Engine) callPartition(ctx context.Context, call Call) (Answer, error) {
	if count := e.Partitions(); count > 0 && int64(call.Partition) >= int64(count) {
		return Answer{}, refusal.NoPartition.Errorf("there is no partition %d; the cluster has %d, from 0", call.Partition, count)
	}
	return e.router.call(ctx, call, untilDone)
}

// RestorePage stores a page of a backup, and may be repeated. A First page makes the queue,
// which clients cannot use until FinishRestore. The caller has checked the page.
//
// It returns the queue's ID, for the later pages and FinishRestore to name. That keeps two restores
// under one name from mixing. At feature level 1 it is zero, since other nodes may not take it.
func (e *Engine) RestorePage(ctx context.Context, page backup.Page) (queue.ID, error) {
	if err := e.requireLevel2(newInBackup); err != nil && page.Level() > cluster.Level1 {
		return 0, err
	}
	q, err := e.restoreTarget(ctx, page)
	if err != nil {
		return 0, explain(err)
	}
	_, err = e.router.call(ctx, Call{Op: OpImport, Page: page}.to(q), untilDone)
	if view, _ := e.ledger.Watch(); err != nil || view.Level <= cluster.Level1 {
		return 0, err
	}
	return q.ID, nil
}

// newInBackup names what the first release cannot import.
const newInBackup = "restoring priorities, schedules, messages' own ages or groups' positions"

// checkPageLevel holds a page back until the log has followed the ledger's rise, which the caller has seen.
func (a *answerer) checkPageLevel(page *backup.Page) error {
	var level cluster.Level
	if err := a.partition.Inspect(func(state *queue.State) { level = state.Level() }); err != nil {
		return err
	}
	if level < cluster.NewestLevel && level < page.Level() {
		return ErrMoved
	}
	return nil
}

func (e *Engine) restoreTarget(ctx context.Context, page backup.Page) (*catalog.Listing, error) {
	if page.First {
		spec, err := page.Spec()
		if err != nil {
			return nil, err
		}
		return e.catalog.BeginRestore(ctx, page.Queue, spec)
	}
	if len(page.Settings) > 0 {
		groups, err := page.Groups()
		if err != nil {
			return nil, err
		}
		return e.catalog.RestoreGroups(ctx, page.Queue, queue.ID(page.Restore), groups)
	}
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return nil, err
	}
	return d.Restoring(page.Queue, queue.ID(page.Restore))
}

// FinishRestore opens a queue whose Last page is in. It may be repeated. The ID may be zero.
func (e *Engine) FinishRestore(ctx context.Context, name string, id queue.ID) (Info, error) {
	q, err := e.catalog.FinishRestore(ctx, name, id, func(q *catalog.Listing) error {
		_, err := e.router.call(ctx, Call{Op: OpCheckWhole}.to(q), untilDone)
		return err
	})
	if err != nil {
		return Info{}, explain(err)
	}
	return e.awaitChange(ctx, q, firstGroups)
}
