package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// reconcileRetry is the pause after the log or a front end has refused a change.
	reconcileRetry = 50 * time.Millisecond
	// reconcileStride is how many changes are appended at once.
	reconcileStride = 1024
)

// viewSource is the ledger, as far as its members, partitions and feature level go.
type viewSource interface {
	Watch() (cluster.View, <-chan struct{})
}

// reconciler brings a partition's log into line with the ledger's feature level and
// catalog, and then its front ends. So a partition's state follows from its log alone.
type reconciler struct {
	partition *partition
	catalog   *catalog.Catalog
	ledger    viewSource
	listeners listeners
	// reached is the newest revision of the catalog that has been dealt with.
	reached revisionWatch

	// level and logged are the feature level and the queues' revisions that the log has.
	level  cluster.Level
	logged map[queue.ID]queue.Revision
	// served is what the log and the listeners were last made to match, or nil if they fell short.
	served *catalog.Directory
	// listening has the listing that the listeners were last given for each queue.
	listening map[queue.ID]*catalog.Listing
	// inDoubt is set from a failed commit, whose records may yet go in, until the log has caught up.
	inDoubt bool
	// subjectsChecked is set once the log has each queue's own subject, which level 1 lacks.
	subjectsChecked bool
}

func newReconciler(partition *partition, queues *catalog.Catalog, ledger viewSource) *reconciler {
	return &reconciler{partition: partition, catalog: queues, ledger: ledger}
}

// run calls onListening once the listeners have the queues that the log already has.
func (r *reconciler) run(ctx context.Context, listeners listeners, onListening func()) {
	r.listeners = listeners
	if r.readLog() != nil {
		return
	}
	r.listening = make(map[queue.ID]*catalog.Listing, len(r.logged))
	// These need not wait for a commit. After an error, catchUp tries again.
	d, _ := r.catalog.Watch()
	_ = r.listen(ctx, d.InPartition(r.partition.id))
	onListening()

	for {
		// The level is read last, so that it is no older than any spec.
		d, catalogChanged := r.catalog.Watch()
		view, viewChanged := r.ledger.Watch()
		var retry <-chan time.Time
		if err := r.catchUp(ctx, view.Level, d); err != nil {
			r.partition.log.Debug("the queues lag behind the ledger", "error", err)
			viewChanged, catalogChanged, retry = nil, nil, time.After(reconcileRetry)
		} else {
			r.reached.advance(d.Revision())
		}
		select {
		case <-viewChanged:
		case <-catalogChanged:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (r *reconciler) readLog() error {
	return r.partition.Inspect(func(state *queue.State) { r.level, r.logged = state.Level(), state.Revisions() })
}

// readLogOf is readLog for when only these queues can have changed.
func (r *reconciler) readLogOf(queues []*catalog.Listing, removed []queue.ID) error {
	return r.partition.Inspect(func(state *queue.State) {
		note := func(id queue.ID) {
			if revision, exists := state.Revision(id); exists {
				r.logged[id] = revision
			} else {
				delete(r.logged, id)
			}
		}
		for _, q := range queues {
			note(q.ID)
		}
		for _, id := range removed {
			note(id)
		}
	})
}

// commit looks at the whole log again after an error, since some records may have gone in.
func (r *reconciler) commit(ctx context.Context, records ...[]byte) error {
	for some := range slices.Chunk(records, reconcileStride) {
		if _, err := r.partition.Commit(ctx, storagemgr.Upkeep, some...); err != nil {
			r.inDoubt = true
			return errors.Join(err, r.readLog())
		}
	}
	return nil
}

func (r *reconciler) catchUp(ctx context.Context, level cluster.Level, d *catalog.Directory) error {
	served := r.served
	r.served = nil
	// The raise is committed alone: a record of the new level must never be stored without it.
	if level > r.level {
		if err := errors.Join(r.commit(ctx, queue.RaiseRecord(level)), r.readLog()); err != nil {
			return err
		}
	}
	var queues []*catalog.Listing
	var removed []queue.ID
	var undecided bool
	if served != nil && (r.subjectsChecked || r.level == cluster.Level1) {
		if queues, removed = d.ChangesIn(r.partition.id, served); len(queues)+len(removed) == 0 {
			r.served = d
			return nil
		}
	} else {
		queues = d.InPartition(r.partition.id)
		removed, undecided = r.removed(queues, d.Revision())
	}
	if err := r.copyChanges(ctx, queues, removed, d.Revision()); err != nil {
		return err
	}
	r.inDoubt, r.subjectsChecked = false, r.level > cluster.Level1
	if !undecided {
		r.served = d
	}
	return nil
}

// copyChanges gives the log and the listeners some queues as they are at a revision of the catalog.
func (r *reconciler) copyChanges(ctx context.Context, queues []*catalog.Listing, removed []queue.ID, revision queue.Revision) error {
	records, err := r.definitions(queues, revision)
	if err != nil {
		return err
	}
	if len(removed) > 0 {
		if err := r.listeners.update(ctx, nil, removed); err != nil {
			return err
		}
	}
	for _, id := range removed {
		delete(r.listening, id)
		records = append(records, queue.DropRecord(id, revision))
	}
	if err := r.commit(ctx, records...); err != nil {
		return err
	}
	if err := r.readLogOf(queues, removed); err != nil {
		return err
	}
	return r.listen(ctx, queues)
}

// definitions returns a record for each queue that the log lacks, or has an older revision of.
func (r *reconciler) definitions(queues []*catalog.Listing, revision queue.Revision) (records [][]byte, err error) {
	for _, q := range queues {
		if q.Unreadable != nil || q.Revision < r.logged[q.ID] || q.Revision == r.logged[q.ID] && !r.lacksOwnSubject(q) {
			continue
		}
		record, err := r.definition(q, revision)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

func (r *reconciler) lacksOwnSubject(q *catalog.Listing) (lacks bool) {
	if r.subjectsChecked || r.level == cluster.Level1 {
		return false
	}
	_ = r.partition.Inspect(func(state *queue.State) { // otherwise the next primary will look
		summary, _ := state.Extent(q.ID)
		lacks = summary.OwnSubject != r.catalog.OwnSubject(q.Name)
	})
	return lacks
}

// definition returns a record of only the groups that have changed, if it is known that the
// log has all the rest.
func (r *reconciler) definition(q *catalog.Listing, revision queue.Revision) ([]byte, error) {
	known := r.listening[q.ID]
	if known != nil && known.Revision == r.logged[q.ID] && r.subjectsChecked && !r.inDoubt && q.OnlyGroupsDiffer(known) {
		changed, removed, err := q.GroupDefinitions(known)
		return queue.GroupRecord(q.ID, revision, q.Revision, changed, removed), err
	}
	def, err := q.Definition()
	def.OwnSubject = r.catalog.OwnSubject(q.Name)
	return queue.DefineRecord(r.level, q.ID, revision, def), err
}

// removed returns the log's queues that the catalog has deleted. It is undecided about any
// that the log has from a ledger that was ahead of this node's.
func (r *reconciler) removed(queues []*catalog.Listing, revision queue.Revision) (removed []queue.ID, undecided bool) {
	unlisted := maps.Clone(r.logged)
	for _, q := range queues {
		delete(unlisted, q.ID)
	}
	for id, logged := range unlisted {
		if logged <= revision {
			removed = append(removed, id)
		} else {
			undecided = true
		}
	}
	return removed, undecided
}

// listen tells the listeners of those queues that the log has, and that clients may use.
func (r *reconciler) listen(ctx context.Context, queues []*catalog.Listing) error {
	var changed []*catalog.Listing
	for _, q := range queues {
		if r.listening[q.ID] != q && !q.Restoring && r.logged[q.ID] >= q.Revision {
			changed = append(changed, q)
		}
	}
	if err := r.listeners.update(ctx, changed, nil); err != nil {
		return err
	}
	for _, q := range changed {
		r.listening[q.ID] = q
	}
	return nil
}

// revisionWatch is a revision that only rises, and can be waited for.
type revisionWatch struct {
	mu       sync.Mutex
	revision queue.Revision
	begun    bool
	advanced chan struct{}
}

func (w *revisionWatch) advance(to queue.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revision, w.begun = to, true
	if w.advanced != nil {
		close(w.advanced)
		w.advanced = nil
	}
}

func (w *revisionWatch) await(ctx context.Context, revision queue.Revision) error {
	for {
		w.mu.Lock()
		if w.advanced == nil {
			w.advanced = make(chan struct{})
		}
		reached, advanced := w.begun && w.revision >= revision, w.advanced
		w.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
