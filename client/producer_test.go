package client

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
)

const putSubject = "hf.putbatch.q"

func (r *rig) producer(options ProducerOptions) *Producer {
	p, err := r.Producer("q", options)
	require.NoError(r.t, err)
	return p
}

func putAll(t *testing.T, p *Producer, bodies ...string) (pending []Pending) {
	for _, body := range bodies {
		put, err := p.PutAsync(t.Context(), Message{Body: []byte(body)})
		require.NoError(t, err)
		pending = append(pending, put)
	}
	return pending
}

func TestPutsAreStoredOnceAndInOrderWhateverIsLost(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			luck := rand.New(rand.NewPCG(seed, 0))
			faults := []fate{
				{skipped: true}, {silent: true},
				{skipped: true, reply: refuse(wire.CodeBusy)}, {skipped: true, reply: refuse(wire.CodeNotPrimary)},
				{reply: refuse(wire.CodeOutcomeUnknown)}, {skipped: true, reply: refuse(wire.CodeOutcomeUnknown)},
			}
			s := newStore(func(wire.PutBatch) fate {
				if luck.IntN(4) == 0 {
					return faults[luck.IntN(len(faults))]
				}
				return fate{}
			})
			r := newRig(t, nil)
			r.serve(putSubject, s.answer)
			var bodies []string
			for i := range 6000 {
				bodies = append(bodies, fmt.Sprint(i, strings.Repeat(".", i%1500)))
			}

			for i, put := range putAll(t, r.producer(ProducerOptions{}), bodies...) {
				receipt, err := put.Wait(t.Context())
				require.NoError(t, err)
				require.Equal(t, Receipt{Seq: uint64(i + 1)}, receipt)
			}
			require.Equal(t, bodies, s.stored())
		})
	}
}

func TestPutsThatWaitShareAMessageAndAreBounded(t *testing.T) {
	open := make(chan struct{})
	s := newStore(func(wire.PutBatch) fate { <-open; return fate{} })
	r := newRig(t, nil)
	r.serve(putSubject, s.answer)
	p := r.producer(ProducerOptions{MaxPendingBytes: 20_000})

	accepted := 0
	for ; ; accepted++ {
		require.Less(t, accepted, 200, "the producer took more than it may hold")
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := p.PutAsync(ctx, Message{Body: make([]byte, 100)})
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotErrorIs(t, err, ErrOutcomeUnknown)
			break
		}
	}
	close(open)
	require.NoError(t, p.Flush(t.Context()))
	require.Len(t, s.stored(), accepted)
	require.LessOrEqual(t, s.batches, maxUnfilledBatches+1)
}

func TestConcurrentPutsShareOneProducer(t *testing.T) {
	s, r := newStore(nil), newRig(t, nil)
	r.serve(putSubject, s.answer)
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range 50 {
				body := fmt.Sprint(caller, "/", i)
				if receipt, err := r.Put(t.Context(), "q", Message{Body: []byte(body)}); assert.NoError(t, err) {
					assert.Equal(t, body, s.stored()[receipt.Seq-1])
				}
			}
		})
	}
	callers.Wait()
	require.Len(t, s.stored(), 16*50)
	require.Len(t, s.producers, 1)
}

func TestAnIdleProducerRestsAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	s, r := newStore(nil), newRig(t, nil)
	r.serve(putSubject, s.answer)
	p := r.producer(ProducerOptions{})
	putAll(t, p, "a")
	require.Eventually(t, func() bool { return p.idle() && r.conn.NumSubscriptions() == 0 }, soon, 10*tick)

	putAll(t, p, "b")
	require.NoError(t, p.Flush(t.Context()))
	require.Equal(t, []string{"a", "b"}, s.stored())
	require.Len(t, s.producers, 1)
}

func TestAMessagesFieldsBecomeHeaders(t *testing.T) {
	s, r := newStore(nil), newRig(t, nil)
	r.serve(putSubject, s.answer)
	_, err := r.Put(t.Context(), "q", Message{Header: nats.Header{"A": {"1", "2"}, wire.HeaderSeq: {"9"}}, ID: "id", Key: "key", Delay: time.Minute})
	require.NoError(t, err)
	require.Len(t, s.stored(), 1)
	require.Equal(t, nats.Header{"A": {"1", "2"}, wire.HeaderID: {"id"}, wire.HeaderKey: {"key"}, wire.HeaderDelay: {"1m"}}, s.headers[0])
}

func TestABadPutIsRefusedBeforeItIsSent(t *testing.T) {
	s, r := newStore(nil), newRig(t, nil)
	r.serve(putSubject, s.answer)
	largest := int(r.conn.MaxPayload()) - wire.Headroom

	_, err := r.Put(t.Context(), "a.b", Message{})
	require.ErrorIs(t, err, ErrBadName)
	_, err = r.Put(t.Context(), "q", Message{Key: "two\nlines"})
	require.ErrorIs(t, err, ErrBadHeader)
	_, err = r.Put(t.Context(), "q", Message{Body: make([]byte, largest+1)})
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = Pending{}.Wait(t.Context())
	require.Error(t, err)

	receipt, err := r.Put(t.Context(), "q", Message{Body: make([]byte, largest)})
	require.NoError(t, err)
	require.Equal(t, uint64(1), receipt.Seq)
}

func TestARefusalHoldsUpNothing(t *testing.T) {
	s, r := newStore(nil), newRig(t, nil)
	r.serve(putSubject, s.answer)
	p := r.producer(ProducerOptions{})
	puts := putAll(t, p, "a", refusedBody, "b")

	require.ErrorIs(t, p.Flush(t.Context()), ErrQueueFull)
	require.NoError(t, p.Flush(t.Context()), "a failure is reported once")
	receipt, err := puts[2].Wait(t.Context())
	require.NoError(t, err)
	require.Equal(t, uint64(2), receipt.Seq)
}

func TestStopOnErrorLeavesNoGap(t *testing.T) {
	open := make(chan struct{})
	s, r := newStore(func(wire.PutBatch) fate { <-open; return fate{} }), newRig(t, nil)
	r.serve(putSubject, s.answer)
	p := r.producer(ProducerOptions{StopOnError: true})
	puts := putAll(t, p, "a", refusedBody, "b")
	close(open)

	require.ErrorIs(t, p.Flush(t.Context()), ErrQueueFull)
	_, err := puts[2].Wait(t.Context())
	require.ErrorIs(t, err, ErrEarlierFailed)
	_, err = p.PutAsync(t.Context(), Message{})
	require.ErrorIs(t, err, ErrEarlierFailed)
	require.Equal(t, []string{"a"}, s.stored())
}

func TestAFullDiskFailsPutsForCertainAndThenPassesThem(t *testing.T) {
	var full atomic.Bool
	full.Store(true)
	s := newStore(func(batch wire.PutBatch) fate {
		if full.Load() && batch.Count > 0 {
			return fate{skipped: true, reply: refuse(wire.CodeNoRoom)}
		}
		return fate{}
	})
	r := newRig(t, nil)
	r.serve(putSubject, s.answer)
	p := r.producer(ProducerOptions{})
	large := strings.Repeat("x", 40<<10)
	for _, put := range putAll(t, p, large, large, large, large) {
		_, err := put.Wait(t.Context())
		require.ErrorIs(t, err, ErrNoRoom)
		require.NotErrorIs(t, err, ErrOutcomeUnknown)
	}
	require.NoError(t, r.conn.Flush())
	_, err := r.conn.Request(putSubject, wire.PutBatch{}.AppendHeader(nil), soon) // behind every copy that was sent
	require.NoError(t, err)

	full.Store(false)
	_, err = putAll(t, p, "a")[0].Wait(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, s.stored())
}

func TestAMissingQueueIsToldFromOneBetweenPrimaries(t *testing.T) {
	r := newRig(t, nil)
	r.serve("hf.admin.queue.info.missing", always(refuse(wire.CodeNoQueue)))
	_, err := r.Put(t.Context(), "missing", Message{})
	require.ErrorIs(t, err, ErrNoQueue)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)
	require.ErrorIs(t, r.Consume(t.Context(), "missing", confirmAll, ConsumeOptions{}), ErrNoQueue)

	asked := wake.New()
	r.serve("hf.admin.queue.info.q", func(*nats.Msg) []byte {
		asked.Raise()
		return refuse(wire.CodeUnavailable)
	})
	put := putAll(t, r.producer(ProducerOptions{}), "a")[0]
	<-asked
	r.serve(putSubject, newStore(nil).answer)
	_, err = put.Wait(t.Context())
	require.NoError(t, err)
}

func TestPatienceEndsInAnErrorThatSaysWhatIsKnown(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, WithPatience(500*time.Millisecond))
	_, err := r.Put(t.Context(), "q", Message{})
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, `no Holdfast node answers under the prefix "hf"`)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)

	var mute atomic.Bool
	mute.Store(true)
	s := newStore(func(wire.PutBatch) fate { return fate{silent: mute.Load()} })
	r.serve(putSubject, s.answer)
	_, err = r.Put(t.Context(), "q", Message{Body: []byte("a")})
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorIs(t, err, ErrOutcomeUnknown)

	mute.Store(false)
	receipt, err := r.Put(t.Context(), "q", Message{Body: []byte("b")})
	require.NoError(t, err)
	require.Equal(t, uint64(2), receipt.Seq, "the next put must not pass for a repeat of the one in doubt")
}

func TestAPutInFlightIsInDoubtWhenItsCallerOrConnectionGoes(t *testing.T) {
	r := newRig(t, nil)
	arrived := wake.New()
	r.serve(putSubject, func(*nats.Msg) []byte { arrived.Raise(); return nil })
	put := putAll(t, r.producer(ProducerOptions{}), "a")[0]
	<-arrived

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := put.Wait(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, ErrOutcomeUnknown)

	r.conn.Close()
	_, err = put.Wait(t.Context())
	require.ErrorIs(t, err, nats.ErrConnectionClosed)
	require.ErrorIs(t, err, ErrOutcomeUnknown)
	_, err = r.Put(t.Context(), "q", Message{})
	require.ErrorIs(t, err, nats.ErrConnectionClosed)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)
}

func TestARefusalByNATSIsNotATimeout(t *testing.T) {
	deny := &server.SubjectPermission{Deny: []string{">"}}
	for name, permissions := range map[string]*server.Permissions{"Publish": {Publish: deny}, "Subscription": {Subscribe: deny}} {
		r := newRig(t, permissions)
		_, put := r.Put(t.Context(), "q", Message{})
		_, admin := r.QueueInfo(t.Context(), "q")
		for _, err := range []error{put, admin, r.Consume(t.Context(), "q", confirmAll, ConsumeOptions{})} {
			require.ErrorIs(t, err, ErrDenied)
			require.ErrorContains(t, err, name)
		}
	}
}

func TestNewChecksItsArguments(t *testing.T) {
	r := newRig(t, nil)
	_, noConn := New(nil)
	_, badPrefix := New(r.conn, WithPrefix("a b"))
	_, tooPatient := New(r.conn, WithPatience(time.Hour))
	require.ErrorContains(t, noConn, "connection")
	require.ErrorContains(t, badPrefix, "prefix")
	require.ErrorContains(t, tooPatient, "patience")
}

func BenchmarkPutAsync(b *testing.B) {
	p := &Producer{queue: "q", options: ProducerOptions{MaxPendingBytes: defaultPendingBytes}, maxPayload: 1 << 20, sending: true}
	m := Message{Body: make([]byte, 128)}
	b.ReportAllocs()
	for b.Loop() {
		put, err := p.PutAsync(b.Context(), m)
		if err != nil {
			b.Fatal(err)
		}
		if put.index == 0 {
			if full := p.take(false); full != nil {
				p.complete(full)
			}
		}
	}
}
