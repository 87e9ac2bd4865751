package catalog

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// Edit changes a queue, or refuses to. It may be called more than once. All that it has read of
// the Draft still stands when the ledger makes the change.
type Edit func(d *Draft) error

// Draft is a queue as an Edit reads and changes it.
type Draft struct {
	Name string
	ID   queue.ID
	// Spec is the queue's own, with no groups. It is changed in place.
	Spec *queue.Spec

	base *Listing
	// stamp is the present time, or zero at feature level 1.
	stamp time.Time
	// set has the groups that were set, and nil for those that were removed.
	set map[string]*queue.GroupSpec
	// read names the groups that were asked for, and readAll is set if the rest were too.
	read    []string
	readAll bool
}

func newDraft(q *Listing, stamp time.Time) (*Draft, error) {
	spec, err := q.Spec()
	return &Draft{Name: q.Name, ID: q.ID, Spec: spec, base: q, stamp: stamp, set: map[string]*queue.GroupSpec{}}, err
}

// Group returns the named group. What its fields point to is shared, and must not be changed.
func (d *Draft) Group(name string) (queue.GroupSpec, bool) {
	d.read = append(d.read, name)
	g, changed := d.set[name]
	if !changed {
		g = d.base.Group(name)
	}
	if g == nil {
		return queue.GroupSpec{}, false
	}
	return *g, true
}

// SetGroup adds a group, or replaces the one that has its name. A new group is given its ID and
// its time of creation. An existing one keeps those, and its start.
func (d *Draft) SetGroup(g queue.GroupSpec) { d.set[g.Name] = &g }

// RemoveGroup removes a group, if there is one.
func (d *Draft) RemoveGroup(name string) { d.set[name] = nil }

// GroupCount counts the groups as they were before the Edit. Edits that ask take turns, since
// each is overtaken by any other change to the queue.
func (d *Draft) GroupCount() int {
	d.readAll = true
	return d.base.GroupCount()
}

// Groups yields the groups as they were before the Edit, in order of name. It costs as GroupCount does.
func (d *Draft) Groups() iter.Seq[*queue.GroupSpec] {
	d.readAll = true
	return d.base.GroupsAfter("")
}

// changes returns the groups that really change, and the names of those that go, in order of name.
func (d *Draft) changes() (changed []*queue.GroupSpec, removed []string) {
	for _, name := range slices.Sorted(maps.Keys(d.set)) {
		switch was, g := d.base.Group(name), d.set[name]; {
		case was == nil && g == nil:
			delete(d.set, name)
		case g == nil:
			removed = append(removed, name)
		case was == nil:
			g.ID = 0
			changed = append(changed, g)
		default:
			keepIdentity(g, was)
			if bytes.Equal(g.Encode(), was.Encode()) {
				delete(d.set, name)
			} else {
				changed = append(changed, g)
			}
		}
	}
	return changed, removed
}

func keepIdentity(g, was *queue.GroupSpec) {
	g.ID, g.Created, g.From = was.ID, was.Created, was.From
	g.FromNow, g.FromSeq, g.FromTime, g.LastPerSubject = was.FromNow, was.FromSeq, was.FromTime, was.LastPerSubject
}

// dependsOnOtherGroups reports whether the Edit read a group that is not among its changes.
func (d *Draft) dependsOnOtherGroups() bool {
	return d.readAll || slices.ContainsFunc(d.read, func(name string) bool {
		_, changed := d.set[name]
		return !changed
	})
}

// allGroups returns the groups as the changes leave them, in order of name.
func (d *Draft) allGroups() (all []queue.GroupSpec) {
	groups := d.base.groups()
	for name, g := range d.set {
		groups.Set(name, g)
	}
	for g := range groups.After("") {
		all = append(all, *g)
	}
	return all
}
