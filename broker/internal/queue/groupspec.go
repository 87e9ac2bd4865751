package queue

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// GroupSpec is what the ledger keeps for one group.
type GroupSpec struct {
	queueconf.Group
	ID GroupID
	// Created is zero if the group was made with its queue, or at feature level 1.
	Created time.Time
	// These say where the group started, as in a GroupDefinition. FromTime is the time that was
	// asked for, if one was, and FromSeq then says what that came to.
	FromNow        bool
	FromSeq        Seq
	FromTime       time.Time
	LastPerSubject bool

	Paused bool
	// Consumer is set if the group was made or changed through the JetStream API.
	Consumer *queueconf.Consumer
}

// storedGroup is the JSON of a GroupSpec, less its settings.
type storedGroup struct {
	ID      GroupID `json:"id"`
	FromNow bool    `json:"from_now,omitempty"`
	Paused  bool    `json:"paused,omitempty"`

	// These need feature level 2.
	Created        time.Time           `json:"created,omitzero"`
	FromSeq        Seq                 `json:"from_seq,omitempty"`
	FromTime       time.Time           `json:"from_time,omitzero"`
	LastPerSubject bool                `json:"last_per_subject,omitempty"`
	Consumer       *queueconf.Consumer `json:"consumer,omitempty"`
}

// loneGroup is the JSON of a GroupSpec that is kept apart from its queue's Spec.
type loneGroup struct {
	Settings queueconf.Group `json:"settings"`
	storedGroup
}

func (g *GroupSpec) stored() storedGroup {
	return storedGroup{
		ID: g.ID, FromNow: g.FromNow, Paused: g.Paused,
		Created: g.Created, FromSeq: g.FromSeq, FromTime: g.FromTime, LastPerSubject: g.LastPerSubject, Consumer: g.Consumer,
	}
}

func (g storedGroup) spec(settings queueconf.Group) GroupSpec {
	return GroupSpec{
		Group: settings, ID: g.ID, FromNow: g.FromNow, Paused: g.Paused,
		Created: g.Created, FromSeq: g.FromSeq, FromTime: g.FromTime, LastPerSubject: g.LastPerSubject, Consumer: g.Consumer,
	}
}

// Key returns the group's name, by which a queue's groups are sorted.
func (g *GroupSpec) Key() string { return g.Name }

// Lasting returns the group less when and where it started, which a restored group does not keep.
func (g GroupSpec) Lasting() GroupSpec {
	return GroupSpec{Group: g.Group, ID: g.ID, Paused: g.Paused, Consumer: g.Consumer}
}

// Encode returns the form in which a group is stored apart. Equal specs give equal bytes.
func (g GroupSpec) Encode() []byte { return plainjson.Encode(loneGroup{g.Group, g.stored()}) }

// ReadGroupSpec decodes what Encode wrote.
func ReadGroupSpec(data []byte) (*GroupSpec, error) {
	g := &GroupSpec{}
	return g, g.UnmarshalJSON(data)
}

// MarshalJSON implements json.Marshaler.
func (g GroupSpec) MarshalJSON() ([]byte, error) { return g.Encode(), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (g *GroupSpec) UnmarshalJSON(data []byte) error {
	var stored loneGroup
	if err := plainjson.Decode(data, &stored); err != nil {
		return fmt.Errorf("a group's settings are malformed, or are a newer program's: %w", err)
	}
	if stored.ID == 0 {
		return errNoIdentity(stored.Settings.Name)
	}
	*g = stored.spec(stored.Settings)
	return g.CheckTimes()
}

// CheckTimes refuses a group that Encode could not store.
func (g *GroupSpec) CheckTimes() error {
	if g.Consumer == nil {
		return checkTimes(g.Created, g.FromTime)
	}
	return checkTimes(g.Created, g.FromTime, g.Consumer.Created, g.Consumer.PausedUntil)
}

// checkTimes is needed since JSON reads some times that it cannot write.
func checkTimes(times ...time.Time) error {
	for _, t := range times {
		if _, err := t.MarshalText(); err != nil {
			return refusal.BadSettings.Errorf("the time %v cannot be stored; give one in the years 0 to 9999, in UTC", t)
		}
	}
	return nil
}

func errNoIdentity(group string) error {
	return fmt.Errorf("the queue's settings give group %.160q no identity of its own", group)
}

// resolve lays the group's overrides over its queue's policy.
func (g *GroupSpec) resolve(policy queueconf.Policy) GroupDefinition {
	def := GroupDefinition{
		ID: g.ID, Name: g.Name, FromNow: g.FromNow, FromSeq: min(g.FromSeq, maxSeq/2), LastPerSubject: g.LastPerSubject,
		Filters: g.Filters, Paused: g.Paused, Rules: g.Over(policy).Resolve(),
	}
	if g.Consumer != nil {
		def.ConsumerRules = g.Consumer.ConsumerRules
	}
	return def
}
