package fsm

import (
	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
)

// Draining reports whether the primary is finishing what is in flight before it goes
// passive. What has been accepted should be proposed, and Flushed sent after it.
func (c *Core) Draining() bool {
	return c.state == cluster.PrimaryActive && c.lease.leading.drainBy != 0
}

// handOver goes passive when the ledger asks or the node stops, and active again if
// the ledger changes its mind. That takes a state machine that has heard of the first
// change, and no frame in doubt; a primary that stays passive is given a new lease.
func (c *Core) handOver() trigger {
	lead := &c.lease.leading
	asked := c.lifecycle.stopping || c.assignment.Successor != ""
	switch {
	case c.state == cluster.PrimaryPassive && !asked && !c.role.Active && c.applied == c.last.Index:
		return resumed
	case c.state == cluster.PrimaryPassive:
		return ""
	case !asked:
		c.takeAppends()
		return ""
	case lead.drainBy == 0:
		lead.drainBy = c.now + c.tuning.Upkeep
	}
	successor := c.peer(c.assignment.Successor)
	finished := lead.flushed && c.applied == c.last.Index && (successor == nil || successor.match == c.last.Index)
	if finished || c.now >= lead.drainBy {
		return drained
	}
	return ""
}

func (c *Core) takeAppends() { c.lease.leading.drainBy, c.lease.leading.flushed = 0, false }

// announceActive waits for the state machine to have taken its role, so that whoever
// hears it can rely on the primary to serve.
func (c *Core) announceActive()  { c.advise(advisories.Active) }
func (c *Core) announcePassive() { c.advise(advisories.Passive) }

func (c *Core) advise(status advisories.Status) {
	lead := &c.lease.leading
	lead.advisory, lead.advisoryDue = lead.advisory.Then(status), c.now
	c.announce()
}

// announce repeats the advisory, to every node: those with no replica need it to
// become available.
func (c *Core) announce() {
	lead := &c.lease.leading
	if lead.advisory.Serial == 0 || !c.due(&lead.advisoryDue, c.tuning.Repeat) {
		return
	}
	for _, node := range c.members {
		c.announceTo(node)
	}
}

func (c *Core) announceTo(node cluster.NodeID) {
	if advisory := c.lease.leading.advisory; advisory.Serial != 0 && node != c.node {
		c.send(node, Advisory{Serial: advisory.Serial, Status: advisory.Status})
	}
}
