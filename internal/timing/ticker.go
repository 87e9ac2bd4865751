// Package timing has the ticker and the clock of a node's periodic work.
package timing

import (
	"sync"
	"time"
)

// Ticker is like a time.Ticker, but ticks at the multiples of its period. So it
// coincides with every other whose period divides its own. An idle node's cost is
// nearly all in waking up, so its periodic work should share the same few moments.
type Ticker struct {
	C <-chan time.Time

	mu sync.Mutex
	// timer is nil once the ticker has stopped.
	timer *time.Timer
}

// NewTicker returns a running ticker. Its first tick comes within one period.
func NewTicker(period time.Duration) *Ticker {
	ticks := make(chan time.Time, 1)
	t := &Ticker{C: ticks}
	// The wall clock gives the phase, once. Its later steps change nothing.
	now := time.Now()
	origin := now.Add(-time.Duration(now.UnixNano()) % period)
	untilNext := func() time.Duration { return period - time.Since(origin)%period }

	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(untilNext(), func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.timer == nil {
			return
		}
		t.timer.Reset(untilNext())
		select {
		case ticks <- time.Now():
		default:
		}
	})
	return t
}

// Stop ends the ticks. One may still be waiting in C.
func (t *Ticker) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}
