package fsm

import (
	"math"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// scrubPause is how many upkeep periods pass between two passes of the scrubber.
const scrubPause = 60

// upkeep is the background work that keeps disk use, restart time and undetected
// damage small. None of it pauses appends.
type upkeep struct {
	// checkpointed is the last frame in the checkpoint, and unsaved how many bytes
	// have been applied since.
	checkpointed cluster.Index
	unsaved      int64
	// worthwhile is set when a checkpoint would free space or make a hole unneeded,
	// and rewrite when the one on disk is damaged.
	worthwhile, rewrite bool
	estimateDue         time.Duration
	// saving is set from a capture until it is written, and captured waits for the
	// background lane.
	saving     bool
	captured   *Capture
	saveDue    time.Duration
	capturedAt time.Duration

	reclaimable bool
	reclaimDue  time.Duration
	// freeingUntil, unless zero, is when a replica that found its disk full takes frames again.
	freeingUntil time.Duration

	scrubFrom cluster.Index
	scrubDue  time.Duration
}

// captureTask starts a checkpoint when there is a reason to. The distance between
// two grows with their size, so that writing them stays a fixed share of the work.
func (c *Core) captureTask() Task {
	u := &c.upkeep
	if u.saving || c.now < u.saveDue || c.state == cluster.Offline || c.applied == u.checkpointed && !u.rewrite {
		return nil
	}
	// A checkpoint that is not urgent waits while a snapshot is sent, since they share a lane.
	timely := u.worthwhile || u.unsaved >= max(c.checkpointDistance(), 4*c.log.CheckpointSize)
	if u.rewrite || c.flushWanted() || timely && !c.sendingCheckpoint() {
		position, _ := c.log.History.At(c.applied)
		u.saving, u.worthwhile, u.unsaved, u.capturedAt = true, false, 0, c.now
		return &Capture{Position: position}
	}
	if c.due(&u.estimateDue, c.tuning.Upkeep) {
		return &Estimate{Applied: c.applied}
	}
	return nil
}

// checkpointDistance is shorter for a log that grows slowly. That may be one of small records,
// which take the longest to apply again after a restart.
func (c *Core) checkpointDistance() int64 {
	if c.now-c.upkeep.capturedAt >= 2*c.tuning.Upkeep {
		return max(c.tuning.CheckpointEvery/4, 1)
	}
	return c.tuning.CheckpointEvery
}

func (t *Estimate) done(c *Core) {
	frees := t.Freed > 0 && (t.Freed >= 4*c.log.CheckpointSize || c.nearlyFull())
	c.upkeep.worthwhile = frees || len(c.log.Holes) > 0 && c.log.Holes[0].First < t.Needed
}

func (t *Capture) done(c *Core) { c.upkeep.captured = t }

func (t *Checkpoint) done(c *Core) {
	u := &c.upkeep
	u.saving = false
	if t.NoRoom {
		u.worthwhile, u.saveDue = true, c.now+c.tuning.Upkeep
		return
	}
	u.checkpointed, u.rewrite = t.Capture.Position.Index, false
	u.reclaimable, u.reclaimDue = true, c.now
	c.stale = true
	c.counts.Checkpoints++
}

func (c *Core) backgroundTask() Task {
	u := &c.upkeep
	if u.captured != nil {
		task := &Checkpoint{Capture: u.captured}
		u.captured = nil
		return task
	}
	if u.reclaimable && !c.emptied() && c.due(&u.reclaimDue, c.tuning.Upkeep) {
		return c.reclaimTask()
	}
	if task := c.stageTask(); task != nil {
		return task
	}
	if task := c.outgoingTask(); task != nil {
		return task
	}
	if c.now >= u.scrubDue && c.state != cluster.Offline {
		return &Scrub{From: u.scrubFrom}
	}
	return nil
}

// reclaimTask keeps what a live peer has yet to be sent, within a bound.
func (c *Core) reclaimTask() Task {
	task := &Reclaim{Wanted: math.MaxInt64}
	if !c.nearlyFull() {
		task.Spare, task.Stepwise = c.tuning.Retain, !c.freeing()
	}
	for _, p := range c.lease.leading.peers {
		switch {
		case !c.responsive(p) || p.room == filestore.Exhausted:
		case p.streaming:
			task.Wanted = min(task.Wanted, p.match+1)
		case p.answer != nil:
			task.Wanted = min(task.Wanted, p.answer.History.Last.Index+1)
		}
	}
	return task
}

// A file system may hold up every sync while it gives a file's blocks back to the disk. So the
// steps are spread out, the more closely the more are left.
func (t *Reclaim) done(c *Core) {
	c.upkeep.reclaimable, c.stale = t.Left > 0, true
	if t.Freed > 0 {
		c.upkeep.reclaimDue = c.now + c.tuning.Upkeep/time.Duration(2+2*t.Left/t.Freed)
	}
}

func (t *Scrub) done(c *Core) {
	u, result := &c.upkeep, t.Result
	c.suspect(result.Damaged)
	c.counts.ScrubbedBytes += uint64(result.Bytes)
	u.rewrite = u.rewrite || result.CheckpointDamaged
	u.scrubFrom = result.Next
	u.scrubDue = c.now + c.tuning.Retry + time.Duration(float64(result.Bytes)/float64(c.tuning.ScrubRate)*float64(time.Second))
	if result.Next == 0 {
		u.scrubDue += scrubPause * c.tuning.Upkeep
	}
}
