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

	// hasRoom is set once it has been given disk room, of which claimed is yet to be used.
	hasRoom, lackedRoom bool
	claimed             int64

	// extendsLog is set when the log reaches the frames that the snapshot needs. The rest of
	// those are then appended to it, so that none is on the disk twice. Otherwise they are
	// staged, from next on.
	extendsLog bool
	next       cluster.Index
	pull       pull

	// pending is what has arrived and is yet to be staged.
	pending *Stage
}

func (c *Core) beginIncoming(source cluster.NodeID) {
	if c.lease.incoming != nil || source == "" || c.now < c.lease.snapshotDue {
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
	case late:
		c.endIncoming()
	case in.manifest != nil && in.manifest.History.Last.Index <= c.applied:
		c.endIncoming()
		c.lease.snapshotDue = c.now + c.tuning.Retry
	case in.pending != nil:
	case in.manifest == nil || in.offset < in.manifest.Size:
		if c.due(&in.due, c.tuning.transferRetry()) {
			c.send(in.source, SnapshotRequest{ID: in.id, Offset: in.offset, Committed: c.log.Emptied})
		}
	case in.extendsLog && (len(c.lease.catchUp.inbox) > 0 || !c.writesDone() || c.sparingRoom()):
	case !c.hasSnapshotFrames(in):
		wanted, _ := in.manifest.History.At(c.nextSnapshotFrame(in))
		c.ask(&in.pull, in.source, Fetch{Purpose: ForSnapshot, From: wanted, Through: in.manifest.History.Last.Index})
		if in.pull.reclaimedBy == in.source {
			c.endIncoming()
		}
	}
}

func (c *Core) nextSnapshotFrame(in *incomingSnapshot) cluster.Index {
	if in.extendsLog {
		return c.log.History.Common(in.manifest.History) + 1
	}
	return in.next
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
			c.lease.snapshotDue = c.now + c.tuning.Retry
		}
		return
	case m.Offset != in.offset || in.pending != nil:
		return
	case in.manifest == nil && m.Manifest.History.Last.Index < c.log.Emptied.Index:
		c.endIncoming() // it was asked for before the store was emptied
		return
	case in.manifest == nil:
		in.manifest, in.next = &m.Manifest, m.Manifest.Needed
		in.extendsLog = c.log.History.Holds(m.Manifest.History.Last) ||
			in.next >= c.log.Needed && c.log.History.Common(m.Manifest.History)+1 >= in.next && c.log.History.Last.Index > 0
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
	if in.manifest == nil || in.pending != nil || frames[0].Index() != c.nextSnapshotFrame(in) {
		return
	}
	frames = framesOf(in.manifest.History, frames)
	if in.extendsLog {
		c.lease.catchUp.inbox = frames
	} else {
		in.pending, in.next = &Stage{ID: in.id, Frames: frames}, in.next+cluster.Index(len(frames))
	}
	in.progress, c.lease.progress = c.now, c.now
}

func (c *Core) stageTask() Task {
	in := c.lease.incoming
	switch {
	case c.staged != 0 && (in == nil || in.id != c.staged):
		c.staged = 0
		return &Unstage{}
	case in == nil || in.pending == nil || !in.hasRoom:
		return nil
	}
	task := in.pending
	c.staged, in.pending = in.id, nil
	return task
}

func (t *Stage) done(c *Core) {
	in, bytes := c.lease.incoming, len(t.Chunk)+sizeOf(t.Frames)
	c.counts.CaughtUpBytes += uint64(bytes)
	if in == nil || in.id != t.ID {
		return
	}
	in.claimed = max(0, in.claimed-int64(bytes))
	switch {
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
	c.staged = 0
	c.replaced()
	c.counts.SnapshotsInstalled++
}

// replaced notes that the store's state and the start of its log have been replaced.
func (c *Core) replaced() {
	c.last, c.cache, c.repair = c.log.History.Last, cache{}, repair{}
	c.restored()
	for _, out := range c.outgoing {
		out.ended = true
	}
	c.lease.progress = c.now
	if in := c.lease.incoming; in != nil {
		in.progress = c.now
	}
}
