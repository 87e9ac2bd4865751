package queueconf

import (
	"fmt"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
)

// The first release's limits.
const (
	maxGroupsAtLevel1   = 256
	maxSubjectsAtLevel1 = 64
)

// settingsObject has none of Settings's methods.
type settingsObject Settings

// MarshalJSON leaves out each setting of feature level 2 that has its default. The first release
// refuses a field that it does not know, and can thus read the settings of a queue that uses none.
// So what is decoded must be put Over the Defaults.
func (s Settings) MarshalJSON() ([]byte, error) {
	return plainjson.Encode(settingsObject(s.withoutNewDefaults())), nil
}

func (s Settings) withoutNewDefaults() Settings {
	s.Retain = unless(s.Retain, 0)
	s.WhenFull = unless(s.WhenFull, DropConfirmed)
	s.MaxPerSubject = unless(s.MaxPerSubject, 0)
	s.KeepUnmatched = unless(s.KeepUnmatched, false)
	s.Rate = unless(s.Rate, Rate{})
	s.OnDead = unless(s.OnDead, Release)
	return s
}

func unless[T comparable](given *T, usual T) *T {
	if given != nil && *given == usual {
		return nil
	}
	return given
}

// NeedsLevel2 names something in the settings that needs feature level 2, as the subject of a
// sentence. It is empty if there is nothing.
func (s Settings) NeedsLevel2() string {
	switch s = s.withoutNewDefaults(); {
	case s.Retain != nil:
		return "retain"
	case s.WhenFull != nil:
		return "when_full"
	case s.MaxPerSubject != nil:
		return "max_per_subject"
	case s.KeepUnmatched != nil:
		return "keep_unmatched"
	case s.Groups != nil && len(s.Groups) == 0:
		return "a queue with no group"
	case len(s.Groups) > maxGroupsAtLevel1:
		return fmt.Sprintf("a queue with more than %d groups", maxGroupsAtLevel1)
	case s.Subjects != nil && len(*s.Subjects) > maxSubjectsAtLevel1:
		return fmt.Sprintf("a queue with more than %d subjects", maxSubjectsAtLevel1)
	}
	for _, g := range s.Groups {
		if what := g.NeedsLevel2(); what != "" {
			return what
		}
	}
	if s.Subjects != nil {
		for _, subject := range *s.Subjects {
			if !names.Level1Capture(subject) {
				return fmt.Sprintf("subject %.300q", subject)
			}
		}
	}
	return s.needsLevel2()
}

// NeedsLevel2 is as for Settings. An override is stored even if it gives the default.
func (g Group) NeedsLevel2() string {
	switch {
	case !names.Plain(g.Name):
		return fmt.Sprintf("the group name %.160q", g.Name)
	case len(g.Filters) > 0:
		return "filters"
	case !g.From.IsZero() && !g.From.Now:
		return "from with a sequence number or a time"
	}
	return g.needsLevel2()
}

func (p Policy) needsLevel2() string {
	switch {
	case p.Rate != nil:
		return "rate"
	case p.OnDead != nil:
		return "on_dead"
	}
	return ""
}
