package engine

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// These are the calls whose work grows with a queue, and so takes many records. Other
// queues' records go between them.

// sweepPoll is how often a change to a queue looks whether its sweep has ended.
const sweepPoll = 5 * time.Millisecond

// decideAll decides the fate of all of a group's dead messages, oldest first, and returns how
// many there were. It passes each message once, so it ends even if they die again.
func (a *answerer) decideAll(ctx context.Context, call Call, q queueRef, group queue.GroupID) (decided uint64, err error) {
	var last queue.Seq
	for from := queue.Seq(1); ; {
		var dead []queue.Seq
		var count uint64
		err = a.partition.Inspect(func(state *queue.State) {
			if summary, found := state.Extent(call.Queue); found && last == 0 {
				last = summary.LastSeq
			}
			dead, from = state.Dead(call.Queue, group, from)
		})
		ended := from == 0 || from > last
		// Even an answer of none is given only by a primary that can commit.
		if err == nil && (len(dead) > 0 || ended && decided == 0) {
			count, err = a.commit(ctx, storagemgr.Upkeep, q, queue.FateRecord(call.Queue, group, call.Fate, dead))
		}
		if err == nil {
			decided += count
		}
		if err != nil || ended {
			return decided, afterChanging(decided, err)
		}
	}
}

// inStrides changes messages of rising seqs, with a record for each stride. It returns how many there were.
func (a *answerer) inStrides(ctx context.Context, q queueRef, seqs iter.Seq[queue.Seq], record func(queue.ID, []queue.Seq) []byte) (changed uint64, err error) {
	err = readingIndex(func() error {
		for stride := range queue.DeleteStrides(seqs) {
			count, err := a.commit(ctx, storagemgr.Upkeep, q, record(q.ID, stride))
			if err != nil {
				return err
			}
			changed += count
		}
		return nil
	})
	return changed, afterChanging(changed, err)
}

func rising(seqs []queue.Seq) iter.Seq[queue.Seq] {
	return slices.Values(slices.Sorted(slices.Values(seqs)))
}

// afterChanging words the failure of one of a call's records, given how many messages those before it changed.
func afterChanging(changed uint64, err error) error {
	switch {
	case err == nil || changed == 0:
		return err
	case errors.Is(err, refusal.NoQueue), errors.Is(err, refusal.NoGroup):
		return nil // the rest have gone with their queue or group
	}
	// Any other reason would say that nothing was changed.
	return refusal.OutcomeUnknown.Errorf("this stopped after %d messages or more: %v", changed, explain(err))
}

// awaitSweep waits until the messages that only a removed group owed are gone. The partition
// removes them whether or not anybody waits.
func (a *answerer) awaitSweep(ctx context.Context, id queue.ID) error {
	for {
		var summary queue.Summary
		if err := a.partition.Inspect(func(state *queue.State) { summary, _ = state.Extent(id) }); err != nil || !summary.Sweeping {
			return err
		}
		if !pause(ctx, sweepPoll) {
			return ErrMoved // the caller asks again, if it has the time
		}
	}
}
