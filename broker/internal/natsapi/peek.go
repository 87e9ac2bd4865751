package natsapi

import (
	"cmp"
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) peek(ctx context.Context, r adminRequest, asked wire.PeekRequest) (wire.MessagePage, error) {
	return a.readPage(ctx, r.queue, queue.Filter{Group: asked.Group}, asked.PageRequest)
}

func (a *queueAdmin) listDead(ctx context.Context, r adminRequest, asked wire.PageRequest) (wire.MessagePage, error) {
	return a.readPage(ctx, r.queue, queue.Filter{Group: r.group, Dead: true}, asked)
}

// readPage returns as many messages as fit in a reply. If not even the first does, it
// returns the start of that one.
func (a *queueAdmin) readPage(ctx context.Context, name string, filter queue.Filter, asked wire.PageRequest) (page wire.MessagePage, err error) {
	filter.From = queue.Seq(asked.From)
	filter.Limit, err = wire.PageSize(asked.Limit)
	if err != nil {
		return page, err
	}
	const headingRoom = 64
	room := int(a.conn.MaxPayload()) - headingRoom
	messages, err := a.engine.Read(ctx, name, filter, room)
	if err != nil {
		return page, err
	}
	page = wire.MessagePage{Messages: []wire.StoredMessage{}, Next: uint64(messages.Next)}
	for i, m := range messages.List {
		stored := wire.StoredMessage{
			Seq: uint64(m.Seq), Time: m.Time.Time(), Subject: cmp.Or(string(m.Subject), a.prefix.Put(name)), Headers: wire.Headers(m.Headers).Map(),
			Size: m.Size, Deliveries: m.Deliveries, Reason: m.Reason, Body: []byte{},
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
	return page, nil
}
