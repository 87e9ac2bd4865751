package fsm

import (
	"time"

	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// granting is a replica's side of the grants of one lease.
//
// A grant is how many bytes of puts the primary may have in flight. It rides on every
// LogStatus and Receipt, so it is there before any put. Every Live says how many are in
// flight, and the replica's node then promises that room to no other partition.
type granting struct {
	// inFlight is what the primary said at heard.
	inFlight int64
	heard    time.Duration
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
	c.allowance = c.account.Update(c.putsInFlight(), snapshot)
	// An idle primary must not go on with a grant that is far from the truth.
	now, sent := c.allowance, c.lease.granting.sent
	if now.Room != sent.Room || now.Grant < sent.Grant/2 || now.Grant/2 > sent.Grant {
		c.lease.following.receiptDue = c.now
	}
}

func (c *Core) putsInFlight() int64 {
	switch g := &c.lease.granting; {
	case c.state.Primary():
		return c.inFlight()
	case c.now-g.heard <= c.tuning.Patience:
		return g.inFlight
	}
	return 0
}

// Grants says how many bytes of puts a primary may have in flight.
type Grants struct {
	// Now is what its own disk and a majority's have granted. Later also counts replicas
	// that must first catch up.
	Now, Later int64
}

// Grants returns the room for puts.
//
// While commits go on without a replica that is silent or far behind, its grant does not
// count, since the puts would use up the others' reserves. When commits wait for it, its
// last grant counts.
func (c *Core) Grants() Grants {
	counted := c.sendingReceipts
	if !c.majority(true, counted) {
		counted = func(*peer) bool { return true }
	}
	later := c.grantedBy(counted)
	if !c.majority(true, c.keepingUp) {
		return Grants{Now: later, Later: later}
	}
	return Grants{Now: c.grantedBy(c.keepingUp), Later: later}
}

// grantedBy returns the most that this replica and a majority of the counted have granted.
func (c *Core) grantedBy(counted func(*peer) bool) int64 {
	var best int64
	try := func(grant int64) {
		if grant > best && c.majority(true, func(p *peer) bool { return counted(p) && p.grant >= grant }) {
			best = grant
		}
	}
	own := c.allowance.Grant
	try(own)
	for _, p := range c.lease.leading.peers {
		try(min(p.grant, own))
	}
	return best
}

// allow notes what a peer says of its disk.
func (p *peer) allow(room filestore.Room, grant int64) {
	p.room, p.grant = room, 0
	if room == filestore.Plenty {
		p.grant = grant
	}
}

// windowOpen reports whether more frames may be on their way to a peer. One that no commit
// waits for gets no more than it has granted, or else one message at a time, so that it
// can say in time that its disk is nearly full.
func (c *Core) windowOpen(p *peer) bool {
	return p.inFlight < c.tuning.Window && (p.inFlight == 0 || int64(p.inFlight) < p.grant || c.urgent(p.node))
}
