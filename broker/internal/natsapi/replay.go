package natsapi

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// awaitedBytes bounds the page of a replay that has waited, since many may end their waits at once.
const awaitedBytes = 64 << 10

func (a *queueAdmin) replay(ctx context.Context, r adminRequest, asked wire.ReplayRequest) (wire.ReplayPage, error) {
	limit, err := wire.PageSize(asked.Limit)
	if err != nil {
		return wire.ReplayPage{}, err
	}
	if time.Duration(asked.Wait) > wire.MaxReplayWait {
		return wire.ReplayPage{}, wire.Errorf(wire.CodeLimit, "wait is %s, and the limit is %s", asked.Wait, wire.MaxReplayWait)
	}
	room := a.pageRoom()
	replay := engine.Replay{From: a.point(asked.From), Subjects: patterns(asked.Subject), Limit: limit, MaxBytes: room}
	messages, err := a.engine.Replay(ctx, r.queue, replay)
	if err == nil && asked.Wait > 0 && messages.AtEnd && len(messages.List) == 0 {
		r.endTurn()
		replay.From, replay.Wait, replay.MaxBytes = engine.Point{Seq: messages.Next}, time.Duration(asked.Wait), min(room, awaitedBytes)
		messages, err = a.engine.Replay(ctx, r.queue, replay)
	}
	if err != nil {
		return wire.ReplayPage{}, err
	}
	page := a.messagePage(r.queue, messages, room)
	return wire.ReplayPage{MessagePage: page, AtEnd: messages.AtEnd && len(page.Messages) == len(messages.List)}, nil
}

func (a *queueAdmin) seek(ctx context.Context, r adminRequest, asked wire.SeekRequest) (wire.SeekReply, error) {
	if asked.To == nil {
		return wire.SeekReply{}, wire.Errorf(wire.CodeBadRequest, `give "to": "oldest", "now", a sequence number, an RFC 3339 time, or a duration ago`)
	}
	seq, err := a.engine.Seek(ctx, r.queue, r.group, a.point(*asked.To))
	return wire.SeekReply{Seq: uint64(seq)}, err
}

// point goes by this node's clock for a duration ago.
func (a *queueAdmin) point(p wire.Point) engine.Point {
	if at, byTime := p.When(a.engine.Now()); byTime {
		return engine.Point{Time: queue.At(at)}
	}
	return engine.Point{Seq: queue.Seq(p.Seq), Now: p.Now}
}
