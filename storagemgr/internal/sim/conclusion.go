package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// recoveryLimit is how long a cluster with no faults has to repair itself: many times
// its longest back-off.
const recoveryLimit = 10 * time.Second

// conclude stops the faults, and requires a working, whole and tidy cluster.
func (w *world) conclude() {
	w.stopFaults()
	if w.mix.minorityDown && w.counters[pastLimits] == 0 {
		w.progressWithMinorityDown()
	}
	for _, n := range w.nodes {
		n.boot()
	}
	if w.counters[pastLimits] > 0 {
		w.runFor(20 * tick)
		return
	}
	w.recover()
	if w.mix.finalPowerCut {
		for _, n := range w.nodes {
			n.cutPower()
			n.boot()
		}
		w.recover()
	}
	w.await("leak: a store, a snapshot or a retired copy outlives its use", w.tidy)
	for _, n := range w.nodes {
		if n.process != nil {
			n.process.exitBy = w.now
		}
	}
	w.await("no shutdown: a replica does not stop", func() bool {
		return !slices.ContainsFunc(w.nodes, func(n *node) bool { return n.core() != nil })
	})
}

// progressWithMinorityDown keeps down as many nodes as the partition can do without, and requires that it
// does without them.
func (w *world) progressWithMinorityDown() {
	p, down := w.ledger.partition(), map[cluster.NodeID]bool{}
	up := func(id cluster.NodeID) bool { return !down[id] }
	intact := func(id cluster.NodeID) bool { return !down[id] && !w.node(id).damaged }
	for _, i := range w.Perm(len(w.nodes)) {
		n := w.nodes[i]
		down[n.id] = !p.Moving()
		down[n.id] = down[n.id] && p.Majority(up) && p.MeetsEveryMajority(intact)
		if down[n.id] {
			n.kill()
		} else {
			n.boot()
		}
	}
	w.progress()
}

func (w *world) recover() {
	w.progress()
	w.await("not whole: a replica stays behind or damaged", func() bool {
		w.deleteSetAside()
		return w.whole()
	})
}

// progress requires a new put to be acknowledged. While the disks are full it confirms
// everything, as consumers would, and that alone must make room.
func (w *world) progress() {
	w.loaded = false
	before := w.lastMessage
	w.await("no progress: no put is acknowledged", func() bool {
		if n := w.primary(); w.oracle.acknowledged <= before && n.core() != nil && n.core().Applied() == n.core().Last().Index {
			switch m := n.machine(); {
			case n.put() || m == nil || n.core().Granted().Later >= w.largestPut():
			case len(m.messages) > 0:
				n.confirm(0)
			case n.core().Accepting():
				w.deleteSetAside()
			}
		}
		return w.oracle.acknowledged > before
	})
}

// await looks at the condition only now and then, since it may be costly.
func (w *world) await(problem string, condition func() bool) {
	for end := w.now + recoveryLimit; w.violation == nil && !condition(); w.runFor(tick / 2) {
		if w.now > end {
			w.violate("%s", problem)
		}
	}
}

// whole reports whether every replica has applied all that is committed, and can
// deliver each of its messages.
func (w *world) whole() bool {
	p := w.ledger.partition()
	if p.Moving() || p.Successor != "" || len(p.Replicas) != w.ledger.state.Replicas || w.primary().state() != cluster.PrimaryActive {
		return false
	}
	for _, record := range p.Replicas {
		n := w.node(record.Node)
		m := n.machine()
		if m == nil || m.applied != w.oracle.committed.Last.Index {
			return false
		}
		report := n.core().Report()
		if report.Lease != p.Lease || !report.CaughtUp || report.Lost || report.Holes > 0 || report.Last != w.oracle.committed.Last {
			return false
		}
	}
	return !slices.ContainsFunc(p.Replicas, func(record cluster.Replica) bool {
		n := w.node(record.Node)
		return n.process.pausedUntil > w.now || !n.deliver(n.machine().messages)
	})
}

func (w *world) tidy() bool {
	p := w.ledger.partition()
	for _, n := range w.nodes {
		_, member := p.Replica(n.id)
		for _, name := range n.folders(storesDir) {
			if (name != storeName || !member) && !strings.Contains(name, setAsideMark) {
				return false
			}
		}
		// A store's folder holds its identity and one log.
		if member && (n.core() == nil || len(n.process.shell.pinned) > 0 || len(n.folders(storeDir)) != 2) {
			return false
		}
	}
	return len(p.Retired) == 0
}
