package liveness

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// peer is what has been heard from one node.
type peer struct {
	alive bool
	// run is the one last heard, and formerRun the one that it replaced.
	run, formerRun cluster.RunID
	levels         Levels
	zone           cluster.Zone
	serial         uint64
	report         cluster.NodeReport
	// revision is that of report, and holds that of this node's report which the peer has.
	revision, holds uint64

	heardAt time.Time
	// silentFor is the time since heardAt during which this process was running.
	silentFor time.Duration
	// unreachable counts the heartbeats since heardAt that found nobody listening.
	unreachable int
	unreadable  bool
}

// hear takes in a heartbeat, and reports whether it changed anything that matters.
// report is nil if the heartbeat had none.
func (p *peer) hear(h heartbeat, report *cluster.NodeReport, ownRun cluster.RunID, now time.Time) bool {
	if h.run == p.run && h.serial <= p.serial || h.run == p.formerRun && p.alive {
		return false // overtaken
	}
	changed := p.alive == h.farewell || h.run != p.run
	if h.run != p.run {
		*p = peer{run: h.run, formerRun: p.run, levels: h.levels, zone: h.zone}
	}
	p.alive, p.serial, p.heardAt, p.silentFor, p.unreachable, p.holds = !h.farewell, h.serial, now, 0, 0, 0
	if h.heldRun == ownRun {
		p.holds = h.heldRevision
	}
	if report != nil {
		changed = changed || !sameButForProgress(p.report, *report)
		p.report, p.revision = *report, h.revision
	}
	return changed
}

// noteUnreachable notes that nobody listened for a live peer, and reports whether it is
// now taken for dead. A peer whose own heartbeats still come on time is not dead.
func (p *peer) noteUnreachable(now time.Time, interval time.Duration) bool {
	p.unreachable++
	p.alive = p.unreachable < 2 || now.Sub(p.heardAt) <= interval+interval/5
	return !p.alive
}

func (p *peer) suspected() bool { return p.alive && p.unreachable > 0 }

// age adds to the silence, and reports whether that changed what the peer is taken for.
func (p *peer) age(elapsed time.Duration, limit silenceClock) bool {
	alive, unheard := p.alive, p.unheard(limit.silence)
	p.silentFor += elapsed
	p.alive = p.alive && p.silentFor <= limit.limit()
	return alive != p.alive || unheard != p.unheard(limit.silence)
}

// unheard allows for nodes that are started together, but not quite at once.
func (p *peer) unheard(silence time.Duration) bool { return p.run == 0 && p.silentFor < 3*silence }

// silenceClock measures the time during which this process was running. Its ticks come
// late when it is paused or starved, and heartbeats may then be waiting unread.
type silenceClock struct {
	interval, silence time.Duration
	last              time.Time
	// lateness is the recent lateness of ticks. It halves in about twenty of them.
	lateness time.Duration
}

// advance notes a tick, and returns how much of the time since the last one counts.
func (p *silenceClock) advance(now time.Time) time.Duration {
	elapsed := now.Sub(p.last)
	counted := min(elapsed, p.interval+p.interval/2)
	p.last = now
	p.lateness += min(elapsed-counted, p.silence/2) - p.lateness/32
	return counted
}

func (p silenceClock) limit() time.Duration { return min(p.silence+2*p.lateness, 4*p.silence) }
