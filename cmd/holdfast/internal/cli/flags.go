package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/bytesize"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// flagValue is a flag that is checked as it is parsed, so that a bad one is wrong usage.
type flagValue struct {
	kind, initial string
	set           func(text string) error
}

func (v flagValue) Type() string          { return v.kind }
func (v flagValue) String() string        { return v.initial }
func (v flagValue) Set(text string) error { return v.set(text) }

// parsedFlag stores what parse makes of a flag's text.
func parsedFlag[T any](kind, initial string, into *T, parse func(string) (T, error)) flagValue {
	return flagValue{kind, initial, func(text string) (err error) {
		*into, err = parse(strings.TrimSpace(text))
		return err
	}}
}

// optionalFlag leaves its target nil unless the flag is given.
func optionalFlag[T any](kind string, into **T, parse func(string) (T, error)) flagValue {
	return parsedFlag(kind, "", into, func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	})
}

// listFlag takes items joined by commas, and may be repeated. Empty text gives an empty list.
func listFlag[T any](kind string, into **[]T, parse func(string) (T, error)) flagValue {
	return flagValue{kind, "", func(text string) error {
		if *into == nil {
			*into = &[]T{}
		}
		for item := range strings.SplitSeq(text, ",") {
			item = strings.TrimSpace(item)
			if item == "" {
				continue
			}
			value, err := parse(item)
			if err != nil {
				return err
			}
			**into = append(**into, value)
		}
		return nil
	}}
}

func durationFlag(into *time.Duration) flagValue {
	initial := ""
	if *into != 0 {
		initial = wire.Duration(*into).String()
	}
	return parsedFlag("duration", initial, into, parseDuration[time.Duration])
}

// countFlag takes a whole number from least to most.
func countFlag(into *int, least, most int) flagValue {
	return parsedFlag("n", strconv.Itoa(*into), into, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		switch {
		case err == nil && n >= least && n <= most:
			return n, nil
		case most == math.MaxInt:
			return 0, fmt.Errorf("give a whole number from %d up", least)
		}
		return 0, fmt.Errorf("give a whole number from %d to %d", least, most)
	})
}

func groupFlag(flags *pflag.FlagSet, into *string, usage string) {
	flags.VarP(parsedFlag("name", *into, into, parseGroup), "group", "g", usage)
}

func parseGroup(text string) (string, error) { return text, wire.CheckGroupName(text) }

// wantedFlag refuses an empty value, so that a variable that is not set never passes for a flag that is not given.
func wantedFlag(kind string, into *string) flagValue {
	return flagValue{kind: kind, set: func(text string) error {
		if *into = text; text == "" {
			return errors.New("it cannot be empty")
		}
		return nil
	}}
}

// patternFlag is the --subject that chooses messages. An empty one is refused, so that a variable
// that is not set never stands for all.
func patternFlag(flags *pflag.FlagSet, into *string, usage string) {
	flags.Var(parsedFlag("pattern", "", into, func(text string) (string, error) { return text, wire.CheckPattern(text) }), "subject", usage)
}

const pointForms = "oldest, now, a sequence number, an RFC 3339 time, or a duration ago such as 24h"

func parsePoint(text string) (wire.Point, error) {
	if text == "" {
		return wire.Point{}, errors.New("give " + pointForms)
	}
	return queueconf.ParsePoint(daysAsHours(text))
}

func parseTime(text string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return at, errors.New("give an RFC 3339 time, such as 2030-01-02T15:04:05Z or 2030-01-02T10:04:05-05:00")
	}
	return at, nil
}

func parseText[T ~string](text string) (T, error) { return T(text), nil }

// parseDuration also reads whole days, as in "7d".
func parseDuration[D ~int64](text string) (D, error) {
	d, err := duration.Parse(daysAsHours(text))
	return D(d), err
}

func daysAsHours(text string) string {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return strconv.FormatUint(24*days, 10) + "h"
		}
	}
	return text
}

func parseNumber[N int | int64](text string) (N, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, errors.New("give a whole number from 0 up")
	}
	return N(n), nil
}

func parseSize(text string) (int64, error) {
	size, err := bytesize.Parse(text)
	return int64(size), err
}
