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

// Peek yields a backlog, starting with the given page. An error ends it.
func (c Caller) Peek(ctx context.Context, queue, group string, first wire.PageRequest) iter.Seq2[wire.StoredMessage, error] {
	return messages(first, func(page wire.PageRequest) (wire.MessagePage, error) {
		return Call[wire.MessagePage](ctx, c, wire.OpQueuePeek, wire.PeekRequest{PageRequest: page, Group: group}, queue)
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
	for some := range slices.Chunk(choice.Seqs, wire.MaxPage) {
		reply, err := Call[wire.Count](ctx, c, op, wire.DeadRequest{Seqs: some}, queue, group)
		total += reply.Count
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
