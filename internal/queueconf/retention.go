package queueconf

import (
	"math"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
)

// Forever is a time to keep messages that has no end.
const Forever time.Duration = math.MaxInt64

// Retention is the value of retain: a duration, or Forever, whose text is "forever".
type Retention time.Duration

func (r Retention) String() string {
	if time.Duration(r) == Forever {
		return "forever"
	}
	return duration.Duration(r).String()
}

// MarshalText implements encoding.TextMarshaler.
func (r Retention) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Retention) UnmarshalText(text []byte) error {
	if string(text) == "forever" {
		*r = Retention(Forever)
		return nil
	}
	parsed, err := duration.Parse(string(text))
	if err != nil {
		return badValue(`retain %.40q must be "forever" or a duration from 0 to 100 years, such as "48h"`, text)
	}
	*r = Retention(parsed)
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Retention) UnmarshalJSON(data []byte) error { return unmarshalText(data, r) }

// WhenFull says what a put does to a queue that is at max_messages or max_bytes. Empty is DropConfirmed.
type WhenFull string

// The values of when_full.
const (
	// DropConfirmed drops the oldest retained message, and refuses the put if there is none.
	DropConfirmed WhenFull = "drop_confirmed"
	// DropOldest drops the oldest message in any state.
	DropOldest WhenFull = "drop_oldest"
	// Refuse drops nothing.
	Refuse WhenFull = "refuse"
)
