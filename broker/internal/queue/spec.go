package queue

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// specVersion is the format of an encoded Spec. A field can be added without raising it.
const specVersion = 1

// Spec is what the ledger keeps, as JSON, for each queue. Backups hold it too.
type Spec struct {
	// Settings gives every setting but the groups.
	Settings queueconf.Settings
	// Groups is in order of name. In the ledger, a queue's spec holds all of its groups or none:
	// from feature level 2 they can be kept apart, so that each can change alone.
	Groups []GroupSpec
	// Stream is set if the queue was made or changed through the JetStream API.
	Stream *queueconf.Stream
	// Created is zero if the queue was made at feature level 1, until its settings are updated at a
	// higher one. It is then the time of that update.
	Created time.Time
	// Restoring is set until a queue that is made from a backup has been filled.
	Restoring bool
}

// storedSpec is a Spec's JSON. With nothing of feature level 2, it is the first release's.
type storedSpec struct {
	Version  int                `json:"version"`
	Settings queueconf.Settings `json:"settings"`
	// Groups has the rest of what there is to say of each group in Settings.
	Groups    map[string]storedGroup `json:"groups"`
	Restoring bool                   `json:"restoring,omitempty"`
	Stream    *queueconf.Stream      `json:"stream,omitempty"`
	Created   time.Time              `json:"created,omitzero"`
}

// NewSpec fills in the defaults, and gives each group an ID from newID.
func NewSpec(given queueconf.Settings, newID func() GroupID) *Spec {
	s := &Spec{Settings: given.Over(queueconf.Defaults())}
	for _, g := range s.Settings.Groups {
		s.Groups = append(s.Groups, GroupSpec{Group: g, ID: newID()})
	}
	s.Settings.Groups = nil
	return s
}

// AllSettings returns Settings with the groups' in them.
func (s *Spec) AllSettings() queueconf.Settings {
	all := s.Settings
	all.Groups = make([]queueconf.Group, len(s.Groups))
	for i := range s.Groups {
		all.Groups[i] = s.Groups[i].Group
	}
	return all
}

// WithGroups returns a shallow copy that has other groups.
func (s Spec) WithGroups(groups []GroupSpec) *Spec {
	s.Groups = groups
	return &s
}

// Encode returns the stored form. Equal specs give equal bytes.
func (s *Spec) Encode() []byte {
	stored := storedSpec{
		Version: specVersion, Settings: s.AllSettings(), Groups: map[string]storedGroup{}, Restoring: s.Restoring, Stream: s.Stream, Created: s.Created,
	}
	for i := range s.Groups {
		stored.Groups[s.Groups[i].Name] = s.Groups[i].stored()
	}
	return plainjson.Encode(stored)
}

// ReadSpec decodes what Encode wrote.
func ReadSpec(data []byte) (*Spec, error) {
	var stored storedSpec
	err := plainjson.Decode(data, &stored)
	switch {
	case stored.Version > specVersion, err == nil && stored.Version != specVersion:
		return nil, fmt.Errorf("the queue's settings have format version %d, and this program reads version %d", stored.Version, specVersion)
	case err != nil:
		return nil, fmt.Errorf("the queue's settings are malformed, or are a newer program's: %w", err)
	}
	s := &Spec{Settings: stored.Settings.Over(queueconf.Defaults()), Stream: stored.Stream, Created: stored.Created, Restoring: stored.Restoring}
	seen := map[GroupID]bool{0: true}
	for _, settings := range s.Settings.Groups {
		g := stored.Groups[settings.Name].spec(settings)
		if seen[g.ID] {
			return nil, errNoIdentity(g.Name)
		}
		if err := g.CheckTimes(); err != nil {
			return nil, err
		}
		seen[g.ID] = true
		s.Groups = append(s.Groups, g)
	}
	s.Settings.Groups = nil
	return s, checkTimes(s.Created)
}

// Group returns the named one of Groups, or nil.
func (s *Spec) Group(name string) *GroupSpec {
	if i, found := slices.BinarySearchFunc(s.Groups, name, func(g GroupSpec, name string) int { return strings.Compare(g.Name, name) }); found {
		return &s.Groups[i]
	}
	return nil
}

// Definition resolves the spec for the partition's log. It lacks OwnSubject, which is a front end's to give.
func (s *Spec) Definition(name string, revision Revision) Definition {
	def := Definition{Name: name, Revision: revision, Restoring: s.Restoring, Bounds: s.Settings.Limits.Resolve(), Source: s.Encode()}
	if s.Stream != nil {
		def.StreamRules = s.Stream.StreamRules
	}
	for i := range s.Groups {
		def.Groups = append(def.Groups, s.Groups[i].resolve(s.Settings.Policy))
	}
	return def
}

// DefinitionOf resolves a group that the ledger keeps apart from the spec.
func (s *Spec) DefinitionOf(g *GroupSpec) GroupDefinition {
	def := g.resolve(s.Settings.Policy)
	def.Source = g.Encode()
	return def
}

// Spec returns what the definition came from, with just those groups that it has.
func (def *Definition) Spec() (*Spec, error) {
	s, err := ReadSpec(def.Source)
	if err != nil {
		return nil, err
	}
	var groups []GroupSpec
	for i := range def.Groups {
		g := s.Group(def.Groups[i].Name)
		if g == nil {
			if g, err = ReadGroupSpec(def.Groups[i].Source); err != nil {
				return nil, err
			}
		}
		groups = append(groups, *g)
	}
	slices.SortFunc(groups, func(a, b GroupSpec) int { return strings.Compare(a.Name, b.Name) })
	return s.WithGroups(groups), nil
}
