package schedule

import (
	"strings"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

// MaxNamedContent is the most bytes in the headers and the body of a named schedule, which every replica holds in memory.
const MaxNamedContent = 32 << 10

// Start checks a named schedule that is made at a given time, and returns it as it is stored.
func Start(to *catalog.Listing, n queue.NamedSchedule, now queue.Instant) (queue.NamedSchedule, error) {
	if err := names.CheckPlain("schedule", n.Name); err != nil {
		return n, refusal.BadName.Errorf("%v", err)
	}
	timing, err := Parse(n.Spec, n.TimeZone)
	switch {
	case err != nil:
		return n, refusal.BadRequest.Errorf("%v", err)
	case timing.once != 0:
		return n, refusal.BadRequest.Errorf("a named schedule repeats; for one message at a given time, put it with %s", wire.HeaderAt)
	case timing.First(now) == queue.Never:
		return n, refusal.BadRequest.Errorf("%v", ErrNever)
	case len(n.Headers)+len(n.Body) > MaxNamedContent:
		return n, refusal.TooLarge.Errorf("a schedule's body and headers have %d bytes, and the limit is %d", len(n.Headers)+len(n.Body), MaxNamedContent)
	case len(n.Subject) > wire.MaxScheduleSubject:
		return n, refusal.TooLarge.Errorf("a schedule's subject has %d bytes, and the limit is %d", len(n.Subject), wire.MaxScheduleSubject)
	}
	if why := wire.WhyNotAmong(n.Subject, to.Subjects, to.Name); n.Subject != "" && why != "" {
		return n, refusal.BadRequest.Errorf("subject %s", why)
	}
	headers := wire.Headers(n.Headers).WithoutTracing().Canonical()
	n.Headers, n.Created, n.Next = headers, now, timing.First(now)
	return n, checkHeaders(to, headers, len(n.Body))
}

func checkHeaders(to *catalog.Listing, h wire.Headers, bodySize int) error {
	check := wire.PutCheck{Queue: to.Name, MaxPayload: 1 << 20, Stream: to.Stream}
	meaning, err := check.Read(h, bodySize)
	if err == nil && meaning.Options != nil {
		err = meaning.Options.Unsupported
	}
	if err != nil {
		return wire.ErrorOf(err).Refusal()
	}
	for name, value := range h.All() {
		lost := len(wire.Headers{}.Add(string(name), string(value)).ForFiring()) == 0
		if lost && string(name) != wire.HeaderTTL || strings.EqualFold(string(name), wire.HeaderSubject) {
			return refusal.BadHeader.Errorf("header %.100q is for one put, and cannot be on a schedule; leave it out", name)
		}
	}
	return nil
}
