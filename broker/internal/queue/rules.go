package queue

import "time"

// ackWait is the time that delivery number count has to be confirmed in.
func (g *GroupDefinition) ackWait(count uint32) time.Duration {
	if len(g.AckWaits) == 0 {
		return g.AckWait
	}
	return g.AckWaits[min(max(count, 1), uint32(len(g.AckWaits)))-1]
}

// pauseLeft is how long it is until PausedUntil, if that is yet to come.
func (g *GroupDefinition) pauseLeft(now Instant) time.Duration {
	if g.PausedUntil.IsZero() {
		return 0
	}
	return max(g.PausedUntil.Sub(now.Time()), 0)
}

// PausedAt reports whether the group is paused, for good or for a time.
func (g *GroupDefinition) PausedAt(now Instant) bool { return g.Paused || g.pauseLeft(now) > 0 }
