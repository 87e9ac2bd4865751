package engine

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// Point is a place among a queue's messages. At most one field is set, and with none it is the oldest.
type Point struct {
	Seq queue.Seq `json:"seq,omitempty"`
	// Time stands for the first message, in order of seq, that was put then or later.
	Time queue.Instant `json:"time,omitempty"`
	// Now stands for the next message to be put.
	Now bool `json:"now,omitempty"`
}

// PointAt returns the Point for a time, even one that no Instant can hold.
func PointAt(t time.Time) Point {
	switch {
	case t.Unix() <= 0:
		return Point{Time: 1}
	case t.After(queue.Never.Time()):
		return Point{Time: queue.Never}
	}
	return Point{Time: queue.At(t)}
}

var (
	opSeqAt = newOperation("find a point", looks, (*answerer).seqAt)
	opSeek  = newOperation("group seek", changesOnce, (*answerer).seek)
)

// SeqAt returns the seq of the first kept message from a point on, or else that of the next to be put.
func (e *Engine) SeqAt(ctx context.Context, name string, at Point) (queue.Seq, error) {
	return opSeqAt.call(ctx, e, name, at)
}

func (e *Engine) seqAtTime(ctx context.Context, name string, at time.Time) (queue.Seq, error) {
	return e.SeqAt(ctx, name, PointAt(at))
}

func (a *answerer) seqAt(ctx context.Context, q queueRef, at Point) (seq queue.Seq, err error) {
	err = whileReclaimed(func() error {
		snapshot, err := a.partition.snapshot(q.ID, nil)
		if err == nil {
			seq, err = a.partition.resolve(ctx, snapshot, at)
			seq = snapshot.FirstFrom(seq)
		}
		return err
	})
	return seq, err
}

// resolveNow is resolve for the queue as it is now.
func (p *partition) resolveNow(ctx context.Context, id queue.ID, at Point) (seq queue.Seq, err error) {
	if !at.Now && at.Time == 0 {
		return max(at.Seq, 1), nil
	}
	err = whileReclaimed(func() error {
		snapshot, err := p.snapshot(id, nil)
		if err == nil {
			seq, err = p.resolve(ctx, snapshot, at)
		}
		return err
	})
	return seq, err
}

// resolve returns the seq that a point stands for, whether or not a message has it. Memory
// has times in milliseconds, so it reads the messages of the one that is asked for.
func (p *partition) resolve(ctx context.Context, snapshot *queue.Snapshot, at Point) (queue.Seq, error) {
	switch {
	case at.Now:
		return snapshot.End(), nil
	case at.Time == 0:
		return max(at.Seq, 1), nil
	}
	for from := queue.Seq(1); ctx.Err() == nil; {
		doubtful, sure := snapshot.Since(at.Time, from)
		count, err := p.Read(doubtful, func(_ int, m *queue.Message) error {
			if m.Time >= at.Time {
				return errEnough
			}
			return nil
		})
		switch {
		case errors.Is(err, errEnough):
			return doubtful[count].Seq, nil
		case err != nil || sure != 0:
			return sure, err
		}
		from = doubtful[count-1].Seq + 1
	}
	return 0, ErrMoved // the caller asks again, if it has the time
}

type seekRequest struct {
	Group string    `json:"group"`
	To    queue.Seq `json:"to"`
}

// Seek makes a group owe every kept message that it matches from a point on, and none before.
// It returns the point's seq.
func (e *Engine) Seek(ctx context.Context, name, group string, to Point) (queue.Seq, error) {
	if err := e.requireLevel2(string(opSeek.op)); err != nil {
		return 0, err
	}
	seq := max(to.Seq, 1)
	switch {
	case to.Now:
		seq = queue.SeekNow
	case to.Time != 0:
		// This reads the disk, which a call that is never repeated must not.
		var err error
		if seq, err = e.SeqAt(ctx, name, to); err != nil {
			return 0, err
		}
	}
	return opSeek.call(ctx, e, name, seekRequest{group, seq})
}

func (a *answerer) seek(ctx context.Context, q queueRef, asked seekRequest) (queue.Seq, error) {
	group, err := a.group(q.ID, asked.Group)
	if err != nil {
		return 0, groupError(err, q.Name, asked.Group)
	}
	reached, err := a.commit(ctx, storagemgr.Upkeep, q, queue.SeekRecord(q.ID, group.ID, asked.To))
	if err != nil {
		return 0, err
	}
	_ = a.awaitSweep(ctx, q.ID) // the seek is done, and any primary finishes what follows from it
	return queue.Seq(reached), nil
}
