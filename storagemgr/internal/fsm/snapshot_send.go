package fsm

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// outgoingSnapshot is a snapshot that a peer has asked for. There is at most one for each
// peer. It ends when the peer says so or goes quiet, and with the lease.
type outgoingSnapshot struct {
	id    SnapshotID
	to    cluster.NodeID
	heard time.Duration
	// through is what had been applied when it was asked for, or else the frame that it must
	// include. The snapshot waits for a checkpoint that includes that.
	through cluster.Index
	// manifest is nil until the snapshot is pinned.
	manifest *filestore.Manifest
	// wanted is the request to answer next.
	wanted *SnapshotRequest
	// sent is set once the last of the checkpoint has gone out.
	sent, ended bool
}

func (c *Core) outgoingTo(node cluster.NodeID) *outgoingSnapshot {
	if i := slices.IndexFunc(c.outgoing, func(out *outgoingSnapshot) bool { return out.to == node && !out.ended }); i >= 0 {
		return c.outgoing[i]
	}
	return nil
}

func (c *Core) outgoingByID(id SnapshotID) *outgoingSnapshot {
	if i := slices.IndexFunc(c.outgoing, func(out *outgoingSnapshot) bool { return out.id == id }); i >= 0 {
		return c.outgoing[i]
	}
	return nil
}

func (c *Core) onSnapshotRequest(from cluster.NodeID, m SnapshotRequest) {
	out := c.outgoingByID(m.ID)
	switch {
	case out != nil && (out.to != from || out.ended):
	case out != nil:
		out.wanted, out.heard, out.ended = &m, c.now, m.Finished
	case m.Finished:
	case m.Offset > 0, c.emptied(), m.Committed.Index > c.applied && !c.log.History.Holds(m.Committed):
		c.send(from, SnapshotChunk{ID: m.ID})
	default:
		// This replica may not know that the frame is committed, and be unable to learn so
		// until the asker has healed.
		c.commit = max(c.commit, m.Committed.Index)
		if earlier := c.outgoingTo(from); earlier != nil {
			earlier.ended = true
		}
		// Those that have ended wait for the background lane to release them, which may be slow.
		if len(c.outgoing) < 2*len(c.assignment.Replicas) {
			through := max(c.applied, m.Committed.Index)
			c.outgoing = append(c.outgoing, &outgoingSnapshot{id: m.ID, to: from, heard: c.now, through: through, wanted: &m})
		}
	}
}

// flushWanted reports whether a snapshot is waiting for a checkpoint.
func (c *Core) flushWanted() bool {
	return slices.ContainsFunc(c.outgoing, func(out *outgoingSnapshot) bool {
		return !out.ended && out.through > c.upkeep.checkpointed && out.through <= c.applied
	})
}

// sendingCheckpoint reports whether a peer is yet to get all of a snapshot's checkpoint.
func (c *Core) sendingCheckpoint() bool {
	return slices.ContainsFunc(c.outgoing, func(out *outgoingSnapshot) bool { return !out.ended && !out.sent })
}

func (c *Core) outgoingTask() Task {
	for i, out := range c.outgoing {
		switch {
		case out.ended || c.now-out.heard > c.tuning.snapshotTimeout():
			c.outgoing = slices.Delete(c.outgoing, i, i+1)
			return &Release{ID: out.id}
		case out.manifest == nil && out.through <= c.upkeep.checkpointed && !c.upkeep.rewrite:
			return &Pin{ID: out.id}
		case out.manifest != nil && out.wanted != nil && c.maySupply(out.to):
			task := &ReadChunk{ID: out.id, Offset: out.wanted.Offset, Size: c.tuning.Chunk}
			out.wanted = nil
			return task
		}
	}
	return nil
}

func (t *Pin) done(c *Core) {
	if t.Damaged {
		c.upkeep.rewrite = true
		return
	}
	c.outgoingByID(t.ID).manifest = &t.Manifest
	c.counts.SnapshotsPinned++
}

func (t *ReadChunk) done(c *Core) {
	out := c.outgoingByID(t.ID)
	if out.ended || len(t.Data) == 0 {
		return
	}
	c.spend(len(t.Data))
	out.sent = t.Offset+int64(len(t.Data)) >= out.manifest.Size
	if c.state == cluster.PrimaryReplicating {
		c.lease.progress = c.now
	}
	c.send(out.to, SnapshotChunk{ID: out.id, Manifest: *out.manifest, Offset: t.Offset, Data: t.Data})
}

func (*Release) done(c *Core) { c.upkeep.reclaimable = true }
