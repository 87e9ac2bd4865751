package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/catalog"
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
func (e *Engine) RestorePage(ctx context.Context, page backup.Page) error {
	if page.First {
		spec, err := page.Spec()
		if err == nil {
			err = e.catalog.BeginRestore(ctx, page.Queue, spec)
		}
		if err != nil {
			return explain(err)
		}
	}
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return err
	}
	q, err := d.Restoring(page.Queue)
	if err != nil {
		return err
	}
	_, err = e.router.call(ctx, Call{Op: OpImport, Page: page}.to(q), untilDone)
	return err
}

// FinishRestore opens a queue whose Last page is in. It may be repeated.
func (e *Engine) FinishRestore(ctx context.Context, name string) (Info, error) {
	q, err := e.catalog.FinishRestore(ctx, name, func(q *catalog.Listing) error {
		_, err := e.router.call(ctx, Call{Op: OpCheckWhole}.to(q), untilDone)
		return err
	})
	if err != nil {
		return Info{}, explain(err)
	}
	return e.awaitChange(ctx, q)
}
