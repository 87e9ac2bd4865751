package storagemgr

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// Barrier returns nil once a majority has confirmed, since the call began, that this
// replica is still the primary, and the state machine has applied all that was committed
// before the call. What is then read from the state is not out of date.
//
// Call it before answering from the state, because a primary that has been replaced may not
// know so yet. It takes one exchange with the replicas, which all waiting callers share, and
// writes nothing. At feature level 1 it commits an empty frame instead. It returns ErrNotPrimary
// if the role ends first. The state machine's own methods, but for Respond, must not call it.
func (r *Replica) Barrier(ctx context.Context) error {
	if r.discarded.Load() {
		return ErrNotPrimary
	}
	round, first := r.runner.barriers.join()
	if round == nil {
		return ErrNotPrimary
	}
	if first {
		r.runner.mailbox.wake.Raise()
	}
	select {
	case <-round.done:
		return round.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// barriers gathers the callers of Barrier into rounds, each of which is one barrier of the core's.
type barriers struct {
	mu   sync.Mutex
	open bool
	// current has been given to the core. A caller may join only next, which has not.
	current, next *barrierRound
}

type barrierRound struct {
	done chan struct{}
	err  error
}

// join returns nil unless the replica is serving as the primary.
func (b *barriers) join() (round *barrierRound, first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open && b.next == nil {
		b.next, first = &barrierRound{done: make(chan struct{})}, true
	}
	return b.next, first
}

// begin makes the next round the current one, if anybody waits for it.
func (b *barriers) begin() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current, b.next = b.next, nil
	return b.current != nil
}

func (b *barriers) pass() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current.end(nil)
	b.current = nil
}

// admit says whether callers may wait. If not, those who do are refused.
func (b *barriers) admit(open bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = open
	if !open {
		b.current.end(ErrNotPrimary)
		b.next.end(ErrNotPrimary)
		b.current, b.next = nil, nil
	}
}

func (r *barrierRound) end(err error) {
	if r != nil {
		r.err = err
		close(r.done)
	}
}

// askBarrier hands the core the next round, when it has finished the last.
func (r *runner) askBarrier() {
	if r.core.WantsBarrier() && r.barriers.begin() {
		view, _ := r.manager.config.Ledger.Watch()
		r.step(fsm.BarrierAsked{Level: view.Level})
	}
}

// passOnLeases tells a primary when another node's heartbeat shows a later lease. One that is
// cut off from the ledger's leader would not hear of it otherwise.
func (m *Manager) passOnLeases(peers []cluster.Peer) {
	for _, peer := range peers {
		for _, report := range peer.Report.Replicas {
			if !peer.Alive || int(report.Partition) >= len(m.partitions) {
				continue
			}
			p := m.partitions[report.Partition]
			if a := p.assigned.Assignment; p.runner != nil && a.Primary == m.node && report.Lease > a.Lease {
				p.runner.mailbox.offer(fsm.LeaseSeen{Lease: report.Lease}, 0)
			}
		}
	}
}
