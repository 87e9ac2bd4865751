package queueconf

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Group is a group's name, filters and overrides. With only a name, it is stored as that alone.
type Group struct {
	Name string `json:"name"`
	// Filters, if there are any, are patterns of which a message's subject must match one.
	Filters []string `json:"filters,omitempty"`
	// From is where a new group starts. It is no lasting setting, so it is neither stored nor compared.
	From Point `json:"-"`
	Policy
}

// groupObject has none of Group's methods.
type groupObject Group

// MarshalJSON implements json.Marshaler.
func (g Group) MarshalJSON() ([]byte, error) {
	if g.Policy == (Policy{}) && len(g.Filters) == 0 {
		return json.Marshal(g.Name)
	}
	g.Filters = sortedSet(g.Filters)
	return plainjson.Encode(groupObject(g)), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (g *Group) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return plainjson.Decode(data, (*groupObject)(g))
	}
	return json.Unmarshal(data, &g.Name)
}

func sortedSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// SameAs reports whether two groups have the same filters and overrides.
func (g Group) SameAs(other Group) bool {
	return g.Equal(other.Policy) && slices.Equal(sortedSet(g.Filters), sortedSet(other.Filters))
}

// Check refuses a wrong name, filter or override.
func (g Group) Check() error {
	if err := names.Check("group", g.Name); err != nil {
		return refusal.BadName.Errorf("%v", err)
	}
	if err := CheckFilters(g.Filters); err != nil {
		return err
	}
	return g.Policy.Check()
}

// CheckFilters refuses too many filters, or one that is no pattern. They may overlap.
func CheckFilters(filters []string) error {
	if len(filters) > MaxFilters {
		return refusal.Limit.Errorf("there are %d filters, and the limit is %d; use wildcards", len(filters), MaxFilters)
	}
	for _, filter := range filters {
		if err := names.CheckFilter(filter); err != nil {
			return refusal.BadSettings.Errorf("filter %.300q %v", filter, err)
		}
	}
	return nil
}

// GroupChange is an update of a group. Nil means unchanged.
type GroupChange struct {
	// Reset first drops all the overrides. Filters override nothing, so they stay.
	Reset   bool
	Filters *[]string
	Policy
}

// Changed returns the group as the change leaves it.
func (g Group) Changed(change GroupChange) Group {
	if change.Reset {
		g.Policy = Policy{}
	}
	if change.Filters != nil {
		g.Filters = sortedSet(*change.Filters)
	}
	g.Policy = change.Over(g.Policy)
	return g
}
