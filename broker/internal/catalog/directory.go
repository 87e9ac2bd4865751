package catalog

import (
	"iter"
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
	// capturing has the patterns that queues capture, by their first tokens.
	capturing map[string][]capture
}

// capture is one of a queue's subjects.
type capture struct{ queue, pattern string }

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
	for range d.overlaps(subject) {
		return true
	}
	return false
}

// Capturing returns the queues that have a subject which overlaps the pattern.
func (d *Directory) Capturing(pattern string) (queues []*Listing) {
	for c := range d.overlaps(pattern) {
		queues = append(queues, d.Get(c.queue))
	}
	slices.SortFunc(queues, func(a, b *Listing) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(queues)
}

// overlaps yields the captured patterns that overlap the given one.
func (d *Directory) overlaps(pattern string) iter.Seq[capture] {
	return func(yield func(capture) bool) {
		among := func(token string) bool {
			for _, c := range d.capturing[token] {
				if names.Overlap(c.pattern, pattern) && !yield(c) {
					return false
				}
			}
			return true
		}
		if first, _, _ := strings.Cut(pattern, "."); first != "*" && first != ">" {
			_ = among(first) && among("*") && among(">")
			return
		}
		for token := range d.capturing {
			if !among(token) {
				return
			}
		}
	}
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
	}
	for entry, exists := range source.Changes(d.source) {
		var had, has []string
		old := next.Get(entry.Name)
		if old != nil {
			had = old.Subjects
			edit(old, without)
		}
		if exists {
			q := newListing(entry, old)
			has = q.Subjects
			edit(q, with)
			if q.Unreadable != nil {
				log.Error("cannot serve a queue", "queue", q.Name, "error", q.Unreadable)
			}
		}
		subjectsChanged = subjectsChanged || !slices.Equal(had, has)
	}
	if subjectsChanged {
		next.capturing = byFirstToken(next.all)
	}
	return next
}

func byFirstToken(listings []*Listing) map[string][]capture {
	index := map[string][]capture{}
	for _, q := range listings {
		for _, subject := range q.Subjects {
			first, _, _ := strings.Cut(subject, ".")
			index[first] = append(index[first], capture{q.Name, subject})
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
