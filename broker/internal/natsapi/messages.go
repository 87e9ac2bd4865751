package natsapi

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) releaseMessages(ctx context.Context, r adminRequest, asked wire.SeqsRequest) (wire.Count, error) {
	if err := asked.Validate(); err != nil {
		return wire.Count{}, err
	}
	count, err := a.engine.Release(ctx, r.queue, convertAll[queue.Seq](asked.Seqs))
	return wire.Count{Count: count}, err
}
