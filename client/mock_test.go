package client

import (
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/wire"
)

// These tests put a scripted primary behind a real NATS server, to reach the
// orders of loss and refusal that a real cluster shows only by chance. itests has
// the client against real clusters.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	soon = 20 * time.Second
	tick = time.Millisecond
)

// rig is a NATS server, a client, and a connection for the test to answer on.
type rig struct {
	*Client
	t       *testing.T
	conn    *nats.Conn
	cluster *nats.Conn
}

// newRig gives the client's user the permissions, if there are any.
func newRig(t *testing.T, permissions *server.Permissions, options ...Option) *rig {
	ns, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, NoLog: true, MaxPayload: 64 << 10,
		Users: []*server.User{{Username: "client", Permissions: permissions}, {Username: "cluster"}},
	})
	require.NoError(t, err)
	ns.Start()
	t.Cleanup(ns.WaitForShutdown)
	t.Cleanup(ns.Shutdown)
	require.True(t, ns.ReadyForConnections(soon))
	connect := func(user string) *nats.Conn {
		conn, err := nats.Connect("", nats.InProcessServer(ns), nats.UserInfo(user, ""),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
	r := &rig{t: t, conn: connect("client"), cluster: connect("cluster")}
	r.Client, err = New(r.conn, options...)
	require.NoError(t, err)
	return r
}

// serve answers a subject, and says nothing when answer returns nil.
func (r *rig) serve(subject string, answer func(*nats.Msg) []byte) *nats.Subscription {
	subscription, err := r.cluster.Subscribe(subject, func(m *nats.Msg) {
		if reply := answer(m); reply != nil {
			_ = m.Respond(reply) // the test may be over
		}
	})
	require.NoError(r.t, err)
	require.NoError(r.t, r.cluster.Flush())
	return subscription
}

func always(reply []byte) func(*nats.Msg) []byte { return func(*nats.Msg) []byte { return reply } }

func refuse(code wire.Code) []byte { return wire.ErrorReply(wire.Errorf(code, "scripted")) }

// fate is what becomes of one request.
type fate struct {
	skipped bool
	// reply replaces the true one, and silent drops it.
	reply  []byte
	silent bool
}

// store keeps puts by the rules of wire.PutBatch.
type store struct {
	mu        sync.Mutex
	fate      func(wire.PutBatch) fate
	bodies    []string
	headers   []nats.Header
	batches   int
	producers map[wire.ProducerID]*storedProducer
}

type storedProducer struct {
	next    uint64
	refused bool
	answers map[uint64][]byte
}

// refusedBody is the one that a store has no room for.
const refusedBody = "refuse me"

func newStore(fates func(wire.PutBatch) fate) *store {
	if fates == nil {
		fates = func(wire.PutBatch) fate { return fate{} }
	}
	return &store{fate: fates, producers: map[wire.ProducerID]*storedProducer{}}
}

func (s *store) answer(m *nats.Msg) (reply []byte) {
	batch, err := wire.DecodePutBatch(m.Data)
	if err != nil {
		return wire.ErrorReply(err)
	}
	f := s.fate(batch)
	if !f.skipped {
		reply = s.apply(batch)
	}
	if f.silent || f.reply != nil {
		return f.reply
	}
	return reply
}

func (s *store) apply(batch wire.PutBatch) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.producers[batch.Producer]
	if p == nil {
		p = &storedProducer{next: batch.Settled, answers: map[uint64][]byte{}}
		s.producers[batch.Producer] = p
	}
	switch {
	case batch.Count == 0:
		return wire.AppendOutcomes(nil, nil)
	case p.answers[batch.First] != nil:
		return p.answers[batch.First]
	case batch.First != p.next:
		return refuse(wire.CodeOutOfOrder)
	}
	var runs []wire.Outcome
	for headers, body := range batch.Puts() {
		outcome := wire.Outcome{Count: 1}
		switch {
		case p.refused:
			outcome.Refusal = wire.CodeEarlierRefused
		case string(body) == refusedBody:
			outcome.Refusal, p.refused = wire.CodeQueueFull, batch.Strict
		default:
			s.bodies, s.headers = append(s.bodies, string(body)), append(s.headers, headers.Map())
			outcome.Seq = uint64(len(s.bodies))
		}
		runs = wire.AddOutcome(runs, outcome)
	}
	for first := range p.answers {
		if first < batch.Settled {
			delete(p.answers, first)
		}
	}
	if len(p.answers) >= wire.ProducerWindow {
		return refuse(wire.CodeInternal)
	}
	s.batches++
	p.next += uint64(batch.Count)
	p.answers[batch.First] = wire.AppendOutcomes(nil, runs)
	return p.answers[batch.First]
}

func (s *store) stored() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bodies
}
