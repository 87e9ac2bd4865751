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

// parseDuration also reads whole days, as in "7d".
func parseDuration[D ~int64](text string) (D, error) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			text = strconv.FormatUint(24*days, 10) + "h"
		}
	}
	d, err := duration.Parse(text)
	return D(d), err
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
