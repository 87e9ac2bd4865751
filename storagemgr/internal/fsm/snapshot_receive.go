package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// incomingSnapshot is a snapshot being received, because frames that this replica
// lacks have been reclaimed. The checkpoint comes first, in chunks. The frames that it
// needs are then fetched like any others, unless the log already has them.
type incomingSnapshot struct {
	id       SnapshotID
	source   cluster.NodeID
	progress time.Duration

	// manifest is nil until the first chunk.
	manifest *filestore.Manifest
	offset   int64
	due      time.Duration
	verified bool

	next cluster.Index
	pull pull

	// pending is what has arrived and is yet to be staged.
	pending *Stage
}

func (c *Core) beginIncoming(source cluster.NodeID) {
	if c.lease.incoming != nil {
		return
	}
	id := SnapshotID(c.random() | 1)
	// The source may still be writing the checkpoint for the last request. A new one
	// would need a later checkpoint, which would take as long again.
	if last := c.lease.unanswered; last != nil && last.source == source {
		id = last.id
	}
	c.lease.incoming, c.lease.unanswered = &incomingSnapshot{id: id, source: source, progress: c.now}, nil
	c.lease.catchUp.inbox, c.lease.catchUp.pull = nil, pull{}
}

// endIncoming ends the transfer, complete or not. Whatever it staged is removed later.
func (c *Core) endIncoming() {
	if in := c.lease.incoming; in != nil {
		c.send(in.source, SnapshotRequest{ID: in.id, Finished: true})
		c.lease.incoming = nil
	}
}

func (c *Core) pullSnapshot() {
	in := c.lease.incoming
	if in == nil || exclusive(c.lanes[DiskLane].task) {
		return
	}
	// Time spent on staging does not count against the source. The watchdog bounds that.
	if _, staging := c.lanes[BackgroundLane].task.(*Stage); staging {
		in.progress = c.now
	}
	switch late := c.now-in.progress > c.tuning.snapshotTimeout(); {
	case late && in.manifest == nil:
		c.lease.incoming, c.lease.unanswered = nil, in
	case late, in.manifest != nil && in.manifest.History.Last.Index <= c.applied:
		c.endIncoming()
	case in.pending != nil:
	case in.manifest == nil || in.offset < in.manifest.Size:
		if c.due(&in.due, c.tuning.transferRetry()) {
			c.send(in.source, SnapshotRequest{ID: in.id, Offset: in.offset})
		}
	case !c.hasSnapshotFrames(in):
		wanted, _ := in.manifest.History.At(in.next)
		c.ask(&in.pull, in.source, Fetch{Purpose: ForSnapshot, From: wanted, Through: in.manifest.History.Last.Index})
		if in.pull.reclaimedBy == in.source {
			c.endIncoming()
		}
	}
}

func (c *Core) hasSnapshotFrames(in *incomingSnapshot) bool {
	end := in.manifest.History.Last
	return in.next > end.Index || c.log.History.Holds(end)
}

func (c *Core) onSnapshotChunk(m SnapshotChunk) {
	in := c.lease.incoming
	switch {
	case in == nil || m.ID != in.id || exclusive(c.lanes[DiskLane].task):
		return
	case len(m.Data) == 0:
		if in.manifest == nil || in.offset < in.manifest.Size {
			c.endIncoming()
		}
		return
	case m.Offset != in.offset || in.pending != nil:
		return
	case in.manifest == nil:
		in.manifest, in.next = &m.Manifest, m.Manifest.Needed
	}
	in.offset += int64(len(m.Data))
	in.pending, in.due = &Stage{ID: in.id, Chunk: m.Data}, c.now
	if in.offset >= in.manifest.Size {
		in.pending.Verify = in.manifest
	}
	in.progress, c.lease.progress = c.now, c.now
}

func (c *Core) onSnapshotFrames(frames []filestore.Frame) {
	in := c.lease.incoming
	if in.manifest == nil || in.pending != nil || frames[0].Index() != in.next {
		return
	}
	frames = framesOf(in.manifest.History, frames)
	in.pending, in.next = &Stage{ID: in.id, Frames: frames}, in.next+cluster.Index(len(frames))
	in.progress, c.lease.progress = c.now, c.now
}

func (c *Core) stageTask() Task {
	in := c.lease.incoming
	switch {
	case c.staged != 0 && (in == nil || in.id != c.staged):
		c.staged = 0
		return &Unstage{}
	case in == nil || in.pending == nil:
		return nil
	}
	task := in.pending
	c.staged, in.pending = in.id, nil
	return task
}

func (t *Stage) done(c *Core) {
	c.counts.CaughtUpBytes += uint64(len(t.Chunk) + sizeOf(t.Frames))
	switch in := c.lease.incoming; {
	case in == nil || in.id != t.ID:
	case t.Rejected:
		c.endIncoming()
	case t.Verify != nil:
		in.verified = true
	}
}

func (*Unstage) done(*Core) {}

// installTask swaps a complete snapshot in. A new lease ends the transfer, so the
// snapshot is installed only in the lease in which it was asked for.
func (c *Core) installTask() Task {
	in := c.lease.incoming
	if in == nil || !in.verified || in.pending != nil || !c.hasSnapshotFrames(in) || c.storePrimary != (ActivePrimary{}) ||
		c.state == cluster.ReplicaHealed || in.manifest.History.Last.Index <= c.applied {
		return nil
	}
	return &Install{Lease: c.lease.id}
}

func (*Install) done(c *Core) {
	c.endIncoming()
	c.staged, c.last, c.cache, c.repair = 0, c.log.History.Last, cache{}, repair{}
	c.restored()
	for _, out := range c.outgoing {
		out.ended = true
	}
	c.lease.progress = c.now
	c.counts.SnapshotsInstalled++
}
