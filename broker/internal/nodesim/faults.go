package nodesim

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// fault is one kind of trouble that docs/guarantees.md allows.
type fault struct {
	name string
	// longest is how long it may last.
	longest time.Duration
	// begin returns what ends it, or nil if it cannot happen now.
	begin func(strike) (end func())
}

// strike is where one fault falls. Other is not node, unless the cluster has only one.
type strike struct {
	w           *world
	dice        dice
	node, other *node
}

const outage = 15 * time.Second

var faults = []fault{
	{"kill", outage, kill},
	{"power cut", outage, cutPower},
	{"power cut of all nodes", 2 * time.Second, cutAllPower},
	{"power cut in a write", 3 * time.Second, cutPowerInWrite},
	{"stop", outage, stop},
	{"wipe", 3 * time.Second, wipe},
	{"flipped bit", 0, flipBit},
	{"unreadable sector", 0, makeUnreadable},
	{"failing syncs", 3 * time.Second, failSyncs},
	{"slow disk", outage, slowDisk},
	{"slow disks", outage, slowDisks},
	{"stuck disk", time.Second, stickDisk},
	{"filled disk", outage, fillDisk},
	{"split", outage, split},
	{"one-way split", outage, splitOneWay},
	{"cut link", outage, cutLink},
	{"one-way cut link", outage, cutLinkOneWay},
	{"unreliable network", outage, unreliableNetwork},
	{"clock step", outage, stepClock},
	{"move", callTimeout, move},
	{"change of replicas", callTimeout, changeReplicas},
}

// lastingFault is one that leaves a majority up and connected, so the queues must work while
// it lasts.
type lastingFault struct {
	name  string
	begin func(strike) (end func())
}

var lastingFaults = []lastingFault{
	{"lasting power cut", cutPower},
	{"lasting cut link", cutLink},
	{"lasting one-way cut link", cutLinkOneWay},
}

// injectFaults returns when the time for faults is over, and all have ended.
func (w *world) injectFaults() {
	ctx, cancel := context.WithTimeout(w.ctx, w.mix.faultTime)
	defer cancel()
	var lasting sync.WaitGroup
	defer lasting.Wait()
	for d := w.dice.fork(); sleep(ctx, d.between(0, 2*w.mix.faultEvery)); {
		f := pick(d, w.mix.faults...)
		length := d.upTo(f.longest)
		if end := w.begin(f.name, f.begin, d.fork()); end != nil {
			lasting.Go(func() {
				sleep(ctx, length)
				end()
			})
		}
	}
}

// begin aims a fault and starts it. It returns what ends it, or nil.
func (w *world) begin(name string, begin func(strike) func(), d dice) func() {
	s := strike{w: w, dice: d, node: w.aim(d), other: w.aim(d)}
	for s.other == s.node && len(w.nodes) > 1 {
		s.other = pick(d, w.nodes...)
	}
	if w.ctx.Err() != nil {
		return func() {}
	}
	end := begin(s)
	if end == nil {
		return nil
	}
	w.trace.count(name, 1)
	w.trace.headline("FAULT %s: %s (and %s)", name, s.node.name, s.other.name)
	return func() {
		w.trace.headline("end of %s: %s", name, s.node.name)
		end()
	}
}

// aim favours the primaries and the ledger's leader.
func (w *world) aim(d dice) *node {
	chosen, role, partition := pick(d, w.nodes...), d.IntN(3), d.IntN(w.mix.partitions)
	p := chosen.up()
	if p == nil {
		return chosen
	}
	var name cluster.NodeID
	switch status := p.storage.Ledger().Status(); {
	case role == 0:
		name = status.Leader
	case role == 1 && partition < len(status.Partitions):
		name = status.Partitions[partition].Primary
	}
	for _, n := range w.nodes {
		if n.name == name {
			return n
		}
	}
	return chosen
}

func together(ends ...func()) func() {
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// everywhere has a fault fall on every node.
func everywhere(s strike, begin func(strike) func()) func() {
	var ends []func()
	for _, n := range s.w.nodes {
		s.node = n
		ends = append(ends, begin(s))
	}
	return together(ends...)
}

func kill(s strike) func() { return s.node.kill((*vfs.Mem).Crash) }

func stop(s strike) func() { return s.node.keepDown(func(p *process) { p.stop.Raise() }) }

// cutPower leaves the peers with silence, where a kill tells them that nobody listens.
func cutPower(s strike) func() {
	in, _ := s.linksAround(s.node)
	return together(s.w.network.cut(in...), s.node.kill((*vfs.Mem).PowerCut))
}

func cutAllPower(s strike) func() { return everywhere(s, cutPower) }

// cutPowerInWrite falls between two changes to the disk, which no moment of virtual time does.
func cutPowerInWrite(s strike) func() {
	var left atomic.Int64
	left.Store(1 + s.dice.Int64N(50))
	s.node.diskFaults.beforeChange.Store(new(func() {
		if left.Add(-1) == 0 {
			s.w.trace.headline("%s loses power", s.node.name)
			s.node.kill((*vfs.Mem).PowerCut)()
		}
	}))
	return func() { s.node.diskFaults.beforeChange.Store(nil) }
}

func failSyncs(s strike) func() {
	s.node.diskFaults.failing.Add(1)
	return func() { s.node.diskFaults.failing.Add(-1) }
}

func slowDisk(s strike) func() { return delaySyncs(s.node, s.dice.between(20*ms, 400*ms)) }

func slowDisks(s strike) func() { return everywhere(s, slowDisk) }

// stickDisk holds the syncs that begin meanwhile, some for longer than the watchdog allows.
func stickDisk(s strike) func() {
	return delaySyncs(s.node, pick(s.dice, 2*time.Second, 5*time.Second, 22*time.Second))
}

func delaySyncs(n *node, delay time.Duration) func() {
	n.diskFaults.delay.Add(int64(delay))
	return func() { n.diskFaults.delay.Add(-int64(delay)) }
}

// fillDisk has another program take the free space, and sometimes the reserve as it is given up.
func fillDisk(s strike) func() {
	disk, size := s.node.disk.Load(), s.w.mix.diskSize
	disk.SetCapacity(min(size, disk.Used()+s.dice.Int64N(2*reserveSize)-reserveSize))
	return func() { disk.SetCapacity(size) }
}

// linksAround returns the links into and out of a set of nodes.
func (s strike) linksAround(side ...*node) (in, out []link) {
	inside := map[*node]bool{}
	for _, n := range side {
		inside[n] = true
	}
	for _, n := range side {
		for _, far := range s.w.nodes {
			if !inside[far] {
				in, out = append(in, link{far.name, n.name}), append(out, link{n.name, far.name})
			}
		}
	}
	return in, out
}

func split(s strike) func() {
	side := []*node{s.node}
	if len(s.w.nodes) > 3 && s.dice.chance(50) {
		side = append(side, s.other)
	}
	in, out := s.linksAround(side...)
	return s.w.network.cut(append(in, out...)...)
}

func splitOneWay(s strike) func() {
	in, out := s.linksAround(s.node)
	return s.w.network.cut(pick(s.dice, in, out)...)
}

func cutLink(s strike) func() {
	if s.node == s.other {
		return nil
	}
	return s.w.network.cut(link{s.node.name, s.other.name}, link{s.other.name, s.node.name})
}

func cutLinkOneWay(s strike) func() {
	if s.node == s.other {
		return nil
	}
	return s.w.network.cut(link{s.node.name, s.other.name})
}

func unreliableNetwork(s strike) func() {
	s.w.network.unreliable.Add(1)
	return func() { s.w.network.unreliable.Add(-1) }
}

// move is an operator's request to move a replica to a node that has none, or else to hand a
// primary over. It is no fault, but the faults must meet it.
func move(s strike) func() {
	p := s.node.up()
	if p == nil {
		return nil
	}
	partitions := p.view().Partitions
	if len(partitions) == 0 {
		return nil
	}
	a, ledger := pick(s.dice, partitions...), p.storage.Ledger()
	for _, n := range s.w.nodes {
		if _, holds := a.Replica(n.name); !holds && s.dice.chance(70) {
			s.other = n
		}
	}
	ctx, cancel := context.WithCancel(p.alive)
	s.w.running.Go(func() {
		from, to := pick(s.dice, a.Replicas...).Node, s.other.name
		if ledger.MoveReplica(ctx, a.Partition, from, to) == nil {
			s.w.trace.headline("partition %d moves from %s to %s", a.Partition, from, to)
			s.w.trace.count("replicas moved", 1)
		} else if ledger.TransferPrimary(ctx, a.Partition, to) == nil {
			s.w.trace.count("primaries moved", 1)
		}
	})
	return cancel
}

// changeReplicas is an operator's request for another number of replicas. It is never fewer than
// at founding, which is what bounds the damage.
func changeReplicas(s strike) func() {
	p, spares := s.node.up(), len(s.w.nodes)-s.w.mix.replicas
	if p == nil || spares == 0 {
		return nil
	}
	count := s.w.mix.replicas + s.dice.IntN(spares+1)
	ctx, cancel := context.WithCancel(p.alive)
	s.w.running.Go(func() {
		if p.storage.Ledger().SetReplicas(ctx, count) == nil {
			s.w.trace.headline("%d replicas are wanted", count)
			s.w.trace.count("numbers of replicas set", 1)
		}
	})
	return cancel
}

// stepClock moves the wall clock that a node's engine reads. Timers go on as they were, as
// they do on a real machine.
func stepClock(s strike) func() {
	step := int64(s.dice.upTo(20*time.Second)) * pick[int64](s.dice, -1, 1)
	add := func(by int64) { s.w.clocks.note(time.Duration(s.node.clockOffset.Add(by))) }
	add(step)
	return func() { add(-step) }
}

// clockRange is how far behind and ahead any clock has been.
type clockRange struct {
	mu        sync.Mutex
	low, high time.Duration
}

func (r *clockRange) note(offset time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.low, r.high = min(r.low, offset), max(r.high, offset)
}

func (r *clockRange) spread() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.high - r.low
}
