package rpc

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/bubble"
)

var primary = Target{Node: "server", Partition: 3, Lease: 7}

// rig joins one client to one server, in virtual time. It is their ledger, their
// network and the server's handler.
type rig struct {
	t      *testing.T
	client *Client
	tasks  sync.WaitGroup

	mu     sync.Mutex
	server *Server
	// delays says when each copy of a message arrives. None means that it is lost.
	delays func(Message) []time.Duration
	// respond runs a request. The default echoes it.
	respond        func(context.Context, []byte) []byte
	passive, ended bool
	changed        chan struct{}
	runs           map[string]int
	sent           map[kind][]Message
}

func run(t *testing.T, test func(*testing.T, *rig)) {
	bubble.Test(t, func(t *testing.T) {
		r := &rig{t: t, changed: make(chan struct{}), runs: map[string]int{}, sent: map[kind][]Message{}}
		r.delays = func(Message) []time.Duration { return []time.Duration{time.Millisecond} }
		r.respond = func(_ context.Context, request []byte) []byte { return request }
		r.client, r.server = NewClient(r, r.send), NewServer(primary.Node, r, r.send)
		test(t, r)
		r.tasks.Wait()
	})
}

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) send(_ cluster.NodeID, m Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent[m.kind] = append(r.sent[m.kind], m)
	for _, delay := range r.delays(m) {
		r.tasks.Go(func() {
			time.Sleep(delay)
			r.deliver(m)
		})
	}
}

func (r *rig) deliver(m Message) {
	m, err := Decode(bytes.Join(m.Encode(), nil))
	assert.NoError(r.t, err)
	if !m.ForServer() {
		r.client.Receive(primary.Node, m)
		return
	}
	var server *Server
	r.with(func() { server = r.server })
	server.Receive("client", m)
}

func (r *rig) IsAlive(cluster.NodeID) bool { return true }

func (r *rig) IsCurrent(Target) (bool, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.ended, r.changed
}

func (r *rig) endLease() {
	r.with(func() {
		close(r.changed)
		r.ended, r.changed = true, make(chan struct{})
	})
}

func (r *rig) IsPrimary(cluster.PartitionID, cluster.LeaseID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.passive
}

func (r *rig) Start(request Request, finish func(Result)) (func(), bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.passive {
		return nil, false
	}
	r.runs[string(request.Data[:min(len(request.Data), 32)])]++
	ctx, cancel := context.WithCancel(context.Background())
	respond := r.respond
	r.tasks.Go(func() { finish(Result{Data: respond(ctx, request.Data)}) })
	return cancel, true
}

func (r *rig) call(request string) Result {
	return r.client.Call(r.t.Context(), primary, []byte(request))
}

func (r *rig) callAsync(ctx context.Context, request []byte) <-chan Result {
	result := make(chan Result, 1)
	go func() { result <- r.client.Call(ctx, primary, request) }()
	return result
}

// lose drops the messages that match, and delivers the rest in order.
func (r *rig) lose(match func(Message) bool) {
	r.with(func() {
		r.delays = func(m Message) []time.Duration {
			if match(m) {
				return nil
			}
			return []time.Duration{time.Millisecond}
		}
	})
}

func (r *rig) requireNothingHeld() {
	r.tasks.Wait()
	for _, p := range r.server.partitions {
		require.Zero(r.t, p.running)
		require.Zero(r.t, p.bytes)
	}
	require.False(r.t, r.server.HasAnswers())
}

func untilCancelled(ctx context.Context, _ []byte) []byte {
	<-ctx.Done()
	return nil
}

func TestResultsAreTrueOnANetworkThatLosesRepeatsAndReorders(t *testing.T) {
	for seed := range uint64(20) {
		run(t, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.delays = func(Message) (delays []time.Duration) {
				for range random.IntN(4) {
					delays = append(delays, time.Duration(random.Int64N(int64(time.Millisecond)<<random.IntN(13))))
				}
				// The primary comes and goes, and now and then forgets everything.
				r.passive = r.passive != (random.IntN(100) == 0)
				if random.IntN(1000) == 0 {
					r.server = NewServer(primary.Node, r, r.send)
				}
				return delays
			}
			results := map[string]Result{}
			var callers sync.WaitGroup
			for caller := range 8 {
				callers.Go(func() {
					for i := range 25 {
						request := fmt.Sprint(caller, "/", i)
						ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
						result := r.client.Call(ctx, primary, []byte(request))
						cancel()
						r.with(func() { results[request] = result })
					}
				})
			}
			callers.Wait()
			r.tasks.Wait()

			seen := map[Failure]int{}
			for request, result := range results {
				seen[result.Failure]++
				switch runs := r.runs[request]; result.Failure {
				case 0:
					require.Equal(t, request, string(result.Data))
					require.Equal(t, 1, runs)
				case NotPrimary:
					require.Zero(t, runs, "%s was refused", request)
				default:
					require.Equal(t, OutcomeUnknown, result.Failure)
					require.LessOrEqual(t, runs, 1)
				}
			}
			require.NotZero(t, seen[0])
		})
	}
}

func TestOneLostMessageCostsOnePoll(t *testing.T) {
	for _, lost := range []kind{kindOpen, kindOpened, kindRequest, kindAnswer} {
		run(t, func(t *testing.T, r *rig) {
			r.lose(func(m Message) bool { return m.kind == lost && len(r.sent[lost]) == 1 })
			began := time.Now()
			require.Equal(t, Result{Data: []byte("a")}, r.call("a"))
			require.Less(t, time.Since(began), 2*firstPoll, "virtual time")
			require.Len(t, r.sent[lost], 2)
			require.Equal(t, 1, r.runs["a"])
			r.requireNothingHeld()
		})
	}
}

func TestASlowLinkCarriesEachPayloadOnce(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		// Each direction carries 1 MB a second, in order.
		busyUntil := map[bool]time.Time{}
		r.delays = func(m Message) []time.Duration {
			delay := max(0, time.Until(busyUntil[m.ForServer()])) + time.Duration(50+len(m.payload))*time.Microsecond
			busyUntil[m.ForServer()] = time.Now().Add(delay)
			return []time.Duration{delay}
		}
		request := bytes.Repeat([]byte("x"), 8<<20)
		require.True(t, bytes.Equal(request, r.client.Call(t.Context(), primary, request).Data))
		r.requireNothingHeld()
		require.Equal(t, 1, len(r.sent[kindRequest]))
		require.Equal(t, 1, len(r.sent[kindAnswer]))
	})
}

func TestARefusedRequestDoesNotRunWhenItIsRepeated(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.call("opens the session")
		r.lose(func(m Message) bool { return m.kind == kindDone })
		r.with(func() { r.passive = true })
		require.Equal(t, NotPrimary, r.call("refused").Failure)
		r.with(func() { r.passive = false })
		r.deliver(r.sent[kindRequest][1])
		r.tasks.Wait()
		require.Zero(t, r.runs["refused"])
	})
}

func TestAServerThatHasRestartedNeitherRunsNorDeniesAnEarlierRequest(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.lose(func(m Message) bool {
			if m.kind == kindAnswer && len(r.sent[kindAnswer]) == 1 {
				r.server = NewServer(primary.Node, r, r.send)
				return true
			}
			return false
		})
		require.Equal(t, OutcomeUnknown, r.call("a").Failure)
		r.deliver(r.sent[kindOpen][0])
		r.deliver(r.sent[kindRequest][0])
		require.Zero(t, r.call("b").Failure)
		require.Equal(t, map[string]int{"a": 1, "b": 1}, r.runs)
	})
}

func TestTheEndOfALease(t *testing.T) {
	for name, test := range map[string]struct {
		lost kind
		want Failure
	}{
		"before the request is sent":       {kindOpened, NotPrimary},
		"with no answer":                   {kindAnswer, OutcomeUnknown},
		"just before the primary's answer": {0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.lose(func(m Message) bool { return m.kind == test.lost })
				r.respond = func(context.Context, []byte) []byte {
					time.Sleep(2 * time.Second)
					return nil
				}
				result := r.callAsync(t.Context(), nil)
				time.Sleep(2*time.Second - lateAnswer/2)
				r.endLease()
				require.Equal(t, test.want, (<-result).Failure)
			})
		})
	}
}

func TestBoundsOnRequestsInProgress(t *testing.T) {
	for name, size := range map[string]int{"count": 0, "bytes": MaxBytes/2 - 1} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				// Requests go on after their callers have given up, until release is closed.
				release := make(chan struct{})
				r.respond = func(context.Context, []byte) []byte { <-release; return nil }
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
				defer cancel()
				var results []<-chan Result
				for range min(MaxRequests, MaxBytes/(size+1)) {
					results = append(results, r.callAsync(ctx, make([]byte, size)))
				}
				synctest.Wait()
				atClient := r.call("one more")
				require.Equal(t, Busy, atClient.Failure)
				require.Contains(t, string(atClient.Data), "this node has")

				for _, result := range results {
					require.Equal(t, OutcomeUnknown, (<-result).Failure)
				}
				atServer := r.call("one more")
				require.Equal(t, Busy, atServer.Failure)
				require.Contains(t, string(atServer.Data), "server has")

				close(release)
				r.requireNothingHeld()
				require.Zero(t, r.runs["one more"])
				require.Zero(t, r.call("one more").Failure)
			})
		})
	}
}

func TestALongRequestDoesNotMakeTheServerRememberMore(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.respond = untilCancelled
		ctx, cancel := context.WithCancel(t.Context())
		long := r.callAsync(ctx, nil)
		time.Sleep(time.Second)
		r.with(func() { r.respond = func(context.Context, []byte) []byte { return nil } })
		for range 2 * MaxRequests {
			require.Zero(t, r.call("short").Failure)
		}
		cancel()
		require.Equal(t, OutcomeUnknown, (<-long).Failure)
		r.requireNothingHeld()
		for _, session := range r.server.partitions[primary.Partition].sessions {
			require.Len(t, session.latest, 2)
		}
	})
}

func TestASilentClientsRequestIsCancelledAndItsSessionForgotten(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.respond = untilCancelled
		result := r.callAsync(t.Context(), nil)
		time.Sleep(2 * clientSilence)
		r.server.Expire()
		time.Sleep(time.Second)
		require.Empty(t, result, "a client that polls is not silent")

		r.lose(func(Message) bool { return true })
		time.Sleep(2 * clientSilence)
		r.server.Expire()
		r.lose(func(Message) bool { return false })
		require.Equal(t, OutcomeUnknown, (<-result).Failure)
		r.requireNothingHeld()

		r.passive = true
		time.Sleep(2 * clientSilence)
		r.server.Expire()
		require.Empty(t, r.server.partitions[primary.Partition].sessions)
	})
}

func TestSessionsAreBounded(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for id := range sessionID(2 * maxSessions) {
			r.deliver(Message{kind: kindOpen, address: address{partition: primary.Partition, lease: primary.Lease, session: id}})
			require.Zero(t, r.call("from the session that is in use").Failure)
		}
		r.tasks.Wait()
		require.Len(t, r.server.partitions[primary.Partition].sessions, maxSessions)
	})
}

// echo is a handler that is always the primary.
type echo struct{ running *sync.WaitGroup }

func (echo) IsPrimary(cluster.PartitionID, cluster.LeaseID) bool { return true }

func (e echo) Start(request Request, finish func(Result)) (func(), bool) {
	e.running.Go(func() { finish(Result{Data: request.Data}) })
	return func() {}, true
}

func FuzzDecode(f *testing.F) {
	for k := kindOpen; k <= kindForgotten; k++ {
		m := Message{kind: k, address: address{1, 2, 3, 4, 5, 6}, copy: 7, timeout: 8, failure: Busy, payload: []byte("payload")}
		f.Add(bytes.Join(m.Encode(), nil))
	}
	f.Add([]byte{0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, raw []byte) {
		m, err := Decode(raw)
		if err != nil {
			require.ErrorIs(t, err, errMalformed)
			return
		}
		again, err := Decode(bytes.Join(m.Encode(), nil))
		require.NoError(t, err)
		require.Equal(t, m, again)

		// Whatever decodes is safe to give a server, twice, in a session that it knows.
		var running sync.WaitGroup
		server := NewServer("server", echo{&running}, func(cluster.NodeID, Message) {})
		m.token = server.open("client", m.address)
		server.Receive("client", m)
		server.Receive("client", m)
		running.Wait()
	})
}
