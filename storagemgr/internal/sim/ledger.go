package sim

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

const (
	clusterID cluster.ID = 1
	// silence is how long a node goes unheard before the planner takes it for dead.
	silence = 3*tick + tick/2
)

// ledgerLog stands in for consensus. Commands commit in one order, late or never,
// and each node learns of them later still, in order but with gaps.
type ledgerLog struct {
	w       *world
	state   *ledgerstate.State
	members []cluster.NodeID
	// version counts the commands applied.
	version int

	planner ledgerstate.Planner
	// scripted keeps the planner from all but registering and forgetting stores.
	scripted bool
	heard    []heartbeat

	// Until outdatedUntil, a command may yet commit that was planned for as few as outdatedReplicas.
	outdatedReplicas int
	outdatedUntil    time.Duration
}

type heartbeat struct {
	at     time.Duration
	run    cluster.RunID
	report cluster.NodeReport
}

// view is what the ledger said at one version.
type view struct {
	version    int
	assignment cluster.Assignment
}

func (l *ledgerLog) found(w *world) {
	founding := ledgerstate.Founding{Cluster: clusterID, Level: w.mix.level, Partitions: 1, Replicas: w.mix.replicas}
	for _, n := range w.nodes {
		founding.Members = append(founding.Members, ledgerstate.Founder{Node: n.id, Incarnation: 1})
	}
	state, err := ledgerstate.Found(founding)
	if err != nil {
		panic(err)
	}
	*l = ledgerLog{w: w, state: state, members: state.Names(), heard: make([]heartbeat, len(w.nodes))}
	l.elect()
	w.oracle.assigned(l.partition().Assignment)
	w.after(tick, l.plan)
}

func (l *ledgerLog) partition() ledgerstate.Partition { return l.state.Partitions[0] }

// elect starts a new leader, which remembers nothing of the last one's waiting.
func (l *ledgerLog) elect() { l.planner = ledgerstate.Planner{Timings: l.w.mix.timings} }

func (l *ledgerLog) lag() time.Duration {
	if l.w.faulting {
		return l.w.upTo(l.w.mix.ledgerLag)
	}
	return l.w.between(0, ms)
}

func (l *ledgerLog) hear(p *process) {
	if l.w.now >= p.node.unheardUntil {
		l.heard[p.node.index] = heartbeat{at: l.w.now, run: p.run, report: p.report()}
	}
}

func (l *ledgerLog) plan() {
	w := l.w
	w.after(tick, l.plan)
	nodes := make([]ledgerstate.Node, len(w.nodes))
	for i, beat := range l.heard {
		nodes[i] = ledgerstate.Node{Node: w.nodes[i].id, Alive: w.now-beat.at <= silence, Run: beat.run, Report: beat.report, Current: true}
	}
	for _, command := range l.planner.Plan(l.state, nodes, w.now) {
		routine := command.Kind == ledgerstate.Register || command.Kind == ledgerstate.Forget
		if l.scripted && !routine || w.faulting && w.chance(w.mix.lose) {
			continue
		}
		w.after(l.lag(), func() { l.commit(command) })
	}
}

// order commits an operator's command on the partition, in its current lease.
func (l *ledgerLog) order(command ledgerstate.Command) bool {
	command.Lease = l.partition().Lease
	return l.commit(command)
}

func (l *ledgerLog) setReplicas(count int) {
	l.outdatedReplicas, l.outdatedUntil = l.fewestReplicas(), l.w.now+l.w.mix.ledgerLag
	l.commit(ledgerstate.Command{Kind: ledgerstate.SetReplicas, Replicas: count})
}

// fewestReplicas is how far the planner may shrink the partition.
func (l *ledgerLog) fewestReplicas() int {
	if l.outdatedReplicas > 0 && l.w.now <= l.outdatedUntil {
		return min(l.outdatedReplicas, l.state.Replicas)
	}
	return l.state.Replicas
}

// commit applies a command, and reports whether it was accepted.
func (l *ledgerLog) commit(command ledgerstate.Command) bool {
	w := l.w
	if l.state.Apply(command) != nil {
		return false
	}
	l.version++
	w.counters["ledger "+command.Kind.String()]++
	if w.trace != nil {
		w.logf("ledger %v (%s): %+v", command, command.Reason, l.partition().Assignment)
	}
	w.oracle.assigned(l.partition().Assignment)
	for _, n := range w.nodes {
		if n.process != nil && n.process.started {
			l.tell(n.process)
		}
	}
	return true
}

func (l *ledgerLog) tell(p *process) {
	latest := view{version: l.version, assignment: l.partition().Assignment}
	l.w.at(l.w.now+l.lag(), p, func() { p.learn(latest) })
}

// start commits a process's "started" entry, before which it learns nothing.
func (l *ledgerLog) start(p *process) {
	w, n := l.w, p.node
	if w.now < n.unheardUntil {
		w.at(w.now+tick, p, func() { l.start(p) })
		return
	}
	if n.rewound {
		n.rewound = false
		l.commit(ledgerstate.Command{Kind: ledgerstate.Revoke, Node: n.id})
	}
	n.starts++
	p.started = true
	l.commit(ledgerstate.Command{Kind: ledgerstate.Start, Node: n.id, Run: p.run, Starts: n.starts})
}
