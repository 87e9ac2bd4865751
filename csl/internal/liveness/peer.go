package liveness

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// peer is the evidence about one node.
type peer struct {
	alive bool
	// run is the one last heard, and formerRun the one that it replaced.
	run, formerRun cluster.RunID
	levels         Levels
	serial         uint64
	report         cluster.NodeReport
	// revision is that of report, and holds that of ours which the peer has.
	revision, holds uint64

	heardAt time.Time
	// quiet is the time since heardAt that this process was there to see.
	quiet time.Duration
	// bounces counts the heartbeats since heardAt that found nobody listening.
	bounces    int
	unreadable bool
}

// hear takes in a heartbeat, and reports whether it changed anything that matters.
// report is nil if the heartbeat had none.
func (p *peer) hear(h heartbeat, report *cluster.NodeReport, ownRun cluster.RunID, now time.Time) bool {
	if h.run == p.run && h.serial <= p.serial || h.run == p.formerRun && p.alive {
		return false // overtaken
	}
	changed := p.alive == h.farewell || h.run != p.run
	if h.run != p.run {
		*p = peer{run: h.run, formerRun: p.run, levels: h.levels}
	}
	p.alive, p.serial, p.heardAt, p.quiet, p.bounces, p.holds = !h.farewell, h.serial, now, 0, 0, 0
	if h.heldRun == ownRun {
		p.holds = h.heldRevision
	}
	if report != nil {
		changed = changed || !alike(p.report, *report)
		p.report, p.revision = *report, h.revision
	}
	return changed
}

// bounce notes that nobody listened for a live peer, and reports whether that
// settles it. A peer whose own heartbeats still come on time is not dead.
func (p *peer) bounce(now time.Time, interval time.Duration) bool {
	p.bounces++
	p.alive = p.bounces < 2 || now.Sub(p.heardAt) <= interval+interval/5
	return !p.alive
}

func (p *peer) doubted() bool { return p.alive && p.bounces > 0 }

// age adds to the silence, and reports whether the verdict changed.
func (p *peer) age(elapsed time.Duration, limit patience) bool {
	alive, unheard := p.alive, p.unheard(limit.silence)
	p.quiet += elapsed
	p.alive = p.alive && p.quiet <= limit.allowance()
	return alive != p.alive || unheard != p.unheard(limit.silence)
}

// unheard allows for nodes that are started together, but not quite at once.
func (p *peer) unheard(silence time.Duration) bool { return p.run == 0 && p.quiet < 3*silence }

// patience measures time as this process lived it. Its ticks come late when it is
// paused or starved, and heartbeats may then be waiting unread.
type patience struct {
	interval, silence time.Duration
	last              time.Time
	// strain is the recent lateness of ticks. It halves in about twenty of them.
	strain time.Duration
}

// advance notes a tick, and returns how much of the time since the last one counts.
func (p *patience) advance(now time.Time) time.Duration {
	elapsed := now.Sub(p.last)
	counted := min(elapsed, p.interval+p.interval/2)
	p.last = now
	p.strain += min(elapsed-counted, p.silence/2) - p.strain/32
	return counted
}

func (p patience) allowance() time.Duration { return min(p.silence+2*p.strain, 4*p.silence) }
