package catalog

import (
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Directory is the catalog at one revision. It never changes, and shares its listings
// with the directories before and after it. The slices that it returns are in order of
// name, and must not be changed.
type Directory struct {
	source      csl.Catalog
	all         []*Listing
	byPartition map[cluster.PartitionID][]*Listing
	// capturing has the queues that capture subjects, by each subject's first token.
	capturing map[string][]*Listing
}

// Listing is one revision of one queue. It never changes.
type Listing struct {
	Name      string
	ID        queue.ID
	Revision  queue.Revision
	Partition cluster.PartitionID

	// Unreadable is set if the spec cannot be read. The fields below are then zero.
	Unreadable error
	Groups     []string
	Subjects   []string
	Restoring  bool

	entry csl.Queue
}

func newListing(entry csl.Queue) *Listing {
	q := &Listing{
		Name: entry.Name, ID: queue.ID(entry.ID), Revision: queue.Revision(entry.Revision), Partition: entry.Partition, entry: entry,
	}
	spec, err := q.Spec()
	if err != nil {
		q.Unreadable = err
		return q
	}
	q.Subjects, q.Restoring = *spec.Settings.Subjects, spec.Restoring
	for _, g := range spec.Settings.Groups {
		q.Groups = append(q.Groups, g.Name)
	}
	return q
}

// Spec decodes the queue's spec. The caller may change the result.
func (q *Listing) Spec() (*queue.Spec, error) { return queue.ReadSpec(q.entry.Settings) }

// Revision is zero until the node has started.
func (d *Directory) Revision() queue.Revision { return queue.Revision(d.source.Revision()) }

// All returns every queue.
func (d *Directory) All() []*Listing { return d.all }

// InPartition returns one partition's queues.
func (d *Directory) InPartition(id cluster.PartitionID) []*Listing { return d.byPartition[id] }

// Get returns the named queue, or nil.
func (d *Directory) Get(name string) *Listing {
	if i, found := search(d.all, name); found {
		return d.all[i]
	}
	return nil
}

// Usable returns the named queue, if it is one that clients may use.
func (d *Directory) Usable(name string) (*Listing, error) {
	switch q := d.Get(name); {
	case q == nil:
		return nil, refusal.NoSuchQueue(name)
	case q.Restoring:
		return nil, refusal.NoQueue.Errorf("queue %q is not fully restored; let the restore finish, run it again, or delete the queue", name)
	default:
		return q, nil
	}
}

// Captures reports whether a queue captures the subject.
func (d *Directory) Captures(subject string) bool {
	if len(d.capturing) == 0 {
		return false
	}
	q, _ := d.overlap(subject, "")
	return q != nil
}

// overlap returns a queue, other than the one named, with a subject that overlaps
// the given one, and that subject.
func (d *Directory) overlap(subject, except string) (*Listing, string) {
	first, _, _ := strings.Cut(subject, ".")
	for _, q := range d.capturing[first] {
		for _, captured := range q.Subjects {
			if q.Name != except && names.Overlap(captured, subject) {
				return q, captured
			}
		}
	}
	return nil, ""
}

// next returns the Directory of a later catalog. It decodes only the specs that changed.
func (d *Directory) next(source csl.Catalog, log *slog.Logger) *Directory {
	next := &Directory{source: source, all: slices.Clone(d.all), byPartition: map[cluster.PartitionID][]*Listing{}, capturing: d.capturing}
	// A partition's list is copied when it is first changed, and otherwise shared.
	maps.Copy(next.byPartition, d.byPartition)
	copied, subjectsChanged := map[cluster.PartitionID]bool{}, false
	edit := func(q *Listing, change func([]*Listing, *Listing) []*Listing) {
		if !copied[q.Partition] {
			copied[q.Partition], next.byPartition[q.Partition] = true, slices.Clone(next.byPartition[q.Partition])
		}
		next.all, next.byPartition[q.Partition] = change(next.all, q), change(next.byPartition[q.Partition], q)
		subjectsChanged = subjectsChanged || len(q.Subjects) > 0
	}
	for entry, exists := range source.Changes(d.source) {
		if q := next.Get(entry.Name); q != nil {
			edit(q, without)
		}
		if !exists {
			continue
		}
		q := newListing(entry)
		edit(q, with)
		if q.Unreadable != nil {
			log.Error("cannot serve a queue", "queue", q.Name, "error", q.Unreadable)
		}
	}
	if subjectsChanged {
		next.capturing = byFirstToken(next.all)
	}
	return next
}

func byFirstToken(listings []*Listing) map[string][]*Listing {
	index := map[string][]*Listing{}
	for _, q := range listings {
		for _, subject := range q.Subjects {
			first, _, _ := strings.Cut(subject, ".")
			if known := index[first]; len(known) == 0 || known[len(known)-1] != q {
				index[first] = append(known, q)
			}
		}
	}
	return index
}

func search(listings []*Listing, name string) (int, bool) {
	return slices.BinarySearchFunc(listings, name, func(q *Listing, name string) int { return strings.Compare(q.Name, name) })
}

func with(listings []*Listing, q *Listing) []*Listing {
	i, _ := search(listings, q.Name)
	return slices.Insert(listings, i, q)
}

func without(listings []*Listing, q *Listing) []*Listing {
	i, _ := search(listings, q.Name)
	return slices.Delete(listings, i, i+1)
}
