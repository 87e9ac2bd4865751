package catalog

import (
	"bytes"
	"iter"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/pagedmap"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// A queue's groups are either all inside its spec, or all apart from it, each with a record of its
// own in the ledger. They start inside, if they are few. At feature level 2 the first change to
// any of them moves them all apart, and from then on a change costs the same however many there are.

type groupMap = pagedmap.Map[*queue.GroupSpec]

// Listing is one revision of one queue. It never changes. The groups that it returns are
// shared, and must not be changed.
type Listing struct {
	Name      string
	ID        queue.ID
	Revision  queue.Revision
	Partition cluster.PartitionID

	// Unreadable is set if the spec cannot be read. The fields below are then zero.
	Unreadable    error
	Subjects      []string
	Stream        *queueconf.Stream
	Created       time.Time
	MaxPerSubject int64
	Restoring     bool

	entry csl.Queue
	// insideNames names the groups that are inside the spec. They are decoded when they are
	// first asked for, since most queues' never are.
	insideNames []string
	inside      atomic.Pointer[groupMap]
	apart       groupMap
}

// Key implements pagedmap.Item.
func (q *Listing) Key() string { return q.Name }

// newListing decodes only what differs from another listing, if that is of the same queue. It may be nil.
func newListing(entry csl.Queue, other *Listing) *Listing {
	q := &Listing{
		Name: entry.Name, ID: queue.ID(entry.ID), Revision: queue.Revision(entry.Revision), Partition: entry.Partition, entry: entry,
	}
	if other == nil || other.ID != q.ID || other.Unreadable != nil {
		other = &Listing{}
	}
	spec, err := q.readSpec()
	if err == nil {
		q.apart, err = other.apartAt(entry.Groups)
	}
	if err != nil {
		q.Unreadable = err
		return q
	}
	q.Subjects, q.Stream, q.Created = *spec.Settings.Subjects, spec.Stream, spec.Created
	q.MaxPerSubject, q.Restoring = *spec.Settings.MaxPerSubject, spec.Restoring
	for i := range spec.Groups {
		q.insideNames = append(q.insideNames, spec.Groups[i].Name)
	}
	return q
}

// apartAt returns the groups that are kept apart at another revision.
func (q *Listing) apartAt(stored csl.Groups) (groupMap, error) {
	groups := q.apart
	var first []*queue.GroupSpec
	for entry, exists := range stored.Changes(q.entry.Groups) {
		if !exists {
			groups.Set(entry.Name, nil)
			continue
		}
		g, err := queue.ReadGroupSpec(entry.Settings)
		if err != nil {
			return groupMap{}, refusal.Internal.Errorf("group %q: %v", entry.Name, err)
		}
		if q.apart.Len() == 0 {
			first = append(first, g)
		} else {
			groups.Set(entry.Name, g)
		}
	}
	if first != nil {
		return pagedmap.Of(first), nil
	}
	return groups, nil
}

// readSpec returns the spec as it is stored, with the groups that are inside it.
func (q *Listing) readSpec() (*queue.Spec, error) {
	spec, err := queue.ReadSpec(q.entry.Settings)
	if err != nil {
		return nil, refusal.Internal.Errorf("%v", err)
	}
	return spec, nil
}

// Spec decodes the queue's own spec, which has no groups. The caller may change the result.
func (q *Listing) Spec() (*queue.Spec, error) {
	if q.Unreadable != nil {
		return nil, q.Unreadable
	}
	spec, err := q.readSpec()
	if err == nil {
		spec.Groups = nil
	}
	return spec, err
}

// RefusesRollups reports whether the queue is as feature level 1 left it. Whoever was allowed to put
// to it then could remove nothing, and an upgrade alone must not change that. A stream has rules of its own.
func (q *Listing) RefusesRollups() bool { return q.Created.IsZero() && q.Stream == nil }

func (q *Listing) groupsAreInside() bool { return len(q.insideNames) > 0 }

func (q *Listing) groups() groupMap {
	if !q.groupsAreInside() {
		return q.apart
	}
	if q.inside.Load() == nil {
		spec, _ := q.readSpec() // it has been read before
		sorted := make([]*queue.GroupSpec, len(spec.Groups))
		for i := range sorted {
			sorted[i] = &spec.Groups[i]
		}
		q.inside.CompareAndSwap(nil, new(pagedmap.Of(sorted)))
	}
	return *q.inside.Load()
}

// GroupCount counts the queue's groups.
func (q *Listing) GroupCount() int { return len(q.insideNames) + q.apart.Len() }

// HasGroupsApart reports whether any group has a record of its own, as every consumer does.
func (q *Listing) HasGroupsApart() bool { return q.apart.Len() > 0 }

// Group returns the named group, or nil.
func (q *Listing) Group(name string) *queue.GroupSpec { return q.groups().Get(name) }

// GroupsAfter yields, in order of name, the groups that come after a name. With "" that is all.
func (q *Listing) GroupsAfter(name string) iter.Seq[*queue.GroupSpec] { return q.groups().After(name) }

// GroupNames returns the names of the first groups, up to limit.
func (q *Listing) GroupNames(limit int) []string {
	if q.groupsAreInside() {
		return q.insideNames[:min(limit, len(q.insideNames))]
	}
	names := make([]string, 0, min(limit, q.apart.Len()))
	for g := range q.apart.After("") {
		if len(names) == limit {
			break
		}
		names = append(names, g.Name)
	}
	return names
}

// GroupChanges yields each group that differs in another listing of the queue, as it was there and
// as it is here. The first is nil for one that was added, and the second for one that was removed.
// Both may be set and have different IDs. A nil listing has no groups.
func (q *Listing) GroupChanges(since *Listing) iter.Seq2[*queue.GroupSpec, *queue.GroupSpec] {
	if since == nil {
		since = &Listing{}
	}
	changes := q.groups().Changes(since.groups())
	if !q.groupsAreInside() && !since.groupsAreInside() {
		return changes
	}
	return func(yield func(was, now *queue.GroupSpec) bool) {
		changes(func(was, now *queue.GroupSpec) bool {
			return was != nil && now != nil && bytes.Equal(was.Encode(), now.Encode()) || yield(was, now)
		})
	}
}

// ConsumerChanges is GroupChanges as if there were only the groups that have a Consumer. It
// costs nothing for a queue that has never had one, since those are always kept apart.
func (q *Listing) ConsumerChanges(since *Listing) iter.Seq2[*queue.GroupSpec, *queue.GroupSpec] {
	var before groupMap
	if since != nil {
		before = since.apart
	}
	consumer := func(g *queue.GroupSpec) *queue.GroupSpec {
		if g == nil || g.Consumer == nil {
			return nil
		}
		return g
	}
	return func(yield func(was, now *queue.GroupSpec) bool) {
		q.apart.Changes(before)(func(was, now *queue.GroupSpec) bool {
			was, now = consumer(was), consumer(now)
			return was == now || yield(was, now)
		})
	}
}

// Definition resolves the queue and all its groups, for the partition's log.
func (q *Listing) Definition() (queue.Definition, error) {
	spec, err := q.readSpec()
	if err != nil {
		return queue.Definition{}, err
	}
	def := spec.Definition(q.Name, q.Revision)
	for g := range q.apart.After("") {
		def.Groups = append(def.Groups, spec.DefinitionOf(g))
	}
	return def, nil
}

// OnlyGroupsDiffer reports whether another listing of the queue has the same spec of its own.
func (q *Listing) OnlyGroupsDiffer(other *Listing) bool {
	return q.entry.OwnRevision() == other.entry.OwnRevision()
}

// GroupDefinitions resolves the changes since a listing in which OnlyGroupsDiffer.
func (q *Listing) GroupDefinitions(since *Listing) (changed []queue.GroupDefinition, removed []queue.GroupID, err error) {
	spec, err := q.Spec()
	if err != nil {
		return nil, nil, err
	}
	for was, now := range q.apart.Changes(since.apart) {
		if was != nil && (now == nil || now.ID != was.ID) {
			removed = append(removed, was.ID)
		}
		if now != nil {
			changed = append(changed, spec.DefinitionOf(now))
		}
	}
	return changed, removed, nil
}
