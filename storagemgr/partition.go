package storagemgr

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// localPartition is what this node knows of one partition, whether or not it holds a replica.
// The manager's lock guards it.
type localPartition struct {
	assigned fsm.Assigned
	// advisories follows the primary's advisories for the availability gate.
	advisories advisories.Tracker
	runner     *runner
	// probe is nil unless the node is starting and has a Config.Probe.
	probe *probe
	// hasFolder is set while the partition may have a folder here.
	hasFolder bool
	// drop is set from when the ledger retires the copy until its folder is gone and
	// nothing can touch it again. Only then can the node open another copy.
	drop *drop
}

// drop is the removal of a copy that the ledger has retired.
type drop struct {
	retired []cluster.StoreID
	// deadline is when the runner has had long enough to drop its own store.
	deadline time.Time
	retryAt  time.Time
	// busy is set while the manager is removing the folder, and removed once it has.
	busy, removed bool

	// blockedOpens counts the times that a new copy could not be opened because of this
	// one. The ledger takes them for failures, and so puts that copy elsewhere.
	blockedOpens uint32
	blockedAt    time.Time
}

func (d *drop) countBlockedOpen(wanted bool, every time.Duration) {
	switch now := time.Now(); {
	case !wanted:
		d.blockedOpens = 0
	case now.Sub(d.blockedAt) >= every:
		d.blockedOpens, d.blockedAt = d.blockedOpens+1, now
	}
}

// reconcilePartition brings a partition into line with the ledger.
func (m *Manager) reconcilePartition(p *localPartition, a cluster.Assignment) {
	if p.runner != nil && p.runner.finished() {
		p.runner = nil
	}
	if assigned := (fsm.Assigned{Assignment: a, Members: m.view.Members, Level: m.view.Level}); !sameAssignment(assigned, p.assigned) {
		p.assigned = assigned
		p.advisories.Update(a, false)
		if p.runner != nil && p.drop == nil {
			p.runner.mailbox.post(assigned)
		}
	}
	if m.closed {
		return
	}
	order, leaving := fsm.MustDrop(a, m.node, 0)
	if leaving && p.hasFolder && p.drop == nil {
		p.drop = &drop{retired: order.Retired, deadline: time.Now().Add(m.watchdog)}
		if p.runner != nil {
			// It queues behind the role changes that came before it.
			p.runner.mailbox.post(order)
		}
	}
	switch {
	case p.drop != nil:
		p.drop.countBlockedOpen(!leaving, m.watchdog/2)
		m.dropDirectly(p)
	case !leaving && p.runner == nil:
		p.hasFolder, p.runner = true, m.startRunner(p.assigned)
	}
}

func sameAssignment(x, y fsm.Assigned) bool {
	a, b := x.Assignment, y.Assignment
	return a.Lease == b.Lease && a.Primary == b.Primary && a.Successor == b.Successor && x.Level == y.Level &&
		slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Retired, b.Retired) && slices.Equal(x.Members, y.Members)
}

// dropDirectly removes the folder when there is no runner to do it, or the runner has no
// core or is stuck. A stuck runner may yet write to the folder, so that is removed once
// more when the runner has ended.
func (m *Manager) dropDirectly(p *localPartition) {
	d, now, last := p.drop, time.Now(), p.runner == nil
	needed := last || !d.removed && (p.runner.status().noCore || now.After(d.deadline))
	if !needed || d.busy || now.Before(d.retryAt) {
		return
	}
	d.busy = true
	dir := m.folders.store(p.assigned.Assignment.Partition)
	m.routines.Go(func() {
		setAside, err := worker.Remove(m.config.FS, dir, d.retired)
		m.noteSetAside(setAside)
		if err != nil {
			m.logError("cannot delete a replica that has left this node", err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		d.busy, d.removed = false, err == nil
		switch {
		case err != nil:
			d.retryAt = time.Now().Add(time.Second)
		case last:
			p.drop, p.hasFolder = nil, false
		}
		m.wake.Raise()
	})
}

// report returns the report of the node's replica, unless it has none or is dropping it.
func (p *localPartition) report() (cluster.ReplicaReport, bool) {
	switch a := p.assigned.Assignment; {
	case p.drop != nil && p.drop.blockedOpens > 0:
		return cluster.ReplicaReport{
			Partition: a.Partition,
			Lease:     a.Lease,
			State:     cluster.Failed,
			Failures:  p.drop.blockedOpens,
			Waiting:   "failed: an earlier copy has not closed, because its disk or its state machine is stuck",
		}, true
	case p.runner == nil || p.drop != nil:
		return cluster.ReplicaReport{}, false
	}
	report := p.runner.status().report
	report.Size = p.runner.size.Load()
	return report, true
}

// gone lists the node's retired copies that are not here, or are here no longer.
func (p *localPartition) gone(node cluster.NodeID) []cluster.GoneStore {
	var gone []cluster.GoneStore
	a := p.assigned.Assignment
	report, _ := p.report()
	for _, retired := range a.Retired {
		empty := !p.hasFolder || p.drop != nil && p.drop.removed
		if retired.Node == node && (empty || report.Store != 0 && report.Store != retired.Store) {
			gone = append(gone, cluster.GoneStore{Partition: a.Partition, Store: retired.Store})
		}
	}
	return gone
}
