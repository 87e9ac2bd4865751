package catalog

import (
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/pagedmap"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Directory is the catalog at one revision. It never changes, and shares all that is the same
// with the directories before and after it. Its queues come in order of name.
type Directory struct {
	source   csl.Catalog
	all      pagedmap.Map[*Listing]
	captures captures
}

// Revision is zero until the node has started.
func (d *Directory) Revision() queue.Revision { return queue.Revision(d.source.Revision()) }

// Len counts the queues.
func (d *Directory) Len() int { return d.all.Len() }

// All yields every queue.
func (d *Directory) All() iter.Seq[*Listing] { return d.all.After("") }

// InPartition returns one partition's queues. It looks through all.
func (d *Directory) InPartition(id cluster.PartitionID) (queues []*Listing) {
	for q := range d.All() {
		if q.Partition == id {
			queues = append(queues, q)
		}
	}
	return queues
}

// ChangesIn returns a partition's queues that are new or changed since an earlier Directory, and
// those that are gone. It looks at little more than what has changed.
func (d *Directory) ChangesIn(id cluster.PartitionID, since *Directory) (changed []*Listing, gone []queue.ID) {
	for was, now := range d.all.Changes(since.all) {
		if now != nil && now.Partition == id {
			changed = append(changed, now)
		}
		if was != nil && was.Partition == id && (now == nil || now.ID != was.ID) {
			gone = append(gone, was.ID)
		}
	}
	return changed, gone
}

// Get returns the named queue, or nil.
func (d *Directory) Get(name string) *Listing { return d.all.Get(name) }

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
	for range d.captures.overlapping(subject) {
		return true
	}
	return false
}

// Capturing returns the queues that have a subject which overlaps the pattern.
func (d *Directory) Capturing(pattern string) (queues []*Listing) {
	for c := range d.captures.overlapping(pattern) {
		queues = append(queues, d.Get(c.queue))
	}
	slices.SortFunc(queues, func(a, b *Listing) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(queues)
}

// next returns the Directory of a later catalog. It decodes only the specs that changed.
func (d *Directory) next(source csl.Catalog, log *slog.Logger) *Directory {
	next := &Directory{source: source, all: d.all, captures: d.captures}
	var first []*Listing
	for entry, exists := range source.Changes(d.source) {
		old := d.Get(entry.Name)
		var q *Listing
		if exists {
			if q = newListing(entry, old); q.Unreadable != nil {
				log.Error("cannot serve a queue", "queue", q.Name, "error", q.Unreadable)
			}
		}
		if d.Len() == 0 {
			first = append(first, q)
			continue
		}
		next.all.Set(entry.Name, q)
		next.captures.replace(old, q)
	}
	if d.Len() == 0 {
		next.all, next.captures = pagedmap.Of(first), capturesOf(first)
	}
	return next
}
