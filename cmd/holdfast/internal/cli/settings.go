package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/bytesize"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// A queue setting needs one line here. The flag both reads it and prints it, and the
// cluster checks its value.

// policyFlags adds the settings that a group can override.
func policyFlags(flags *pflag.FlagSet, p *wire.Policy) {
	flags.Var(durationSetting(&p.AckWait), "ack-wait", "deliver a message again if it is not confirmed in this time (a new queue has 30s)")
	flags.Var(listSetting("durations", &p.Backoff, parseDuration[wire.Duration]), "backoff",
		`waits before each redelivery, such as 1s,10s,5m; the last repeats, and "" is none`)
	flags.Var(numberSetting(&p.MaxUnconfirmed), "max-unconfirmed", "most messages in flight at once (a new queue has 10000)")
	flags.Var(numberSetting(&p.MaxDeliveries), "max-deliveries", "a message is dead after this many deliveries; 0 is no limit")
	flags.Var(textSetting("rate", &p.Rate, parseRate), "rate", "most deliveries to a group, over all its consumers, such as 10/s, 600/m or 5/h; 0 is no limit")
	flags.Var(textSetting("choice", &p.OnDead, parseText[queueconf.OnDead]), "on-dead",
		"release a dead message's key (as a new queue does), or hold it until the message is retried or discarded")
}

// limitFlags adds the settings that bound what a queue keeps.
func limitFlags(flags *pflag.FlagSet, s *wire.Settings) {
	flags.Var(durationSetting(&s.MaxAge), "max-age", "messages expire at this age, such as 36h or 7d; 0 is never")
	flags.Var(numberSetting(&s.MaxMessages), "max-messages", "the queue is full at this many messages; 0 is no limit")
	flags.Var(sizeSetting(&s.MaxBytes), "max-bytes", "the queue is full at this size, such as 10GB; 0 is no limit")
	flags.Var(durationSetting(&s.DedupWindow), "dedup-window", "how long a message ID is remembered (a new queue has 2m)")
}

// retentionFlags adds the settings that say which messages a queue keeps, within its limits.
func retentionFlags(flags *pflag.FlagSet, s *wire.Settings) {
	flags.Var(textSetting("duration", &s.Retain, parseRetention), "retain", "keep confirmed messages for replay until this long after their put, or forever")
	flags.Var(textSetting("choice", &s.WhenFull, parseText[queueconf.WhenFull]), "when-full",
		"drop_confirmed (as a new queue does), drop_oldest in any state, or refuse the put")
	flags.Var(numberSetting(&s.MaxPerSubject), "max-per-subject", "a put beyond this many on a subject removes its oldest; 0 is no limit")
	flags.VarPF(textSetting("bool", &s.KeepUnmatched, strconv.ParseBool), "keep-unmatched", "",
		"a message that no group matches waits for one that does").NoOptDefVal = "true"
}

func parseRate(text string) (rate queueconf.Rate, err error) {
	err = rate.UnmarshalText([]byte(text))
	return rate, err
}

func parseRetention(text string) (retain queueconf.Retention, err error) {
	err = retain.UnmarshalText([]byte(daysAsHours(text)))
	return retain, err
}

// settingsFlags adds a queue's settings, all but its groups.
func settingsFlags(flags *pflag.FlagSet, s *wire.Settings) {
	flags.Var(listSetting("subjects", &s.Subjects, parseText[string]), "subjects",
		`more subjects to capture, joined by commas; "" is none`)
	limitFlags(flags, s)
	retentionFlags(flags, s)
	policyFlags(flags, &s.Policy)
}

// describeSettings lists the settings that are given, of those that addFlags has flags
// for, each as in "ack-wait 30s".
func describeSettings[T any](addFlags func(*pflag.FlagSet, *T), settings T) (parts []string) {
	flags := &pflag.FlagSet{SortFlags: false}
	addFlags(flags, &settings)
	flags.VisitAll(func(flag *pflag.Flag) {
		if text := flag.Value.String(); text != "" {
			parts = append(parts, flag.Name+" "+text)
		}
	})
	return parts
}

// settingValue is the flag of a setting that is nil unless it is given.
type settingValue[T any] struct {
	flagValue
	setting **T
	// format returns nothing for a value that turns the setting off.
	format func(T) string
}

func (v settingValue[T]) String() string {
	if *v.setting == nil {
		return ""
	}
	return cmp.Or(v.format(**v.setting), "none")
}

func durationSetting(into **wire.Duration) pflag.Value {
	return settingValue[wire.Duration]{optionalFlag("duration", into, parseDuration[wire.Duration]), into, unlessZero[wire.Duration]}
}

func textSetting[T any](kind string, into **T, parse func(string) (T, error)) pflag.Value {
	return settingValue[T]{optionalFlag(kind, into, parse), into, func(value T) string { return fmt.Sprint(value) }}
}

func numberSetting[N int | int64](into **N) pflag.Value {
	return settingValue[N]{optionalFlag("n", into, parseNumber[N]), into, unlessZero[N]}
}

func sizeSetting(into **int64) pflag.Value {
	return settingValue[int64]{optionalFlag("size", into, parseSize), into, func(size int64) string { return unlessZero(bytesize.Size(size)) }}
}

func listSetting[T any](kind string, into **[]T, parse func(string) (T, error)) pflag.Value {
	return settingValue[[]T]{listFlag(kind, into, parse), into, func(list []T) string {
		items := make([]string, len(list))
		for i, item := range list {
			items[i] = fmt.Sprint(item)
		}
		return strings.Join(items, ",")
	}}
}

func unlessZero[T comparable](value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprint(value)
}

// acceptSingulars lets --group and --subject stand for the flags that take lists.
func acceptSingulars(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "group" || name == "subject" {
		name += "s"
	}
	return pflag.NormalizedName(name)
}
