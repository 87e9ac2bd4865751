package fsm

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// catchUp brings the local log into line with an adopted one: a new primary's with
// the log that it chose, or a replica's with its primary's.
type catchUp struct {
	// source is the replica whose log was adopted, or empty before there is one.
	source cluster.NodeID
	target filestore.History
	pull   pull
	// inbox holds frames of the target that are yet to be written.
	inbox []filestore.Frame
	// madeRoom is set once MakeRoom has been asked for.
	madeRoom bool
}

// matched returns the last frame that the log shares with the target. What is
// committed is shared even where the target's history no longer reaches back to it.
func (c *Core) matched() cluster.Index {
	return max(c.log.History.Common(c.lease.catchUp.target), min(c.commit, c.log.History.Last.Index))
}

// checkAgreement fails the replica if the adopted log lacks a frame that it knows
// to be committed. Only a disk that went back in time, or a forced recovery, leads
// there, and this copy may then be the only one that has the frame.
func (c *Core) checkAgreement() trigger {
	target := c.lease.catchUp.target
	committed, _ := c.log.History.At(min(c.commit, c.log.History.Last.Index))
	_, covered := target.At(committed.Index)
	if target.Holds(committed) || committed.Lease == c.lease.id || !covered && committed.Index <= target.Last.Index {
		return ""
	}
	c.lifecycle.cause = fmt.Errorf("the log of %s lacks frame %v, which this replica knows to be committed", c.lease.catchUp.source, committed)
	return fault
}

func (c *Core) catchingUp() bool {
	healing := c.state == cluster.PrimaryCatchingUp || c.state == cluster.ReplicaHealing
	return healing && c.lease.catchUp.source != "" && c.lease.incoming == nil
}

// pullCatchUp asks for the next window of the target, while the last is written.
func (c *Core) pullCatchUp() {
	up := &c.lease.catchUp
	if !c.catchingUp() || len(up.inbox) > 0 {
		return
	}
	next := c.matched() + 1
	if writing, ok := c.lanes[DiskLane].task.(*Heal); ok {
		next = max(next, writing.Frames[len(writing.Frames)-1].Index()+1)
	}
	wanted, known := up.target.At(next)
	switch {
	case c.emptied():
		c.beginIncoming(c.snapshotSource())
	case next < c.lease.following.first, !known && next <= up.target.Last.Index:
		c.beginIncoming(up.source)
	case next > up.target.Last.Index || c.shortOfRoom(next) || c.freeing():
	case up.pull.reclaimedBy != "" && up.pull.wanted == wanted:
		c.beginIncoming(up.pull.reclaimedBy)
	default:
		c.ask(&up.pull, up.source, Fetch{Purpose: ForCatchUp, From: wanted, Through: up.target.Last.Index})
	}
}

// shortOfRoom reports whether a replica should leave its backlog where it is, so as
// to keep the last of its disk for when commits need it.
func (c *Core) shortOfRoom(next cluster.Index) bool {
	return c.sparingRoom() && next < c.lease.start
}

func (c *Core) sparingRoom() bool { return c.allowance.Room == filestore.Exhausted && !c.commitsWait() }

func (c *Core) onCatchUpFrames(frames []filestore.Frame) {
	up := &c.lease.catchUp
	if c.catchingUp() && len(up.inbox) == 0 {
		up.inbox = framesOf(up.target, frames)
		c.lease.progress = c.now
	}
}

// framesOf returns as many of the frames as belong to the given log. A position
// names one frame for ever, so it does not matter who sent them.
func framesOf(log filestore.History, frames []filestore.Frame) []filestore.Frame {
	if i := slices.IndexFunc(frames, func(f filestore.Frame) bool { return !log.Holds(f.Position()) }); i >= 0 {
		return frames[:i]
	}
	return frames
}

// healTask writes the inbox, and then records that healing is over.
//
// The log is cut only where one of its frames conflicts with a frame in hand. A cut
// made on any weaker evidence could drop a frame that this replica acknowledged,
// and a crash before the rest arrived would lose it.
func (c *Core) healTask() Task {
	if c.mustMakeRoom() {
		c.lease.catchUp.madeRoom = true
		return &MakeRoom{Lease: c.lease.id}
	}
	frames := c.lease.catchUp.inbox
	c.lease.catchUp.inbox = nil
	for len(frames) > 0 && c.log.History.Holds(frames[0].Position()) {
		frames = frames[1:]
	}
	if len(frames) > 0 && c.log.History.Holds(frames[0].Previous()) {
		conflict := frames[0].Index() <= c.log.History.Last.Index
		if conflict && frames[0].Index() <= c.commit {
			panic(fmt.Sprintf("frame %v conflicts with the log, which is committed through %d", frames[0].Position(), c.commit))
		}
		c.cache = cache{}
		return &Heal{Lease: c.lease.id, Cut: conflict, Frames: frames}
	}
	if c.holdsLeaseStart() && !c.recordedHealed() {
		return &FinishHealing{Lease: c.lease.id}
	}
	return nil
}

// mustMakeRoom reports whether a damaged log that was set aside may be using the disk space
// that its replacement needs. A plan shows that the primary has every frame, so the damaged
// log can be deleted.
func (c *Core) mustMakeRoom() bool {
	up, in := &c.lease.catchUp, c.lease.incoming
	short := c.allowance.Room != filestore.Plenty || in != nil && in.lackedRoom
	return c.state == cluster.ReplicaHealing && up.source != "" && !up.madeRoom && c.log.Identity.Healed == 0 && short
}

func (t *Heal) done(c *Core) {
	c.last = c.log.History.Last
	c.lease.progress = c.now
	c.counts.CaughtUpBytes += uint64(sizeOf(t.Frames))
	c.wrote()
}

func (*FinishHealing) done(*Core) {}
func (*MakeRoom) done(*Core)      {}
