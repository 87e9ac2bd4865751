package engine

import (
	"cmp"
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

const (
	// MaxDetails is how many counts of subjects, and how many deleted seqs, one Contents may have.
	MaxDetails = 100_000
	// maxCountBytes bounds the subjects that it names, so that they fit in a reply to another node.
	maxCountBytes = 16 << 20
)

// ContentsRequest says which details of a queue's Contents are wanted.
type ContentsRequest struct {
	Deleted bool `json:"deleted,omitempty"`
	// Subjects are the patterns of those to count. Their page starts Offset past the subject After.
	Subjects []string `json:"subjects,omitempty"`
	After    string   `json:"after,omitempty"`
	Offset   int      `json:"offset,omitempty"`
	// Limit is MaxDetails unless it is lower.
	Limit int `json:"limit,omitempty"`
}

// Contents describes a queue's messages at one moment, whatever groups have done with them.
type Contents struct {
	// ID and Revision say which definition the queue had.
	ID       queue.ID       `json:"id"`
	Revision queue.Revision `json:"revision"`
	Size
	FirstSeq  queue.Seq     `json:"first_seq"`
	LastSeq   queue.Seq     `json:"last_seq"`
	FirstTime queue.Instant `json:"first_time"`
	LastTime  queue.Instant `json:"last_time"`
	Subjects  int           `json:"subjects"`
	Groups    int           `json:"groups"`
	Readers   int           `json:"readers"`
	// Deleted counts the seqs from the first to the last that no message has. DeletedSeqs has the lowest.
	Deleted     uint64      `json:"deleted"`
	DeletedSeqs []queue.Seq `json:"deleted_seqs,omitempty"`
	// Counts is a page of the Matching subjects, in order of name. More is set unless it is the last.
	Counts   []queue.SubjectCount `json:"counts,omitempty"`
	Matching int                  `json:"matching,omitempty"`
	More     bool                 `json:"more,omitempty"`
}

var opContents = newOperation("a queue's contents", looks, (*answerer).contents)

// Contents describes the messages of the named queue.
func (e *Engine) Contents(ctx context.Context, name string, asked ContentsRequest) (Contents, error) {
	if err := queue.CheckPatterns(asked.Subjects); err != nil {
		return Contents{}, err
	}
	return opContents.call(ctx, e, name, asked)
}

func (a *answerer) contents(ctx context.Context, q queueRef, asked ContentsRequest) (c Contents, err error) {
	if len(asked.Subjects) > 0 {
		if err := a.partition.beginScan(ctx); err != nil {
			return c, err
		}
		defer a.partition.endScan()
	}
	var summary queue.Summary
	var snapshot *queue.Snapshot
	var first queue.Listed
	err = a.partition.Find(func(state *queue.State) (err error) {
		summary, _ = state.Extent(q.ID)
		c.Groups, c.Readers = state.Audience(q.ID)
		first, err = state.At(q.ID, summary.FirstSeq)
		if err == nil && (asked.Deleted || len(asked.Subjects) > 0) {
			snapshot, err = state.Snapshot(q.ID, asked.Subjects)
		}
		return err
	})
	if err != nil {
		return c, err
	}
	c.ID, c.Revision, c.Size, c.Subjects = q.ID, summary.Revision, sizeOf(&summary), int(summary.Subjects)
	c.FirstSeq, c.LastSeq, c.FirstTime, c.LastTime = summary.FirstSeq, summary.LastSeq, summary.FirstTime, summary.LastTime
	if first.Seq != 0 {
		c.Deleted = uint64(c.LastSeq-c.FirstSeq) + 1 - c.Messages
		// Memory has the time in milliseconds, which stands if the message cannot be read.
		_, _ = a.partition.Read([]queue.Ref{first.Ref}, func(_ int, m *queue.Message) error {
			c.FirstTime = m.Time
			return nil
		})
	}
	if asked.Deleted {
		c.DeletedSeqs = snapshot.Gaps(MaxDetails)
	}
	if len(asked.Subjects) > 0 {
		c.countSubjects(snapshot, asked)
	}
	return c, nil
}

func (c *Contents) countSubjects(snapshot *queue.Snapshot, asked ContentsRequest) {
	counts, matching := snapshot.Counts(asked.After)
	counts = counts[min(max(asked.Offset, 0), len(counts)):]
	limit, room, fit := min(cmp.Or(asked.Limit, MaxDetails), MaxDetails, len(counts)), maxCountBytes, 0
	for ; fit < limit && room > 0; fit++ {
		room -= len(counts[fit].Subject)
	}
	c.Counts, c.Matching, c.More = counts[:fit], matching, fit < len(counts)
}
