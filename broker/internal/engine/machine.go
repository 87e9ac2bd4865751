package engine

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

// rolePatience is how long a change of role waits for the front ends to follow it. They
// do so in the end either way.
const rolePatience = time.Second

// machine is one replica's queues, as a storagemgr.StateMachine.
type machine struct {
	replica    *storagemgr.Replica
	index      *indexLog
	primaries  *primaries
	newPrimary func(*partition) *Primary
	// promoted wakes serve when there is a new Primary.
	promoted wake.Signal
	// result is the reply to the latest record.
	result []byte

	// mu guards these, and the Primary's queue.Primary.
	mu    sync.Mutex
	state *queue.State
	// primary is nil unless the replica is the active primary. It is running once serve
	// has taken it up.
	primary *Primary
	running bool
}

func newMachine(replica *storagemgr.Replica, cache *indexCache, primaries *primaries, newPrimary func(*partition) *Primary) *machine {
	index := newIndexLog(replica, cache)
	m := &machine{replica: replica, index: index, primaries: primaries, newPrimary: newPrimary, promoted: wake.New(), state: queue.NewState(index)}
	replica.Go("queues", m.serve)
	return m
}

// Apply implements storagemgr.StateMachine.
func (m *machine) Apply(record storagemgr.Record) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, err := m.apply(record)
	if err != nil {
		// The record has passed its checksum, and the feature level keeps newer kinds away, so this
		// is a bug, or an index record that cannot be read. To skip the record would fork the
		// state; a panic fails this replica alone.
		if m.primary != nil {
			m.primary.partition.broken = true
		}
		panic(err)
	}
	if m.primary != nil {
		m.primary.partition.wakeIfDue()
	}
	// The result is given in any role: the next primary may commit this one's append.
	m.result = result.Append(m.result[:0])
	return m.result
}

func (m *machine) apply(record storagemgr.Record) (_ queue.Result, err error) {
	defer queue.CatchUnreadable(&err)
	return m.state.Apply(record)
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
	state, err := queue.Restore(checkpoint, m.index)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	return nil
}

// Respond implements storagemgr.Responder.
func (m *machine) Respond(ctx context.Context, request []byte) ([]byte, error) {
	primary := m.current()
	if primary == nil {
		return nil, storagemgr.ErrNotPrimary
	}
	return respond(ctx, request, primary.answer), nil
}

// RoleChanged implements storagemgr.StateMachine. It waits for the front ends, so that
// those who hear of the change find the right node listening.
func (m *machine) RoleChanged(role storagemgr.Role) {
	var done <-chan struct{}
	switch primary := m.current(); {
	case role.Active:
		done = m.promote(role.Lease).listening
	case primary != nil && m.demote(primary):
		done = primary.stoppedListening
	default:
		return
	}
	select {
	case <-done:
	case <-time.After(rolePatience):
	}
}

func (m *machine) current() *Primary {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.primary
}

func (m *machine) promote(lease cluster.LeaseID) *Primary {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.primary, m.running = m.newPrimary(newPartition(m.replica, lease, &m.mu, m.state)), false
	m.promoted.Raise()
	return m.primary
}

// demote ends a Primary, and tells its waiting fetches to go elsewhere. It reports
// whether that has goroutines which are yet to notice.
func (m *machine) demote(primary *Primary) (wasRunning bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.primary != primary {
		return false
	}
	m.primary = nil
	for _, fetch := range primary.partition.decisions.Resign() {
		fetch.Sink.Fail(ErrMoved)
	}
	m.state.EndReaders(ErrMoved)
	primary.routines.cancel()
	return m.running
}

// serve runs each Primary in turn. It is the machine's one service, so no Primary
// outlives the store, and a panic in one fails the replica.
func (m *machine) serve(ctx context.Context) error {
	for {
		if primary := m.takeUp(); primary != nil {
			m.primaries.add(primary)
			primary.start()
			select {
			case <-primary.routines.ctx.Done():
			case <-ctx.Done():
			}
			m.primaries.remove(primary)
			m.demote(primary)
			if crash := primary.finish(); crash != nil {
				panic(fmt.Errorf("%w\n%s", crash, crash.Stack))
			}
		}
		select {
		case <-m.promoted:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *machine) takeUp() *Primary {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.primary == nil || m.running {
		return nil
	}
	m.running = true
	return m.primary
}
