package client

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func lastBatchOf(seqs ...uint64) []byte {
	batch := wire.DeliveryBatch{Last: true, Group: wire.GroupToken("g"), AckWait: time.Minute}.AppendHeader(nil)
	for _, seq := range seqs {
		batch = wire.AppendDelivery(batch, wire.Delivery{Seq: seq, Attempt: 1, Deliveries: 1})
	}
	return batch
}

// recordConfirms answers confirm batches as the first release does.
func (r *rig) recordConfirms() <-chan []wire.Confirm {
	said := make(chan []wire.Confirm, 8)
	r.serve("hf.ackbatch.q.default", func(m *nats.Msg) []byte {
		batch, err := wire.DecodeConfirmBatch(m.Data)
		confirms := slices.Collect(batch.Confirms())
		if err != nil || slices.ContainsFunc(confirms, func(c wire.Confirm) bool { return c != c.ForFirstRelease() }) {
			return refuse(wire.CodeBadRequest)
		}
		said <- confirms
		return wire.AppendConfirmed(nil, nil)
	})
	return said
}

func TestFetchGoesOnThroughAFailoverAndIsAnsweredInAnOlderForm(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	var requests atomic.Int32
	r.serve("hf.fetchbatch.q.default", inTurn(&requests, refuse(wire.CodeNotPrimary), refuse(wire.CodeBusy), lastBatchOf(7)))
	said := r.recordConfirms()

	fetched, err := r.Fetch(t.Context(), "q", FetchOptions{})
	require.NoError(t, err)
	require.Len(t, fetched, 1)
	require.NoError(t, r.Fail(t.Context(), errors.New("why"), fetched...))
	require.Equal(t, []wire.Confirm{{Action: wire.ActionNak, Seq: 7, Attempt: 1}}, <-said)
}

func TestFetchTakesALateAnswerAndGivesBackWhatIsTooMuch(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	var overdue *nats.Msg
	r.serve("hf.fetchbatch.q.default", func(m *nats.Msg) []byte {
		var asked wire.BatchFetchRequest
		switch {
		case wire.Decode(m.Data, &asked) != nil || asked.Cancel:
		case overdue == nil:
			overdue = m
		case overdue.Respond(lastBatchOf(1)) == nil:
			return lastBatchOf(2, 3)
		}
		return nil
	})
	said := r.recordConfirms()

	fetched, err := r.Fetch(t.Context(), "q", FetchOptions{Max: 2})
	require.NoError(t, err)
	require.Len(t, fetched, 2)
	require.Equal(t, []wire.Confirm{{Action: wire.ActionRelease, Seq: 3, Attempt: 1}}, <-said)
}

func TestACancelledFetchReturnsWhatWasOnItsWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	r.serve("hf.fetchbatch.q.default", func(*nats.Msg) []byte {
		if ctx.Err() != nil {
			return lastBatchOf(1)
		}
		cancel()
		return nil
	})
	fetched, err := r.Fetch(ctx, "q", FetchOptions{Wait: time.Hour})
	require.NoError(t, err)
	require.Len(t, fetched, 1)
}

func TestFetchNamesARefusedPermission(t *testing.T) {
	t.Parallel()
	r := newRig(t, &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"hf.fetchbatch.>"}}})
	_, err := r.Fetch(t.Context(), "q", FetchOptions{})
	require.ErrorIs(t, err, ErrDenied)
}
