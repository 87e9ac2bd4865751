package csl

import (
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// summary is all that the driver tells other goroutines. It never changes.
type summary struct {
	// state is empty until this run has started.
	state         ledgerstate.State
	view          cluster.View
	alive         []cluster.NodeID
	cuts          ledgerstate.Links
	leader        cluster.NodeID
	term, applied uint64
	// greeted has the levels of the members that send greetings and no heartbeats.
	greeted map[cluster.NodeID]liveness.Levels

	viewChanged, catalogChanged chan struct{}
}

// sharedSummary holds the latest summary. Only the driver stores one.
type sharedSummary struct {
	latest atomic.Pointer[summary]
}

func newSharedSummary() *sharedSummary {
	b := &sharedSummary{}
	b.latest.Store(&summary{viewChanged: make(chan struct{}), catalogChanged: make(chan struct{})})
	return b
}

func (b *sharedSummary) load() *summary { return b.latest.Load() }

// store takes a changed copy of the latest summary, and wakes the watchers of what has
// changed.
func (b *sharedSummary) store(n summary) {
	old := b.load()
	if !sameView(old.view, n.view) || !slices.Equal(old.alive, n.alive) {
		n.viewChanged = make(chan struct{})
		defer close(old.viewChanged)
	}
	if old.state.Catalog.Revision() != n.state.Catalog.Revision() {
		n.catalogChanged = make(chan struct{})
		defer close(old.catalogChanged)
	}
	b.latest.Store(&n)
}

func sameView(a, b cluster.View) bool {
	return a.Started == b.Started && a.Connected == b.Connected && a.Seated == b.Seated && a.Waiting == b.Waiting &&
		a.Cluster == b.Cluster && a.Level == b.Level && slices.Equal(a.Members, b.Members) &&
		slices.EqualFunc(a.Partitions, b.Partitions, func(p, q cluster.Assignment) bool {
			return p.Lease == q.Lease && p.Primary == q.Primary && p.Successor == q.Successor &&
				slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.Retired, q.Retired)
		})
}

// publish shares what the driver knows. State is shown only once this run's start has
// been applied, and a log that is being replayed never replaces a later state.
func (d *driver) publish() {
	n := *d.summary.load()
	n.view.Connected, n.view.Seated, n.leader = false, false, ""
	if rn := d.raftNode; rn != nil {
		if rn.started() && rn.applied > n.applied || rn.started() && rn.state.NextRaftID > n.state.NextRaftID {
			n.state, n.applied = *rn.state, rn.applied
			n.view.Started, n.view.Members, n.view.Partitions = true, rn.state.Names(), rn.state.Assignments()
			n.view.Level = min(rn.state.Level, d.journal.Level())
		}
		n.view.Cluster, n.view.Connected = rn.state.Cluster, rn.connected()
		n.view.Seated = rn.started() && rn.state.VoteSettled(d.config.Node)
		n.leader, n.term = rn.leaderName(), rn.raft.BasicStatus().GetTerm()
	}
	n.view.Waiting, n.cuts = d.waiting(n.view), d.cuts
	n.alive, n.greeted = nil, map[cluster.NodeID]liveness.Levels{}
	for _, p := range d.peers {
		if p.Alive {
			n.alive = append(n.alive, p.Node)
		} else if g := d.recentGreeting(p.Node); g != nil {
			n.greeted[p.Node] = liveness.Levels{Newest: newestLevelOf(g), Hold: g.HoldsLevel}
		}
	}
	d.summary.store(n)
}
