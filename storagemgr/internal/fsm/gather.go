package fsm

import (
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// survey asks the replicas that have not answered yet. They also answer unasked
// when they learn of the lease, so neither side waits for the other's ledger.
func (c *Core) survey() {
	if !c.due(&c.lease.leading.surveyDue, c.tuning.Retry) {
		return
	}
	for _, p := range c.lease.leading.peers {
		if p.answer == nil {
			c.send(p.node, Survey{})
		}
	}
}

func (c *Core) logStatus() LogStatus {
	return LogStatus{
		History: c.log.History,
		Lost:    c.lost(),
		Torn:    c.log.Identity.Torn,
		Healed:  c.state == cluster.ReplicaHealed,
		Room:    c.allowance.Room,
		Grant:   c.allowance.Grant,
	}
}

func (c *Core) onLogStatus(from cluster.NodeID, m LogStatus) {
	p := c.peer(from)
	if p == nil {
		return
	}
	if p.answer != nil && m.History.Last != p.answer.History.Last && c.state == cluster.PrimaryReplicating {
		c.lease.progress = c.now // it is catching up
	}
	p.answer, p.heard, p.streaming = &m, c.now, false
	p.allow(m.Room, m.Grant)
	if m.Torn {
		// Its earlier receipts may have covered what it has cut off.
		p.match = min(p.match, m.History.Last.Index)
	}
	switch {
	case !c.leaseStartSynced():
	case m.Healed:
		p.healed = true
		c.announceTo(from) // the advisory is all that it now waits for
	default:
		c.sendPlan(p)
	}
}

// answerOf returns a replica's answer if it can be relied on. The primary's own is
// read afresh each time, since catching up may have changed its log.
func (c *Core) answerOf(node cluster.NodeID) (LogStatus, bool) {
	answer := c.logStatus()
	if node != c.node {
		p := c.peer(node)
		if p == nil || p.answer == nil {
			return LogStatus{}, false
		}
		answer = *p.answer
	}
	return answer, !answer.Lost && !slices.Contains(c.lease.leading.skipped, node)
}

// gather chooses the log to start the lease from.
//
// Every committed frame is on a majority. So among intact replicas that meet every
// majority, one has them all, and it is the one whose log ends highest.
func (c *Core) gather() trigger {
	lead := &c.lease.leading
	if !c.writesDone() {
		return ""
	}
	enough := func(counts func(LogStatus) bool) bool {
		return c.assignment.MeetsEveryMajority(func(node cluster.NodeID) bool {
			answer, ok := c.answerOf(node)
			return ok && counts(answer)
		})
	}
	lead.awaitingUntorn = false
	if !enough(func(LogStatus) bool { return true }) {
		if len(lead.skipped) > 0 && c.now-c.lease.progress > c.tuning.Retry {
			// There are too few answers without the skipped logs, so those are tried again.
			lead.skipped = nil
		}
		return ""
	}
	// What a torn replica cut off may have been a synced frame that was damaged later.
	silent := slices.ContainsFunc(lead.peers, func(p *peer) bool { return p.answer == nil })
	if silent && !enough(func(s LogStatus) bool { return !s.Torn }) && c.now-c.lease.began < c.tuning.TornWait {
		lead.awaitingUntorn = true
		return ""
	}

	var best catchUp
	for _, r := range c.assignment.Replicas {
		answer, ok := c.answerOf(r.Node)
		if !ok || r.Seat == cluster.Learner {
			continue
		}
		order := answer.History.Last.Compare(best.target.Last)
		if best.source == "" || order > 0 || order == 0 && r.Node == c.node {
			best = catchUp{source: r.Node, target: answer.History}
		}
	}
	c.lease.catchUp = best
	return logChosen
}

// primaryCatchUp waits until the primary can read every frame of the chosen log
// that it has not applied.
func (c *Core) primaryCatchUp() trigger {
	if on := c.checkAgreement(); on != "" {
		return on
	}
	missing, lacking := c.firstLacking()
	switch {
	case !lacking && c.writesDone() && c.lease.incoming == nil:
		return leaseStarted
	case lacking && c.lease.incoming == nil && c.now-c.lease.progress > c.tuning.Patience:
		c.lease.leading.unsupplied = missing
		return logUnsupplied
	}
	return ""
}

// firstLacking returns the first frame of the chosen log that the primary has
// not applied, and has no undamaged copy of.
func (c *Core) firstLacking() (cluster.Index, bool) {
	if c.emptied() {
		return c.log.Emptied.Index, true
	}
	missing := c.matched() + 1
	if hole, ok := c.log.Holes.After(c.applied); ok {
		missing = min(missing, hole)
	}
	return missing, missing <= c.lease.catchUp.target.Last.Index
}

// skipChosenLog chooses again without the replica whose log was chosen. If the
// others are enough without it, the frame that nobody has was never committed.
func (c *Core) skipChosenLog() {
	c.lease.leading.skipped = append(c.lease.leading.skipped, c.lease.catchUp.source)
	c.lease.catchUp = catchUp{}
}
