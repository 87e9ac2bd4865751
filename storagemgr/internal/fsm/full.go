package fsm

import (
	"errors"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// A write that finds the disk full fails the replica. Were it simply tried again after the
// reopening, it would fail before anything had been reclaimed, for ever. So the replica first
// takes no frames for a while, and frees what it can: by a checkpoint of its own, and then by
// a snapshot, for which it empties its store.

// freeingPause is how many upkeep periods each of those two ways is given.
const freeingPause = 5

// noteFullDisk is for every task that ends.
func (c *Core) noteFullDisk(e Done) {
	if !errors.Is(e.Err, syscall.ENOSPC) {
		return
	}
	switch e.Task.(type) {
	case *Stage:
		c.lifecycle.snapshotOverran = true
	case *Heal, *Write, *Repair:
		c.lifecycle.logOverran = true
	}
}

// beginFreeing is for a store that has just been opened.
func (c *Core) beginFreeing() {
	if c.lifecycle.logOverran {
		c.lifecycle.logOverran, c.upkeep.freeingUntil = false, c.now+2*freeingPause*c.tuning.Upkeep
	}
}

// freeing reports whether the replica takes no frames, because it is yet to make room for them.
func (c *Core) freeing() bool { return c.upkeep.freeingUntil != 0 }

func (c *Core) free() {
	switch left := c.upkeep.freeingUntil - c.now; {
	case !c.freeing() || c.lease.incoming != nil:
	case left <= 0 || c.allowance.Room == filestore.Plenty:
		c.upkeep.freeingUntil = 0
	case left > freeingPause*c.tuning.Upkeep || !c.mayInstall():
	case c.log.Holes.Contains(c.applied+1) || c.lacksCommitted():
		c.beginIncoming(c.snapshotSource())
	}
}

// lacksCommitted reports whether the source's state may be ahead of all that this log can give.
func (c *Core) lacksCommitted() bool {
	if c.state.Primary() {
		return c.lease.catchUp.target.Last.Index > c.matched()
	}
	return c.lease.following.commit > c.log.History.Last.Index
}

func (c *Core) mayInstall() bool { return !c.state.Primary() || c.state == cluster.PrimaryCatchingUp }
