package natsapi

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

func (a *queueAdmin) importPage(ctx context.Context, r adminRequest) ([]byte, error) {
	page, err := wire.DecodeImportPage(r.body)
	if err != nil {
		return nil, err
	}
	messages, err := a.copiedMessages(ctx, r.queue, page.Messages)
	if err != nil {
		return nil, err
	}
	receipt, err := a.engine.Copy(ctx, r.queue, queue.Seq(page.After), queue.Seq(page.Through), messages)
	if err != nil {
		return nil, err
	}
	sums := map[uint64]uint32{}
	for _, m := range receipt.Messages.List {
		stored := wire.ImportedMessage{Seq: uint64(m.Seq), Time: int64(m.Time), Subject: m.Subject, Headers: m.Headers, Body: m.Body}
		sums[stored.Seq] = stored.Sum()
	}
	reply := wire.ImportReceipt{LastSeq: uint64(receipt.LastSeq), Sums: make([]uint32, len(page.Messages))}
	for i, m := range page.Messages {
		reply.Sums[i] = sums[m.Seq]
	}
	return wire.Encode(reply), nil
}

func (a *queueAdmin) copiedMessages(ctx context.Context, name string, given []wire.ImportedMessage) ([]engine.Copied, error) {
	directory, err := a.engine.Current(ctx)
	if err != nil {
		return nil, err
	}
	to, err := directory.Usable(name)
	if err != nil {
		return nil, err
	}
	messages, maxPayload := make([]engine.Copied, len(given)), a.conn.MaxPayload()
	for i, m := range given {
		put, err := copiedPut(to, m.Subject, m.Headers.Without(isDeliveryHeader), m.Body, maxPayload)
		if err == nil {
			err = queue.CheckPatterns([]string{string(m.Subject)})
		}
		if err != nil {
			refused := *wire.ErrorOf(err)
			refused.Description += fmt.Sprintf(" (message %d)", m.Seq)
			return nil, &refused
		}
		put.Time = queue.Instant(m.Time)
		messages[i] = engine.Copied{Put: put, Seq: queue.Seq(m.Seq)}
	}
	return messages, nil
}

func isDeliveryHeader(name []byte) bool { return wire.IsDeliveryHeader(string(name)) }

func (a *queueAdmin) matchImport(ctx context.Context, r adminRequest, asked wire.ImportMatch) (wire.ImportMatched, error) {
	if err := asked.Validate(); err != nil {
		return wire.ImportMatched{}, err
	}
	runs := make([]engine.SeqRun, len(asked.Runs))
	for i, run := range asked.Runs {
		runs[i] = engine.SeqRun{First: queue.Seq(run[0]), Last: queue.Seq(run[1])}
	}
	lacking, err := a.engine.MatchCopy(ctx, r.queue, queue.Seq(asked.After), queue.Seq(asked.Through), runs)
	return wire.ImportMatched{Lacking: lacking.Count, LastLacking: convertAll[uint64](lacking.Last)}, err
}

func (a *queueAdmin) finishImport(ctx context.Context, r adminRequest, _ noFields) (wire.Done, error) {
	return done, a.engine.FinishCopy(ctx, r.queue)
}
