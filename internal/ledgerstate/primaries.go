package ledgerstate

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// planPrimary replaces p's primary, or starts a hand-over, where that is needed. It
// reports whether the primary is changing.
func (r *planning) planPrimary(p Partition) bool {
	report := r.current(p, p.Primary)
	switch {
	case r.dead(p.Primary):
		return r.name(p, r.best(p), "the primary is silent")
	case report.Resigned:
		return r.replace(p, true, "the primary has resigned")
	case report.State == cluster.Failed:
		return r.replace(p, false, "the primary's replica has failed")
	case p.Successor != "":
		r.finishHandOver(p, report)
		return true
	case r.nodes[p.Primary].Report.Stopping && report.State != cluster.PrimaryActive:
		return r.name(p, r.best(p), "the primary is stopping")
	case report.Lost && report.State != cluster.PrimaryActive && r.best(p) != "":
		return r.replace(p, false, "the primary's copy is lost")
	}
	trouble, again := r.trouble(p, report)
	if r.partitions[p.Partition].troubled.exceeds(trouble != "", r.now, r.Timings.patience()) {
		return r.replace(p, again, trouble)
	}
	return r.planHandOver(p, report)
}

// trouble says what is wrong with a live primary, if a new lease could cure it,
// and whether naming the same node again could.
func (r *planning) trouble(p Partition, report cluster.ReplicaReport) (reason string, again bool) {
	switch {
	case r.nodes[p.Primary].Unheard:
		return "", false
	case !report.State.Primary():
		return "the primary has not taken up its lease", false
	case !r.viable(p):
		return "", false
	case report.Stalled:
		return "the primary makes no progress", true
	case report.State == cluster.PrimaryPassive:
		return "the primary is passive", true
	case report.State == cluster.PrimaryCatchingUp && r.report(p, r.best(p)).Last.Compare(report.Last) > 0:
		return "the primary is far behind", false
	}
	return "", false
}

// replace names another in place of a live primary, backing off when that keeps
// happening. With again, the same node will do if there is no other.
func (r *planning) replace(p Partition, again bool, reason string) bool {
	memory := &r.partitions[p.Partition]
	if r.now < memory.replacedAt+r.Timings.backoff(memory.replacements) {
		return false
	}
	next := r.best(p)
	if next == "" && again && r.working(p, p.Primary) {
		next = p.Primary
	}
	if !r.name(p, next, reason) {
		return false
	}
	memory.replacements++
	memory.replacedAt = r.now
	memory.tried = append(slices.DeleteFunc(memory.tried, func(n cluster.NodeID) bool {
		return n == p.Primary || !p.holds(n)
	}), p.Primary)
	return true
}

func (r *planning) name(p Partition, node cluster.NodeID, reason string) bool {
	if node == "" {
		return false
	}
	r.propose(p, Command{Kind: Name, Node: node, Reason: reason})
	r.steadySince = r.now
	return true
}

// best returns the replica to name in place of p's primary, or none. Those that
// lately did badly come late, so that every replica gets its turn. One that does not
// serve comes last: it takes no puts, but does let the others heal.
func (r *planning) best(p Partition) cluster.NodeID {
	tried := r.partitions[p.Partition].tried
	return r.choose(p, r.eligible, func(a, b cluster.NodeID) int {
		return cmp.Or(
			falseFirst(!r.serves(a), !r.serves(b)),
			cmp.Compare(slices.Index(tried, a), slices.Index(tried, b)),
			r.compareService(p, a, b),
			r.report(p, b).Last.Compare(r.report(p, a).Last),
			r.compareHosts(p, a, b),
		)
	})
}

// ready reports whether node could take over p at once.
func (v observation) ready(p Partition, node cluster.NodeID) bool {
	return v.eligible(p, node) && v.caughtUp(p, node)
}

// successor returns the replica to hand p to, or none. Positions play no part:
// the primary lets its successor catch up before it goes passive.
func (r *planning) successor(p Partition) cluster.NodeID {
	return r.choose(p, r.ready, func(a, b cluster.NodeID) int {
		return cmp.Or(r.compareService(p, a, b), r.compareHosts(p, a, b))
	})
}

func (r *planning) compareHosts(p Partition, a, b cluster.NodeID) int {
	return cmp.Or(
		falseFirst(a == p.Move.From || r.leaving(a), b == p.Move.From || r.leaving(b)),
		cmp.Compare(r.load.primaries[a], r.load.primaries[b]),
	)
}

// choose returns the least of p's fit replicas, the primary aside.
func (r *planning) choose(p Partition, fit func(Partition, cluster.NodeID) bool, compare func(a, b cluster.NodeID) int) cluster.NodeID {
	var chosen cluster.NodeID
	for _, record := range p.Replicas {
		if node := record.Node; node != p.Primary && fit(p, node) && (chosen == "" || compare(node, chosen) < 0) {
			chosen = node
		}
	}
	return chosen
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// planHandOver starts a hand-over from an active primary that should not stay one.
func (r *planning) planHandOver(p Partition, report cluster.ReplicaReport) bool {
	if report.State != cluster.PrimaryActive {
		return false
	}
	reason, willDo := r.handOverReason(p)
	if reason == "" {
		return false
	}
	next := r.successor(p)
	if next == "" || !willDo(next) {
		return false
	}
	r.propose(p, Command{Kind: Transfer, Node: next, Reason: reason})
	return true
}

// handOverReason says why p's primary should hand over, if it should, and which successors
// would be worth it.
func (r *planning) handOverReason(p Partition) (reason string, willDo func(cluster.NodeID) bool) {
	better := func(n cluster.NodeID) bool { return r.improves(p, n) }
	hasRoom := func(n cluster.NodeID) bool { return r.working(p, n) && !r.full(n) }
	notServing := r.members[p.Primary].notServing
	switch {
	case r.nodes[p.Primary].Report.Stopping:
		return "the primary is stopping", r.staying
	case p.Primary == p.Move.From && p.Joint():
		return "the primary's replica is moving", r.serves
	case notServing.exceeds(notServing.running, r.now, r.Timings.patience()):
		return "the primary cannot serve its clients", better
	case r.full(p.Primary) && p.Majority(hasRoom):
		return "the primary's disk is full", better
	case r.cuts(p.Primary) > 0:
		return "the primary's link with " + string(r.nodes[p.Primary].CutFrom[0]) + " is cut", better
	}
	return "", nil
}

// improves reports whether next would serve more clients than p's primary, and could stay.
func (r *planning) improves(p Partition, next cluster.NodeID) bool {
	leaves := next == p.Move.From && p.Joint()
	return !leaves && r.serves(next) && r.reachesMajority(p, next) && r.compareService(p, next, p.Primary) < 0
}

// finishHandOver always ends a hand-over with a new lease, even when it is called
// off, because by then the primary may have gone passive.
func (r *planning) finishHandOver(p Partition, report cluster.ReplicaReport) {
	late := r.partitions[p.Partition].handingOver.exceeds(true, r.now, r.Timings.patience())
	if report.State != cluster.PrimaryPassive && !late {
		return
	}
	c := Command{Kind: Name, Node: p.Successor, Reason: "the primary has handed over"}
	if late {
		c.Reason = "the hand-over ran out of time"
	}
	if !r.eligible(p, c.Node) {
		c.Node, c.Reason = cmp.Or(r.best(p), p.Primary), "the successor is no longer fit"
	}
	r.propose(p, c)
}

// planRecovery names the survivor with the highest position, once all of them have
// spoken. The cut-down set has no majority that is sure to hold the longest log.
func (r *planning) planRecovery(p Partition) bool {
	if !p.Recovering {
		return false
	}
	best := p.Primary
	for _, record := range p.Replicas {
		report := r.current(p, record.Node)
		if report.Store == 0 {
			return true
		}
		if report.Last.Compare(r.current(p, best).Last) > 0 {
			best = record.Node
		}
	}
	return r.name(p, best, "it has the longest surviving log")
}

// spreadAtRestart evens out the primaries while no node is running. Nodes that
// stop one by one hand everything to the last, and this is the one moment at which
// that can be undone with no client noticing.
func (r *planning) spreadAtRestart() {
	fit := func(p Partition, node cluster.NodeID) bool {
		record, _ := p.Replica(node)
		return record.Seat == cluster.Voter && !r.dead(node) && !r.leaving(node)
	}
	for _, p := range r.Partitions {
		next := r.choose(p, fit, func(a, b cluster.NodeID) int { return r.compareHosts(p, a, b) })
		if next != "" && !p.Recovering && p.ChosenPrimary != p.Primary && r.load.primaries[p.Primary] > r.load.primaries[next]+1 {
			r.name(p, next, "the cluster is restarting")
		}
	}
}
