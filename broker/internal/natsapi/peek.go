package natsapi

import (
	"cmp"
	"context"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) peek(ctx context.Context, r adminRequest, asked wire.PeekRequest) (wire.MessagePage, error) {
	if err := asked.State.Validate(); err != nil {
		return wire.MessagePage{}, err
	}
	return a.readPage(ctx, r.queue, queue.Filter{
		Group: asked.Group, ID: asked.ID, Key: asked.Key, Subjects: patterns(asked.Subject), State: queue.MessageState(asked.State),
	}, asked.PageRequest)
}

func (a *queueAdmin) listDead(ctx context.Context, r adminRequest, asked wire.PageRequest) (wire.MessagePage, error) {
	return a.readPage(ctx, r.queue, queue.Filter{Group: r.group, Dead: true}, asked)
}

func (a *queueAdmin) readPage(ctx context.Context, name string, filter queue.Filter, asked wire.PageRequest) (wire.MessagePage, error) {
	filter, err := withPage(filter, asked)
	if err != nil {
		return wire.MessagePage{}, err
	}
	room := a.pageRoom()
	messages, err := a.engine.Read(ctx, name, filter, room)
	return a.messagePage(name, messages, room), err
}

// withPage narrows a filter to the page that was asked for.
func withPage(filter queue.Filter, asked wire.PageRequest) (_ queue.Filter, err error) {
	filter.From = queue.Seq(asked.From)
	filter.Limit, err = wire.PageSize(asked.Limit)
	return filter, err
}

// nextNameRoom is for the name that a page gives as its next.
const nextNameRoom = 512

// pageRoom is how many bytes of a reply its messages may take.
func (a *queueAdmin) pageRoom() int {
	const headingRoom = 128
	return int(a.conn.MaxPayload()) - headingRoom
}

// messagePage has as many of a queue's messages as fit in room. If not even the first
// does, it has the start of that one.
func (a *queueAdmin) messagePage(name string, messages engine.Messages, room int) wire.MessagePage {
	page := wire.MessagePage{Messages: []wire.StoredMessage{}, Next: uint64(messages.Next)}
	for i, m := range messages.List {
		stored := wire.StoredMessage{
			Seq: uint64(m.Seq), Time: m.Time.Time(), Subject: cmp.Or(string(m.Subject), a.prefix.Put(name)), Headers: wire.Headers(m.Headers).WithoutTracing().Map(),
			Size: m.Size, Deliveries: m.Deliveries, Reason: m.Reason, Body: []byte{},
			Priority: uint8(m.Priority), State: wire.State(m.State), Due: timeUnlessZero(m.Due),
		}
		if i == 0 && len(wire.Encode(stored)) >= room {
			stored.Headers = nil
		}
		room -= len(wire.Encode(stored)) + len(",")
		// Base64 takes four bytes for three.
		fits := min(len(m.Body), max(room, 0)/4*3)
		if i > 0 && (room < 0 || fits < len(m.Body)) {
			page.Next = stored.Seq
			break
		}
		room -= (fits + 2) / 3 * 4
		stored.Body = append(stored.Body, m.Body[:fits]...)
		page.Messages = append(page.Messages, stored)
	}
	return page
}
