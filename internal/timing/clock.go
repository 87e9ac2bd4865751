package timing

import "time"

// Clock counts the time for which its owner has been running. It leaves out pauses,
// such as a frozen process or a stuck disk, so that the owner does not blame its
// peers for a silence that was its own.
type Clock struct {
	now     time.Duration
	maxStep time.Duration
	read    time.Time
}

// NewClock returns a clock at zero, for an owner that calls Advance more often than
// once in maxStep unless it is paused.
func NewClock(maxStep time.Duration) Clock { return Clock{maxStep: maxStep, read: time.Now()} }

// Now returns the time as of the last Advance.
func (c *Clock) Now() time.Duration { return c.now }

// Advance adds the time since the last call, up to maxStep, and returns what it added.
func (c *Clock) Advance() time.Duration {
	read := time.Now()
	step := min(read.Sub(c.read), c.maxStep)
	c.now, c.read = c.now+step, read
	return step
}
