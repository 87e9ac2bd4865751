// Package queueconf is the one home of each setting of a queue: its stored name, its default,
// its range, and the form in which the engine uses it. Each protocol has types of its own,
// and converts.
//
// A setting that is added later is absent from what is already stored, so both its default
// and its zero must mean "as before".
package queueconf

import (
	"bytes"
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

// The limits on settings.
const (
	MaxGroups   = 256 // of a queue
	MaxSubjects = 64  // captured by a queue
	MaxBackoff  = 64  // steps in a back-off list
)

// Settings are a queue's. Nil means not given: the default in a new queue, and
// unchanged in an update.
type Settings struct {
	Groups   []Group   `json:"groups,omitzero"`
	Subjects *[]string `json:"subjects,omitempty"`
	Limits
	Policy
}

// Limits is the settings that bound what a queue keeps. Zero is no limit, but for
// DedupWindow, where it turns de-duplication off.
type Limits struct {
	DedupWindow *duration.Duration `json:"dedup_window,omitempty"`
	MaxAge      *duration.Duration `json:"max_age,omitempty"`
	MaxMessages *int64             `json:"max_messages,omitempty"`
	MaxBytes    *int64             `json:"max_bytes,omitempty"`
}

// Policy is the settings that a group can override.
type Policy struct {
	AckWait        *duration.Duration   `json:"ack_wait,omitempty"`
	Backoff        *[]duration.Duration `json:"backoff,omitempty"`
	MaxUnconfirmed *int                 `json:"max_unconfirmed,omitempty"`
	// MaxDeliveries is zero for no limit.
	MaxDeliveries *int `json:"max_deliveries,omitempty"`
}

// Defaults gives every setting.
func Defaults() Settings {
	return Settings{
		Groups:   []Group{{Name: names.DefaultGroup}},
		Subjects: &[]string{},
		Limits: Limits{
			DedupWindow: new(duration.Duration(2 * time.Minute)),
			MaxAge:      new(duration.Duration),
			MaxMessages: new(int64),
			MaxBytes:    new(int64),
		},
		Policy: Policy{
			AckWait:        new(duration.Duration(30 * time.Second)),
			Backoff:        &[]duration.Duration{},
			MaxUnconfirmed: new(10_000),
			MaxDeliveries:  new(int),
		},
	}
}

func (l Limits) check() error {
	switch {
	case l.MaxMessages != nil && *l.MaxMessages < 0:
		return refusal.BadSettings.Errorf("max_messages cannot be negative; 0 is no limit")
	case l.MaxBytes != nil && *l.MaxBytes < 0:
		return refusal.BadSettings.Errorf("max_bytes cannot be negative; 0 is no limit")
	}
	return nil
}

// Check refuses what is given and out of range.
func (p Policy) Check() error {
	const most = math.MaxInt32
	switch {
	case p.AckWait != nil && *p.AckWait <= 0:
		return refusal.BadSettings.Errorf("ack_wait must be more than zero")
	case p.Backoff != nil && len(*p.Backoff) > MaxBackoff:
		return refusal.Limit.Errorf("backoff has %d steps, and the limit is %d; the last one repeats", len(*p.Backoff), MaxBackoff)
	case p.MaxUnconfirmed != nil && (*p.MaxUnconfirmed < 1 || *p.MaxUnconfirmed > most):
		return refusal.BadSettings.Errorf("max_unconfirmed must be from 1 to %d", most)
	case p.MaxDeliveries != nil && (*p.MaxDeliveries < 0 || *p.MaxDeliveries > most):
		return refusal.BadSettings.Errorf("max_deliveries must be from 1 to %d, or 0 for no limit", most)
	}
	return nil
}

// Bounds is Limits with every value given.
type Bounds struct {
	DedupWindow time.Duration `json:"dedup_window,omitempty"`
	MaxAge      time.Duration `json:"max_age,omitempty"`
	MaxMessages int64         `json:"max_messages,omitempty"`
	MaxBytes    int64         `json:"max_bytes,omitempty"`
	// Retain may be Forever.
	Retain        time.Duration `json:"retain,omitempty"`
	WhenFull      WhenFull      `json:"when_full,omitempty"`
	MaxPerSubject int64         `json:"max_per_subject,omitempty"`
	KeepUnmatched bool          `json:"keep_unmatched,omitempty"`
}

// Resolve needs every setting to be given.
func (l Limits) Resolve() Bounds {
	return Bounds{
		DedupWindow: time.Duration(*l.DedupWindow),
		MaxAge:      time.Duration(*l.MaxAge),
		MaxMessages: *l.MaxMessages,
		MaxBytes:    *l.MaxBytes,
	}
}

// Rules is Policy with every value given.
type Rules struct {
	AckWait        time.Duration   `json:"ack_wait,omitempty"`
	Backoff        []time.Duration `json:"backoff,omitempty"`
	MaxUnconfirmed int             `json:"max_unconfirmed,omitempty"`
	MaxDeliveries  uint32          `json:"max_deliveries,omitempty"`
	// Rate is how many deliveries there may be in each RatePeriod, or zero for no limit.
	Rate       int64         `json:"rate,omitempty"`
	RatePeriod time.Duration `json:"rate_period,omitempty"`
	// HoldOnDead makes a dead message go on blocking its key.
	HoldOnDead bool `json:"hold_on_dead,omitempty"`
}

// Resolve needs every setting to be given.
func (p Policy) Resolve() Rules {
	rules := Rules{
		AckWait:        time.Duration(*p.AckWait),
		MaxUnconfirmed: *p.MaxUnconfirmed,
		MaxDeliveries:  uint32(*p.MaxDeliveries),
	}
	for _, wait := range *p.Backoff {
		rules.Backoff = append(rules.Backoff, time.Duration(wait))
	}
	return rules
}

// Over returns p, with what it does not give taken from base.
func (p Policy) Over(base Policy) Policy { return overlay(p, base) }

// Over returns s, with what it does not give taken from base. Groups and subjects
// come out sorted, so that equal settings have equal encodings.
func (s Settings) Over(base Settings) Settings {
	s.Limits, s.Policy = overlay(s.Limits, base.Limits), s.Policy.Over(base.Policy)
	if s.Groups == nil {
		s.Groups = base.Groups
	}
	s.Groups = slices.Clone(s.Groups)
	slices.SortFunc(s.Groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	if subjects := cmp.Or(s.Subjects, base.Subjects); subjects != nil {
		s.Subjects = new(append([]string{}, *subjects...))
		slices.Sort(*s.Subjects)
	}
	return s
}

// overlay fills the nil fields of top from base.
func overlay[Pointers Limits | Policy](top, base Pointers) Pointers {
	into, from := reflect.ValueOf(&top).Elem(), reflect.ValueOf(base)
	for i := range into.NumField() {
		if into.Field(i).IsNil() {
			into.Field(i).Set(from.Field(i))
		}
	}
	return top
}

// Equal reports whether two policies give the same settings.
func (p Policy) Equal(other Policy) bool {
	return bytes.Equal(plainjson.Encode(p), plainjson.Encode(other))
}

// Equal reports whether two results of Over give the same settings.
func (s Settings) Equal(other Settings) bool {
	return bytes.Equal(plainjson.Encode(s), plainjson.Encode(other))
}

// Check refuses what is given and wrong, as far as that needs no other queue.
func (s Settings) Check() error {
	switch {
	case s.Groups != nil && len(s.Groups) == 0:
		return refusal.BadSettings.Errorf("a queue needs at least one group, or nothing could read it")
	case len(s.Groups) > MaxGroups:
		return refusal.Limit.Errorf("there are %d groups, and the limit is %d", len(s.Groups), MaxGroups)
	}
	for i, group := range s.Groups {
		if err := names.Check("group", group.Name); err != nil {
			return refusal.BadName.Errorf("%v", err)
		}
		if err := group.Check(); err != nil {
			return err
		}
		if slices.ContainsFunc(s.Groups[:i], func(g Group) bool { return g.Name == group.Name }) {
			return refusal.BadSettings.Errorf("group %q is named twice", group.Name)
		}
	}
	if s.Subjects != nil {
		if err := checkSubjects(*s.Subjects); err != nil {
			return err
		}
	}
	return cmp.Or(s.check(), s.Policy.Check())
}

func checkSubjects(subjects []string) error {
	if len(subjects) > MaxSubjects {
		return refusal.Limit.Errorf("there are %d subjects, and the limit is %d; use wildcards", len(subjects), MaxSubjects)
	}
	for i, subject := range subjects {
		if err := names.CheckPattern(subject); err != nil {
			return refusal.BadSettings.Errorf("subject %.300q %v", subject, err)
		}
		if first, _, _ := strings.Cut(subject, "."); first == "*" || first == ">" {
			return refusal.BadSettings.Errorf("subject %.300q must start with a literal token", subject)
		}
		for _, earlier := range subjects[:i] {
			if names.Overlap(earlier, subject) {
				return refusal.SubjectOverlap.Errorf("subjects %q and %q overlap, so a message would be stored twice", earlier, subject)
			}
		}
	}
	return nil
}
