package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// MaxProgress is how many groups one call can ask the progress of.
const MaxProgress = 1024

// Progress describes those of the named groups that exist, at a cost that does not depend on the
// queue's others. It includes every confirm that the primary has been given. The caller has passed a barrier.
func (p *Primary) Progress(ctx context.Context, id queue.ID, groups ...string) ([]queue.Progress, error) {
	list, err := p.partition.progress(ctx, id, groups)
	if errors.Is(err, queue.ErrNoQueue) {
		return nil, refusal.NoQueue.Errorf("the queue has just been deleted")
	}
	return list, err
}

// AwaitSent waits until the deliveries that have been chosen for a group have been given to their
// sinks. It does not wait for a consumer that has no room, nor past the end of ctx.
func (p *Primary) AwaitSent(ctx context.Context, id queue.ID, group string) {
	var unsent queue.Unsent
	sent := false
	err := p.partition.decide(func(decisions *queue.Primary) {
		unsent = decisions.Unsent(id, group)
		sent = decisions.AllSent(unsent)
	})
	for err == nil && !sent && !p.deliverer.holds(groupKey{id, unsent.Group}) && pause(ctx, time.Millisecond) {
		err = p.partition.decide(func(decisions *queue.Primary) { sent = decisions.AllSent(unsent) })
	}
}

func (p *partition) progress(ctx context.Context, id queue.ID, groups []string) ([]queue.Progress, error) {
	if len(groups) > MaxProgress {
		return nil, refusal.Limit.Errorf("one request may ask about at most %d groups", MaxProgress)
	}
	unapplied := false
	err := p.decide(func(decisions *queue.Primary) {
		unapplied = slices.ContainsFunc(groups, func(group string) bool { return decisions.Unapplied(id, group) })
	})
	if unapplied {
		err = p.stepper.flush(ctx)
	}
	if err != nil {
		return nil, err
	}
	list := make([]queue.Progress, 0, len(groups))
	for _, group := range groups {
		var report *queue.Report
		var missing error
		ended := p.decide(func(decisions *queue.Primary) { report, missing = decisions.Report(id, group) })
		switch err := cmp.Or(ended, missing); {
		case err == nil:
			list = append(list, report.Progress())
		case !errors.Is(err, queue.ErrNoGroup):
			return nil, err
		}
	}
	return list, nil
}

// NumberedQueues returns those in which some group has been sent a numbered delivery, and so may be sent a receipt.
func (p *Primary) NumberedQueues() (numbered map[queue.ID]bool) {
	_ = p.partition.Inspect(func(state *queue.State) { numbered = state.NumberedQueues() }) // or no receipt is taken any more
	return numbered
}
