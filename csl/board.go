package csl

import (
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// notice is all that the driver tells other goroutines. It never changes.
type notice struct {
	// state is empty until this run has started.
	state         ledgerstate.State
	view          cluster.View
	alive         []cluster.NodeID
	leader        cluster.NodeID
	term, applied uint64
	// greeted has the levels of the members that send greetings and no heartbeats.
	greeted map[cluster.NodeID]liveness.Levels

	viewChanged, catalogChanged chan struct{}
}

// board holds the latest notice. Only the driver posts.
type board struct {
	latest atomic.Pointer[notice]
}

func newBoard() *board {
	b := &board{}
	b.latest.Store(&notice{viewChanged: make(chan struct{}), catalogChanged: make(chan struct{})})
	return b
}

func (b *board) read() *notice { return b.latest.Load() }

// post takes a changed copy of the latest notice, and wakes those whom it concerns.
func (b *board) post(n notice) {
	old := b.read()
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

// publish posts what the driver knows. State is shown only once this run's start
// has been applied, and a log that is being replayed never replaces a later state.
func (d *driver) publish() {
	n := *d.board.read()
	n.view.Connected, n.view.Seated, n.leader = false, false, ""
	if s := d.seat; s != nil {
		if s.started() && s.applied > n.applied || s.started() && s.state.NextRaftID > n.state.NextRaftID {
			n.state, n.applied = *s.state, s.applied
			n.view.Started, n.view.Members, n.view.Partitions = true, s.state.Names(), s.state.Assignments()
			n.view.Level = min(s.state.Level, d.journal.Level())
		}
		n.view.Cluster, n.view.Connected = s.state.Cluster, s.connected()
		n.view.Seated = s.started() && s.state.Seated(d.config.Node)
		n.leader, n.term = s.leaderName(), s.raft.BasicStatus().GetTerm()
	}
	n.view.Waiting = d.waiting(n.view)
	n.alive, n.greeted = nil, map[cluster.NodeID]liveness.Levels{}
	for _, p := range d.peers {
		if p.Alive {
			n.alive = append(n.alive, p.Node)
		} else if g := d.recentGreeting(p.Node); g != nil {
			n.greeted[p.Node] = liveness.Levels{Newest: newestLevelOf(g), Hold: g.HoldsLevel}
		}
	}
	d.board.post(n)
}
