package ledgerstate

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Timings are placement's waits. A zero field takes its default.
type Timings struct {
	// Patience is how long a live primary may be stalled, or say nothing of its
	// lease, before it is replaced. It is also the deadline of a hand-over,
	// and how long a link may be cut, or a node not serve, before primaries move.
	// Default 2 s.
	Patience time.Duration
	// Steady is how long no node must have come or gone before rebalancing starts.
	// It is also how long a move waits for a new set that cannot go on. Default 30 s.
	Steady time.Duration
}

func (t Timings) patience() time.Duration { return cmp.Or(t.Patience, 2*time.Second) }
func (t Timings) steady() time.Duration   { return cmp.Or(t.Steady, 30*time.Second) }

// backoff is the least time between replacements after that many in a row: none at
// first, then an eighth of patience, doubling up to eight times patience.
func (t Timings) backoff(replacements int) time.Duration {
	if replacements == 0 {
		return 0
	}
	return t.patience() / 8 << min(replacements-1, 6)
}

// Planner chooses the commands that bring the ledger in line with what the nodes
// report. It remembers only how long things have been as they are, so a new
// leader starts with a new Planner and loses nothing but time.
//
// The zero Planner is ready for use.
type Planner struct {
	Timings Timings

	begun       bool
	steadySince time.Duration
	partitions  []partitionMemory
	members     map[cluster.NodeID]memberMemory
}

type partitionMemory struct {
	lease cluster.LeaseID
	// These time conditions within the lease.
	troubled, handingOver, serving stopwatch
	// stuck times a move whose new set cannot go on.
	stuck stopwatch
	// behindOnFullDisk times there being such a replica.
	behindOnFullDisk stopwatch
	// replacements counts the live primaries replaced since one last served well.
	replacements int
	replacedAt   time.Duration
	// tried lists those primaries, the latest last.
	tried []cluster.NodeID
}

type memberMemory struct {
	run  cluster.RunID
	gone stopwatch
	// notServing times a node's failure to serve its clients.
	notServing stopwatch
	// avoidUntil keeps rebalancing from returning replicas to a node where they fail, or do not fit.
	avoidUntil time.Duration
}

// stopwatch measures how long a condition has held without a break.
type stopwatch struct {
	running bool
	since   time.Duration
}

// exceeds notes whether the condition holds now, and reports whether it has held for limit.
func (w *stopwatch) exceeds(holds bool, now, limit time.Duration) bool {
	if !holds || !w.running {
		*w = stopwatch{running: holds, since: now}
	}
	return holds && now-w.since >= limit
}

// planning is one call of Plan.
type planning struct {
	observation
	*Planner
	now      time.Duration
	load     load
	moves    int
	commands []Command
}

// Plan returns the commands to propose, in order. now is the time on any clock
// that never goes back. Call it whenever the state, a node's liveness or its
// report has changed, and a few times a second besides. A command that is lost,
// repeated or late does no harm, and is planned again while it is still needed.
//
// At most one of the commands Reconfigures, and it comes last.
func (pl *Planner) Plan(s *State, nodes []Node, now time.Duration) []Command {
	r := &planning{observation: observe(s, nodes), Planner: pl, now: now, load: s.load()}
	first := !pl.begun
	r.remember()
	if first && !slices.ContainsFunc(s.Names(), r.running) {
		r.spreadAtRestart()
		return r.commands
	}
	// Nothing is placed by a zone that is out of date.
	rezoning := r.planZones()
	for _, p := range s.Partitions {
		r.forgetDeleted(p)
		if !r.planRecovery(p) && !r.planStores(p) && !r.planPrimary(p) && !rezoning {
			r.planMove(p)
		}
	}
	if len(r.commands) == 0 {
		r.planBalance()
	}
	if !rezoning {
		r.planVoters()
	}
	return r.commands
}

func (r *planning) remember() {
	members := make(map[cluster.NodeID]memberMemory, len(r.Members))
	for _, m := range r.Members {
		memory := r.members[m.Node]
		if run := r.nodes[m.Node].Run; run != memory.run || !r.begun {
			memory.run, r.steadySince = run, r.now
		}
		memory.gone.exceeds(!r.running(m.Node), r.now, 0)
		memory.notServing.exceeds(!r.serves(m.Node), r.now, 0)
		if !r.serves(m.Node) || r.cuts(m.Node) > 0 {
			r.steadySince = r.now
		}
		members[m.Node] = memory
	}
	r.members, r.begun = members, true

	for _, p := range r.Partitions {
		if int(p.Partition) == len(r.partitions) {
			r.partitions = append(r.partitions, partitionMemory{})
		}
		memory := &r.partitions[p.Partition]
		if memory.lease != p.Lease {
			memory.lease = p.Lease
			memory.troubled, memory.handingOver, memory.serving = stopwatch{}, stopwatch{}, stopwatch{}
		}
		if memory.serving.exceeds(r.active(p), r.now, 5*r.Timings.patience()) {
			memory.replacements, memory.tried = 0, nil
		}
		behind := slices.ContainsFunc(p.Replicas, func(record cluster.Replica) bool { return r.behindOnFullDisk(p, record.Node) })
		memory.behindOnFullDisk.exceeds(behind, r.now, 0)
		if p.Moving() {
			r.moves++
		} else {
			memory.stuck = stopwatch{}
		}
	}
}

// longGone reports whether node has been down for the steady period.
func (r *planning) longGone(node cluster.NodeID) bool {
	gone := r.members[node].gone
	return gone.exceeds(gone.running, r.now, r.Timings.steady())
}

// mayRebalance reports whether moves that are not urgent may begin.
func (r *planning) mayRebalance() bool {
	return r.Rebalancing || r.now-r.steadySince >= r.Timings.steady()
}

// propose adds a command for p in its current lease, and counts its effect on the load.
func (r *planning) propose(p Partition, c Command) {
	c.Partition, c.Lease = p.Partition, p.Lease
	r.commands = append(r.commands, c)
	switch c.Kind {
	case Name, Transfer:
		r.load.primaries[cmp.Or(p.Successor, p.Primary)]--
		r.load.primaries[c.Node]++
	case BeginMove:
		r.load.replicas[c.Move.From]--
		r.load.replicas[c.Move.To]++
		r.moves++
	default:
	}
}

// planStores registers new stores, and reports whether that raises the lease.
func (r *planning) planStores(p Partition) bool {
	var replacement Command
	for _, record := range p.Replicas {
		store := r.current(p, record.Node).Store
		c := Command{Kind: Register, Node: record.Node, Run: r.nodes[record.Node].Run, Store: store}
		switch {
		case store == 0 || store == record.Store:
		case record.Store == 0:
			r.propose(p, c)
		default:
			replacement = c
			replacement.Reason = "its earlier copy is lost"
		}
	}
	if replacement.Kind == 0 || r.dead(p.Primary) && r.best(p) != "" {
		return false // a failover goes first
	}
	r.propose(p, replacement)
	return true
}

func (r *planning) forgetDeleted(p Partition) {
	for _, retired := range p.Retired {
		gone := cluster.GoneStore{Partition: p.Partition, Store: retired.Store}
		if slices.Contains(r.nodes[retired.Node].Report.Gone, gone) {
			r.propose(p, Command{Kind: Forget, Node: retired.Node, Store: retired.Store})
		}
	}
}
