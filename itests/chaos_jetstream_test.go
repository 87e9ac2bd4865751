package itests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	writePace, readPace = 40 * time.Millisecond, 100 * time.Millisecond
	// stockAttempt is short, so that the counter rises while a replaced primary may still answer.
	stockAttempt              = 500 * time.Millisecond
	counterBucket, counterKey = "counter", "count"
)

// stockLoad is applications that know only JetStream's client: a publisher, a durable consumer, an
// ordered one, and a compare-and-set counter with a watcher, and a writer and a reader on every node.
type stockLoad struct {
	t      testing.TB
	js     jetstream.JetStream
	began  time.Time
	stop   func()
	usage  sync.WaitGroup
	counts struct{ published, increments, watched atomic.Int64 }

	mu sync.Mutex
	// handled is what the durable consumer got, and ordered what the other did.
	handled map[uint64]bool
	ordered []uint64
	counter []porcupine.Operation
}

func (p *Processes) stockLoad() *stockLoad {
	t := p.t
	l := &stockLoad{
		t: t, js: stockClient(t, Connect(t, p.URLs())), began: time.Now(),
		handled: map[uint64]bool{},
	}
	stream, err := l.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.*"}, Duplicates: time.Hour})
	require.NoError(t, err)
	durable, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "workers", AckWait: time.Second})
	require.NoError(t, err)
	ordered, err := stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
	require.NoError(t, err)
	for consumer, handle := range map[jetstream.Consumer]jetstream.MessageHandler{durable: l.work, ordered: l.follow} {
		// A node that is killed cannot end its pulls, so a client learns of that from the heartbeats.
		consuming, err := consumer.Consume(handle, jetstream.PullHeartbeat(500*time.Millisecond), jetstream.PullExpiry(2*time.Second))
		require.NoError(t, err)
		t.Cleanup(consuming.Stop)
	}
	bucket, err := l.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: counterBucket})
	require.NoError(t, err)
	_, err = bucket.Create(t.Context(), counterKey, []byte("1"))
	require.NoError(t, err)
	l.watch(bucket)

	ctx, cancel := context.WithCancel(t.Context())
	l.stop = func() {
		cancel()
		l.usage.Wait()
	}
	t.Cleanup(l.stop)
	l.repeat(ctx, writePace, l.publish)
	for _, node := range p.Nodes {
		bucket, err := stockClient(t, Connect(t, node.URL(), nats.IgnoreDiscoveredServers())).KeyValue(t.Context(), counterBucket)
		require.NoError(t, err)
		l.repeat(ctx, writePace, func(ctx context.Context) { l.increment(ctx, bucket) })
		l.repeat(ctx, readPace, func(ctx context.Context) { l.read(ctx, bucket) })
	}
	return l
}

// repeat gives each step the time of one attempt.
func (l *stockLoad) repeat(ctx context.Context, period time.Duration, step func(context.Context)) {
	l.usage.Go(func() {
		pace := time.NewTicker(period)
		defer pace.Stop()
		for ; ctx.Err() == nil; <-pace.C {
			limited, cancel := context.WithTimeout(ctx, stockAttempt)
			step(limited)
			cancel()
		}
	})
}

// publish sends the same message until it is acknowledged, so the nth has the body and sequence number n.
func (l *stockLoad) publish(ctx context.Context) {
	body := strconv.FormatInt(l.counts.published.Load()+1, 10)
	ack, err := l.js.Publish(ctx, "events.new", []byte(body), jetstream.WithMsgID(body))
	if err == nil {
		assert.Equal(l.t, body, strconv.FormatUint(ack.Sequence, 10), "a message was lost, or stored twice")
		l.counts.published.Add(1)
	}
}

func (l *stockLoad) work(m jetstream.Msg) {
	seq := l.seqOf(m)
	l.mu.Lock()
	l.handled[seq] = true
	l.mu.Unlock()
	_ = m.Ack() // if it is lost, the message comes again
}

func (l *stockLoad) follow(m jetstream.Msg) {
	seq := l.seqOf(m)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ordered = append(l.ordered, seq)
}

func (l *stockLoad) seqOf(m jetstream.Msg) uint64 {
	about, err := m.Metadata()
	if err != nil || strconv.FormatUint(about.Sequence.Stream, 10) != string(m.Data()) || m.Subject() != "events.new" {
		l.t.Errorf("the delivery %s has the subject %s and the body %q", m.Reply(), m.Subject(), m.Data())
		return 0
	}
	return about.Sequence.Stream
}

// watch follows the counter. It may miss values, since the bucket keeps only the last.
func (l *stockLoad) watch(bucket jetstream.KeyValue) {
	watcher, err := bucket.Watch(l.t.Context(), counterKey)
	require.NoError(l.t, err)
	var watching sync.WaitGroup
	l.t.Cleanup(watching.Wait)
	watching.Go(func() {
		for entry := range watcher.Updates() {
			if entry != nil {
				value := int64(l.valueOf(entry))
				assert.Less(l.t, l.counts.watched.Swap(value), value, "the watcher went back")
			}
		}
	})
}

func (l *stockLoad) valueOf(entry jetstream.KeyValueEntry) uint64 {
	assert.Equal(l.t, strconv.FormatUint(entry.Revision(), 10), string(entry.Value()))
	return entry.Revision()
}

// read returns zero if there is no answer.
func (l *stockLoad) read(ctx context.Context, bucket jetstream.KeyValue) uint64 {
	began := time.Since(l.began)
	entry, err := bucket.Get(ctx, counterKey)
	if err != nil {
		assert.NotErrorIs(l.t, err, jetstream.ErrKeyNotFound)
		return 0
	}
	l.record(began, counterCall{counterRead, l.valueOf(entry)})
	return entry.Revision()
}

// increment reads the counter, and sets it one higher unless another has. So its value is always its revision.
func (l *stockLoad) increment(ctx context.Context, bucket jetstream.KeyValue) {
	seen := l.read(ctx, bucket)
	if seen == 0 {
		return
	}
	began := time.Since(l.began)
	revision, err := bucket.Update(ctx, counterKey, strconv.AppendUint(nil, seen+1, 10), seen)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		assert.Equal(l.t, seen+1, revision)
		l.record(began, counterCall{swapped, seen})
		l.counts.increments.Add(1)
	case refused && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		l.record(began, counterCall{notSwapped, seen})
	default:
		l.record(began, counterCall{perhapsSwapped, seen})
	}
}

func (l *stockLoad) record(began time.Duration, call counterCall) {
	operation := porcupine.Operation{Call: int64(began), Return: int64(time.Since(l.began)), Output: call}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counter = append(l.counter, operation)
}

// awaitIncrements waits for more than the writers can have had under way.
func (l *stockLoad) awaitIncrements() {
	before := l.counts.increments.Load()
	Eventually(l.t, func() error { return Unless(l.counts.increments.Load() > before+5, "the counter does not rise") })
}

// advance waits until the counter has risen, and both consumers have a message that is published from now on.
func (l *stockLoad) advance() {
	seq := uint64(l.counts.published.Load()) + 2
	l.awaitIncrements()
	Eventually(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		return errors.Join(
			Unless(l.handled[seq], "the durable consumer lacks message %d, of %d", seq, l.counts.published.Load()),
			Unless(uint64(len(l.ordered)) >= seq, "the ordered consumer has %d messages, of %d", len(l.ordered), l.counts.published.Load()))
	})
}

func (l *stockLoad) stopAndAudit() {
	l.stop()
	published := int(l.counts.published.Load())
	Eventually(l.t, func() error {
		consumer, err := l.js.Consumer(l.t.Context(), "EVENTS", "workers")
		if err != nil {
			return err
		}
		info := consumer.CachedInfo()
		l.mu.Lock()
		defer l.mu.Unlock()
		return Unless(info.NumPending == 0 && info.NumAckPending == 0 && len(l.ordered) >= published, "%+v; %d of %d in order", info, len(l.ordered), published)
	})
	Eventually(l.t, func() error {
		watched, increments := l.counts.watched.Load(), l.counts.increments.Load()
		return Unless(watched > increments, "the watcher is at %d, after %d increments", watched, increments)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, seq := range l.ordered {
		require.EqualValues(l.t, i+1, seq, "the ordered consumer's messages")
		require.True(l.t, l.handled[seq] || i == published, "the durable consumer never got message %d", seq)
	}
	require.Equal(l.t, porcupine.Ok, porcupine.CheckOperationsTimeout(casCounter, resolveUnknown(l.counter), Patience), "the counter")
	l.t.Logf("%d messages through JetStream's API, and %d increments in %d calls", published, l.counts.increments.Load(), len(l.counter))
}

type counterOutcome uint8

const (
	counterRead counterOutcome = iota
	swapped
	notSwapped
	perhapsSwapped
)

// counterCall is a read that gave a value, or an attempt to swap that value for the next.
type counterCall struct {
	outcome counterOutcome
	value   uint64
}

var casCounter = porcupine.Model{
	Init: func() any { return uint64(1) },
	Step: func(state, _, output any) (bool, any) {
		value, call := state.(uint64), output.(counterCall)
		switch call.outcome {
		case swapped:
			return value == call.value, value + 1
		case notSwapped:
			return value != call.value, value
		}
		return value == call.value, value
	},
}

// resolveUnknown spares the checker a search among the swaps that were not answered. Only one swap
// from each value can succeed. If none is known to have, the earliest of those stands for it, and
// may take effect at any later time, even after all the rest.
func resolveUnknown(history []porcupine.Operation) (resolved []porcupine.Operation) {
	taken := map[uint64]bool{}
	for _, operation := range history {
		if call := operation.Output.(counterCall); call.outcome == swapped {
			taken[call.value] = true
		}
	}
	for _, operation := range slices.SortedFunc(slices.Values(history), func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) }) {
		if call := operation.Output.(counterCall); call.outcome == perhapsSwapped {
			if taken[call.value] {
				continue
			}
			taken[call.value], operation.Output, operation.Return = true, counterCall{swapped, call.value}, math.MaxInt64
		}
		resolved = append(resolved, operation)
	}
	return resolved
}

func TestCounterModelRefusesStaleReadsAndDoubleSwaps(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		calls        []counterCall
		linearizable bool
	}{
		{[]counterCall{{counterRead, 1}, {swapped, 1}, {notSwapped, 1}, {counterRead, 2}}, true},
		{[]counterCall{{perhapsSwapped, 1}, {counterRead, 1}, {counterRead, 2}, {perhapsSwapped, 2}}, true},
		{[]counterCall{{swapped, 1}, {counterRead, 1}}, false},
		{[]counterCall{{swapped, 1}, {swapped, 1}}, false},
		{[]counterCall{{perhapsSwapped, 1}, {counterRead, 2}, {counterRead, 1}}, false},
		{[]counterCall{{notSwapped, 1}}, false},
	} {
		var history []porcupine.Operation
		for i, call := range test.calls {
			history = append(history, porcupine.Operation{Call: int64(2 * i), Return: int64(2*i + 1), Output: call})
		}
		require.Equal(t, test.linearizable, porcupine.CheckOperations(casCounter, resolveUnknown(history)), fmt.Sprint(test.calls))
	}
}
