package queue

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// specVersion is the format of an encoded Spec. A field can be added without raising it.
const specVersion = 1

// Spec is what the ledger keeps, as JSON, for each queue. Backups hold it too.
type Spec struct {
	Version int `json:"version"`
	// Settings gives every setting.
	Settings queueconf.Settings `json:"settings"`
	// Groups has the rest of what there is to say of each group in Settings.
	Groups map[string]GroupSpec `json:"groups"`
	// Restoring is set until a queue that is made from a backup has been filled.
	Restoring bool `json:"restoring,omitempty"`
}

// GroupSpec is what a Spec says of a group besides its settings.
type GroupSpec struct {
	ID      GroupID `json:"id"`
	FromNow bool    `json:"from_now,omitempty"`
	Paused  bool    `json:"paused,omitempty"`
}

// NewSpec fills in the defaults, and gives each group an ID from newID.
func NewSpec(given queueconf.Settings, newID func() GroupID) *Spec {
	s := &Spec{Version: specVersion, Settings: given.Over(queueconf.Defaults()), Groups: map[string]GroupSpec{}}
	for _, g := range s.Settings.Groups {
		s.Groups[g.Name] = GroupSpec{ID: newID()}
	}
	return s
}

// Encode returns the stored form. Equal specs give equal bytes.
func (s *Spec) Encode() []byte { return plainjson.Encode(s) }

// ReadSpec decodes what Encode wrote.
func ReadSpec(data []byte) (*Spec, error) {
	s := &Spec{}
	err := plainjson.Decode(data, s)
	switch {
	case s.Version > specVersion, err == nil && s.Version != specVersion:
		return nil, fmt.Errorf("the queue's settings have format version %d, and this program reads version %d", s.Version, specVersion)
	case err != nil:
		return nil, fmt.Errorf("the queue's settings are malformed, or are a newer program's: %w", err)
	}
	s.Settings = s.Settings.Over(queueconf.Defaults())
	seen := map[GroupID]bool{0: true}
	for _, g := range s.Settings.Groups {
		id := s.Groups[g.Name].ID
		if seen[id] {
			return nil, fmt.Errorf("the queue's settings give group %.160q no identity of its own", g.Name)
		}
		seen[id] = true
	}
	return s, nil
}

// Group returns the named group's entry in the settings, or nil.
func (s *Spec) Group(name string) *queueconf.Group {
	if i := slices.IndexFunc(s.Settings.Groups, func(g queueconf.Group) bool { return g.Name == name }); i >= 0 {
		return &s.Settings.Groups[i]
	}
	return nil
}

// Definition resolves each group's overrides, for the partition's log.
func (s *Spec) Definition(name string, revision Revision) Definition {
	def := Definition{Name: name, Revision: revision, Restoring: s.Restoring, Bounds: s.Settings.Limits.Resolve(), Source: s.Encode()}
	for _, g := range s.Settings.Groups {
		own := s.Groups[g.Name]
		def.Groups = append(def.Groups, GroupDefinition{
			ID: own.ID, Name: g.Name, FromNow: own.FromNow, Paused: own.Paused, Rules: g.Over(s.Settings.Policy).Resolve(),
		})
	}
	return def
}
