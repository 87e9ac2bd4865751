package fsm

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// pull is a request for frames that is repeated until they come. It stays with a replica
// that supplies them, and tries the others in turn when one refuses or is silent.
type pull struct {
	wanted cluster.Position
	// asked is the replica that the request is with, if any.
	asked cluster.NodeID
	// turn counts from the preferred replica, and misses how many have refused or been silent.
	turn, misses int
	due          time.Duration
	// reclaimedBy is a replica that has moved past the wanted frame, and so has a
	// snapshot that includes it.
	reclaimedBy cluster.NodeID
}

// ask sends the request, if it is new or due again.
func (c *Core) ask(p *pull, preferred cluster.NodeID, fetch Fetch) {
	if fetch.From != p.wanted {
		*p = pull{wanted: fetch.From, turn: p.turn}
	}
	sources := c.others()
	if len(sources) == 0 || !c.due(&p.due, c.tuning.transferRetry()) {
		return
	}
	if p.asked != "" {
		p.turn, p.misses = p.turn+1, p.misses+1
	}
	p.asked = sources[(max(0, slices.Index(sources, preferred))+p.turn)%len(sources)]
	c.send(p.asked, fetch)
}

// triedAll reports whether every other replica has been tried.
func (c *Core) triedAll(p *pull) bool { return p.misses >= len(c.assignment.Replicas)-1 }

func (c *Core) onSupply(from cluster.NodeID, m Supply) {
	p, take := &c.lease.catchUp.pull, c.onCatchUpFrames
	switch {
	case m.Purpose == ForRepair:
		p, take = &c.repair.pull, c.onRepairFrames
	case m.Purpose == ForSnapshot && c.lease.incoming == nil:
		return
	case m.Purpose == ForSnapshot:
		p, take = &c.lease.incoming.pull, c.onSnapshotFrames
	}
	switch {
	case m.From != p.wanted.Index:
	case len(m.Frames) > 0 && m.Frames[0].Position() == p.wanted:
		p.asked = ""
		take(m.Frames)
	case from == p.asked:
		if m.First > m.From {
			p.reclaimedBy = from
		}
		p.asked, p.turn, p.misses, p.due = "", p.turn+1, p.misses+1, c.now
		if c.triedAll(p) {
			p.due += c.tuning.Retry
		}
	}
}
