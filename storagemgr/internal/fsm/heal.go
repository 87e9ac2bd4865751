package fsm

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// appendLeaseStart puts an empty frame after the chosen log. Frames of earlier
// leases are committed only by committing this one: counting their copies is not
// enough, since a log that ends in a later lease could still outrank them.
func (c *Core) appendLeaseStart() {
	up := &c.lease.catchUp
	var empty filestore.Batch
	frame := empty.Seal(c.lease.id, up.target.Last)
	up.target, up.inbox = up.target.Extend(frame.Position()), []filestore.Frame{frame}
	c.lease.start = frame.Index()
}

func (c *Core) leaseStartSynced() bool {
	return c.lease.start != 0 && c.log.History.Last.Lease == c.lease.id
}

// holdsLeaseStart reports whether the replica can be counted for the frame that
// starts the lease, and so for every frame before it.
func (c *Core) holdsLeaseStart() bool {
	return c.leaseStartSynced() && !c.emptied() && c.countable(c.log.History.Last.Index) >= c.lease.start
}

func (c *Core) healed() bool { return c.holdsLeaseStart() && c.recordedHealed() }

// recordedHealed reports whether the store says that it has healed, since it took its
// ID and since it was last lost.
func (c *Core) recordedHealed() bool {
	return c.log.Identity.Healed != 0 && !c.lost()
}

// tornTask records that a torn log lacks nothing any more. What was cut off may have been
// acknowledged in this very lease, so for a replica to be healed is not enough: it must have
// all that was committed when it came back.
func (c *Core) tornTask() Task {
	end := c.lease.following.backlogEnd
	if c.state.Primary() {
		end = c.lease.start
	}
	if !c.log.Identity.Torn || end == 0 || !c.healed() || c.countable(c.log.History.Last.Index) < end {
		return nil
	}
	return &ClearTorn{}
}

func (*ClearTorn) done(*Core) {}

// offerPlans tells each replica once, unasked. It is told again whenever it answers.
func (c *Core) offerPlans() {
	if !c.leaseStartSynced() {
		return
	}
	for _, p := range c.lease.leading.peers {
		if !p.planned {
			c.sendPlan(p)
		}
	}
}

// sendPlan gives the primary's own history, and not that of the log which it adopted.
// That one may not reach back to frames which the primary still has, and the replica
// would ask for a snapshot that is no help to it.
func (c *Core) sendPlan(p *peer) {
	p.planned = true
	history := filestore.History{Starts: c.log.History.Starts, Last: cluster.Position{Lease: c.lease.id, Index: c.lease.start}}
	c.send(p.node, Plan{History: history, First: c.firstFor(p), Commit: c.commit, Urgent: c.urgent(p.node)})
}

// startLease commits everything so far once a majority has healed. The primary is
// active when it has applied all that and its own store takes its frames.
func (c *Core) startLease() trigger {
	if c.commit < c.lease.start && c.majority(c.healed(), func(p *peer) bool { return p.healed }) {
		c.commit = c.lease.start
	}
	if c.live() {
		return majorityHealed
	}
	return ""
}

func (c *Core) onPlan(m Plan) {
	if c.state != cluster.ReplicaHealing {
		return
	}
	up, follow := &c.lease.catchUp, &c.lease.following
	up.source, up.target = c.assignment.Primary, m.History
	c.lease.start = m.History.Last.Index
	follow.first, follow.urgent = m.First, m.Urgent
	follow.commit = max(follow.commit, m.Commit)
}

// heal follows the primary's commit, and says when a replica has become ReplicaHealed.
func (c *Core) heal() trigger {
	if c.lease.catchUp.source == "" {
		return ""
	}
	if on := c.checkAgreement(); on != "" {
		return on
	}
	matched := c.matched()
	if c.leaseStartSynced() {
		matched = c.log.History.Last.Index
	}
	c.commit = max(c.commit, min(c.lease.following.commit, matched))
	if c.healed() && c.lease.incoming == nil && !c.freeing() && matched+1 >= c.lease.following.first {
		return caughtUp
	}
	return ""
}

func (c *Core) reportHealed() { c.lease.following.statusDue = c.now }

// awaitPlan goes back to healing, for a snapshot. The next plan says whether one is
// still needed.
func (c *Core) awaitPlan() {
	c.lease.catchUp = catchUp{}
	c.lease.following = following{commit: c.lease.following.commit}
}
