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
	MaxGroups  = 16_384 // of a queue
	MaxFilters = 256    // of a group
	MaxBackoff = 64     // steps in a back-off list
)

// Settings are a queue's. Nil means not given: the default in a new queue, and
// unchanged in an update.
type Settings struct {
	// Groups may be empty, which is not the same as nil.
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
	// Retain is how long after its put a message that no group owes is kept. Zero is not at all.
	Retain        *Retention `json:"retain,omitempty"`
	WhenFull      *WhenFull  `json:"when_full,omitempty"`
	MaxPerSubject *int64     `json:"max_per_subject,omitempty"`
	// KeepUnmatched makes a message that no group matches wait for one that does.
	KeepUnmatched *bool `json:"keep_unmatched,omitempty"`
}

// Policy is the settings that a group can override.
type Policy struct {
	AckWait        *duration.Duration   `json:"ack_wait,omitempty"`
	Backoff        *[]duration.Duration `json:"backoff,omitempty"`
	MaxUnconfirmed *int                 `json:"max_unconfirmed,omitempty"`
	// MaxDeliveries is zero for no limit.
	MaxDeliveries *int    `json:"max_deliveries,omitempty"`
	Rate          *Rate   `json:"rate,omitempty"`
	OnDead        *OnDead `json:"on_dead,omitempty"`
}

// Defaults gives every setting.
func Defaults() Settings {
	return Settings{
		Groups:   []Group{{Name: names.DefaultGroup}},
		Subjects: &[]string{},
		Limits: Limits{
			DedupWindow:   new(duration.Duration(2 * time.Minute)),
			MaxAge:        new(duration.Duration),
			MaxMessages:   new(int64),
			MaxBytes:      new(int64),
			Retain:        new(Retention),
			WhenFull:      new(DropConfirmed),
			MaxPerSubject: new(int64),
			KeepUnmatched: new(bool),
		},
		Policy: Policy{
			AckWait:        new(duration.Duration(30 * time.Second)),
			Backoff:        &[]duration.Duration{},
			MaxUnconfirmed: new(10_000),
			MaxDeliveries:  new(int),
			Rate:           new(Rate),
			OnDead:         new(Release),
		},
	}
}

func (l Limits) check() error {
	switch {
	case l.MaxMessages != nil && *l.MaxMessages < 0:
		return refusal.BadSettings.Errorf("max_messages cannot be negative; 0 is no limit")
	case l.MaxBytes != nil && *l.MaxBytes < 0:
		return refusal.BadSettings.Errorf("max_bytes cannot be negative; 0 is no limit")
	case l.MaxPerSubject != nil && *l.MaxPerSubject < 0:
		return refusal.BadSettings.Errorf("max_per_subject cannot be negative; 0 is no limit")
	case l.WhenFull != nil && !slices.Contains([]WhenFull{DropConfirmed, DropOldest, Refuse}, *l.WhenFull):
		return refusal.BadSettings.Errorf("when_full is %.40q, and must be %q, %q or %q", *l.WhenFull, DropConfirmed, DropOldest, Refuse)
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
	case p.OnDead != nil && *p.OnDead != Release && *p.OnDead != Hold:
		return refusal.BadSettings.Errorf("on_dead is %.40q, and must be %q or %q", *p.OnDead, Release, Hold)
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
	bounds := Bounds{
		DedupWindow:   time.Duration(*l.DedupWindow),
		MaxAge:        time.Duration(*l.MaxAge),
		MaxMessages:   *l.MaxMessages,
		MaxBytes:      *l.MaxBytes,
		Retain:        time.Duration(*l.Retain),
		MaxPerSubject: *l.MaxPerSubject,
		KeepUnmatched: *l.KeepUnmatched,
	}
	// The default is left empty, as it is in a definition of feature level 1.
	if *l.WhenFull != DropConfirmed {
		bounds.WhenFull = *l.WhenFull
	}
	return bounds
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
		Rate:           p.Rate.Count,
		RatePeriod:     p.Rate.Period,
		HoldOnDead:     *p.OnDead == Hold,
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
	if len(s.Groups) > MaxGroups {
		return refusal.Limit.Errorf("there are %d groups, and the limit is %d", len(s.Groups), MaxGroups)
	}
	named := make(map[string]bool, len(s.Groups))
	for _, group := range s.Groups {
		if err := group.Check(); err != nil {
			return err
		}
		if named[group.Name] {
			return refusal.BadSettings.Errorf("group %q is named twice", group.Name)
		}
		named[group.Name] = true
	}
	if s.Subjects != nil {
		if err := checkSubjects(*s.Subjects); err != nil {
			return err
		}
	}
	return cmp.Or(s.check(), s.Policy.Check())
}
