package storagemgr

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// slot is one partition's place on this node, whether or not it holds a replica.
// The manager's lock guards it.
type slot struct {
	assigned fsm.Assigned
	// advice follows the primary's advisories for the availability gate.
	advice advisories.Tracker
	runner *runner
	// occupied is set while the partition may have a folder here.
	occupied bool
	// drop is set from when the ledger has done with the copy until its folder is
	// gone and nothing can touch it again. Only then can the slot hold another.
	drop *drop
}

type drop struct {
	retired []cluster.StoreID
	// deadline is when the runner has had long enough to drop its own store.
	deadline time.Time
	retryAt  time.Time
	// busy is set while the manager is removing the folder, and removed once it has.
	busy, removed bool

	// obstructions counts the times that a new copy could not be opened because of this
	// one. The ledger takes them for failures, and so puts that copy elsewhere.
	obstructions uint32
	obstructedAt time.Time
}

func (d *drop) obstruct(wanted bool, every time.Duration) {
	switch now := time.Now(); {
	case !wanted:
		d.obstructions = 0
	case now.Sub(d.obstructedAt) >= every:
		d.obstructions, d.obstructedAt = d.obstructions+1, now
	}
}

// tend brings a slot into line with the ledger.
func (m *Manager) tend(s *slot, a cluster.Assignment) {
	if s.runner != nil && s.runner.finished() {
		s.runner = nil
	}
	if assigned := (fsm.Assigned{Assignment: a, Members: m.view.Members}); !sameAssignment(assigned, s.assigned) {
		s.assigned = assigned
		s.advice.Update(a, false)
		if s.runner != nil && s.drop == nil {
			s.runner.mailbox.post(assigned)
		}
	}
	if m.gate.closed {
		return
	}
	order, leaving := fsm.MustDrop(a, m.node, 0)
	if leaving && s.occupied && s.drop == nil {
		s.drop = &drop{retired: order.Retired, deadline: time.Now().Add(m.watchdog)}
		if s.runner != nil {
			// It queues behind the role changes that came before it.
			s.runner.mailbox.post(order)
		}
	}
	switch {
	case s.drop != nil:
		s.drop.obstruct(!leaving, m.watchdog/2)
		m.dropDirectly(s)
	case !leaving && s.runner == nil:
		s.occupied, s.runner = true, m.startRunner(s.assigned)
	}
}

func sameAssignment(x, y fsm.Assigned) bool {
	a, b := x.Assignment, y.Assignment
	return a.Lease == b.Lease && a.Primary == b.Primary && a.Successor == b.Successor &&
		slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Retired, b.Retired) && slices.Equal(x.Members, y.Members)
}

// dropDirectly removes the folder when there is no runner to, or it is dead or
// stuck. A stuck one may yet wake and write, so the last removal follows its end.
func (m *Manager) dropDirectly(s *slot) {
	d, now, last := s.drop, time.Now(), s.runner == nil
	needed := last || !d.removed && (s.runner.status().dead || now.After(d.deadline))
	if !needed || d.busy || now.Before(d.retryAt) {
		return
	}
	d.busy = true
	dir := m.folders.store(s.assigned.Assignment.Partition)
	m.routines.Go(func() {
		setAside, err := worker.Remove(m.config.FS, dir, d.retired)
		m.noteSetAside(setAside)
		if err != nil {
			m.complain("cannot delete a replica that has left this node", err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		d.busy, d.removed = false, err == nil
		switch {
		case err != nil:
			d.retryAt = time.Now().Add(time.Second)
		case last:
			s.drop, s.occupied = nil, false
		}
		m.poked.Raise()
	})
}

// report returns the word of the slot's replica, unless that is on its way out.
func (s *slot) report() (cluster.ReplicaReport, bool) {
	switch a := s.assigned.Assignment; {
	case s.drop != nil && s.drop.obstructions > 0:
		return cluster.ReplicaReport{
			Partition: a.Partition,
			Lease:     a.Lease,
			State:     cluster.Failed,
			Failures:  s.drop.obstructions,
			Waiting:   "failed: an earlier copy has not closed, because its disk or its state machine is stuck",
		}, true
	case s.runner == nil || s.drop != nil:
		return cluster.ReplicaReport{}, false
	}
	return s.runner.status().report, true
}

// gone lists the node's retired copies that are not here, or are here no longer.
func (s *slot) gone(node cluster.NodeID) []cluster.GoneStore {
	var gone []cluster.GoneStore
	a := s.assigned.Assignment
	report, _ := s.report()
	for _, retired := range a.Retired {
		empty := !s.occupied || s.drop != nil && s.drop.removed
		if retired.Node == node && (empty || report.Store != 0 && report.Store != retired.Store) {
			gone = append(gone, cluster.GoneStore{Partition: a.Partition, Store: retired.Store})
		}
	}
	return gone
}
