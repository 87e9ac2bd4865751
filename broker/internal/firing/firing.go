// Package firing makes the messages that a queue puts of its own accord, with JetStream's headers:
// the firings of schedules, and markers. It is the engine's Composer, since the engine reads no header.
package firing

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
	"github.com/holdfast/holdfast/internal/wire"
)

// Composer implements engine.Composer.
type Composer struct{}

// PlanOf implements engine.Composer.
func (Composer) PlanOf(m *queue.Message) (engine.Plan, error) {
	s := wire.Headers(m.Headers).Lasting().Options.Schedule
	timing, err := schedule.Parse(s.Spec, s.TimeZone)
	t := template{name: string(m.Subject), ttl: s.TTL, rollup: s.Rollup, target: s.Target}
	return engine.Plan{Timing: timing, Source: s.Source, Content: engine.Content{Headers: m.Headers, Body: m.Body}, Fire: t.fire}, err
}

// PlanOfNamed implements engine.Composer. A TTL among the schedule's headers is that of each firing.
func (Composer) PlanOfNamed(n *engine.Schedule) (engine.Plan, error) {
	timing, err := schedule.Parse(n.Spec, n.TimeZone)
	t := template{name: n.Name, target: []byte(n.Subject)}
	for name, value := range wire.Headers(n.Headers).All() {
		if string(name) == wire.HeaderTTL {
			t.ttl = string(value)
		}
	}
	return engine.Plan{Timing: timing, Content: engine.Content{Headers: n.Headers, Body: n.Body}, Fire: t.fire}, err
}

// template is what all of a schedule's firings have in common.
type template struct {
	name, ttl, rollup string
	target            []byte
}

func (t template) fire(to *catalog.Listing, content engine.Content, next queue.Instant) *engine.Put {
	nextText := wire.SchedulePurge
	if next != queue.Never {
		nextText = next.Time().Format(time.RFC3339Nano)
	}
	h := slices.Clip(wire.Headers(content.Headers).ForFiring())
	h = h.Add(wire.HeaderScheduler, t.name).Add(wire.HeaderScheduleNext, nextText)
	if t.ttl != "" {
		h = h.Add(wire.HeaderTTL, t.ttl)
	}
	var rollup queue.Rollup
	if t.rollup != "" {
		h, rollup = h.Add(wire.HeaderRollup, t.rollup), queue.RollupSubject
	}
	put := putOf(to, t.target, h, content.Body)
	put.Options.Rollup = rollup
	return put
}

// Marker implements engine.Composer.
func (Composer) Marker(to *catalog.Listing, subject string, ttl time.Duration) *engine.Put {
	ttl = cmp.Or(ttl.Truncate(time.Second), time.Second)
	h := wire.Headers{}.Add(wire.HeaderMarkerReason, "MaxAge").Add(wire.HeaderTTL, ttl.String()).Add(wire.HeaderRollup, wire.RollupSubject)
	return putOf(to, []byte(subject), h, nil)
}

func putOf(to *catalog.Listing, subject []byte, h wire.Headers, body []byte) *engine.Put {
	meaning := h.Lasting()
	o := meaning.Options
	put := &engine.Put{
		Key: meaning.Key, Subject: subject, Headers: h, Body: body,
		Priority: queue.Priority(o.Priority), TTL: o.TTL, Marker: o.Marker, Options: &engine.PutOptions{},
	}
	if to.Stream != nil {
		h, put.TTL = h.WithLeastTTL(put.TTL, to.Stream, to.MaxPerSubject)
		put.Headers, put.Surcharge = h, h.Surcharge(subject, to.Stream)
	}
	return put
}
