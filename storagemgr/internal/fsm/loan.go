package fsm

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// loan is a snapshot that a peer has asked for. There is at most one for each peer.
// It ends when the peer says so or goes quiet, and with the lease.
type loan struct {
	id    SnapshotID
	to    cluster.NodeID
	heard time.Duration
	// through is what had been applied when it was asked for. The snapshot waits for
	// a checkpoint that includes that.
	through cluster.Index
	// manifest is nil until the snapshot is pinned.
	manifest *filestore.Manifest
	// wanted is the request to answer next.
	wanted *SnapshotRequest
	// sent is set once the last of the checkpoint has gone out.
	sent, ended bool
}

func (c *Core) loanTo(node cluster.NodeID) *loan {
	if i := slices.IndexFunc(c.loans, func(l *loan) bool { return l.to == node && !l.ended }); i >= 0 {
		return c.loans[i]
	}
	return nil
}

func (c *Core) loanOf(id SnapshotID) *loan {
	if i := slices.IndexFunc(c.loans, func(l *loan) bool { return l.id == id }); i >= 0 {
		return c.loans[i]
	}
	return nil
}

func (c *Core) onSnapshotRequest(from cluster.NodeID, m SnapshotRequest) {
	l := c.loanOf(m.ID)
	switch {
	case l != nil && (l.to != from || l.ended):
	case l != nil:
		l.wanted, l.heard, l.ended = &m, c.now, m.Finished
	case m.Finished:
	case m.Offset > 0:
		c.send(from, SnapshotChunk{ID: m.ID})
	default:
		if earlier := c.loanTo(from); earlier != nil {
			earlier.ended = true
		}
		// Ended loans wait for the background lane, which may be slow.
		if len(c.loans) < 2*len(c.assignment.Replicas) {
			c.loans = append(c.loans, &loan{id: m.ID, to: from, heard: c.now, through: c.applied, wanted: &m})
		}
	}
}

// flushWanted reports whether a snapshot is waiting for a checkpoint.
func (c *Core) flushWanted() bool {
	return slices.ContainsFunc(c.loans, func(l *loan) bool { return !l.ended && l.through > c.upkeep.checkpointed })
}

// sendingCheckpoint reports whether a peer is yet to get all of a snapshot's checkpoint.
func (c *Core) sendingCheckpoint() bool {
	return slices.ContainsFunc(c.loans, func(l *loan) bool { return !l.ended && !l.sent })
}

func (c *Core) loanTask() Task {
	for i, l := range c.loans {
		switch {
		case l.ended || c.now-l.heard > c.tuning.snapshotTimeout():
			c.loans = slices.Delete(c.loans, i, i+1)
			return &Release{ID: l.id}
		case l.manifest == nil && l.through <= c.upkeep.checkpointed && !c.upkeep.rewrite:
			return &Lend{ID: l.id}
		case l.manifest != nil && l.wanted != nil && c.maySupply(l.to):
			task := &ReadChunk{ID: l.id, Offset: l.wanted.Offset, Size: c.tuning.Chunk}
			l.wanted = nil
			return task
		}
	}
	return nil
}

func (t *Lend) done(c *Core) {
	if t.Damaged {
		c.upkeep.rewrite = true
		return
	}
	c.loanOf(t.ID).manifest = &t.Manifest
	c.counts.SnapshotsLent++
}

func (t *ReadChunk) done(c *Core) {
	l := c.loanOf(t.ID)
	if l.ended || len(t.Data) == 0 {
		return
	}
	c.spend(len(t.Data))
	l.sent = t.Offset+int64(len(t.Data)) >= l.manifest.Size
	if c.state == cluster.PrimaryReplicating {
		c.term.progress = c.now
	}
	c.send(l.to, SnapshotChunk{ID: l.id, Manifest: *l.manifest, Offset: t.Offset, Data: t.Data})
}

func (*Release) done(c *Core) { c.upkeep.reclaimable = true }
