package serve

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// machine is one replica's queues, as a storagemgr.StateMachine.
type machine struct {
	server  *Server
	replica *storagemgr.Replica
	log     *slog.Logger
	// begun wakes lead when there is a new term.
	begun chan struct{}
	// result is the reply to the latest record.
	result []byte

	// mu guards the state, and the term's queue.Primary. Nobody who holds it waits
	// for the disk or the network.
	mu    sync.Mutex
	state *queue.State
	// term is nil unless the replica is the active primary.
	term *term
}

// NewMachine builds the state machine of one replica. It is the storage manager's
// Config.NewMachine.
func (s *Server) NewMachine(replica *storagemgr.Replica) storagemgr.StateMachine {
	m := &machine{
		server: s, replica: replica, log: s.log.With("partition", replica.Partition()),
		begun: make(chan struct{}, 1), state: queue.NewState(),
	}
	replica.Go("queues", m.lead)
	return m
}

// Apply implements storagemgr.StateMachine.
func (m *machine) Apply(record storagemgr.Record) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, err := m.state.Apply(record)
	if err != nil {
		// The record has passed its checksum, so it is from a newer program or a bug.
		// To skip it would fork the state; a panic fails this replica alone.
		panic(err)
	}
	if m.term != nil && m.term.primary.Stirred() {
		signal(m.term.stirred)
	}
	// An append can outlast its term: the next primary may be the one to commit it.
	m.result = result.Append(m.result[:0])
	return m.result
}

// OldestNeeded implements storagemgr.StateMachine.
func (m *machine) OldestNeeded() (cluster.Index, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.OldestNeeded()
}

// Checkpoint implements storagemgr.StateMachine.
func (m *machine) Checkpoint() io.WriterTo {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.Capture()
}

// Restore implements storagemgr.StateMachine.
func (m *machine) Restore(checkpoint io.Reader) error {
	state, err := queue.Restore(checkpoint)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	return nil
}

// rolePatience is how long a change of role waits for the subscriptions to follow
// it. They do so in the end either way.
const rolePatience = time.Second

// RoleChanged implements storagemgr.StateMachine. It waits for the subscriptions,
// so that those who hear of the change find the right node listening.
func (m *machine) RoleChanged(role storagemgr.Role) {
	var done <-chan struct{}
	if role.Active {
		done = m.beginTerm(role.Lease).subscribed
	} else if t := m.currentTerm(); t != nil && m.endTerm(t) {
		done = t.unsubscribed
	} else {
		return
	}
	select {
	case <-done:
	case <-time.After(rolePatience):
	}
}

func (m *machine) currentTerm() *term {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term
}

func (m *machine) beginTerm(lease cluster.LeaseID) *term {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.term = newTerm(m, lease, m.state.Lead(lease))
	signal(m.begun)
	return m.term
}

// endTerm tells the waiting fetches to go elsewhere. It reports whether the term has
// goroutines that are yet to notice.
func (m *machine) endTerm(t *term) (running bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != t {
		return false
	}
	m.term = nil
	close(t.over)
	for _, fetch := range t.primary.Resign() {
		m.server.endFetch(fetch, errMoved)
	}
	return t.running
}

// lead runs each term. It is the machine's one service, so a panic in a term fails
// the replica, and no term outlives the store.
func (m *machine) lead(ctx context.Context) error {
	for {
		if t := m.claimTerm(); t != nil {
			t.run(ctx)
		}
		select {
		case <-m.begun:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *machine) claimTerm() *term {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term == nil || m.term.running {
		return nil
	}
	m.term.running = true
	return m.term
}
