package engine

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// These calls make a queue a copy of a stream that is kept elsewhere. Each may be repeated. All
// are refused once the queue has stored a message that they did not bring, since its seqs are
// then no longer the source's.

// lackingShown is how many of the messages that a copy lacks are named.
const lackingShown = 32

// Copied is a put with the seq that it had elsewhere. Its Time must be set.
type Copied struct {
	Put
	Seq queue.Seq
}

// CopyReceipt says what a queue holds after a call of Copy.
type CopyReceipt struct {
	LastSeq queue.Seq `json:"last_seq"`
	// Messages has those of the call that are kept, as they were read back from the log.
	Messages Messages `json:"messages"`
}

func (r *CopyReceipt) rawFields() []*[]byte { return r.Messages.rawFields() }

type copyRequest struct {
	After   queue.Seq   `json:"after"`
	Through queue.Seq   `json:"through"`
	Seqs    []queue.Seq `json:"seqs"`
	// Puts has a put record for each seq, which names no queue yet.
	Puts [][]byte `json:"-"`
}

func (r *copyRequest) rawFields() (fields []*[]byte) {
	if r.Puts == nil {
		r.Puts = make([][]byte, len(r.Seqs))
	}
	for i := range r.Puts {
		fields = append(fields, &r.Puts[i])
	}
	return fields
}

// SeqRun is the seqs from First through Last.
type SeqRun struct{ First, Last queue.Seq }

type matchRequest struct {
	After, Through queue.Seq
	Runs           []SeqRun
}

// Lacking counts the messages that a copy should have and does not, and names some of the highest.
type Lacking struct {
	Count uint64      `json:"count"`
	Last  []queue.Seq `json:"last"`
}

var (
	opCopy       = newOperation("import page", changes, (*answerer).copy)
	opMatchCopy  = newOperation("import match", changes, (*answerer).matchCopy)
	opFinishCopy = newOperation("import finish", changes, (*answerer).finishCopy)
)

// Copy stores the messages that the source has after one seq and through another, in rising
// order. The queue must have reached the first, and then reaches the second. From now until
// FinishCopy it fires no schedule and puts no marker, since those would take seqs.
func (e *Engine) Copy(ctx context.Context, name string, after, through queue.Seq, messages []Copied) (CopyReceipt, error) {
	asked := copyRequest{After: after, Through: through}
	var m queue.Message
	for i := range messages {
		put := &messages[i].Put
		put.fill(&m, put.Time)
		asked.Seqs, asked.Puts = append(asked.Seqs, messages[i].Seq), append(asked.Puts, queue.AppendPutRecord(nil, 0, queue.MessageIDOf(put.ID), &m))
	}
	return opCopy.call(ctx, e, name, asked)
}

func (a *answerer) copy(ctx context.Context, q queueRef, asked copyRequest) (receipt CopyReceipt, err error) {
	last, err := a.markCopy(ctx, q, queue.Copying)
	if err != nil {
		return receipt, err
	}
	if last < asked.After {
		return receipt, refusal.Conflict.Errorf("queue %q has reached only seq %d, and the page starts after %d; run the import again", q.Name, last, asked.After)
	}
	var records [][]byte
	for i, seq := range asked.Seqs {
		if seq <= last {
			continue
		}
		// Each put expects the one before, so one that is refused leaves no gap.
		record, err := queue.CopiedPutRecord(q.ID, asked.Puts[i], last, seq)
		if err != nil {
			return receipt, errMalformedCall
		}
		records, last = append(records, record), seq
	}
	if len(records) > 0 {
		_, err = a.commit(ctx, storagemgr.Growing, q, records...)
	}
	if err == nil && last < asked.Through {
		last = asked.Through
		_, err = a.commit(ctx, storagemgr.Upkeep, q, queue.SkipRecord(q.ID, last+1))
	}
	if err != nil || len(asked.Seqs) == 0 {
		return CopyReceipt{LastSeq: last}, err
	}
	receipt.Messages.List, err = a.readBack(q.ID, asked.Seqs)
	receipt.LastSeq = last
	return receipt, err
}

func (a *answerer) readBack(id queue.ID, seqs []queue.Seq) (list []Message, err error) {
	err = whileReclaimed(func() error {
		snapshot, err := a.partition.snapshot(id, nil)
		if err != nil {
			return err
		}
		listed := slices.DeleteFunc(snapshot.First(seqs[0], len(seqs)), func(l queue.Listed) bool { return l.Seq > seqs[len(seqs)-1] })
		var found Found
		err = found.read(a.partition, listed, maxReadBytes)
		list = found.List
		return err
	})
	return list, err
}

// markCopy returns the queue's last seq, or refuses a queue that has messages of its own.
func (a *answerer) markCopy(ctx context.Context, q queueRef, phase queue.CopyPhase) (queue.Seq, error) {
	result, err := a.partition.Commit(ctx, storagemgr.Upkeep, queue.CopyRecord(q.ID, phase))
	switch {
	case err != nil:
		return 0, err
	case result.Outcome == queue.WrongLastSeq:
		return 0, refusal.Conflict.Errorf(
			"queue %q has stored messages that no import brought, so its seqs are no longer the source's; to import afresh, delete it first", q.Name)
	}
	return queue.Seq(result.Number), refusalOf(result, q.Name)
}

// MatchCopy removes the messages after one seq and through another that are in none of some
// rising runs, and returns those in the runs that the queue lacks.
func (e *Engine) MatchCopy(ctx context.Context, name string, after, through queue.Seq, runs []SeqRun) (Lacking, error) {
	return opMatchCopy.call(ctx, e, name, matchRequest{after, through, runs})
}

func (a *answerer) matchCopy(ctx context.Context, q queueRef, asked matchRequest) (lacking Lacking, err error) {
	last, err := a.markCopy(ctx, q, queue.Copying)
	if err != nil {
		return lacking, err
	}
	snapshot, err := a.partition.snapshot(q.ID, nil)
	if err != nil {
		return lacking, err
	}
	extra := func(yield func(queue.Seq) bool) {
		runs := asked.Runs
		for seq := range snapshot.Between(asked.After, min(asked.Through, last)) {
			for len(runs) > 0 && runs[0].Last < seq {
				runs = runs[1:]
			}
			if (len(runs) == 0 || seq < runs[0].First) && !yield(seq) {
				return
			}
		}
	}
	for _, run := range asked.Runs {
		next := run.First
		for seq := range snapshot.Between(run.First-1, run.Last) {
			lacking.add(next, seq)
			next = seq + 1
		}
		lacking.add(next, run.Last+1)
	}
	_, err = a.inStrides(ctx, q, extra, queue.DeleteRecord)
	return lacking, err
}

// add counts the seqs from first up to end.
func (l *Lacking) add(first, end queue.Seq) {
	l.Count += uint64(end - first)
	for seq := end - min(end-first, lackingShown); seq < end; seq++ {
		l.Last = append(l.Last[max(len(l.Last)+1-lackingShown, 0):], seq)
	}
}

// FinishCopy lets the queue fire schedules and put markers. A later Copy may still go on.
func (e *Engine) FinishCopy(ctx context.Context, name string) error {
	_, err := opFinishCopy.call(ctx, e, name, struct{}{})
	return err
}

func (a *answerer) finishCopy(ctx context.Context, q queueRef, _ struct{}) (queue.Seq, error) {
	return a.markCopy(ctx, q, queue.Copied)
}
