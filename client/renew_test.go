package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func (f *feed) lastWords() (words []wire.Confirm) {
	f.change(func() {
		words = slices.DeleteFunc(slices.Compact(slices.Clone(f.confirms)), func(c wire.Confirm) bool {
			return c.Action == wire.ActionRenew || c.Action == wire.ActionProgress
		})
	})
	return words
}

func TestAHandlersErrorOrPanicIsTheReason(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(5)})
	results := []error{Defer(0), fmt.Errorf("throttled: %w", Defer(time.Second)), errors.New(strings.Repeat("x", 1<<20)), fmt.Errorf("no: %w", Reject("why"))}
	require.NoError(t, r.Consume(t.Context(), "q", func(_ context.Context, d *Delivery) error {
		if d.Seq == 5 {
			panic("oops")
		}
		return results[d.Seq-1]
	}, ConsumeOptions{Limit: 5, Prefetch: -1}))

	require.Equal(t, []wire.Confirm{
		{Action: wire.ActionNak, Seq: 1, Attempt: 1, Uncounted: true},
		{Action: wire.ActionNak, Seq: 2, Attempt: 2, Uncounted: true, Delay: time.Second, Reason: "throttled: deferred for 1s"},
		{Action: wire.ActionNak, Seq: 3, Attempt: 3, Reason: strings.Repeat("x", wire.MaxReason)},
		{Action: wire.ActionTerm, Seq: 4, Attempt: 4, Reason: "why"},
		{Action: wire.ActionNak, Seq: 5, Attempt: 5, Reason: "panic: oops"},
	}, f.lastWords())
}

func TestANodeOfTheFirstReleaseIsSentWhatItCanRead(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(1), ackWait: 40 * tick, firstRelease: true})
	finish := make(chan struct{})
	result := r.consumeAside(t.Context(), func(context.Context, *Delivery) error { <-finish; return errors.New("failed") }, ConsumeOptions{Limit: 1})
	require.Eventually(t, func() bool { return len(f.said(wire.ActionProgress)) == 1 }, soon, tick)
	close(finish)
	require.NoError(t, <-result)
	require.Equal(t, []wire.Confirm{{Action: wire.ActionNak, Seq: 1, Attempt: 1}}, f.lastWords())
}

func TestAJobWhoseDeliveryIsLostIsStoppedAndTheNextIsNot(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(2), ackWait: 40 * tick, superseded: []uint64{1}})
	var causes []error
	require.NoError(t, r.Consume(t.Context(), "q", func(ctx context.Context, d *Delivery) error {
		if d.Seq == 1 {
			<-ctx.Done()
		}
		causes = append(causes, context.Cause(ctx))
		return errors.New("signal: killed")
	}, ConsumeOptions{Limit: 2, Prefetch: -1, Drain: true}))

	require.Equal(t, []error{ErrDeliveryLost, nil}, causes)
	require.Equal(t, []uint64{1}, f.said(wire.ActionRelease))
	require.Equal(t, []uint64{2}, f.said(wire.ActionNak))
}

func TestAJobGoesOnThroughAFailoverButNotWhileCutOff(t *testing.T) {
	began := time.Now()
	short, usual := holdTimes{ackWait: time.Second, renewed: began}, holdTimes{ackWait: 30 * time.Second, renewed: began}
	require.False(t, short.runOut(began.Add(3*time.Second), true))
	require.True(t, short.runOut(began.Add(failoverPatience), true))
	require.False(t, short.runOut(began.Add(800*time.Millisecond), false))
	require.True(t, short.runOut(began.Add(950*time.Millisecond), false))
	require.False(t, usual.runOut(began.Add(29*time.Second), true))
	require.True(t, usual.runOut(began.Add(29900*time.Millisecond), true))
}

func TestDrainLetsRunningHandlersFinish(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(3), ignoreBatch: true})
	consuming, stop := context.WithCancel(t.Context())
	require.NoError(t, r.Consume(consuming, "q", func(ctx context.Context, _ *Delivery) error {
		stop()
		return ctx.Err()
	}, ConsumeOptions{Drain: true}))
	require.Equal(t, []uint64{1}, f.said(wire.ActionAck))
	require.Equal(t, []uint64{2, 3}, f.said(wire.ActionRelease))
}

func TestPrefetchedMessagesGoBackFromBehindALongJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(3), ignoreBatch: true, ackWait: time.Hour})
	finish := make(chan struct{})
	result := r.consumeAside(t.Context(), func(context.Context, *Delivery) error { <-finish; return nil }, ConsumeOptions{Idle: tick})
	require.Eventually(t, func() bool { return slices.Equal(f.said(wire.ActionRelease), []uint64{2, 3}) }, soon, tick)
	close(finish)
	require.NoError(t, <-result)
	require.Empty(t, f.said(wire.ActionRenew))
}

func TestAConsumerThatFailsGivesBackWhatItHeld(t *testing.T) {
	r := newRig(t, nil)
	f := &feed{ready: upTo(3), ignoreBatch: true, ackWait: time.Hour}
	r.serve("hf.ackbatch.q.default", f.confirm)
	r.serve("hf.fetchbatch.q.default", func(m *nats.Msg) []byte {
		if f.fetches > 0 {
			return refuse(wire.CodeLimit)
		}
		return f.fetch(m)
	})
	require.ErrorIs(t, r.Consume(t.Context(), "q", func(ctx context.Context, _ *Delivery) error {
		<-ctx.Done()
		return context.Cause(ctx)
	}, ConsumeOptions{Concurrency: 4, Drain: true}), ErrLimit)
	require.Eventually(t, func() bool { return slices.Equal(f.said(wire.ActionRelease), upTo(3)) }, soon, tick)
}

func TestLaterMessagesDoNotPassThoseThatAreBeingGivenBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(3), ignoreBatch: true, ackWait: time.Hour, loseConfirms: 1, offerAgain: true})
	finish := make(chan struct{})
	var handled []uint64
	result := r.consumeAside(t.Context(), func(_ context.Context, d *Delivery) error {
		<-finish
		handled = append(handled, d.Seq)
		return nil
	}, ConsumeOptions{Limit: 4})
	require.Eventually(t, func() (sent bool) {
		f.change(func() { sent = f.loseConfirms <= 0 })
		return sent
	}, soon, tick)
	f.change(func() { f.ready = append(f.ready, 4) })
	close(finish)
	require.NoError(t, <-result)
	require.Equal(t, upTo(4), handled)
}

func TestAFetchFromBeforeAStallBringsNothingToTheHandlers(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := &feed{ready: upTo(3), token: "one", ignoreBatch: true, ackWait: time.Hour}
	var first atomic.Pointer[nats.Msg]
	r.serve("hf.ackbatch.q.default", f.confirm)
	r.serve("hf.fetchbatch.q.default", func(m *nats.Msg) []byte {
		first.CompareAndSwap(nil, m)
		return f.fetch(m)
	})
	finish := make(chan struct{})
	result := r.consumeAside(t.Context(), func(context.Context, *Delivery) error { <-finish; return nil }, ConsumeOptions{Idle: tick})
	require.Eventually(t, func() bool { return len(f.said(wire.ActionRelease)) == 2 }, soon, tick)
	late := wire.DeliveryBatch{Group: wire.GroupToken("one"), AckWait: time.Hour}.AppendHeader(nil)
	require.NoError(t, first.Load().Respond(wire.AppendDelivery(late, wire.Delivery{Seq: 4, Attempt: 1, Deliveries: 1})))
	close(finish)
	require.NoError(t, <-result)
	require.Equal(t, []uint64{1}, f.said(wire.ActionAck))
	require.Equal(t, []uint64{2, 3, 4}, f.said(wire.ActionRelease))
}
