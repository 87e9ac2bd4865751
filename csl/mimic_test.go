package csl

import (
	"maps"
	"regexp"
	"sync"

	"github.com/holdfast/holdfast/cluster"
)

// mimic reports what a storage manager would, if its replicas healed at once.
type mimic struct {
	node          cluster.NodeID
	poke          chan struct{}
	quit, stopped chan struct{}

	mu       sync.Mutex
	stores   map[cluster.PartitionID]cluster.StoreID
	renewed  map[cluster.PartitionID]bool
	stopping bool
	// amend may change each replica's report.
	amend func(*cluster.ReplicaReport)
}

func newMimic(node cluster.NodeID) *mimic {
	return &mimic{node: node, poke: make(chan struct{}, 1), stores: map[cluster.PartitionID]cluster.StoreID{}}
}

func (m *mimic) hasStores() bool { return len(m.copyStores()) > 0 }

func (m *mimic) copyStores() map[cluster.PartitionID]cluster.StoreID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.stores)
}

func (m *mimic) set(change func(*mimic)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(m)
	select {
	case m.poke <- struct{}{}:
	default:
	}
}

func (m *mimic) start(l *Ledger, see func(cluster.View)) {
	m.quit, m.stopped = make(chan struct{}), make(chan struct{})
	m.stopping, m.renewed = false, map[cluster.PartitionID]bool{}
	go func() {
		defer close(m.stopped)
		for {
			view, changed := l.Watch()
			see(view)
			l.Report(m.report(view))
			select {
			case <-changed:
			case <-m.poke:
			case <-m.quit:
				return
			}
		}
	}()
}

func (m *mimic) stop() {
	close(m.quit)
	<-m.stopped
}

func (m *mimic) report(view cluster.View) cluster.NodeReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	report := cluster.NodeReport{Available: view.Waiting == "", Stopping: m.stopping}
	for _, p := range view.Partitions {
		for _, retired := range p.Retired {
			if retired.Node == m.node {
				delete(m.stores, p.Partition)
				report.Gone = append(report.Gone, cluster.GoneStore{Partition: p.Partition, Store: retired.Store})
			}
		}
		if record, ok := p.Replica(m.node); ok {
			report.Replicas = append(report.Replicas, m.replicaReport(p, record))
		}
	}
	return report
}

func (m *mimic) replicaReport(p cluster.Assignment, record cluster.Replica) cluster.ReplicaReport {
	store := m.stores[p.Partition]
	if store == 0 || record.Store != 0 && record.Store != store && !m.renewed[p.Partition] {
		store = cluster.StoreID(randomID())
	}
	registered := store == record.Store
	m.stores[p.Partition], m.renewed[p.Partition] = store, !registered
	r := cluster.ReplicaReport{
		Partition: p.Partition, Lease: p.Lease, Store: store, Lost: !registered && record.Store != 0, CaughtUp: registered,
	}
	switch {
	case !registered:
	case p.Primary != m.node:
		r.State = cluster.ReplicaHealed
	case m.stopping || p.Successor != "":
		r.State = cluster.PrimaryPassive
	default:
		r.State = cluster.PrimaryActive
	}
	if m.amend != nil {
		m.amend(&r)
	}
	return r
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
