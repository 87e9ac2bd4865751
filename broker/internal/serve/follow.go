package serve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// followRetry is the pause after the log or NATS has refused a change.
	followRetry = 50 * time.Millisecond
	// followStride is how many changes are appended at once.
	followStride = 1024
)

// follower brings a partition's log, and then its subscriptions, into line with the
// ledger's catalog.
type follower struct {
	*term
	// logged has the revision of each queue that the log has defined.
	logged map[queue.ID]queue.Revision
	// served is what the log and the subscriptions were last made to match, if settled.
	served  []*listing
	settled bool
	// listening has the listing that each queue's subscriptions are for.
	listening map[queue.ID]*listing
}

func (t *term) follow(ctx context.Context) {
	f := &follower{term: t, listening: map[queue.ID]*listing{}}
	defer f.leave()
	err := t.locked(func(state *queue.State) error {
		f.logged = state.Revisions()
		return nil
	})
	if err != nil {
		return
	}
	// What the log already has is served at once, without waiting for a commit.
	d, _ := t.server.refresh()
	_ = f.listen(d.byPartition[t.partition]) // catchUp tries again
	calls, err := t.server.conn.ChanSubscribe(t.server.callSubject(t.partition, t.lease)+".>", t.calls)
	if err != nil {
		t.log.Error("cannot take admin requests", "error", err)
	} else {
		defer func() { _ = calls.Unsubscribe() }()
	}
	t.server.flush(ctx)
	close(t.subscribed)

	for {
		d, changed := t.server.refresh()
		var retry <-chan time.Time
		if err := f.catchUp(ctx, d); err != nil {
			t.log.Debug("the queues lag behind the ledger", "error", err)
			changed, retry = nil, time.After(followRetry)
		} else {
			t.followed.advance(d.revision)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (f *follower) leave() {
	defer close(f.unsubscribed)
	for id := range f.routes.byQueue {
		f.routes.removeQueue(id)
	}
	f.server.flush(context.Background())
}

func (f *follower) catchUp(ctx context.Context, d *directory) error {
	queues := d.byPartition[f.partition]
	if f.settled && slices.Equal(queues, f.served) {
		return nil
	}
	f.settled = false
	var records [][]byte
	gone := maps.Clone(f.logged)
	for _, q := range queues {
		delete(gone, q.id)
		if q.unreadable == nil && q.revision > f.logged[q.id] {
			c, err := readCharter(q.entry.Settings)
			if err != nil {
				return err
			}
			records = append(records, queue.DefineRecord(q.id, d.revision, c.definition(q.name, q.revision)))
		}
	}
	for id, revision := range gone {
		// The log may have heard of a queue from a ledger that is ahead of this node's.
		if revision <= d.revision {
			f.routes.removeQueue(id)
			delete(f.listening, id)
			records = append(records, queue.DropRecord(id, d.revision))
			delete(gone, id)
		}
	}
	for some := range slices.Chunk(records, followStride) {
		_, err := f.commit(ctx, storagemgr.Upkeep, some...)
		ended := f.locked(func(state *queue.State) error {
			f.logged = state.Revisions()
			return nil
		})
		if err != nil {
			return err
		} else if ended != nil {
			return ended
		}
	}
	if err := f.listen(queues); err != nil {
		return err
	}
	f.server.flush(ctx)
	f.served, f.settled = queues, len(gone) == 0
	return nil
}

// listen subscribes for those of the queues that the log has, and that take puts.
func (f *follower) listen(queues []*listing) error {
	var changed []*listing
	for _, q := range queues {
		if f.listening[q.id] != q && !q.restoring && f.logged[q.id] >= q.revision {
			changed = append(changed, q)
		}
	}
	if err := f.subscribe(changed); err != nil {
		return err
	}
	for _, q := range changed {
		f.listening[q.id] = q
	}
	return nil
}

// progress is a revision that only rises, and can be waited for.
type progress struct {
	mu       sync.Mutex
	revision queue.Revision
	begun    bool
	advanced chan struct{}
}

func (p *progress) advance(to queue.Revision) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.revision, p.begun = to, true
	if p.advanced != nil {
		close(p.advanced)
		p.advanced = nil
	}
}

func (p *progress) await(ctx context.Context, revision queue.Revision) error {
	for {
		p.mu.Lock()
		if p.advanced == nil {
			p.advanced = make(chan struct{})
		}
		reached, advanced := p.begun && p.revision >= revision, p.advanced
		p.mu.Unlock()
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
