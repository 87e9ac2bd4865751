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
			if item = strings.TrimSpace(item); item == "" {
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
	d, err := wire.ParseDuration(text)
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

// policyFlags adds the settings that a group can override.
func policyFlags(flags *pflag.FlagSet, policy *wire.Policy) {
	flags.Var(optionalFlag("duration", &policy.AckWait, parseDuration[wire.Duration]), "ack-wait",
		"deliver a message again if it is not confirmed in this time (a new queue has 30s)")
	flags.Var(listFlag("durations", &policy.Backoff, parseDuration[wire.Duration]), "backoff",
		`waits before each redelivery, such as 1s,10s,5m; the last repeats, and "" is none`)
	flags.Var(optionalFlag("n", &policy.MaxUnconfirmed, parseNumber[int]), "max-unconfirmed",
		"most messages in flight at once (a new queue has 10000)")
	flags.Var(optionalFlag("n", &policy.MaxDeliveries, parseNumber[int]), "max-deliveries",
		"a message is dead after this many deliveries; 0 is no limit")
}

// settingsFlags adds a queue's settings, all but its groups.
func settingsFlags(flags *pflag.FlagSet, settings *wire.Settings) {
	flags.Var(listFlag("subjects", &settings.Subjects, func(text string) (string, error) { return text, nil }), "subjects",
		`more subjects to capture, joined by commas; "" is none`)
	flags.Var(optionalFlag("duration", &settings.DedupWindow, parseDuration[wire.Duration]), "dedup-window",
		"how long a message ID is remembered (a new queue has 2m)")
	flags.Var(optionalFlag("duration", &settings.MaxAge, parseDuration[wire.Duration]), "max-age",
		"messages expire at this age, such as 36h or 7d; 0 is never")
	flags.Var(optionalFlag("n", &settings.MaxMessages, parseNumber[int64]), "max-messages", "refuse puts at this many messages; 0 is no limit")
	flags.Var(optionalFlag("size", &settings.MaxBytes, parseSize), "max-bytes", "refuse puts at this size, such as 10GB; 0 is no limit")
	policyFlags(flags, &settings.Policy)
}

// acceptSingulars lets --group and --subject stand for the flags that take lists.
func acceptSingulars(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "group" || name == "subject" {
		name += "s"
	}
	return pflag.NormalizedName(name)
}
