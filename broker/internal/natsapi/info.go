package natsapi

import (
	"cmp"
	"context"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) info(ctx context.Context, r adminRequest, asked wire.InfoRequest) (wire.QueueInfo, error) {
	limit, err := wire.PageSize(cmp.Or(asked.Limit, wire.MaxPage))
	if err != nil {
		return wire.QueueInfo{}, err
	}
	// One more than is wanted tells whether there are more.
	choice := queue.GroupChoice{After: asked.After, Limit: limit + 1}
	if asked.Group != "" {
		choice.Names = []string{asked.Group}
	}
	info, err := a.engine.InfoOf(ctx, r.queue, choice)
	if err != nil {
		return wire.QueueInfo{}, err
	}
	// At feature level 1 the primary gives all groups.
	info.Groups = slices.DeleteFunc(info.Groups, func(g engine.GroupInfo) bool {
		return g.Name <= asked.After || asked.Group != "" && g.Name != asked.Group
	})
	if asked.Group != "" && asked.After == "" && len(info.Groups) == 0 {
		return wire.QueueInfo{}, refusal.NoSuchGroup(r.queue, asked.Group)
	}
	found := len(info.Groups)
	info.Groups = info.Groups[:min(found, limit)]
	reply, _ := a.describe(ctx, info, nil)
	if given := len(reply.Groups); given < found {
		reply.Next = reply.Groups[given-1].Name
	}
	return reply, nil
}

// describe adds to a queue's info why it is not ready.
func (a *queueAdmin) describe(ctx context.Context, info engine.Info, err error) (wire.QueueInfo, error) {
	reply, err := a.infoReply(info, err)
	if err == nil {
		reply.Problem = a.nodes.problemOf(ctx, info.Primary, info.Name)
	}
	return reply, err
}

// infoReply has as many of the groups as fit in a reply, and at least one if there is any.
func (a *queueAdmin) infoReply(info engine.Info, err error) (wire.QueueInfo, error) {
	if err != nil {
		return wire.QueueInfo{}, err
	}
	const problemAndNextRoom = 2 << 10
	reply := wireInfo(info)
	groups := reply.Groups
	reply.Groups = nil
	room := int(a.conn.MaxPayload()) - len(wire.Encode(reply)) - problemAndNextRoom
	reply.Groups = groups[:countFitting(groups, room)]
	return reply, nil
}

// countFitting says how many entries from the start of a list fit in room as JSON. The first always counts.
func countFitting[Entry any](list []Entry, room int) int {
	for i := range list {
		if room -= len(wire.Encode(list[i])) + len(","); room < 0 && i > 0 {
			return i
		}
	}
	return len(list)
}
