package sim

import (
	"time"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// fault is something that goes wrong at one node, or that an operator does to it.
type fault struct {
	name   string
	inject func(*world, *node)
}

func (f fault) String() string { return f.name }

func isolation() fault { return fault{"isolate", func(w *world, n *node) { n.isolate(w.outage()) }} }

func allFaults() []fault {
	return []fault{
		isolation(),
		{"cut off", (*world).cutOff},
		{"split", (*world).split},
		{"cut one way", (*world).cutOneWay},
		{"hide from the ledger", func(w *world, n *node) { n.unheardUntil = w.now + w.outage() }},
		{"withhold the ledger", func(w *world, n *node) { n.unawareUntil = w.now + w.outage() }},
		{"elect", func(w *world, _ *node) { w.ledger.elect() }},

		{"pause", (*world).pause},
		{"stall a lane", func(w *world, n *node) { n.stalledUntil[w.IntN(fsm.LaneCount)] = w.now + w.outage() }},
		{"fail", (*world).failReplica},
		{"stop", (*world).stop},
		{"kill", func(w *world, n *node) { n.kill(); w.rebootLater(n) }},
		{"cut power", (*world).cutPower},
		{"cut all power", (*world).cutAllPower},
		{"die in a task", (*world).dieInTask},

		{"fail a sync", (*world).failSync},
		{"fail an operation", (*world).failOperation},
		{"evict the cache", func(_ *world, n *node) { n.disk.EvictCache() }},
		{"fill the disk", (*world).fillDisk},
		{"flip a bit", (*world).flipBit},
		{"zero a range", (*world).zeroRange},
		{"make a sector unreadable", (*world).makeUnreadable},
		{"cut a file short", (*world).cutShort},
		{"delete a file", (*world).deleteFile},
		{"wipe", (*world).wipe},
		{"rewind", (*world).rewind},

		{"name a primary", (*world).nameAnyone},
		{"hand over", func(w *world, _ *node) {
			w.ledger.order(ledgerstate.Command{Kind: ledgerstate.Transfer, Node: w.anyNode().id})
		}},
		{"move", (*world).move},
		{"resize", (*world).resize},
		{"change the number of replicas", (*world).changeReplicas},
		{"abort a move", func(w *world, _ *node) { w.ledger.order(ledgerstate.Command{Kind: ledgerstate.AbortMove}) }},
	}
}

func (w *world) startFaults() {
	begin := func() {
		w.faulting = true
		w.after(w.between(0, 6*tick), w.injectPeriodically)
	}
	if w.mix.absence == 0 {
		begin()
		return
	}
	w.after(w.mix.absence/2, func() {
		for range (w.mix.replicas - 1) / 2 {
			w.anyNode().isolate(w.mix.absence)
		}
		w.after(w.mix.absence, begin)
	})
}

func (w *world) injectPeriodically() {
	if !w.faulting {
		return
	}
	w.after(w.between(0, 2*w.mix.faultEvery), w.injectPeriodically)
	target := w.anyNode()
	if w.chance(30) {
		target = w.primary()
	}
	w.inject(target)
}

func (w *world) inject(n *node) {
	f := pick(w.random, w.mix.faults...)
	w.logf("FAULT %s: %s", f.name, n.id)
	w.counters[f.name]++
	f.inject(w, n)
}

// maybeInjectSoon may inject a fault at a node within moments. The steps of healing are too
// brief for faults at random times to land between them.
func (w *world) maybeInjectSoon(n *node) {
	if w.faulting && w.chance(w.mix.targeted) {
		w.after(w.upTo(2*(w.mix.latency+w.mix.taskTime)), func() {
			if w.faulting {
				w.inject(n)
			}
		})
	}
}

// stopFaults ends every fault. Nodes that are down stay so.
func (w *world) stopFaults() {
	w.logf("the faults stop")
	w.faulting, w.ledger.scripted, w.network.intercept = false, false, nil
	w.network.restoreLinks()
	for _, n := range w.nodes {
		n.diskFault, n.unheardUntil, n.unawareUntil = diskFault{}, 0, 0
		clear(n.stalledUntil[:])
		n.disk.SetCapacity(w.mix.diskSize)
		if n.process != nil && n.process.exitBy != 0 {
			n.kill()
		}
	}
}

func (w *world) anyNode() *node        { return pick(w.random, w.nodes...) }
func (w *world) outage() time.Duration { return w.upTo(w.mix.outage) }

// rebootLater leaves the node down if the faults stop first. conclude then starts it.
func (w *world) rebootLater(n *node) {
	w.after(w.outage(), func() {
		if w.faulting {
			n.boot()
		}
	})
}

// cutOff separates a node from its peers and the ledger, so that it is replaced and
// does not know.
func (w *world) cutOff(n *node) {
	span := w.outage() + silence
	n.isolate(span)
	n.unheardUntil, n.unawareUntil = w.now+span, w.now+span+w.outage()
}

// split divides the nodes in two. The ledger may be on one side only.
func (w *world) split(*node) {
	span, sides, withLedger := w.outage(), w.Uint32(), w.chance(50)
	far := func(n *node) bool { return sides>>n.index&1 == 1 }
	for _, from := range w.nodes {
		if withLedger && far(from) {
			from.unheardUntil, from.unawareUntil = w.now+span, w.now+span
		}
		for _, to := range w.nodes {
			if far(from) != far(to) {
				w.network.cut(from, to, span)
			}
		}
	}
}

func (w *world) cutOneWay(n *node) {
	span, outward := w.outage(), w.chance(50)
	for _, other := range w.nodes {
		switch {
		case w.chance(30):
		case outward:
			w.network.cut(n, other, span)
		default:
			w.network.cut(other, n, span)
		}
	}
}

func (w *world) pause(n *node) {
	if n.process != nil {
		n.process.pausedUntil = max(n.process.pausedUntil, w.now+w.outage())
	}
}

func (w *world) failReplica(n *node) {
	if p := n.process; p != nil {
		w.at(w.now, p, func() { p.step(fsm.Fault{Err: errFault}) })
	}
}

func (w *world) stop(n *node) {
	if n.process != nil {
		n.process.stop()
	}
}

func (w *world) cutPower(n *node) {
	n.cutPower()
	w.rebootLater(n)
}

func (w *world) cutAllPower(*node) {
	for _, n := range w.nodes {
		w.cutPower(n)
	}
}

func isSync(op vfs.Op) bool { return op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir }

func changesDisk(op vfs.Op) bool {
	switch op.Kind {
	case vfs.OpCreate, vfs.OpMkdir, vfs.OpRename, vfs.OpRemoveAll, vfs.OpWrite, vfs.OpTruncate, vfs.OpAllocate:
		return true
	default:
		return isSync(op)
	}
}

func (w *world) dieInTask(n *node) {
	n.diskFault = diskFault{skip: w.IntN(pick(w.random, 4, 40)), matches: changesDisk, fire: func() error {
		w.counters["kills in a task"]++
		n.kill()
		if w.chance(70) {
			n.cutPower()
		}
		w.rebootLater(n)
		return vfs.ErrCrashed
	}}
}

func (w *world) failSync(n *node) {
	n.diskFault = diskFault{skip: w.IntN(pick(w.random, 1, 12)), matches: isSync, fire: func() error { return errDisk }}
}

func (w *world) failOperation(n *node) {
	n.diskFault = diskFault{skip: w.IntN(40), matches: func(vfs.Op) bool { return true }, fire: func() error { return errDisk }}
}

// nameAnyone names a primary with no regard for its log or its health. The ledger's
// choice may cost time, but no promise depends on it.
func (w *world) nameAnyone(*node) {
	w.ledger.order(ledgerstate.Command{Kind: ledgerstate.Name, Node: w.anyNode().id})
}

func (w *world) move(from *node) {
	for range len(w.nodes) {
		if w.ledger.order(ledgerstate.Command{Kind: ledgerstate.BeginMove, Move: ledgerstate.Move{From: from.id, To: w.anyNode().id}}) {
			return
		}
	}
}

// resize adds a replica or takes one away. A smaller set survives less damage. The planner
// takes it back, sooner or later.
func (w *world) resize(n *node) {
	move := ledgerstate.Move{To: n.id}
	if _, member := w.ledger.partition().Replica(n.id); member {
		move = ledgerstate.Move{From: n.id}
	}
	if move.From == "" || w.countDamaged() == 0 {
		w.ledger.order(ledgerstate.Command{Kind: ledgerstate.BeginMove, Move: move})
	}
}

// changeReplicas asks for any number of replicas that survives the damage done so far.
func (w *world) changeReplicas(*node) {
	if count := 1 + w.IntN(len(w.nodes)); w.countDamaged() <= count/2 {
		w.ledger.setReplicas(count)
	}
}
