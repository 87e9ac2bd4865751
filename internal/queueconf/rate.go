package queueconf

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// MaxRate is the most deliveries that a Rate may give for its period.
const MaxRate = 1_000_000_000

// Rate is Count deliveries in each second, minute or hour: "10/s", "600/m" or "5/h".
// The zero value, "none", is no limit.
type Rate struct {
	Count  int64
	Period time.Duration
}

var ratePeriods = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour}

func (r Rate) String() string {
	if r == (Rate{}) {
		return "none"
	}
	for unit, period := range ratePeriods {
		if period == r.Period {
			return fmt.Sprintf("%d/%s", r.Count, unit)
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, r.Period)
}

// MarshalText implements encoding.TextMarshaler.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Like "none", "0" and "" are no limit.
func (r *Rate) UnmarshalText(text []byte) error {
	if given := string(text); given == "none" || given == "0" || given == "" {
		*r = Rate{}
		return nil
	}
	number, unit, _ := strings.Cut(string(text), "/")
	count, err := strconv.ParseInt(number, 10, 64)
	if err != nil || count < 1 || count > MaxRate || ratePeriods[unit] == 0 {
		return badValue(`rate %.40q must be from 1 to %d a second, minute or hour, such as "10/s", "600/m" or "5/h"; "none" is no limit`, text, MaxRate)
	}
	*r = Rate{count, ratePeriods[unit]}
	return nil
}

// UnmarshalJSON also takes a 0 that is not in quotes.
func (r *Rate) UnmarshalJSON(data []byte) error { return unmarshalText(data, r) }

// OnDead says what becomes of a key whose message is dead.
type OnDead string

// The values of on_dead.
const (
	// Release lets the key's next message be delivered.
	Release OnDead = "release"
	// Hold blocks the key until the dead message is retried or discarded.
	Hold OnDead = "hold"
)
