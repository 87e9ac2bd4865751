package serve

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
)

// Ledger is what a Server needs of a *csl.Ledger.
type Ledger interface {
	Watch() (cluster.View, <-chan struct{})
	Peers() []cluster.Peer
	Catalog() (csl.Catalog, <-chan struct{})
	Barrier(ctx context.Context) error
	CreateQueue(ctx context.Context, name string, settings []byte, ifCatalog csl.Revision) (csl.Queue, error)
	UpdateQueue(ctx context.Context, q csl.Queue, ifCatalog csl.Revision) (csl.Queue, error)
	DeleteQueue(ctx context.Context, q csl.Queue) error
}

// directory is the ledger's catalog at one revision, indexed for serving. It never
// changes, and shares its listings with the directories before and after it.
type directory struct {
	catalog  csl.Catalog
	revision queue.Revision
	// These hold listings in order of name.
	all         []*listing
	byPartition map[cluster.PartitionID][]*listing
	// captors has the queues that capture subjects, by each subject's first token.
	captors map[string][]*listing
}

// listing is one revision of one queue.
type listing struct {
	entry     csl.Queue
	name      string
	id        queue.ID
	revision  queue.Revision
	partition cluster.PartitionID

	// unreadable is set if the charter is a newer program's. The fields below are then zero.
	unreadable error
	groups     []string
	subjects   []string
	restoring  bool
}

func newListing(entry csl.Queue) *listing {
	q := &listing{
		entry: entry, name: entry.Name, id: queue.ID(entry.ID), revision: queue.Revision(entry.Revision), partition: entry.Partition,
	}
	c, err := readCharter(entry.Settings)
	if q.unreadable = err; err == nil {
		q.subjects, q.restoring = *c.Settings.Subjects, c.Restoring
		for _, g := range c.Settings.Groups {
			q.groups = append(q.groups, g.Name)
		}
	}
	return q
}

func search(listings []*listing, name string) (int, bool) {
	return slices.BinarySearchFunc(listings, name, func(q *listing, name string) int { return strings.Compare(q.name, name) })
}

func with(listings []*listing, q *listing) []*listing {
	i, _ := search(listings, q.name)
	return slices.Insert(listings, i, q)
}

func without(listings []*listing, q *listing) []*listing {
	i, _ := search(listings, q.name)
	return slices.Delete(listings, i, i+1)
}

// get returns the named queue, or nil.
func (d *directory) get(name string) *listing {
	if i, found := search(d.all, name); found {
		return d.all[i]
	}
	return nil
}

// captures reports whether a queue captures the subject.
func (d *directory) captures(subject string) bool {
	if len(d.captors) == 0 {
		return false
	}
	q, _ := d.overlap(subject, "")
	return q != nil
}

// overlap returns a queue, other than the one named, with a subject that overlaps
// the given one, and that subject.
func (d *directory) overlap(subject, except string) (*listing, string) {
	first, _, _ := strings.Cut(subject, ".")
	for _, q := range d.captors[first] {
		for _, captured := range q.subjects {
			if q.name != except && wire.Overlap(captured, subject) {
				return q, captured
			}
		}
	}
	return nil, ""
}

// refresh returns the directory of the ledger's newest catalog, and a channel that
// is closed when there is a newer one.
func (s *Server) refresh() (*directory, <-chan struct{}) {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	catalog, changed := s.ledger.Catalog()
	old := s.directory.Load()
	if queue.Revision(catalog.Revision()) == old.revision {
		return old, changed
	}
	d := &directory{
		catalog: catalog, revision: queue.Revision(catalog.Revision()),
		all: slices.Clone(old.all), byPartition: map[cluster.PartitionID][]*listing{}, captors: old.captors,
	}
	// A partition's list is copied when it is first changed, and otherwise shared.
	maps.Copy(d.byPartition, old.byPartition)
	copied, recapture := map[cluster.PartitionID]bool{}, false
	edit := func(q *listing, change func([]*listing, *listing) []*listing) {
		if !copied[q.partition] {
			copied[q.partition], d.byPartition[q.partition] = true, slices.Clone(d.byPartition[q.partition])
		}
		d.all, d.byPartition[q.partition] = change(d.all, q), change(d.byPartition[q.partition], q)
		recapture = recapture || len(q.subjects) > 0
	}
	for entry := range catalog.Changes(old.catalog) {
		if q := d.get(entry.Name); q != nil {
			edit(q, without)
		}
		if entry, exists := catalog.Get(entry.Name); exists {
			q := newListing(entry)
			if edit(q, with); q.unreadable != nil {
				s.log.Error("cannot serve a queue", "queue", q.name, "error", q.unreadable)
			}
		}
	}
	if recapture {
		d.captors = captorsOf(d.all)
	}
	s.directory.Store(d)
	return d, changed
}

func captorsOf(listings []*listing) map[string][]*listing {
	captors := map[string][]*listing{}
	for _, q := range listings {
		for _, subject := range q.subjects {
			first, _, _ := strings.Cut(subject, ".")
			if known := captors[first]; len(known) == 0 || known[len(known)-1] != q {
				captors[first] = append(known, q)
			}
		}
	}
	return captors
}

func (s *Server) watchCatalog(ctx context.Context) {
	for {
		_, changed := s.refresh()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// current returns a directory that has every change that was made before the call.
func (s *Server) current(ctx context.Context) (*directory, error) {
	if err := s.ledger.Barrier(ctx); err != nil {
		return nil, wire.Errorf(wire.CodeUnavailable, "node %s cannot reach a majority of the cluster (%v); see holdfast status", s.node, err)
	}
	d, _ := s.refresh()
	return d, nil
}
