package engine

import (
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

const (
	// clockStep is the least that a wall clock must gain at once to count as set forward.
	clockStep = time.Second
	// doubtSpan is how long a clock that was set forward must stay so before it is believed.
	doubtSpan = 15 * time.Minute
)

// clock is a node's wall clock. It notices when that is set forward, by comparing it with the
// monotonic one, so that a brief mistake does not expire every message.
type clock struct {
	wall  func() time.Time
	log   *slog.Logger
	start time.Time

	mu sync.Mutex
	// believed is the wall time of start, by the last reading that was not in doubt.
	believed queue.Instant
	// doubted is how far ahead the clock was after its last step, and is zero while there is no
	// doubt. doubtEnds counts from start.
	doubted, doubtEnds time.Duration
}

// newClock's wall may be nil, for time.Now.
func newClock(wall func() time.Time, log *slog.Logger) *clock {
	if wall == nil {
		wall = time.Now
	}
	return &clock{wall: wall, log: log, start: time.Now(), believed: queue.At(wall())}
}

func (c *clock) now() queue.Instant { return queue.At(c.wall()) }

// read also returns by how much the time may be too late.
func (c *clock) read() (now queue.Instant, doubt time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := time.Since(c.start)
	now = c.now()
	doubt = time.Duration(now-c.believed) - elapsed
	if doubt.Abs() >= clockStep && time.Since(c.start)-elapsed >= clockStep/2 {
		return now, max(doubt, 0) // the process was paused between the two readings, so they prove nothing
	}
	if doubt >= c.doubted+clockStep {
		c.doubted, c.doubtEnds = doubt, elapsed+doubtSpan
		c.log.Warn("the clock was set forward; for now, nothing expires the sooner for it", "by", doubt.Round(time.Second), "for", doubtSpan)
	}
	if doubt >= clockStep && elapsed < c.doubtEnds {
		return now, doubt
	}
	c.believed, c.doubted = now-queue.Instant(elapsed), 0
	return now, 0
}
