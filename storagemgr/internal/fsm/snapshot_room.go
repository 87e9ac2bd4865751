package fsm

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// findSnapshotRoom gives an incoming snapshot its room before any of it is written. If it does
// not fit, the replica deletes a damaged log that was set aside, and then its own old copy. If
// it still does not, the replica fails: it tries again later, and the ledger may move it.
func (c *Core) findSnapshotRoom() trigger {
	in := c.lease.incoming
	if in == nil || in.manifest == nil || in.hasRoom || in.manifest.History.Last.Index <= c.applied || c.state == cluster.ReplicaHealed {
		return ""
	}
	// What these tasks free is not counted until they are done.
	_, unstaging := c.lanes[BackgroundLane].task.(*Unstage)
	if c.staged != 0 || unstaging || !c.writesDone() {
		return ""
	}
	if c.lifecycle.snapshotOverran || c.freeing() {
		in.lackedRoom = true
		if c.mustMakeRoom() || c.mustEmpty() {
			return ""
		}
		c.lifecycle.snapshotOverran, c.upkeep.freeingUntil = false, 0
	}
	bytes := in.manifest.Size
	if !in.extendsLog {
		bytes += in.manifest.FrameBytes
	}
	lacking := c.account.ClaimSnapshot(bytes, c.snapshotMayUseReserve(in))
	if lacking == 0 {
		in.hasRoom, in.claimed = true, bytes
		return ""
	}
	in.lackedRoom = true
	if c.mustMakeRoom() || c.mustEmpty() {
		return ""
	}
	c.lifecycle.cause = fmt.Errorf("%w: a snapshot from %s needs %d bytes, which is %d too many", syscall.ENOSPC, in.source, bytes, lacking)
	return fault
}

// commitsWait reports whether the partition may be unable to commit without this replica.
func (c *Core) commitsWait() bool { return c.state.Primary() || c.lease.following.urgent }

// snapshotMayUseReserve also holds where the snapshot is no more than the reserve is for, a
// checkpoint and catch-up. And below level 2 the old copy cannot go first, so the reserve is
// all that a full replica has with which to replace it.
func (c *Core) snapshotMayUseReserve(in *incomingSnapshot) bool {
	return c.commitsWait() || c.level < cluster.Level2 ||
		in.extendsLog && (c.hasSnapshotFrames(in) || c.allowance.Room != filestore.Exhausted)
}

// emptied reports whether the replica has given up its state, and awaits a snapshot. Until
// then it applies, repairs and reclaims nothing, and cannot heal.
func (c *Core) emptied() bool { return c.log.Emptied.Index != 0 }

// mustEmpty reports whether a snapshot lacks room, and emptying the store would free some.
func (c *Core) mustEmpty() bool {
	in := c.lease.incoming
	return in != nil && in.lackedRoom && !in.hasRoom && c.level >= cluster.Level2 && in.manifest.History.Last.Index > c.applied &&
		min(in.manifest.Needed, c.log.History.Last.Index+1) > c.log.Needed && !c.backsUp(in.manifest)
}

// backsUp reports whether the replica can reach a snapshot's state by itself. It may then be
// the only one beside the source that can, and must not give that up.
func (c *Core) backsUp(snapshot *filestore.Manifest) bool {
	return c.log.History.Holds(snapshot.History.Last) && len(c.log.Holes) == 0 && !c.emptied()
}

func (c *Core) emptyTask() Task {
	switch {
	case c.storePrimary != (ActivePrimary{}) || c.state != cluster.ReplicaHealing && c.state != cluster.PrimaryCatchingUp:
	case c.mustEmpty() && !c.mustMakeRoom():
		return &Empty{Lease: c.lease.id, Snapshot: *c.lease.incoming.manifest}
	case c.emptied() && c.upkeep.rewrite:
		// The record that the store was emptied is damaged, and is written again.
		return &Empty{Lease: c.lease.id, Snapshot: filestore.Manifest{History: filestore.History{Last: c.log.Emptied}}}
	}
	return nil
}

func (*Empty) done(c *Core) { c.replaced() }

// snapshotSource returns whom an emptied replica asks for its snapshot, or "". Its own log
// may be the one that it has adopted.
func (c *Core) snapshotSource() cluster.NodeID {
	if !c.state.Primary() {
		return c.lease.catchUp.source
	}
	able := slices.DeleteFunc(slices.Clone(c.lease.leading.peers), func(p *peer) bool {
		return p.answer == nil || p.answer.History.Last.Compare(c.log.Emptied) < 0
	})
	if len(able) == 0 {
		return ""
	}
	return able[c.random()%uint64(len(able))].node
}
