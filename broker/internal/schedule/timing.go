// Package schedule says when a schedule fires. Only a primary uses it. Replicas go by the times in
// its records, so they need not agree on calendars or time zones.
package schedule

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a node's machine may have no zones of its own

	cron "github.com/netresearch/go-cron"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/duration"
)

const (
	// maxSpec is the most bytes in the text of a timing.
	maxSpec = 1 << 10
	// everyHour is the set of all 24.
	everyHour = 1<<24 - 1
)

// ErrTimeZone is matched by an error that is the time zone's fault.
var ErrTimeZone = errors.New("is not a time zone")

// ErrNever refuses a timing whose First is Never.
var ErrNever = errors.New("the cron line names no day in the next five years")

// If both kinds of day are given then either will do, as in every cron.
var cronParser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom)

// Timing is when a schedule fires: once, at an interval, or by a cron line.
type Timing struct {
	once  queue.Instant
	every time.Duration
	cron  *cron.SpecSchedule
	zone  *time.Location
	// Seconds is unset for a cron line of five fields, which JetStream does not take.
	Seconds bool
}

// Parse reads "@at TIME", "@every DURATION", or a cron line such as "0 3 * * *", "0 0 3 * * *" or
// "@daily". A zone is only for the last kind, and is UTC if empty.
func Parse(spec, zone string) (*Timing, error) {
	location, err := loadZone(zone)
	if err != nil {
		return nil, err
	}
	word, rest, _ := strings.Cut(spec, " ")
	switch {
	case len(spec) > maxSpec:
		return nil, fmt.Errorf("the timing has %d bytes, and the limit is %d", len(spec), maxSpec)
	case zone != "" && (word == "@at" || word == "@every"):
		return nil, fmt.Errorf("%s takes no time zone; only a cron line does", word)
	case word == "@at":
		return parseAt(rest)
	case word == "@every":
		return parseEvery(rest)
	}
	return parseCron(spec, location)
}

func parseAt(text string) (*Timing, error) {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return nil, fmt.Errorf(`%.60q is not a time in RFC 3339, such as "2030-01-31T09:00:00Z"`, text)
	}
	// Sub stops at the ends of its range. A time before 1970 is as past as any other.
	once := queue.Instant(max(at.Sub(time.Unix(0, 0)), 1))
	return &Timing{once: min(once, queue.Never-1), Seconds: true}, nil
}

func parseEvery(text string) (*Timing, error) {
	every, err := duration.Parse(text)
	switch {
	case err != nil:
		return nil, err
	case every < time.Second:
		return nil, fmt.Errorf("the interval is %v, and must be at least 1s", every)
	}
	return &Timing{every: every, Seconds: true}, nil
}

func parseCron(spec string, zone *time.Location) (*Timing, error) {
	fields := len(strings.Fields(spec))
	switch named := strings.HasPrefix(spec, "@"); {
	case strings.Contains(spec, "="):
		return nil, fmt.Errorf("%.100q is not a cron line: the time zone is given apart from it", spec)
	case !named && fields != 5 && fields != 6:
		return nil, fmt.Errorf("%.100q is not a cron line: it has %d fields, and needs [second] minute hour day month weekday", spec, fields)
	}
	parsed, err := cronParser.Parse(spec)
	if err != nil {
		return nil, fmt.Errorf("%.100q is not a cron line: %w", spec, err)
	}
	calendar, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("%.100q is not a cron line", spec)
	}
	return &Timing{cron: calendar, zone: zone, Seconds: fields != 5}, nil
}

// Repeats reports whether the schedule fires more than once.
func (t *Timing) Repeats() bool { return t.once == 0 }

// First returns the first firing of a schedule that is made at a given time. That of "@at" may be
// past. It is Never if the calendar has no such day.
func (t *Timing) First(made queue.Instant) queue.Instant {
	if t.once != 0 {
		return t.once
	}
	return t.after(made)
}

// Next returns the firing after the one that was due and is made now, or Never. Those that have
// been missed are passed over.
func (t *Timing) Next(due, now queue.Instant) queue.Instant {
	if t.once != 0 {
		return queue.Never
	}
	if next := t.after(due); next > now {
		return next
	}
	return t.after(now)
}

func (t *Timing) after(since queue.Instant) queue.Instant {
	if t.every != 0 {
		return queue.At(since.Time().Round(time.Second)).Add(t.every)
	}
	local := since.Time().In(t.zone)
	next := t.cron.Next(local)
	// When the clocks go back, a line that names its hours does not fire in the same hour again.
	for t.cron.Hour&everyHour != everyHour && next.After(local) && onTheClock(next) <= onTheClock(local) {
		next = t.cron.Next(next)
	}
	if next.IsZero() || queue.At(next) <= since {
		return queue.Never
	}
	return queue.At(next)
}

// onTheClock orders times by what a clock in their zone shows.
func onTheClock(t time.Time) int64 {
	_, offset := t.Zone()
	return t.Unix() + int64(offset)
}
