package storagemgr_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func (r *rig) respondWith(respond func(context.Context, *tally, []byte) ([]byte, error)) {
	r.onRequest.Store(&respond)
}

// requestOnce makes one attempt, in the lease that the node knows of.
func (r *rig) requestOnce(ctx context.Context, from *storagetest.Node, request []byte) ([]byte, error) {
	return from.Manager().RequestInLease(ctx, 0, assignment(from, 0).Lease, request)
}

// requestAndBlock returns once a request is in Respond, where it stays until it is cancelled.
func (r *rig) requestAndBlock(ctx context.Context, from *storagetest.Node) (responding context.Context, outcome <-chan error) {
	contexts, errs, manager := make(chan context.Context, 1), make(chan error, 1), from.Manager()
	r.respondWith(func(ctx context.Context, _ *tally, _ []byte) ([]byte, error) {
		contexts <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	})
	go func() {
		_, err := manager.Request(ctx, 0, nil)
		errs <- err
	}()
	return <-contexts, errs
}

func TestRequestsWorkFromEveryNode(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	r.respondWith(func(_ context.Context, m *tally, request []byte) ([]byte, error) {
		return append([]byte(m.node), request...), nil
	})
	primary, _, spares := r.roles(0)
	require.Len(t, spares, 1)
	for _, n := range r.Nodes() {
		for _, request := range [][]byte{nil, bytes.Repeat([]byte("large"), 1<<20)} {
			reply, err := n.Manager().Request(t.Context(), 0, request)
			require.NoError(t, err)
			require.True(t, bytes.Equal(append([]byte(primary.Name()), request...), reply))
		}
	}
}

func TestRequestsThatCannotBeMadeAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 1})
	node := r.Nodes()[0]
	manager, lease := node.Manager(), assignment(node, 0).Lease
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	_, err := manager.Request(t.Context(), 9, nil)
	require.ErrorContains(t, err, "partition 9: no such partition")
	_, err = manager.Request(t.Context(), 0, make([]byte, storagemgr.MaxRecord+1))
	require.ErrorIs(t, err, storagemgr.ErrTooLarge)
	_, err = manager.RequestInLease(t.Context(), 0, lease+1, nil)
	require.ErrorIs(t, err, storagemgr.ErrNotPrimary)
	_, err = manager.Request(ended, 0, nil)
	require.ErrorIs(t, err, storagemgr.ErrNotPrimary)
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, r.machine(node, 0).current().Count)

	require.NoError(t, node.Stop(t.Context()))
	_, err = manager.Request(t.Context(), 0, nil)
	require.ErrorIs(t, err, storagemgr.ErrClosed)
}

func TestAMachineThatIsNoResponderIsNamed(t *testing.T) {
	t.Parallel()
	type plain struct{ storagemgr.StateMachine }
	r := newRig(t)
	c, err := storagetest.Start(storagetest.Config{Nodes: 1, NewMachine: func(node cluster.NodeID, replica *storagemgr.Replica) storagemgr.StateMachine {
		return plain{r.newTally(node, replica)}
	}})
	require.NoError(t, err)
	defer func() { require.NoError(t, c.Close()) }()
	_, err = c.Nodes()[0].Manager().Request(t.Context(), 0, nil)
	require.ErrorContains(t, err, "storagemgr_test.plain, is no storagemgr.Responder")
}

// fixedLedger shows one view for ever.
type fixedLedger struct{ view cluster.View }

func (l fixedLedger) Watch() (cluster.View, <-chan struct{}) { return l.view, nil }
func (fixedLedger) Report(cluster.NodeReport)                {}
func (fixedLedger) Peers() []cluster.Peer                    { return []cluster.Peer{{Node: "b", Alive: true}} }

func TestNoRequestIsSentBelowLevel2(t *testing.T) {
	t.Parallel()
	endpoint := memnet.New().Attach("a")
	transport := memnet.NewFilter(endpoint)
	transport.Outgoing(func(memnet.Packet) memnet.Verdict { return memnet.Hold })
	manager, err := storagemgr.Open(storagemgr.Config{
		Dir: "/data", FS: vfs.NewMem(1).Boot(), Transport: transport,
		NewMachine: func(*storagemgr.Replica) storagemgr.StateMachine { return nil },
		Ledger: fixedLedger{cluster.View{Started: true, Level: cluster.Level1, Partitions: []cluster.Assignment{
			{Lease: 1, Primary: "b", Replicas: []cluster.Replica{{Node: "b"}}},
		}}},
	})
	require.NoError(t, err)
	_, err = manager.Request(t.Context(), 0, nil)
	require.ErrorIs(t, err, storagemgr.ErrFeatureLevel)
	require.ErrorContains(t, err, "need level 2, and the cluster is at level 1")
	require.NoError(t, errors.Join(manager.Close(t.Context()), endpoint.Close()))
	require.Empty(t, transport.Held(nil))
}

func TestAResponderSaysWhetherItsRequestWasDone(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{})
	_, replicas, _ := r.roles(0)
	sentinels := []error{
		storagemgr.ErrNotPrimary, storagemgr.ErrBusy, storagemgr.ErrNoRoom, storagemgr.ErrTooLarge,
		storagemgr.ErrOutcomeUnknown, storagemgr.ErrDamaged, storagemgr.ErrReclaimed, storagemgr.ErrClosed,
	}
	check := func(text string, want error, respond func(context.Context, *tally) error) {
		t.Helper()
		r.respondWith(func(ctx context.Context, m *tally, _ []byte) ([]byte, error) { return nil, respond(ctx, m) })
		_, err := r.requestOnce(t.Context(), replicas[0], nil)
		require.ErrorContains(t, err, text)
		for _, sentinel := range sentinels {
			require.Equal(t, errors.Is(sentinel, want), errors.Is(err, sentinel), "does %q match %q?", err, sentinel)
		}
	}
	store := func(ctx context.Context, m *tally) {
		_, err := m.replica.Append(ctx, storagemgr.Growing, nil)
		assert.NoError(t, err)
	}
	refused := func(ctx context.Context, m *tally) error {
		_, err := r.machine(replicas[1], m.partition).replica.Append(ctx, storagemgr.Growing, nil)
		return err
	}

	for _, sentinel := range sentinels {
		check("because: ", sentinel, func(context.Context, *tally) error { return fmt.Errorf("because: %w", sentinel) })
	}
	check("not the active primary", nil, func(context.Context, *tally) error { return errors.New(storagemgr.ErrNotPrimary.Error()) })
	check("outcome unknown", storagemgr.ErrOutcomeUnknown, func(context.Context, *tally) error {
		return errors.Join(storagemgr.ErrNotPrimary, storagemgr.ErrOutcomeUnknown)
	})
	check("not the active primary", storagemgr.ErrNotPrimary, refused)
	check("done in part", storagemgr.ErrOutcomeUnknown, func(ctx context.Context, m *tally) error {
		store(ctx, m)
		return refused(ctx, m)
	})
	for _, refusal := range []error{storagemgr.ErrNotPrimary, storagemgr.ErrBusy} {
		check("done in part", storagemgr.ErrOutcomeUnknown, func(ctx context.Context, m *tally) error {
			store(ctx, m)
			return refusal
		})
	}
}

func TestRespondIsCancelled(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	primary, replicas, spares := r.roles(0)

	// When its caller gives up. It knows the caller's deadline.
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	responding, outcome := r.requestAndBlock(ctx, spares[0])
	deadline, _ := responding.Deadline()
	require.WithinDuration(t, time.Now().Add(time.Hour), deadline, patience)
	cancel()
	err := <-outcome
	require.ErrorIs(t, err, storagemgr.ErrOutcomeUnknown)
	require.ErrorIs(t, err, context.Canceled)
	<-responding.Done()

	// A caller whose manager closes stops waiting.
	_, outcome = r.requestAndBlock(t.Context(), spares[0])
	require.NoError(t, spares[0].Stop(t.Context()))
	require.ErrorIs(t, <-outcome, storagemgr.ErrOutcomeUnknown)
	r.awaitAvailable(spares[0])

	// When the role ends.
	responding, outcome = r.requestAndBlock(t.Context(), primary)
	r.transfer(0, replicas[0])
	<-responding.Done()
	require.ErrorIs(t, <-outcome, storagemgr.ErrOutcomeUnknown)

	// When the primary dies. The tally checks that it is waited for.
	responding, outcome = r.requestAndBlock(t.Context(), replicas[1])
	require.NoError(t, replicas[0].PowerCut())
	require.Error(t, responding.Err())
	require.ErrorIs(t, <-outcome, storagemgr.ErrOutcomeUnknown)
}

func TestAPanicInRespondFailsThatReplicaAlone(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Partitions: 2})
	primary, replicas, _ := r.roles(0)
	r.respondWith(func(context.Context, *tally, []byte) ([]byte, error) { panic("a bug in Respond") })
	_, err := replicas[0].Manager().Request(t.Context(), 0, nil)
	require.ErrorIs(t, err, storagemgr.ErrOutcomeUnknown)
	r.await(primary, 0, hasFailed)
	require.Zero(t, statsOf(primary, 1).Faults)
	r.audit(0)
}

func TestAStoppingPrimaryGetsItsLastAnswerOutEvenIfItIsLostOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a", "b")
	var lost atomic.Bool
	loseFirstAnswer := func(p memnet.Packet) memnet.Verdict {
		if p.Topic == cluster.TopicRequest && bytes.HasSuffix(p.Payload, []byte("last")) && !lost.Swap(true) {
			return memnet.Drop
		}
		return memnet.Pass
	}
	nodes := map[cluster.NodeID]*storagemgr.Node{}
	for _, name := range s.members {
		config := s.config(name)
		config.OpenTransport = func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error) {
			endpoint := s.network.Attach(name)
			filter := memnet.NewFilter(endpoint)
			filter.Outgoing(loseFirstAnswer)
			return struct {
				cluster.Transport
				io.Closer
			}{filter, endpoint}, nil
		}
		nodes[name] = s.open(config)
	}
	primary, caller := nodes["a"], nodes["b"]
	s.eventually(primary.Manager().Available)
	s.eventually(caller.Manager().Available)
	if view, _ := caller.Ledger().Watch(); view.Partitions[0].Primary == "b" {
		primary, caller = caller, primary
	}

	stopped := make(chan error, 1)
	s.respondWith(func(ctx context.Context, _ *tally, _ []byte) ([]byte, error) {
		go func() { stopped <- primary.Close(t.Context()) }()
		<-ctx.Done()
		return []byte("last"), nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reply, err := caller.Manager().Request(ctx, 0, nil)
	require.NoError(t, err)
	require.Equal(t, "last", string(reply))
	require.True(t, lost.Load())
	require.NoError(t, <-stopped)
}

func TestLargeRequestsAndRepliesCrossNATS(t *testing.T) {
	t.Parallel()
	bus, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true})
	require.NoError(t, err)
	bus.Start()
	t.Cleanup(func() { bus.Shutdown(); bus.WaitForShutdown() })
	s := newSite(t, "a", "b")
	s.respondWith(func(_ context.Context, _ *tally, request []byte) ([]byte, error) { return request, nil })
	var nodes []*storagemgr.Node
	for _, name := range s.members {
		config := s.config(name)
		config.OpenTransport = natsnet.Dialer{URL: bus.ClientURL()}.Open
		nodes = append(nodes, s.open(config))
	}
	// This is more than the transport sends before it waits for credit.
	request := bytes.Repeat([]byte("large"), 2<<20)
	for _, node := range nodes {
		reply, err := node.Manager().Request(t.Context(), 0, request)
		require.NoError(t, err)
		require.True(t, bytes.Equal(request, reply))
	}
}

func TestRequestsFollowThePrimaryAndAreDoneAtMostOnce(t *testing.T) {
	t.Parallel()
	r := start(t, storagetest.Config{Nodes: 4})
	_, replicas, spares := r.roles(0)
	var done, unknown atomic.Uint64
	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	for range 8 {
		callers.Go(func() {
			for !stop.Load() && done.Load() < 1e6 {
				_, err := spares[0].Manager().Request(t.Context(), 0, []byte("one"))
				switch {
				case err == nil:
					done.Add(1)
				case assert.ErrorIs(t, err, storagemgr.ErrOutcomeUnknown):
					unknown.Add(1)
				default:
					return
				}
			}
		})
	}
	awaitMore := func() {
		want := done.Load() + 50
		r.eventually(func() error { return unless(done.Load() >= want, "requests are not being done") })
	}

	awaitMore()
	r.transfer(0, replicas[0])
	awaitMore()
	require.NoError(t, replicas[0].PowerCut())
	awaitMore()
	stop.Store(true)
	callers.Wait()

	reply, err := spares[0].Manager().Request(t.Context(), 0, nil)
	require.NoError(t, err)
	stored := binary.LittleEndian.Uint64(reply) - 1
	require.GreaterOrEqual(t, stored, done.Load())
	require.LessOrEqual(t, stored, done.Load()+unknown.Load())
}
