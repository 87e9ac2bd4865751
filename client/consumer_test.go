package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func confirmAll(context.Context, *Delivery) error { return nil }

// feed hands out numbered messages, and notes what is said of them.
type feed struct {
	mu sync.Mutex
	// ready is what the next fetches get, in order.
	ready   []uint64
	token   string
	ackWait time.Duration
	// loseFetches and loseConfirms are how many of the next requests vanish.
	loseFetches, loseConfirms int
	// ignoreBatch sends all that is ready, whatever was asked for.
	ignoreBatch bool
	// firstRelease refuses the confirms that the first release cannot read.
	firstRelease bool
	// offerAgain makes what is given back ready, in its old place.
	offerAgain bool
	// superseded is reported in the reply to every batch of confirms.
	superseded []uint64

	fetches  uint64
	largest  int
	confirms []wire.Confirm
}

func (r *rig) feed(f *feed) *feed {
	f.token = "one"
	if f.ackWait == 0 {
		f.ackWait = time.Minute
	}
	r.serve("hf.fetchbatch.q.default", f.fetch)
	r.serve("hf.ackbatch.q.default", f.confirm)
	return f
}

func upTo(n uint64) (seqs []uint64) {
	for seq := range n {
		seqs = append(seqs, seq+1)
	}
	return seqs
}

func (f *feed) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *feed) fetch(m *nats.Msg) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ask wire.BatchFetchRequest
	if err := wire.Decode(m.Data, &ask); err != nil || ask.Cancel {
		return nil
	}
	f.loseFetches--
	if f.loseFetches >= 0 {
		return nil
	}
	f.fetches++
	f.largest = max(f.largest, ask.Batch)
	count := len(f.ready)
	if !f.ignoreBatch {
		count = min(count, ask.Batch)
	}
	reply := wire.DeliveryBatch{Last: true, Group: wire.GroupToken(f.token), AckWait: f.ackWait}.AppendHeader(nil)
	if count == 0 {
		time.AfterFunc(min(time.Duration(*ask.Wait), 5*tick), func() { _ = m.Respond(reply) })
		return nil
	}
	for _, seq := range f.ready[:count] {
		reply = wire.AppendDelivery(reply, wire.Delivery{Seq: seq, Attempt: f.fetches, Deliveries: 1})
	}
	f.ready = f.ready[count:]
	return reply
}

func (f *feed) confirm(m *nats.Msg) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	batch, err := wire.DecodeConfirmBatch(m.Data)
	f.loseConfirms--
	if f.loseConfirms >= 0 || err != nil {
		return nil
	}
	confirms := slices.Collect(batch.Confirms())
	if f.firstRelease && slices.ContainsFunc(confirms, func(c wire.Confirm) bool { return c != c.ForFirstRelease() }) {
		return refuse(wire.CodeBadRequest)
	}
	f.confirms = append(f.confirms, confirms...)
	for _, c := range confirms {
		if place, ready := slices.BinarySearch(f.ready, c.Seq); f.offerAgain && c.Action == wire.ActionRelease && !ready {
			f.ready = slices.Insert(f.ready, place, c.Seq)
		}
	}
	return wire.AppendConfirmed(nil, f.superseded)
}

// said returns the messages of which something was said, in order and once each.
func (f *feed) said(action wire.Action) (seqs []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.confirms {
		if c.Action == action {
			seqs = append(seqs, c.Seq)
		}
	}
	slices.Sort(seqs)
	return slices.Compact(seqs)
}

func (r *rig) consumeAside(ctx context.Context, handler Handler, options ConsumeOptions) <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Consume(ctx, "q", handler, options) }()
	return result
}

func TestConsumeMakesUpForLostFetchesAndConfirms(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(5000), loseFetches: 1, loseConfirms: 2})
	var handled []uint64
	require.NoError(t, r.Consume(t.Context(), "q", func(_ context.Context, d *Delivery) error {
		handled = append(handled, d.Seq)
		return nil
	}, ConsumeOptions{Idle: 20 * tick, Prefetch: 500}))

	require.Equal(t, upTo(5000), handled)
	require.Equal(t, upTo(5000), f.said(wire.ActionAck))
	f.change(func() {
		require.Greater(t, f.largest, 100, "a fast handler earns its prefetch")
		require.LessOrEqual(t, f.largest, 501)
	})
}

func TestAHandlersResultIsItsConfirm(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(4)})
	results := []error{nil, errors.New("failed"), errors.Join(RetryAfter(time.Hour)), Reject("why")}
	require.NoError(t, r.Consume(t.Context(), "q", func(_ context.Context, d *Delivery) error {
		result := results[d.Seq-1]
		d.Seq = 99
		return result
	}, ConsumeOptions{Limit: 4, Prefetch: -1}))

	f.change(func() {
		require.Equal(t, []wire.Confirm{
			{Action: wire.ActionAck, Seq: 1, Attempt: 1}, {Action: wire.ActionNak, Seq: 2, Attempt: 2, Reason: "failed"},
			{Action: wire.ActionNak, Seq: 3, Attempt: 3, Delay: time.Hour}, {Action: wire.ActionTerm, Seq: 4, Attempt: 4, Reason: "why"},
		}, slices.Compact(f.confirms))
	})
}

func TestWhatIsOverTheLimitGoesBack(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(5), ignoreBatch: true})
	require.NoError(t, r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{Limit: 3}))
	require.Equal(t, []uint64{1, 2, 3}, f.said(wire.ActionAck))
	require.Equal(t, []uint64{4, 5}, f.said(wire.ActionRelease))
}

func TestStoppingFinishesWhatRunsAndGivesBackTheRest(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(5), ignoreBatch: true})
	ctx, stop := context.WithCancel(t.Context())
	var started sync.WaitGroup
	started.Add(2)
	result := r.consumeAside(ctx, func(ctx context.Context, d *Delivery) error {
		started.Done()
		<-ctx.Done()
		if d.Seq == 1 {
			return nil
		}
		return ctx.Err()
	}, ConsumeOptions{Concurrency: 2})
	started.Wait()
	stop()

	require.NoError(t, <-result)
	require.Equal(t, []uint64{1}, f.said(wire.ActionAck))
	require.Equal(t, []uint64{2, 3, 4, 5}, f.said(wire.ActionRelease))
}

func TestASlowHandlerKeepsItsMessageAndNoOthers(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(3), ignoreBatch: true, ackWait: 300 * time.Millisecond})
	finish := make(chan struct{})
	result := r.consumeAside(t.Context(), func(context.Context, *Delivery) error { <-finish; return nil }, ConsumeOptions{Idle: tick})

	require.Eventually(t, func() bool { return slices.Equal(f.said(wire.ActionRelease), []uint64{2, 3}) }, soon, tick)
	f.change(func() { f.confirms = nil })
	require.Eventually(t, func() bool { return slices.Equal(f.said(wire.ActionRenew), []uint64{1}) }, soon, tick)
	close(finish)
	require.NoError(t, <-result)
	require.Equal(t, []uint64{1}, f.said(wire.ActionAck))
}

func TestARedeliveryOfAMessageInHandIsNotHandledTwice(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: []uint64{1, 1, 1, 2}})
	second := make(chan struct{})
	var handled atomic.Int32
	require.NoError(t, r.Consume(t.Context(), "q", func(_ context.Context, d *Delivery) error {
		handled.Add(1)
		if d.Seq == 2 {
			close(second)
			return nil
		}
		<-second
		return Reject("")
	}, ConsumeOptions{Concurrency: 2, Limit: 2, Prefetch: -1}))

	require.Equal(t, int32(2), handled.Load())
	f.change(func() {
		require.Contains(t, f.confirms, wire.Confirm{Action: wire.ActionTerm, Seq: 1, Attempt: 2}, "it answers the latest delivery")
	})
}

func TestConsumeEndsWhenItsGroupIsReplaced(t *testing.T) {
	r := newRig(t, nil)
	f := r.feed(&feed{ready: upTo(2)})
	err := r.Consume(t.Context(), "q", func(context.Context, *Delivery) error {
		f.change(func() { f.token = "two" })
		return nil
	}, ConsumeOptions{Prefetch: -1})
	require.ErrorIs(t, err, ErrNoGroup)
	require.NotContains(t, f.said(wire.ActionAck), uint64(2))
}

func TestConfirmsThatAreNeverAnsweredAreAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, WithPatience(500*time.Millisecond))
	r.feed(&feed{ready: upTo(1), loseConfirms: 1 << 30})
	err := r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{Limit: 1})
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, "may be delivered again")
}

func TestAnOutageIsNotIdleness(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, WithPatience(500*time.Millisecond))
	r.serve("hf.fetchbatch.q.default", always(refuse(wire.CodeNotPrimary)))
	require.ErrorIs(t, r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{Idle: tick}), ErrUnavailable)
}

func TestConsumeEndsWithItsConnection(t *testing.T) {
	r := newRig(t, nil)
	r.feed(&feed{ready: upTo(1)})
	require.ErrorIs(t, r.Consume(t.Context(), "q", func(ctx context.Context, _ *Delivery) error {
		r.conn.Close()
		<-ctx.Done()
		return nil
	}, ConsumeOptions{}), nats.ErrConnectionClosed)
}
