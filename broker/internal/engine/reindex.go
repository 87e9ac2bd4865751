package engine

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// reindex reads the subjects of the messages that were stored at feature level 1, and writes them
// to the log, until none is left or there is an error.
func reindex(ctx context.Context, p *partition) error {
	for {
		var next queue.Unindexed
		var found bool
		if err := p.Inspect(func(state *queue.State) { next, found = state.Unindexed() }); err != nil || !found {
			return err
		}
		subjects := make([]string, 0, len(next.Messages))
		count, err := p.Read(next.Messages, func(_ int, m *queue.Message) error {
			subjects = append(subjects, string(m.Subject))
			return nil
		})
		if err != nil && count == 0 {
			return err
		}
		if err := p.commitIndex(ctx, next.Record(subjects)); err != nil {
			return err
		}
	}
}

// commitIndex is for records that may be repeated, and that grow with the backlog. On a full disk
// they wait, and leave the reserve to confirms.
func (p *partition) commitIndex(ctx context.Context, records ...[]byte) error {
	_, err := p.Commit(ctx, storagemgr.Growing, records...)
	if errors.Is(err, storagemgr.ErrBusy) {
		_, err = p.Commit(ctx, storagemgr.Upkeep, records...)
	}
	return err
}

// keepIndexed waits for the log to be raised, and then runs reindex until that has finished.
func (p *Primary) keepIndexed(ctx context.Context) {
	for {
		if p.Level() > cluster.Level1 {
			err := reindex(ctx, p.partition)
			if err == nil {
				return
			}
			p.partition.log.Debug("old messages' subjects are not indexed yet", "error", err)
		}
		if !pause(ctx, upkeepPeriod) {
			return
		}
	}
}
