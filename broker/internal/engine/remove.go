package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// MaxDeletes is how many messages one call of DeleteMessages may name.
	MaxDeletes = 10_000
	// maxSkip leaves a queue more seqs than it could ever use.
	maxSkip queue.Seq = 1 << 60
)

// Purge chooses the messages to remove. The zero value chooses all.
type Purge struct {
	// Subjects, if there are any, are patterns of which a message's must match one.
	Subjects []string `json:"subjects,omitempty"`
	// Before, if not zero, spares the messages from that seq on.
	Before queue.Seq `json:"before,omitempty"`
	// Keep spares so many of the last that match.
	Keep uint64 `json:"keep,omitempty"`
	// SkipTo also makes Before the queue's next seq, if that is higher.
	SkipTo bool `json:"skip_to,omitempty"`
}

var (
	opDeleteMessages = newOperation("message delete", changesOnce, (*answerer).deleteMessages)
	opPurgeSome      = newOperation("a purge of some messages", changesOnce, (*answerer).purgeSome)
)

// DeleteMessages removes messages, whatever their states. It returns how many there were.
func (e *Engine) DeleteMessages(ctx context.Context, name string, seqs []queue.Seq) (uint64, error) {
	if len(seqs) == 0 {
		return 0, refusal.BadRequest.Errorf("name the messages to delete by their sequence numbers")
	}
	if len(seqs) > MaxDeletes {
		return 0, refusal.Limit.Errorf("%d messages are named, and the limit is %d; delete them in parts", len(seqs), MaxDeletes)
	}
	return opDeleteMessages.call(ctx, e, name, seqs)
}

func (a *answerer) deleteMessages(ctx context.Context, q queueRef, seqs []queue.Seq) (uint64, error) {
	if err := q.mayDelete(); err != nil {
		return 0, err
	}
	return a.inStrides(ctx, q, rising(seqs), queue.DeleteRecord)
}

// PurgeSome removes those of a queue's present messages that are chosen, oldest first, and
// returns how many. Others may see it partly done.
func (e *Engine) PurgeSome(ctx context.Context, name string, purge Purge) (uint64, error) {
	if len(purge.Subjects) == 0 && purge.Before == 0 && purge.Keep == 0 {
		return e.Purge(ctx, name)
	}
	if purge.SkipTo && purge.Before > maxSkip {
		return 0, refusal.BadRequest.Errorf("a queue cannot skip past seq %d", maxSkip)
	}
	if err := queue.CheckPatterns(purge.Subjects); err != nil {
		return 0, err
	}
	return opPurgeSome.call(ctx, e, name, purge)
}

func (a *answerer) purgeSome(ctx context.Context, q queueRef, purge Purge) (uint64, error) {
	if err := q.mayPurge(); err != nil {
		return 0, err
	}
	snapshot, err := a.partition.snapshot(q.ID, purge.Subjects)
	if err != nil {
		return 0, err
	}
	removed, err := a.inStrides(ctx, q, snapshot.Oldest(purge.Before, purge.Keep), queue.DeleteRecord)
	if err != nil || !purge.SkipTo || purge.Before <= snapshot.End() {
		return removed, err
	}
	_, err = a.commit(ctx, storagemgr.Upkeep, q, queue.SkipRecord(q.ID, purge.Before))
	return removed, afterChanging(removed, err)
}

func (q queueRef) mayDelete() error { return q.denial(q.Rules.DenyDelete, "deny_delete", "deleted") }
func (q queueRef) mayPurge() error  { return q.denial(q.Rules.DenyPurge, "deny_purge", "purged") }

func (q queueRef) denial(denied bool, setting, done string) error {
	switch {
	case q.Rules.Sealed:
		return refusal.Conflict.Errorf("queue %q is a sealed stream, so its messages cannot be %s", q.Name, done)
	case denied:
		return refusal.Conflict.Errorf("queue %q is a stream with %s, so its messages cannot be %s", q.Name, setting, done)
	}
	return nil
}
