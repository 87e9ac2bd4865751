package schedule

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// Content is the headers and the body of a message.
type Content struct{ Headers, Body []byte }

// Plan is what a schedule says to do, whether it is a message or has a name.
type Plan struct {
	Timing *Timing
	// Source, if not empty, is a subject whose last message is fired in place of the schedule's own content.
	Source  []byte
	Content Content

	name, ttl, rollup string
	target            []byte
}

// PlanOf reads a message that is a schedule. The Plan points into it.
func PlanOf(m *queue.Message) (*Plan, error) {
	s := wire.Headers(m.Headers).Lasting().Options.Schedule
	timing, err := Parse(s.Spec, s.TimeZone)
	return &Plan{
		Timing: timing, Source: s.Source, Content: Content{m.Headers, m.Body},
		name: string(m.Subject), ttl: s.TTL, rollup: s.Rollup, target: s.Target,
	}, err
}

// PlanOfNamed reads a named schedule. A TTL among its headers is that of each firing.
func PlanOfNamed(n *queue.NamedSchedule) (*Plan, error) {
	timing, err := Parse(n.Spec, n.TimeZone)
	plan := &Plan{Timing: timing, Content: Content{n.Headers, n.Body}, name: n.Name, target: []byte(n.Subject)}
	for name, value := range wire.Headers(n.Headers).All() {
		if string(name) == wire.HeaderTTL {
			plan.ttl = string(value)
		}
	}
	return plan, err
}

// Message is a firing or a marker. Its Terms lack their Occasion.
type Message struct {
	queue.Message
	// OrderKey is the key as it was given.
	OrderKey []byte
}

// Fire returns the message of one firing, which says when the next is.
func (p *Plan) Fire(to *catalog.Listing, content Content, next queue.Instant) Message {
	nextText := wire.SchedulePurge
	if next != queue.Never {
		nextText = next.Time().Format(time.RFC3339Nano)
	}
	h := slices.Clip(wire.Headers(content.Headers).ForFiring())
	h = h.Add(wire.HeaderScheduler, p.name).Add(wire.HeaderScheduleNext, nextText)
	if p.ttl != "" {
		h = h.Add(wire.HeaderTTL, p.ttl)
	}
	var rollup queue.Rollup
	if p.rollup != "" {
		h, rollup = h.Add(wire.HeaderRollup, p.rollup), queue.RollupSubject
	}
	m := messageOf(to, p.target, h, content.Body)
	m.Rollup = rollup
	return m
}

// Marker returns the message which says that a subject's last one has expired.
func Marker(to *catalog.Listing, subject string, ttl time.Duration) Message {
	ttl = cmp.Or(ttl.Truncate(time.Second), time.Second)
	h := wire.Headers{}.Add(wire.HeaderMarkerReason, "MaxAge").Add(wire.HeaderTTL, ttl.String()).Add(wire.HeaderRollup, wire.RollupSubject)
	return messageOf(to, []byte(subject), h, nil)
}

func messageOf(to *catalog.Listing, subject []byte, h wire.Headers, body []byte) Message {
	meaning := h.Lasting()
	o := meaning.Options
	m := Message{OrderKey: meaning.Key, Message: queue.Message{
		Subject: subject, Headers: h, Body: body, Priority: queue.Priority(o.Priority), TTL: o.TTL, Marker: o.Marker,
	}}
	if to.Stream != nil {
		h, m.TTL = h.WithLeastTTL(m.TTL, to.Stream, to.MaxPerSubject)
		m.Headers, m.Surcharge = h, h.Surcharge(subject, to.Stream)
	}
	return m
}
