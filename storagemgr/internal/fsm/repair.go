package fsm

import (
	"errors"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
)

// recheckPause is how many upkeep periods pass between two readings of a hole that stays.
const recheckPause = 10

// repair fills the log's holes from other replicas. It goes on in every state that
// has a lease, beside everything else.
type repair struct {
	// suspect is a frame that a reader found damaged, and that is yet to be examined.
	suspect    cluster.Index
	examineDue time.Duration
	// recheckDue is when a hole that nobody has filled is next read again. They take turns.
	recheckDue time.Duration
	rechecks   int

	// after is where the search for the next hole starts. It moves past a hole that
	// nobody can fill, so that one does not hold up the rest.
	after cluster.Index
	pull  pull
	inbox []filestore.Frame
}

func (c *Core) suspect(index cluster.Index) {
	if index != 0 && c.lifecycle.open && !c.log.Holes.Contains(index) {
		c.repair.suspect = index
	}
}

// unreadable reports whether reading the frame would only find the same damage again.
func (c *Core) unreadable(index cluster.Index) bool {
	return index == c.repair.suspect || c.log.Holes.Contains(index)
}

// noteAwaited looks for a panic of the state machine over a damaged record.
func (c *Core) noteAwaited(failure error) {
	crash, panicked := errors.AsType[*panics.Error](failure)
	if !panicked {
		return
	}
	if damage, found := errors.AsType[*filestore.Damage](crash); found {
		c.lifecycle.awaited = damage.Frame
	}
}

// awaitsRepair reports whether applying would only fail the state machine again.
func (c *Core) awaitsRepair() bool {
	if c.lifecycle.awaited != 0 && !c.unreadable(c.lifecycle.awaited) {
		c.lifecycle.awaited = 0
	}
	return c.lifecycle.awaited != 0
}

func (c *Core) repairTask() Task {
	r := &c.repair
	switch {
	case r.suspect != 0 && c.due(&r.examineDue, c.tuning.Retry):
		return &Examine{Frame: r.suspect}
	case len(r.inbox) > 0:
		task := &Repair{Frames: r.inbox}
		r.inbox = nil
		return task
	case len(c.log.Holes) == 0 || r.recheckDue == 0:
		r.recheckDue = c.now + recheckPause*c.tuning.Upkeep
	case c.now >= r.recheckDue:
		// A sector that could not be read may be readable again, and no peer may have the frame.
		r.rechecks++
		r.recheckDue = 0
		return &Examine{Frame: c.log.Holes[r.rechecks%len(c.log.Holes)].First}
	}
	return nil
}

func (t *Examine) done(c *Core) {
	if c.repair.suspect == t.Frame {
		c.repair.suspect = 0
	}
}

// countRepair is for every task that ends, since the damage that one repairs may have failed the replica meanwhile.
func (c *Core) countRepair(e Done) {
	if t, is := e.Task.(*Repair); is && e.Err == nil {
		c.counts.RepairedFrames += uint64(len(t.Frames))
	}
}

func (*Repair) done(c *Core) {
	c.lease.progress, c.lease.following.receiptDue = c.now, c.now
	c.advanceCommit()
}

func (c *Core) pullRepairs() {
	r := &c.repair
	if _, writing := c.lanes[DiskLane].task.(*Repair); len(c.log.Holes) == 0 || len(r.inbox) > 0 || writing || c.emptied() || c.freeing() {
		return
	}
	hole := c.log.Holes[0]
	for _, span := range c.log.Holes {
		if span.First > r.after {
			hole = span
			break
		}
	}
	wanted, _ := c.log.History.At(hole.First)
	if r.pull.wanted != wanted || !c.triedAll(&r.pull) {
		c.ask(&r.pull, c.assignment.Primary, Fetch{Purpose: ForRepair, From: wanted, Through: hole.Last})
		return
	}
	if c.now < r.pull.due {
		return
	}
	// A hole whose frame has been applied goes away when its segment is reclaimed. One
	// that holds up applying, and has been reclaimed by the others, needs a snapshot.
	if r.pull.reclaimedBy != "" && (hole.Last > c.applied || c.awaitsRepair()) && c.mayInstall() {
		c.beginIncoming(r.pull.reclaimedBy)
	}
	r.after, r.pull = hole.Last, pull{turn: r.pull.turn}
}

func (c *Core) onRepairFrames(frames []filestore.Frame) {
	c.repair.inbox = framesOf(c.log.History, frames)
}
