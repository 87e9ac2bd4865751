package natsapi

import (
	"cmp"
	"context"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) getMessage(ctx context.Context, r adminRequest, asked wire.GetRequest) (wire.StoredMessage, error) {
	if err := asked.Validate(); err != nil {
		return wire.StoredMessage{}, err
	}
	get := engine.Get{Kind: engine.GetSeq, Seq: queue.Seq(asked.Seq)}
	if asked.Subject != "" {
		get = engine.Get{Kind: engine.GetLast, Subjects: patterns(asked.Subject)}
	}
	found, err := a.engine.Get(ctx, r.queue, get)
	switch {
	case err != nil:
		return wire.StoredMessage{}, err
	case len(found.List) == 0 && asked.Subject != "":
		return wire.StoredMessage{}, wire.Errorf(wire.CodeNotFound, "queue %q keeps no message on %.300q", r.queue, asked.Subject)
	case len(found.List) == 0:
		return wire.StoredMessage{}, wire.Errorf(wire.CodeNotFound, "queue %q keeps no message %d", r.queue, asked.Seq)
	}
	m := found.List[0]
	if asked.Offset > 0 {
		m.Headers, m.Body = nil, m.Body[min(asked.Offset, len(m.Body)):]
	}
	return a.messagePage(r.queue, engine.Messages{List: []engine.Message{m}}, a.pageRoom()).Messages[0], nil
}

func (a *queueAdmin) countSubjects(ctx context.Context, r adminRequest, asked wire.SubjectsRequest) (wire.SubjectPage, error) {
	if asked.Limit < 0 || asked.Limit > wire.MaxSubjectsPage {
		return wire.SubjectPage{}, wire.Errorf(wire.CodeLimit, "limit is %d, and must be from 1 to %d", asked.Limit, wire.MaxSubjectsPage)
	}
	const shortestEntry, longestSubject = len(`{"subject":"a","messages":1},`), 2 << 10
	room := a.pageRoom() - 2*longestSubject
	contents, err := a.engine.Contents(ctx, r.queue, engine.ContentsRequest{
		Subjects: patterns(cmp.Or(asked.Subject, ">")), After: asked.After, Limit: min(cmp.Or(asked.Limit, wire.DefaultPage), max(room/shortestEntry, 1)),
	})
	if err != nil {
		return wire.SubjectPage{}, err
	}
	page := wire.SubjectPage{Subjects: make([]wire.SubjectCount, len(contents.Counts)), Total: contents.Matching}
	for i, count := range contents.Counts {
		page.Subjects[i] = wire.SubjectCount{Subject: count.Subject, Messages: count.Messages}
	}
	if given := countFitting(page.Subjects, room); contents.More || given < len(page.Subjects) {
		page.Subjects, page.Next = page.Subjects[:given], page.Subjects[given-1].Subject
	}
	return page, nil
}

func (a *queueAdmin) purge(ctx context.Context, r adminRequest, asked wire.PurgeRequest) (wire.Count, error) {
	var purge engine.Purge
	if asked.Subject != nil {
		if err := wire.CheckPattern(*asked.Subject); err != nil {
			return wire.Count{}, err
		}
		purge.Subjects = []string{*asked.Subject}
	}
	count, err := a.engine.PurgeSome(ctx, r.queue, purge)
	return wire.Count{Count: count}, err
}

func (a *queueAdmin) deleteMessages(ctx context.Context, r adminRequest, asked wire.SeqsRequest) (wire.Count, error) {
	if err := asked.Validate(); err != nil {
		return wire.Count{}, err
	}
	count, err := a.engine.DeleteMessages(ctx, r.queue, convertAll[queue.Seq](asked.Seqs))
	return wire.Count{Count: count}, err
}

func (a *queueAdmin) releaseMessages(ctx context.Context, r adminRequest, asked wire.SeqsRequest) (wire.Count, error) {
	if err := asked.Validate(); err != nil {
		return wire.Count{}, err
	}
	count, err := a.engine.Release(ctx, r.queue, convertAll[queue.Seq](asked.Seqs))
	return wire.Count{Count: count}, err
}
