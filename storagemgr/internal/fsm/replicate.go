package fsm

import (
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// Accepting reports whether new appends should be taken, to be proposed later.
func (c *Core) Accepting() bool {
	return c.Serving() && c.role.Active && c.role.Lease == c.lease.id && !c.Draining()
}

// WantsBatch reports whether a Proposed event is welcome now. A batch that could
// still grow is taken only when the disk is free and the replicas are keeping up, so
// that each sync carries all that arrived during the last. A full one is sent ahead.
func (c *Core) WantsBatch(full bool) bool {
	if c.state != cluster.PrimaryActive || !c.live() {
		return false
	}
	return c.writesDone() && c.last.Index-c.commit < c.tuning.Uncommitted || full && sizeOf(c.unwritten) < c.tuning.Window/2
}

// Last returns the position of the newest frame: after Proposed, of that batch.
func (c *Core) Last() cluster.Position { return c.last }

func (c *Core) propose(batch filestore.Batch) {
	if c.state != cluster.PrimaryActive || !c.live() {
		panic(fmt.Sprintf("a batch was proposed to a replica that is %v", c.state))
	}
	if c.applied == c.last.Index {
		c.lease.progress = c.now
	}
	frame := batch.Seal(c.lease.id, c.last)
	c.budget += int64(len(frame) * len(c.lease.leading.peers))
	c.take(frame)
}

// replicate sends each replica what it lacks, without waiting for the local disk.
func (c *Core) replicate() {
	for _, p := range c.lease.leading.peers {
		if !p.streaming {
			continue
		}
		for c.mayStream(p) {
			frames := c.cache.frames(filestore.Span{First: p.next, Last: c.last.Index}, c.tuning.Chunk)
			if len(frames) == 0 {
				break
			}
			c.stream(p, frames)
		}
		// An empty Live spreads the commit, and shows a replica that it has missed frames.
		pause := c.tuning.Repeat
		if p.sentCommit < c.commit || p.match < c.last.Index {
			pause = c.tuning.Retry / 2
		}
		if c.now-p.lastSent >= pause {
			c.stream(p, nil)
		}
	}
}

func (c *Core) mayStream(p *peer) bool {
	return p.streaming && p.next <= c.last.Index && c.windowOpen(p) && !c.pausedForRoom(p)
}

func (c *Core) stream(p *peer, frames []filestore.Frame) {
	c.send(p.node, Live{Next: p.next, First: c.firstFor(p), Commit: c.commit, Demand: c.demand(), Frames: frames})
	p.sentCommit, p.lastSent = c.commit, c.now
	if len(frames) > 0 {
		size := sizeOf(frames)
		p.next += cluster.Index(len(frames))
		p.unacknowledged, p.inFlight = append(p.unacknowledged, sentFrames{last: p.next - 1, bytes: size}), p.inFlight+size
	}
}

func (c *Core) onReceipt(from cluster.NodeID, m Receipt) {
	p := c.peer(from)
	if p == nil || c.state != cluster.PrimaryActive || m.Synced > m.Received || m.Received > c.last.Index {
		return
	}
	if m.Synced > p.match && c.waitsForBacklog(p) {
		c.lease.progress = c.now
	}
	if !p.streaming || m.Synced > p.match || m.Synced == c.last.Index {
		p.advanced = c.now
	}
	p.heard, p.match = c.now, max(p.match, m.Synced)
	p.allow(m.Room, m.Grant)
	// The frames that were already on their way each find the same gap. Going back
	// once for them all is enough.
	if !p.streaming || m.Gap && c.due(&p.rewindDue, c.tuning.Retry) {
		if !p.streaming {
			p.lastSent = c.now - c.tuning.Repeat
		}
		p.streaming, p.next, p.unacknowledged, p.inFlight = true, m.Received+1, nil, 0
	}
	p.next = max(p.next, m.Received+1)
	for len(p.unacknowledged) > 0 && p.unacknowledged[0].last <= m.Synced {
		p.unacknowledged, p.inFlight = p.unacknowledged[1:], p.inFlight-p.unacknowledged[0].bytes
	}
	c.advanceCommit()
	c.trimCache()
}

// waitsForBacklog reports whether all that holds up the next commit is the peer's
// copying of frames that are already committed.
func (c *Core) waitsForBacklog(p *peer) bool {
	return p.match < c.commit && c.applied == c.commit && c.log.History.Last.Index > c.commit && c.urgent(p.node)
}

// advanceCommit commits the highest frame that a majority has synced. The commit is
// already at or past the lease's first frame, so that frame is of this lease. The
// primary counts itself only after its own sync.
func (c *Core) advanceCommit() {
	if c.state != cluster.PrimaryActive {
		return
	}
	own := c.countable(c.log.History.Last.Index)
	try := func(index cluster.Index) {
		if index > c.commit && c.majority(own >= index, func(p *peer) bool { return p.match >= index }) {
			c.commit = index
		}
	}
	try(own)
	for _, p := range c.lease.leading.peers {
		try(p.match)
	}
}

// backlogTask reads, for a replica on the live path, frames that have left the cache.
func (c *Core) backlogTask() Task {
	if c.state != cluster.PrimaryActive || c.readNothing {
		return nil
	}
	// The peer that is furthest ahead is the one that a commit would wait for.
	var chosen *peer
	for _, p := range c.lease.leading.peers {
		readable := p.next >= c.log.First && p.next <= c.log.History.Last.Index && !c.unreadable(p.next)
		if c.mayStream(p) && readable && c.maySupply(p.node) && (chosen == nil || p.next > chosen.next) {
			chosen = p
		}
	}
	if chosen == nil {
		return nil
	}
	span := filestore.Span{First: chosen.next, Last: c.log.History.Last.Index}
	return &Read{Span: span, MaxBytes: c.tuning.Chunk, lease: c.lease.id, to: chosen.node}
}

func (c *Core) onBacklog(t *Read) {
	if p := c.peer(t.to); p != nil && c.state == cluster.PrimaryActive && p.streaming && p.next == t.Span.First && len(t.Frames) > 0 {
		c.stream(p, t.Frames)
	}
}
