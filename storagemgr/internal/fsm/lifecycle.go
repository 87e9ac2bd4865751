package fsm

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// maxDoublings caps the back-off between attempts to open a failed replica.
const maxDoublings = 6

// life is where a replica stands between opening and closing.
type life struct {
	// held is set from when Open is asked for until Close is done, and open while
	// the store is also fit for use.
	held, open bool
	// renewed is set while the store has a new ID that the ledger has yet to register.
	renewed bool

	cause    error
	failures uint32
	failedAt time.Duration
	retryAt  time.Duration

	stopping, dropping bool
	retired            []cluster.StoreID
}

// MustDrop reports whether the ledger has done with node's copy, which has the
// given ID, and returns the Drop that says so.
func MustDrop(a cluster.Assignment, node cluster.NodeID, store cluster.StoreID) (Drop, bool) {
	var drop Drop
	for _, retired := range a.Retired {
		if retired.Node == node {
			drop.Retired = append(drop.Retired, retired.Store)
		}
	}
	_, member := a.Replica(node)
	return drop, !member || store != 0 && slices.Contains(drop.Retired, store)
}

// Finished reports whether the core has stopped or been dropped, and has no more
// tasks to give. A stop does not wait for a drop that has failed: the next start does it.
func (c *Core) Finished() bool {
	settled := !c.life.dropping || c.life.stopping && c.idle(DiskLane)
	return c.state == cluster.Dropped || c.state == cluster.Offline && !c.life.held && settled
}

// lifeTrigger turns the ledger's word and the store's condition into a role.
func (c *Core) lifeTrigger() trigger {
	if c.state == cluster.Offline || c.state == cluster.Dropped {
		return ""
	}
	if c.life.open {
		if drop, must := MustDrop(c.assignment, c.node, c.log.Identity.Store); must {
			c.life.dropping, c.life.retired = true, drop.Retired
		}
	}
	named := c.assignment.Primary == c.node
	switch {
	case c.life.dropping && c.state.Primary():
		return namedReplica
	case c.life.dropping, c.life.stopping && c.state != cluster.PrimaryActive:
		return stopped
	case c.state == cluster.Failed && c.life.open:
		return reopened
	case c.registered() && c.term.lease == c.assignment.Lease:
		return ""
	case c.registered() && !named:
		return namedReplica
	case c.registered() && c.led < c.assignment.Lease:
		return namedPrimary
	case c.term.lease != 0:
		return unseated
	}
	return ""
}

// registered reports whether the ledger knows this very store. Until it does, the
// replica answers nothing: a wiped disk must not pass for the one it replaced.
func (c *Core) registered() bool {
	record, _ := c.assignment.Replica(c.node)
	return c.life.open && record.Store == c.log.Identity.Store
}

// mustRenew reports whether the ledger expects another store than this one, which
// must then take a new ID before it offers itself.
func (c *Core) mustRenew() bool {
	if c.registered() {
		c.life.renewed = false
	}
	record, _ := c.assignment.Replica(c.node)
	return record.Store != 0 && !c.registered() && !c.life.renewed
}

// lifeTask returns the next step of opening, closing or removing the store.
func (c *Core) lifeTask() Task {
	switch {
	case c.state == cluster.Dropped:
		return nil
	case c.life.held && (!c.life.open || c.state == cluster.Offline && len(c.unwritten) == 0):
		return &Close{}
	case c.life.held || c.now < c.life.retryAt:
		return nil
	case c.state == cluster.Offline && c.life.dropping:
		return &Remove{Retired: c.life.retired}
	case c.state != cluster.Offline && c.assignment.Lease != 0:
		return &Open{}
	}
	return nil
}

func (t *Open) done(c *Core) {
	c.replica = replica{log: c.log, last: c.log.History.Last}
	c.life.open, c.life.renewed = true, c.life.renewed || t.Recovery.Renewed
	c.restored()
	c.upkeep.scrubDue = c.now + c.tuning.Upkeep
}

// restored notes that the state machine has been built from the checkpoint.
func (c *Core) restored() {
	c.applied = c.log.Checkpoint.Index
	c.commit = max(c.commit, c.applied)
	c.upkeep = upkeep{checkpointed: c.applied}
}

func (*Renew) done(c *Core)  { c.life.renewed = true }
func (*Remove) done(c *Core) { c.fire(removed) }

func (*Close) done(c *Core) {
	c.life.held, c.life.open = false, false
	c.replica = replica{log: c.log}
}

// fail takes this one replica out of service, to be closed and opened again.
func (c *Core) fail(cause error) {
	if c.state == cluster.Dropped || c.life.held && !c.life.open && c.life.cause != nil {
		return // what goes wrong on the way to closing is part of the same failure
	}
	c.life.cause = cause
	c.fire(fault)
}

func (c *Core) backOff() {
	c.endTerm()
	c.life.open, c.life.failedAt = false, c.now
	c.replica = replica{log: c.log, role: c.role}
	c.countFailure()
	c.counts.Failures++
}

func (c *Core) countFailure() {
	wait := c.tuning.Backoff << min(c.life.failures, maxDoublings)
	c.life.failures++
	c.life.retryAt = c.now + wait/2 + time.Duration(c.random()%uint64(wait/2+1))
}

// watch is the watchdog. It looks at tasks, not at peers: a replica that is kept
// waiting by others is not at fault.
func (c *Core) watch() {
	for id := range c.lanes {
		l := &c.lanes[id]
		if l.task == nil || c.now-l.since <= c.allowance(Lane(id), l.task) {
			continue
		}
		if !l.overdue {
			l.overdue = true
			c.fail(fmt.Errorf("%v lane: no progress for %v", Lane(id), (c.now - l.since).Round(time.Millisecond)))
		} else if c.now >= c.life.retryAt {
			// It cannot be opened again while the task is out. Counting on lets the
			// ledger see that it keeps failing.
			c.countFailure()
		}
	}
	if c.life.open && c.now-c.life.failedAt > 3*c.tuning.Watchdog {
		c.life.failures = 0
	}
}

func (c *Core) allowance(lane Lane, task Task) time.Duration {
	if lane == BackgroundLane || exclusive(task) {
		return 10 * c.tuning.Watchdog
	}
	return c.tuning.Watchdog
}
