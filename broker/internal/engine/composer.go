package engine

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
)

// Composer makes the messages that a queue puts of its own accord. It reads and writes their
// headers, which are opaque to the engine. The puts that it returns have Options.
type Composer interface {
	// CheckNamed refuses a schedule whose firings the queue could not take, or returns it as it is to be stored.
	CheckNamed(to *catalog.Listing, s Schedule) (Schedule, error)
	// PlanOfNamed reads a named schedule, and PlanOf a message that is one. The Plan points into it.
	PlanOfNamed(s *Schedule) (Plan, error)
	PlanOf(m *queue.Message) (Plan, error)
	// Marker returns the put which says that a subject's last message has expired.
	Marker(to *catalog.Listing, subject string, ttl time.Duration) *Put
}

// Plan is what a schedule says to do.
type Plan struct {
	Timing *schedule.Timing
	// Source, if not empty, is a subject whose last message is fired in place of the Content.
	Source  []byte
	Content Content
	// Fire returns the put of one firing, given when the next is.
	Fire func(to *catalog.Listing, content Content, next queue.Instant) *Put
}

// Content is the headers and the body of a message.
type Content struct{ Headers, Body []byte }
