package firing

import (
	"strings"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

// CheckNamed implements engine.Composer.
func (Composer) CheckNamed(to *catalog.Listing, s engine.Schedule) (engine.Schedule, error) {
	if len(s.Subject) > wire.MaxScheduleSubject {
		return s, refusal.TooLarge.Errorf("a schedule's subject has %d bytes, and the limit is %d", len(s.Subject), wire.MaxScheduleSubject)
	}
	if why := wire.WhyNotAmong(s.Subject, to.Subjects, to.Name); s.Subject != "" && why != "" {
		return s, refusal.BadRequest.Errorf("subject %s", why)
	}
	s.Headers = wire.Headers(s.Headers).WithoutTracing().Canonical()
	return s, checkHeaders(to, s.Headers, len(s.Body))
}

func checkHeaders(to *catalog.Listing, h wire.Headers, bodySize int) error {
	check := wire.PutCheck{Queue: to.Name, MaxPayload: 1 << 20, Stream: to.Stream}
	if _, err := check.Read(h, bodySize); err != nil {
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
