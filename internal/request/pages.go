package request

import (
	"context"
	"iter"
	"slices"

	"github.com/holdfast/holdfast/internal/wire"
)

// Queues lists every queue, in order of name.
func (c Caller) Queues(ctx context.Context) ([]wire.QueueSummary, error) {
	queues := []wire.QueueSummary{}
	for ask := (wire.ListRequest{Limit: wire.MaxPage}); ; {
		page, err := Call[wire.QueueList](ctx, c, wire.OpQueueList, ask)
		if err != nil {
			return nil, err
		}
		queues = append(queues, page.Queues...)
		if page.Next <= ask.After {
			return queues, nil
		}
		ask.After = page.Next
	}
}

// Info describes a queue with all its groups. Those of different pages are counted at different moments.
func (c Caller) Info(ctx context.Context, queue string) (wire.QueueInfo, error) {
	info, err := Call[wire.QueueInfo](ctx, c, wire.OpQueueInfo, nil, queue)
	for after := ""; err == nil && info.Next > after; {
		var page wire.QueueInfo
		after = info.Next
		page, err = Call[wire.QueueInfo](ctx, c, wire.OpQueueInfo, wire.InfoRequest{After: after}, queue)
		info.Groups, info.Next = append(info.Groups, page.Groups...), page.Next
	}
	return info, err
}

// Subjects yields, in order, the subjects that match a pattern. An error ends it.
func (c Caller) Subjects(ctx context.Context, queue, pattern string) iter.Seq2[wire.SubjectCount, error] {
	return func(yield func(wire.SubjectCount, error) bool) {
		for ask := (wire.SubjectsRequest{Subject: pattern, Limit: wire.MaxSubjectsPage}); ; {
			page, err := Call[wire.SubjectPage](ctx, c, wire.OpQueueSubjects, ask, queue)
			if err != nil {
				yield(wire.SubjectCount{}, err)
				return
			}
			for _, count := range page.Subjects {
				if !yield(count, nil) {
					return
				}
			}
			if page.Next <= ask.After {
				return
			}
			ask.After = page.Next
		}
	}
}

// Schedules lists a queue's schedules, in order of name.
func (c Caller) Schedules(ctx context.Context, queue string) ([]wire.ScheduleInfo, error) {
	schedules := []wire.ScheduleInfo{}
	for ask := (wire.SchedulesRequest{}); ; {
		page, err := Call[wire.SchedulePage](ctx, c, wire.OpScheduleList, ask, queue)
		if err != nil {
			return nil, err
		}
		schedules = append(schedules, page.Schedules...)
		if page.Next <= ask.After {
			return schedules, nil
		}
		ask.After = page.Next
	}
}

// Peek yields the messages that a request chooses, starting with its page. An error ends it.
func (c Caller) Peek(ctx context.Context, queue string, first wire.PeekRequest) iter.Seq2[wire.StoredMessage, error] {
	return messages(first.PageRequest, func(page wire.PageRequest) (wire.MessagePage, error) {
		ask := first
		ask.PageRequest = page
		return Call[wire.MessagePage](ctx, c, wire.OpQueuePeek, ask, queue)
	})
}

// Dead yields a group's dead messages, starting with the given page. An error ends it.
func (c Caller) Dead(ctx context.Context, queue, group string, first wire.PageRequest) iter.Seq2[wire.StoredMessage, error] {
	return messages(first, func(page wire.PageRequest) (wire.MessagePage, error) {
		return Call[wire.MessagePage](ctx, c, wire.OpDeadList, page, queue, group)
	})
}

func messages(first wire.PageRequest, read func(wire.PageRequest) (wire.MessagePage, error)) iter.Seq2[wire.StoredMessage, error] {
	return func(yield func(wire.StoredMessage, error) bool) {
		for ask := first; ; {
			page, err := read(ask)
			if err != nil {
				yield(wire.StoredMessage{}, err)
				return
			}
			for _, m := range page.Messages {
				if !yield(m, nil) {
					return
				}
			}
			if page.Next <= ask.From {
				return
			}
			ask.From = page.Next
		}
	}
}

// ChangeDead retries or discards dead messages, in as many requests as their
// number needs, and returns how many it changed.
func (c Caller) ChangeDead(ctx context.Context, op wire.Op, queue, group string, choice wire.DeadRequest) (total uint64, err error) {
	if choice.All {
		reply, err := Call[wire.Count](ctx, c, op, choice, queue, group)
		return reply.Count, err
	}
	return c.ChangeMessages(ctx, op, choice.Seqs, queue, group)
}

// ChangeMessages does an operation on messages, in as many requests as their number needs,
// and returns how many it changed.
func (c Caller) ChangeMessages(ctx context.Context, op wire.Op, seqs []uint64, names ...string) (total uint64, err error) {
	for some := range slices.Chunk(seqs, wire.MaxPage) {
		reply, err := Call[wire.Count](ctx, c, op, wire.SeqsRequest{Seqs: some}, names...)
		total += reply.Count
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
