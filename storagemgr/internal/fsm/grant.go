package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// granting is a replica's side of the grants of one lease.
//
// A grant is how many bytes of puts the primary may have in flight. It rides on every
// LogStatus and Receipt, so it is there before any put. Every Live says how many are in
// flight, and the replica's node then promises that room to no other partition.
type granting struct {
	// demand is what the primary said at heard.
	demand space.Demand
	heard  time.Duration
	// sent is what the primary was last told.
	sent space.Allowance
}

// updateAllowance tells the node's budget what this replica expects to write, and
// learns what it may.
func (c *Core) updateAllowance() {
	var snapshot int64
	if in := c.lease.incoming; in != nil {
		snapshot = in.claimed
	}
	c.allowance = c.account.Update(c.putsDemand(), snapshot)
	// An idle primary must not go on with a grant that is far from the truth.
	now, sent := c.allowance, c.lease.granting.sent
	if now.Room != sent.Room || now.Grant.Now < sent.Grant.Now/2 || now.Grant.Now/2 > sent.Grant.Now {
		c.lease.following.receiptDue = c.now
	}
}

func (c *Core) putsDemand() space.Demand {
	switch g := &c.lease.granting; {
	case c.state.Primary():
		return c.demand()
	case c.now-g.heard <= c.tuning.Patience:
		return g.demand
	}
	return space.Demand{}
}

// nearlyFull reports whether there is so little room that all that can be reclaimed should be.
func (c *Core) nearlyFull() bool {
	return c.allowance.Grant.Later < int64(c.tuning.Window) || c.tooLarge != nil && c.tooLarge()
}

// Granted returns the room for puts that the primary's disk and a majority's have granted.
//
// While commits go on without a replica that is silent, stuck or far behind, its grant does not
// count, since the puts would use up the others' reserves. While no majority keeps up, any
// replica may turn out to be the one that must take the puts, so they must fit in every grant.
func (c *Core) Granted() space.Grant {
	if c.allowance.Grant == space.Unlimited() && c.majority(true, c.unlimited) {
		return c.allowance.Grant
	}
	later := c.advancing
	if !c.majority(true, later) {
		later = func(*peer) bool { return true }
	}
	return space.Grant{Now: c.grantedNow(), Later: c.grantedBy(later, func(g space.Grant) int64 { return g.Later })}
}

func (c *Core) grantedNow() int64 {
	now := func(g space.Grant) int64 { return g.Now }
	if c.majority(true, c.keepingUp) {
		return c.grantedBy(c.keepingUp, now)
	}
	least := c.grantedBy(func(*peer) bool { return true }, now)
	for _, p := range c.lease.leading.peers {
		if r, _ := c.assignment.Replica(p.node); p.hasGranted && r.Seat != cluster.Learner {
			least = min(least, p.grant.Now)
		}
	}
	return least
}

func (c *Core) unlimited(p *peer) bool { return p.grant == space.Unlimited() && c.keepingUp(p) }

// grantedBy returns the most that this replica and a majority of the counted have granted.
func (c *Core) grantedBy(counted func(*peer) bool, bytesOf func(space.Grant) int64) int64 {
	var best int64
	try := func(bytes int64) {
		if bytes > best && c.majority(true, func(p *peer) bool { return counted(p) && bytesOf(p.grant) >= bytes }) {
			best = bytes
		}
	}
	own := bytesOf(c.allowance.Grant)
	try(own)
	for _, p := range c.lease.leading.peers {
		try(min(bytesOf(p.grant), own))
	}
	return best
}

// allow notes what a peer says of its disk.
func (p *peer) allow(room filestore.Room, grant space.Grant) {
	p.room, p.grant, p.hasGranted = room, space.Grant{}, true
	if room == filestore.Plenty {
		p.grant = grant
	}
}

// windowOpen reports whether more frames may be on their way to a peer. One that no commit
// waits for gets no more than it has granted, or else one message at a time, so that it
// can say in time that its disk is nearly full.
func (c *Core) windowOpen(p *peer) bool {
	return p.inFlight < c.tuning.Window && (p.inFlight == 0 || int64(p.inFlight) < p.grant.Now || c.urgent(p.node))
}
