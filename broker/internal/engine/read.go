package engine

import (
	"bytes"
	"context"
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

// maxReadBytes bounds the headers and bodies of a read of many messages, so that with all
// else that is said of them they fit in a reply to another node.
const maxReadBytes = 48 << 20

// Messages is part of a list of messages, in order of seq.
type Messages struct {
	List []Message `json:"list"`
	// Next is the seq at which the list goes on, or zero at its end.
	Next queue.Seq `json:"next,omitempty"`
}

// Message is a kept message.
type Message struct {
	Seq  queue.Seq     `json:"seq"`
	Time queue.Instant `json:"time"`
	// Subject is empty for the queue's own.
	Subject []byte `json:"subject,omitempty"`
	// Headers and Body are too large to travel as JSON.
	Headers []byte `json:"-"`
	Body    []byte `json:"-"`
	// Size is that of the whole body. A level 1 link may bring only the start of a large one.
	Size int `json:"size"`
	// Deliveries counts those to the filter's group, and Reason says why the message is dead.
	Deliveries uint32 `json:"deliveries,omitempty"`
	Reason     string `json:"reason,omitempty"`
}

// Read returns messages without consuming them: as many as the filter allows and as fit
// in maxBytes, but at least one if there is any.
func (e *Engine) Read(ctx context.Context, name string, filter queue.Filter, maxBytes int) (Messages, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpRead, Filter: filter, MaxBytes: maxBytes}, lookPatience)
	return answer.Messages, err
}

func readMessages(p *partition, id queue.ID, filter queue.Filter, maxBytes int) (Messages, error) {
	limit := filter.Limit
	filter.Limit++ // to learn where the list goes on
	// A message may be confirmed or carried, and its frame reclaimed, before it is read.
	for retries := 3; ; retries-- {
		listed, err := listMessages(p, id, filter)
		if err != nil {
			return Messages{}, err
		}
		if messages, err := readListed(p, listed, limit, min(maxBytes, maxReadBytes)); !errors.Is(err, storagemgr.ErrReclaimed) || retries == 0 {
			return messages, err
		}
	}
}

// readListed fails only if it can read none.
func readListed(p *partition, listed []queue.Listed, limit, room int) (messages Messages, err error) {
	var refs []queue.Ref
	for _, l := range listed[:min(len(listed), limit)] {
		room -= l.Size
		if room < 0 && len(refs) > 0 {
			break
		}
		refs = append(refs, l.Ref)
	}
	count, err := p.Read(refs, func(i int, m *queue.Message) error {
		messages.List = append(messages.List, Message{
			Seq: listed[i].Seq, Time: m.Time, Subject: bytes.Clone(m.Subject), Headers: bytes.Clone(m.Headers), Body: bytes.Clone(m.Body),
			Size: len(m.Body), Deliveries: listed[i].Count, Reason: listed[i].Reason,
		})
		return nil
	})
	if err != nil && count == 0 {
		return Messages{}, err
	}
	if count < len(listed) {
		messages.Next = listed[count].Seq
	}
	return messages, nil
}
