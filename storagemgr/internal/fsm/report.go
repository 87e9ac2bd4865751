package fsm

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
)

// Counts holds a core's totals.
type Counts struct {
	Advisories advisories.Counts
	// StaleMessages counts those refused for their lease or their sender.
	StaleMessages      uint64
	Failures           uint64
	RepairedFrames     uint64
	CaughtUpBytes      uint64
	ScrubbedBytes      uint64
	Checkpoints        uint64
	SnapshotsPinned    uint64
	SnapshotsInstalled uint64
}

// Counts returns the totals so far.
func (c *Core) Counts() Counts {
	counts := c.counts
	counts.Advisories = c.advisories.Counts()
	return counts
}

// State returns the replica's state.
func (c *Core) State() cluster.State { return c.state }

// Applied returns the last frame that the state machine has applied.
func (c *Core) Applied() cluster.Index { return c.applied }

// Intact reports whether the store, when it was last seen, was the registered one, had its state
// and lacked nothing that it had acknowledged.
func (c *Core) Intact() bool {
	return c.recordedHealed() && !c.log.Identity.Torn && len(c.log.Holes) == 0 && !c.emptied() && !c.lifecycle.doubted
}

// Report returns what the ledger and operators should know of the replica.
func (c *Core) Report() cluster.ReplicaReport {
	report := cluster.ReplicaReport{
		Partition: c.partition,
		Lease:     c.assignment.Lease,
		State:     c.state,
		Last:      c.log.History.Last,
		Commit:    c.commit,
		Lost:      c.log.Identity.Store != 0 && c.lost(),
		Holes:     c.log.Holes.Count(),
		CaughtUp:  c.hasCaughtUp(),
		Resigned:  c.resigned(),
		Stalled:   c.stalled(),
		Failures:  c.lifecycle.failures.Total(),
		Waiting:   c.waiting(),
	}
	if c.lifecycle.open && !c.lifecycle.dropping && !c.mustRenew() {
		report.Store = c.log.Identity.Store
	}
	return report
}

func (c *Core) hasCaughtUp() bool {
	if c.state == cluster.PrimaryActive {
		return c.role.Active && c.lease.leading.advisory.Status == advisories.Active
	}
	end := c.lease.following.backlogEnd
	return c.state == cluster.ReplicaHealed && end != 0 && c.applied >= end && !c.log.Identity.Torn
}

func (c *Core) resigned() bool {
	return c.assignment.Primary == c.node && c.lastLed == c.assignment.Lease && !c.state.Primary()
}

// stalled measures progress, not age: a long catch-up that is moving is no stall.
func (c *Core) stalled() bool {
	stuck := c.now-c.lease.progress > c.tuning.Patience
	switch c.state {
	case cluster.PrimaryGathering:
		return !c.lease.leading.awaitingUntorn && c.now-c.lease.began > c.tuning.Patience
	case cluster.PrimaryCatchingUp:
		return stuck && !exclusive(c.lanes[DiskLane].task)
	case cluster.PrimaryReplicating:
		return stuck
	case cluster.PrimaryActive:
		return stuck && c.applied < c.last.Index || !c.Serving()
	}
	return false
}

// waiting says what the replica lacks, and from whom.
func (c *Core) waiting() string {
	if in := c.lease.incoming; in != nil {
		return "receiving a snapshot from " + string(in.source)
	}
	if c.emptied() && c.lease.id != 0 {
		return "waiting for a snapshot, for which it has deleted its old copy"
	}
	switch c.state {
	case cluster.Unknown:
		return c.waitingForRole()
	case cluster.Failed:
		if c.lifecycle.cause == nil {
			return "opening its store again"
		}
		return "failed: " + c.lifecycle.cause.Error()
	case cluster.PrimaryGathering:
		return c.waitingForAnswers()
	case cluster.PrimaryCatchingUp:
		if missing, lacking := c.firstLacking(); lacking {
			return c.waitingForFrame(missing)
		}
	case cluster.PrimaryReplicating:
		if c.commit < c.lease.start {
			return "waiting for " + c.peerNames(func(p *peer) bool { return !p.healed }) + " to heal"
		}
	case cluster.PrimaryActive:
		if c.superseded() {
			return fmt.Sprintf("it has been replaced: waiting for the ledger to show lease %d", c.lease.leading.leaseSeen)
		}
		if !c.majority(true, c.responsive) {
			return "no majority: waiting for " + c.peerNames(func(p *peer) bool { return !c.responsive(p) })
		}
		if !c.role.Active && c.applied < c.last.Index {
			return fmt.Sprintf("waiting for frame %d to be committed and applied", c.last.Index)
		}
	case cluster.ReplicaHealing:
		if why := c.waitingToHeal(); why != "" {
			return why
		}
	}
	if len(c.log.Holes) == 0 || !c.lifecycle.open {
		return ""
	}
	damage := fmt.Sprintf("frame %d is damaged (%d in all)", c.log.Holes[0].First, c.log.Holes.Count())
	if len(c.others()) == 0 {
		return damage + noOtherCopy
	}
	return damage + ": waiting for a good copy from " + names(c.others())
}

// These are added to a reason when only an operator can help.
const (
	recoverHint = "; see holdfast recover"
	noOtherCopy = ", and there is no other copy" + recoverHint
)

func (c *Core) waitingForRole() string {
	switch {
	case !c.lifecycle.open:
		return "opening its store"
	case !c.registered():
		return "waiting for the ledger to register its store"
	}
	return "waiting for the ledger to raise the lease"
}

func (c *Core) waitingForAnswers() string {
	lead := &c.lease.leading
	if lead.unsupplied != 0 {
		return c.waitingForFrame(lead.unsupplied)
	}
	var lost []cluster.NodeID
	if c.lost() {
		lost = append(lost, c.node)
	}
	for _, p := range lead.peers {
		if p.answer != nil && p.answer.Lost {
			lost = append(lost, p.node)
		}
	}
	why := "waiting for " + c.peerNames(func(p *peer) bool { return p.answer == nil }) + " to say where its log ends"
	switch {
	case len(lost) == len(c.assignment.Replicas) || len(lost) > 0 && c.allAnswered():
		return "too few intact copies are left: " + names(lost) + " lost data" + recoverHint
	case len(lost) > 0:
		return why + ", because " + names(lost) + " lost data"
	case lead.awaitingUntorn:
		return why + ", because a log was torn"
	}
	return why
}

func (c *Core) allAnswered() bool {
	for _, p := range c.lease.leading.peers {
		if p.answer == nil {
			return false
		}
	}
	return true
}

func (c *Core) waitingForFrame(index cluster.Index) string {
	if len(c.others()) == 0 {
		return fmt.Sprintf("frame %d is damaged", index) + noOtherCopy
	}
	if c.allAnswered() {
		return fmt.Sprintf("waiting for a good copy of frame %d from %s", index, names(c.others()))
	}
	return fmt.Sprintf("waiting for a good copy of frame %d, and for %s to answer", index,
		c.peerNames(func(p *peer) bool { return p.answer == nil }))
}

func (c *Core) waitingToHeal() string {
	primary, next := c.assignment.Primary, c.matched()+1
	switch {
	case c.lease.catchUp.source == "":
		return fmt.Sprintf("waiting for the primary, %s, to start lease %d", primary, c.lease.id)
	case c.shortOfRoom(next):
		return "waiting for disk room to catch up"
	case next <= c.lease.start:
		return fmt.Sprintf("copying the frames through %d from %s", c.lease.start, primary)
	}
	return ""
}

func (c *Core) peerNames(chosen func(*peer) bool) string {
	var nodes []cluster.NodeID
	for _, p := range c.lease.leading.peers {
		if chosen(p) {
			nodes = append(nodes, p.node)
		}
	}
	return names(nodes)
}

func names(nodes []cluster.NodeID) string {
	if len(nodes) == 0 {
		return "no other node"
	}
	list := make([]string, len(nodes))
	for i, node := range nodes {
		list[i] = string(node)
	}
	return strings.Join(list, ", ")
}
