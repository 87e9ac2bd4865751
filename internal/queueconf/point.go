package queueconf

import (
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
)

// Point is a place among a queue's messages. At most one field is set, and with none it is
// the oldest message. As text it is "oldest", "now", a sequence number, an RFC 3339 time, or
// a duration ago.
type Point struct {
	// Now is just after the newest message.
	Now bool
	Seq uint64
	// Time and Ago stand for the first message that was put then or later.
	Time time.Time
	Ago  time.Duration
}

// ParsePoint reads a Point's text. Empty is the oldest.
func ParsePoint(text string) (Point, error) {
	switch text {
	case "", "oldest":
		return Point{}, nil
	case "now":
		return Point{Now: true}, nil
	}
	if seq, err := strconv.ParseUint(text, 10, 63); err == nil {
		return Point{Seq: seq}, nil
	}
	if ago, err := duration.Parse(text); err == nil {
		return Point{Now: ago == 0, Ago: ago}, nil
	}
	if at, err := time.Parse(time.RFC3339Nano, text); err == nil {
		return Point{Time: at.UTC()}, nil
	}
	return Point{}, badValue(`%.60q is no point in a queue; give "oldest", "now", a sequence number, `+
		`an RFC 3339 time such as "2030-01-02T15:04:05Z", or a duration ago such as "24h"`, text)
}

// IsZero reports whether p is the oldest message.
func (p Point) IsZero() bool { return !p.Now && p.Seq == 0 && p.Time.IsZero() && p.Ago == 0 }

// When gives the time of a point that is a time or a duration ago. It is moved into the years
// 1970 to 2200, where every message's lies, so that it can be counted in nanoseconds.
func (p Point) When(now time.Time) (at time.Time, byTime bool) {
	switch {
	case p.Ago != 0:
		at = now.Add(-p.Ago)
	case !p.Time.IsZero():
		at = p.Time
	default:
		return time.Time{}, false
	}
	earliest, latest := time.Unix(1, 0), time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
	switch {
	case at.Before(earliest):
		return earliest, true
	case at.After(latest):
		return latest, true
	}
	return at, true
}

func (p Point) String() string {
	switch {
	case p.Now:
		return "now"
	case p.Seq != 0:
		return strconv.FormatUint(p.Seq, 10)
	case p.Ago != 0:
		return duration.Duration(p.Ago).String()
	case !p.Time.IsZero():
		return p.Time.Format(time.RFC3339Nano)
	}
	return "oldest"
}

// MarshalText implements encoding.TextMarshaler.
func (p Point) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Point) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePoint(string(text))
	return err
}

// UnmarshalJSON also takes a sequence number that is not in quotes.
func (p *Point) UnmarshalJSON(data []byte) error { return unmarshalText(data, p) }
