package queueconf

import (
	"bytes"
	"encoding/json"

	"github.com/holdfast/holdfast/internal/plainjson"
)

// Group is a group's name and its overrides. With none, it is stored as its name alone.
type Group struct {
	Name string `json:"name"`
	Policy
}

// groupObject has none of Group's methods.
type groupObject Group

// MarshalJSON implements json.Marshaler.
func (g Group) MarshalJSON() ([]byte, error) {
	if g.Policy == (Policy{}) {
		return json.Marshal(g.Name)
	}
	return json.Marshal(groupObject(g))
}

// UnmarshalJSON implements json.Unmarshaler.
func (g *Group) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return plainjson.Decode(data, (*groupObject)(g))
	}
	return json.Unmarshal(data, &g.Name)
}
