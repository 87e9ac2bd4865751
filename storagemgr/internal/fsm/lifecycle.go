package fsm

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// maxDoublings caps the back-off between attempts to open a failed replica.
const maxDoublings = 6

// lifecycle is the state of a replica's store, from opening to closing.
type lifecycle struct {
	// needsClose is set from when Open is asked for until Close is done. open is set
	// while the store is also fit for use.
	needsClose, open bool
	// renewed is set while the store has a new ID that the ledger has yet to register.
	renewed bool
	// doubted is set while the store may be worse off than the core's log says.
	doubted bool
	// snapshotOverran is set from when a snapshot fills the disk, though it had been given room,
	// until all that can go before the next one has gone. A manifest's size is only an estimate.
	snapshotOverran bool
	// logOverran is set from when a write to the log fills the disk until the store is open again.
	logOverran bool
	// awaited, unless zero, is a damaged frame that the state machine failed for want of.
	awaited cluster.Index

	cause    error
	failures FailureCount
	failedAt time.Duration
	retryAt  time.Duration

	stopping, dropping bool
	retired            []cluster.StoreID
}

// MustDrop reports whether the ledger has retired node's copy, which has the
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
	settled := !c.lifecycle.dropping || c.lifecycle.stopping && c.idle(DiskLane)
	return c.state == cluster.Dropped || c.state == cluster.Offline && !c.lifecycle.needsClose && settled
}

// lifecycleTrigger turns the assignment and the store's condition into a role.
func (c *Core) lifecycleTrigger() trigger {
	if c.state == cluster.Offline || c.state == cluster.Dropped {
		return ""
	}
	if c.lifecycle.open {
		if drop, must := MustDrop(c.assignment, c.node, c.log.Identity.Store); must {
			c.lifecycle.dropping, c.lifecycle.retired = true, drop.Retired
		}
	}
	named := c.assignment.Primary == c.node
	switch {
	case c.lifecycle.dropping && c.state.Primary():
		return namedReplica
	case c.lifecycle.dropping, c.lifecycle.stopping && c.state != cluster.PrimaryActive:
		return stopped
	case c.state == cluster.Failed && c.lifecycle.open:
		return reopened
	case c.registered() && c.lease.id == c.assignment.Lease:
		return ""
	case c.registered() && !named:
		return namedReplica
	case c.registered() && c.lastLed < c.assignment.Lease:
		return namedPrimary
	case c.lease.id != 0:
		return roleLost
	}
	return ""
}

// registered reports whether the ledger knows this very store. Until it does, the
// replica answers nothing: a wiped disk must not pass for the one it replaced.
func (c *Core) registered() bool {
	record, _ := c.assignment.Replica(c.node)
	return c.lifecycle.open && record.Store == c.log.Identity.Store
}

// mustRenew reports whether the ledger expects another store than this one, which
// must then take a new ID before it offers itself.
func (c *Core) mustRenew() bool {
	if c.registered() {
		c.lifecycle.renewed = false
	}
	record, _ := c.assignment.Replica(c.node)
	return record.Store != 0 && !c.registered() && !c.lifecycle.renewed
}

// lifecycleTask returns the next step of opening, closing or removing the store.
func (c *Core) lifecycleTask() Task {
	switch {
	case c.state == cluster.Dropped:
		return nil
	case c.lifecycle.needsClose && (!c.lifecycle.open || c.state == cluster.Offline && len(c.unwritten) == 0):
		return &Close{}
	case c.lifecycle.needsClose || c.now < c.lifecycle.retryAt:
		return nil
	case c.state == cluster.Offline && c.lifecycle.dropping:
		return &Remove{Retired: c.lifecycle.retired}
	case c.state != cluster.Offline && c.assignment.Lease != 0:
		return &Open{}
	}
	return nil
}

func (t *Open) done(c *Core) {
	c.replica = replica{log: c.log, last: c.log.History.Last}
	c.lifecycle.open, c.lifecycle.renewed = true, c.lifecycle.renewed || t.Recovery.Renewed
	c.restored()
	c.suspect(c.lifecycle.awaited)
	c.upkeep.scrubDue = c.now + c.tuning.Upkeep
	c.beginFreeing()
}

// noteDoubt is for every task that ends, since the store's state is not taken from one that has
// failed or come too late.
func (c *Core) noteDoubt(task Task) {
	switch t := task.(type) {
	case *Open:
		c.lifecycle.doubted = c.lifecycle.doubted || t.Recovery.Renewed || len(t.Recovery.Damage) > 0
	case *Empty:
		c.lifecycle.doubted = true
	}
}

// restored notes that the state machine has been built from the checkpoint, if there is one.
func (c *Core) restored() {
	c.applied, c.lifecycle.doubted = c.log.Checkpoint.Index, false
	if c.emptied() {
		c.applied = 0
	}
	c.commit = max(c.commit, c.applied)
	c.upkeep = upkeep{checkpointed: c.applied}
}

func (*Renew) done(c *Core)  { c.lifecycle.renewed = true }
func (*Remove) done(c *Core) { c.fire(removed) }

func (*Close) done(c *Core) {
	c.lifecycle.needsClose, c.lifecycle.open = false, false
	c.replica = replica{log: c.log}
}

// fail takes this one replica out of service, to be closed and opened again.
func (c *Core) fail(cause error) {
	c.noteAwaited(cause)
	if c.state == cluster.Dropped || c.lifecycle.needsClose && !c.lifecycle.open && c.lifecycle.cause != nil {
		return // what goes wrong on the way to closing is part of the same failure
	}
	c.lifecycle.cause = cause
	c.fire(fault)
}

func (c *Core) backOff() {
	c.endLease()
	c.lifecycle.open, c.lifecycle.failedAt = false, c.now
	c.replica = replica{log: c.log, role: c.role}
	c.countFailure()
	c.counts.Failures++
}

func (c *Core) countFailure() {
	wait := c.tuning.Backoff << c.lifecycle.failures.Add()
	c.lifecycle.retryAt = c.now + wait/2 + time.Duration(c.random()%uint64(wait/2+1))
}

// checkWatchdog is the watchdog. It looks at tasks, not at peers: a replica that is kept
// waiting by others is not at fault.
func (c *Core) checkWatchdog() {
	for id := range c.lanes {
		l := &c.lanes[id]
		if l.task == nil || c.now-l.since <= c.timeLimit(Lane(id), l.task) {
			continue
		}
		if !l.overdue {
			l.overdue = true
			c.fail(fmt.Errorf("%v lane: no progress for %v", Lane(id), (c.now - l.since).Round(time.Millisecond)))
		} else if c.now >= c.lifecycle.retryAt {
			// It cannot be opened again until the task returns. Counting more failures
			// lets the ledger see that it keeps failing.
			c.countFailure()
		}
	}
	if c.lifecycle.open && c.now-c.lifecycle.failedAt > 3*c.tuning.Watchdog {
		c.lifecycle.failures.RanWell()
	}
}

func (c *Core) timeLimit(lane Lane, task Task) time.Duration {
	if lane == BackgroundLane || exclusive(task) {
		return 10 * c.tuning.Watchdog
	}
	return c.tuning.Watchdog
}
