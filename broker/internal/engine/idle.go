package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// idleGap is the least time between two looks for idle groups. A queue is looked through no more
	// often than idleGapPerGroup for each of its groups, so that doing so takes a fixed share of the time.
	idleGap         = 10 * time.Millisecond
	idleGapPerGroup = 25 * time.Microsecond
	// idleRetry is the longest wait after a removal has failed.
	idleRetry = time.Second
	// idleStride is how many of a queue's groups are removed at once.
	idleStride = 256
	// idlePatience is how long one removal may take.
	idlePatience = 5 * time.Second
)

// idleRemover removes a partition's groups that have gone unused for their IdleLimit. The times of
// use are the Primary's own, so after a failover each group has its whole limit again.
//
// It hears of the groups as a Listener.
type idleRemover struct {
	partition *partition
	catalog   *catalog.Catalog
	changed   wake.Signal

	mu sync.Mutex
	// queues has those that have groups with a limit, or too many groups to look through at each change.
	queues map[queue.ID]*limitedGroups
}

// limitedGroups is the groups of one queue that have an IdleLimit.
type limitedGroups struct {
	listing *catalog.Listing
	groups  map[queue.GroupID]*limitedGroup
	// due is the earliest of the groups'.
	due time.Time
}

type limitedGroup struct {
	*queue.GroupSpec
	// due is when its limit could first have run out.
	due time.Time
}

func newIdleRemover(partition *partition, queues *catalog.Catalog) *idleRemover {
	return &idleRemover{partition: partition, catalog: queues, changed: wake.New(), queues: map[queue.ID]*limitedGroups{}}
}

// Update implements Listener.
func (r *idleRemover) Update(_ context.Context, changed []*catalog.Listing, removed []queue.ID) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range removed {
		delete(r.queues, id)
	}
	for _, q := range changed {
		r.follow(q)
	}
	r.changed.Raise()
	return nil
}

func (r *idleRemover) follow(q *catalog.Listing) {
	limited := r.queues[q.ID]
	if limited == nil && !q.HasGroupsApart() {
		return // only a group that is kept apart can have a limit
	}
	if limited == nil {
		limited = &limitedGroups{groups: map[queue.GroupID]*limitedGroup{}}
	}
	for was, now := range q.ConsumerChanges(limited.listing) {
		if was != nil {
			delete(limited.groups, was.ID)
		}
		if now != nil && now.Consumer.IdleLimit > 0 {
			g := &limitedGroup{now, time.Now().Add(r.timeLeft(q.ID, now))}
			limited.groups[now.ID], limited.due = g, earlier(limited.due, g.due)
		}
	}
	limited.listing, r.queues[q.ID] = q, limited
	if len(limited.groups) == 0 && q.GroupCount() <= catalog.FewGroups {
		delete(r.queues, q.ID)
	}
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Close implements Listener.
func (r *idleRemover) Close() {}

func (r *idleRemover) run(ctx context.Context) {
	for {
		due, next := r.takeDue()
		for q, groups := range due {
			for some := range slices.Chunk(groups, idleStride) {
				if err := r.remove(ctx, q, some); err != nil && ctx.Err() == nil && !errors.Is(err, refusal.NoQueue) {
					r.partition.log.Debug("idle groups are not removed yet", "queue", q.Name, "error", err)
				}
			}
		}
		var alarm <-chan time.Time
		if !next.IsZero() {
			alarm = time.After(max(time.Until(next), idleGap))
		}
		select {
		case <-alarm:
		case <-r.changed:
		case <-ctx.Done():
			return
		}
	}
}

// takeDue returns the groups whose limits have run out, and when to look next.
func (r *idleRemover) takeDue() (due map[*catalog.Listing][]*queue.GroupSpec, next time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	due, now := map[*catalog.Listing][]*queue.GroupSpec{}, time.Now()
	for id, limited := range r.queues {
		if !limited.due.IsZero() && !limited.due.After(now) {
			due[limited.listing] = r.lookThrough(id, limited, now)
		}
		next = earlier(next, limited.due)
	}
	return due, next
}

// lookThrough returns a queue's idle groups, and works out when each of the rest is next due.
func (r *idleRemover) lookThrough(id queue.ID, limited *limitedGroups, now time.Time) (idle []*queue.GroupSpec) {
	limited.due = time.Time{}
	for _, g := range limited.groups {
		if !g.due.After(now) {
			left := r.timeLeft(id, g.GroupSpec)
			if left <= 0 {
				idle, left = append(idle, g.GroupSpec), min(g.Consumer.IdleLimit, idleRetry)
			}
			g.due = now.Add(left)
		}
		limited.due = earlier(limited.due, g.due)
	}
	if rested := now.Add(time.Duration(len(limited.groups)) * idleGapPerGroup); len(limited.groups) > 0 && limited.due.Before(rested) {
		limited.due = rested
	}
	return idle
}

// timeLeft says how much longer a group may go unused. It is the whole limit if that cannot be told.
func (r *idleRemover) timeLeft(id queue.ID, g *queue.GroupSpec) time.Duration {
	left, now := g.Consumer.IdleLimit, r.partition.now()
	_ = r.partition.decide(func(decisions *queue.Primary) {
		if used, found := decisions.LastUsed(id, g.ID, !g.Consumer.Pushes, now); found {
			left -= time.Duration(max(now-used, 0))
		}
	})
	return left
}

// remove looks at each group again as part of the change, which fails if the group has changed since.
func (r *idleRemover) remove(ctx context.Context, q *catalog.Listing, groups []*queue.GroupSpec) error {
	ctx, cancel := context.WithTimeout(ctx, idlePatience)
	defer cancel()
	// To a primary that has been replaced, every group looks idle.
	if err := r.partition.replica.Barrier(ctx); err != nil {
		return err
	}
	_, err := r.catalog.Amend(ctx, q.Name, func(d *catalog.Draft) error {
		for _, idle := range groups {
			g, exists := d.Group(idle.Name)
			if exists && g.ID == idle.ID && g.Consumer != nil && g.Consumer.IdleLimit > 0 && r.timeLeft(q.ID, &g) <= 0 {
				d.RemoveGroup(g.Name)
			}
		}
		return nil
	})
	return err
}
