package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// ProbeID numbers a primary's probes within its lease.
type ProbeID uint64

// barrier is a primary's check that it has not been replaced. A replica that echoes a probe
// has not yet answered a later primary, and no later primary can become active without an
// answer from every majority. Receipts would not do, because old ones may still be on their way.
type barrier struct {
	// probe is the latest to have been sent.
	probe ProbeID
	// probing is set until a majority has echoed it.
	probing  bool
	probeDue time.Duration
	// through is the frame that must then be applied, or zero when no barrier waits for one.
	through cluster.Index
}

// WantsBarrier reports whether a BarrierAsked event is welcome now. There is one barrier at
// a time, so all the reads that come meanwhile share the next.
func (c *Core) WantsBarrier() bool {
	b := &c.lease.leading.barrier
	return c.Serving() && c.live() && !b.probing && b.through == 0
}

func (c *Core) beginBarrier(level cluster.Level) {
	b := &c.lease.leading.barrier
	if level > cluster.Level1 {
		b.probe, b.probing, b.probeDue = b.probe+1, true, c.now
		return
	}
	// Replicas of level 1 know no probes. A receipt for a new frame proves as much.
	c.propose(filestore.Batch{})
	b.through = c.last.Index
}

func (c *Core) onEcho(from cluster.NodeID, m Echo) {
	if p := c.peer(from); p != nil {
		p.echoed = max(p.echoed, m.ID)
	}
}

// advanceBarrier repeats the probe until a majority has echoed it, and then waits until all that
// is committed has been applied.
func (c *Core) advanceBarrier() {
	b := &c.lease.leading.barrier
	echoed := func(p *peer) bool { return p.echoed >= b.probe }
	if b.probing && c.majority(true, echoed) {
		b.probing, b.through = false, c.commit
	}
	if b.probing && c.due(&b.probeDue, c.tuning.Retry) {
		for _, p := range c.lease.leading.peers {
			if !echoed(p) {
				c.send(p.node, Probe{ID: b.probe})
			}
		}
	}
	if b.through != 0 && c.applied >= b.through {
		b.through = 0
		c.effects = append(c.effects, BarrierPassed{})
	}
}

// Serving reports whether the replica is the active primary, and has no reason to think that
// it has been replaced. Otherwise its state machine does not have the role. That only keeps
// clients from waiting on the wrong node: no promise rests on it.
func (c *Core) Serving() bool {
	return c.state == cluster.PrimaryActive && !c.superseded() && c.majority(true, c.responsive)
}

// superseded reports whether a peer knows of a later lease than this node's ledger does.
func (c *Core) superseded() bool { return c.lease.leading.leaseSeen > c.lease.id }

func (c *Core) noteLease(lease cluster.LeaseID) {
	c.lease.leading.leaseSeen = max(c.lease.leading.leaseSeen, lease)
}
