// Package duration has the form in which users give lengths of time, and in which
// settings store them.
package duration

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Max bounds every delay and setting, so that adding one to the present never overflows.
const Max = 100 * 365 * 24 * time.Hour

// Duration is written in JSON as a string such as "30s". It is never negative.
type Duration time.Duration

// String drops the zero units that time.Duration writes: "2m", not "2m0s".
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Parse reads a duration from zero to Max.
func Parse(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > Max {
		return 0, fmt.Errorf(`%.40q is not a duration from 0 to 100 years, such as "500ms", "30s" or "48h"`, text)
	}
	return d, nil
}

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		if parsed, err := Parse(text); err == nil {
			*d = Duration(parsed)
			return nil
		}
	}
	// The decoder adds the field's name to an error of this type alone.
	return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.40s", data), Type: reflect.TypeFor[Duration]()}
}
