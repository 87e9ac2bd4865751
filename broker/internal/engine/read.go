package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// maxReadBytes bounds the headers and bodies of a read of many messages, so that with all
	// else that is said of them they fit in a reply to another node.
	maxReadBytes = 48 << 20
	// idStride is how many messages one step of a search for an ID reads, if they fit in maxReadBytes.
	idStride = 64 << 10
)

// Messages is part of a list of messages, in order of seq.
type Messages struct {
	List []Message `json:"list"`
	// Next is the seq at which the list goes on, or zero at its end.
	Next queue.Seq `json:"next,omitempty"`
	// AtEnd is for a Replay, whose list has no end. It is set if no more messages matched.
	AtEnd bool `json:"at_end,omitempty"`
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
	Size     int            `json:"size"`
	Priority queue.Priority `json:"priority,omitempty"`
	TTL      time.Duration  `json:"ttl,omitempty"`
	Marker   bool           `json:"marker,omitempty"`
	Schedule []byte         `json:"schedule,omitempty"`
	// Deliveries counts those to the filter's group, and Reason says why the message is dead.
	Deliveries uint32 `json:"deliveries,omitempty"`
	Reason     string `json:"reason,omitempty"`
	// State is the message's in the filter's group. Due is the end of its delay or back-off, or zero.
	State queue.MessageState `json:"state,omitempty"`
	Due   queue.Instant      `json:"due,omitempty"`
}

// messageOf shares m's slices.
func messageOf(l *queue.Listed, m *queue.Message) Message {
	return Message{
		Seq: l.Seq, Time: m.Time, Subject: m.Subject, Headers: m.Headers, Body: m.Body, Size: len(m.Body),
		Priority: m.Priority, TTL: m.TTL, Marker: m.Marker, Schedule: m.Schedule,
		Deliveries: l.Count, Reason: l.Reason, State: l.State, Due: exactDue(l.Due, m),
	}
}

// exactDue gives the due time that a put asked for in place of memory's, whose time and delay are each in milliseconds.
func exactDue(rounded queue.Instant, m *queue.Message) queue.Instant {
	if asked := m.Time.Add(m.Delay); rounded != 0 && time.Duration(rounded-asked).Abs() <= 2*time.Millisecond {
		return asked
	}
	return rounded
}

func (m Message) clone() Message {
	m.Subject, m.Headers, m.Body, m.Schedule = bytes.Clone(m.Subject), bytes.Clone(m.Headers), bytes.Clone(m.Body), bytes.Clone(m.Schedule)
	return m
}

// IDReader is a FrontEnd that can find a put's ID among its headers. Memory holds an ID only
// for the dedup_window, so a search for one goes by this.
type IDReader interface {
	MessageID(headers []byte) []byte
}

func (fs *frontEnds) hasID(headers []byte, id string) bool {
	for _, f := range *fs {
		if reader, ok := f.(IDReader); ok && string(reader.MessageID(headers)) == id {
			return true
		}
	}
	return false
}

// Read returns messages without consuming them: as many as the filter allows and as fit
// in maxBytes, but at least one if there is any. A search for few among many goes in steps,
// so the list may go on after a part that is short, or even empty.
func (e *Engine) Read(ctx context.Context, name string, filter queue.Filter, maxBytes int) (Messages, error) {
	if err := filter.Check(); err != nil {
		return Messages{}, err
	}
	if what := filter.NeedsLevel2(); what != "" {
		if err := e.requireLevel2(what); err != nil {
			return Messages{}, err
		}
	}
	answer, err := e.callQueue(ctx, name, Call{Op: OpRead, Filter: filter, MaxBytes: maxBytes}, lookPatience)
	return answer.Messages, err
}

// read also returns the seq that the queue's next message was to have.
func (a *answerer) read(id queue.ID, filter queue.Filter, maxBytes int) (messages Messages, end queue.Seq, err error) {
	page := pageOfMessages{limit: filter.Limit, room: min(maxBytes, maxReadBytes)}
	if filter.ID != "" {
		filter.Limit = idStride
		page.wanted = func(m *queue.Message) bool { return a.frontEnds.hasID(m.Headers, filter.ID) }
	}
	filter.Limit++ // to learn where the list goes on
	err = whileReclaimed(func() error {
		var search *queue.Search
		var searchErr error
		if err := a.partition.Inspect(func(state *queue.State) { search, searchErr = state.Search(id, filter) }); err != nil || searchErr != nil {
			return cmp.Or(err, searchErr)
		}
		listed, next := search.ListAt(a.partition.now())
		messages, err = page.read(a.partition, listed)
		messages.Next, end = cmp.Or(messages.Next, next), search.End()
		return err
	})
	return messages, end, err
}

// whileReclaimed repeats something that looks messages up and then reads them. In between,
// one may be removed or carried, and its frame reclaimed.
func whileReclaimed(lookUpAndRead func() error) error {
	for retries := 3; ; retries-- {
		if err := readingIndex(lookUpAndRead); !errors.Is(err, storagemgr.ErrReclaimed) || retries == 0 {
			return err
		}
	}
}

// pageOfMessages says how much of a list to read.
type pageOfMessages struct {
	limit, room int
	// wanted, if not nil, chooses among the messages once they have been read.
	wanted func(*queue.Message) bool
}

// read fails only if it can read none.
func (page pageOfMessages) read(p *partition, listed []queue.Listed) (messages Messages, err error) {
	refs := refsWithin(listed[:min(len(listed), page.limit)], page.room)
	if page.wanted != nil {
		refs = refsWithin(listed[:min(len(listed), idStride)], maxReadBytes)
	}
	count, err := p.Read(refs, func(i int, m *queue.Message) error {
		if page.wanted != nil && !page.wanted(m) {
			return nil
		}
		page.room -= listed[i].Size
		if len(messages.List) == page.limit || page.room < 0 && len(messages.List) > 0 {
			return errEnough
		}
		messages.List = append(messages.List, messageOf(&listed[i], m).clone())
		return nil
	})
	if err != nil && count == 0 && !errors.Is(err, errEnough) {
		return Messages{}, err
	}
	if count < len(listed) {
		messages.Next = listed[count].Seq
	}
	return messages, nil
}

// refsWithin returns as many as fit in room, but at least the first.
func refsWithin(listed []queue.Listed, room int) (refs []queue.Ref) {
	for i := range listed {
		room -= listed[i].Size
		if room < 0 && i > 0 {
			break
		}
		refs = append(refs, listed[i].Ref)
	}
	return refs
}

// snapshot returns a queue's messages as they are now, with those chosen that match some patterns.
func (p *partition) snapshot(id queue.ID, patterns []string) (snapshot *queue.Snapshot, err error) {
	ended := p.Inspect(func(state *queue.State) { snapshot, err = state.Snapshot(id, patterns) })
	return snapshot, cmp.Or(ended, err)
}
