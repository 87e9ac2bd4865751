package engine

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// A change to a queue is made in the catalog. It is answered once the queue's primary has
// copied it into the log, and clients of every live node can see its effect.

var firstGroups = queue.GroupChoice{Limit: catalog.FewGroups}

// Create adds a queue. Repeating it with equal settings succeeds. The answer lists the first
// catalog.FewGroups groups.
func (e *Engine) Create(ctx context.Context, name string, given queueconf.Settings) (Info, error) {
	q, err := e.catalog.Create(ctx, name, given)
	if err != nil {
		return Info{}, err
	}
	return e.awaitChange(ctx, q, firstGroups)
}

// CreateStream adds a queue that has no group. If the name is taken, onExisting is given that
// queue's spec, and accepts the queue or returns the error that the caller is to get.
func (e *Engine) CreateStream(ctx context.Context, name string, given queueconf.Settings, stream queueconf.Stream, onExisting func(*queue.Spec) error) (Info, error) {
	q, err := e.catalog.CreateStream(ctx, name, given, stream, onExisting)
	if err != nil {
		return Info{}, err
	}
	return e.awaitChange(ctx, q, firstGroups)
}

// Amend changes a queue's settings or its groups. An error of the edit's is returned as it is.
// If the queue has more than catalog.FewGroups groups, the answer lists those that the edit named, or else the first.
func (e *Engine) Amend(ctx context.Context, name string, edit catalog.Edit) (Info, error) {
	q, err := e.catalog.Amend(ctx, name, edit)
	if err != nil {
		return Info{}, err
	}
	if q.GroupCount() > catalog.FewGroups && len(q.Touched) > 0 {
		return e.awaitChange(ctx, q.Listing, queue.GroupChoice{Names: q.Touched})
	}
	return e.awaitChange(ctx, q.Listing, firstGroups)
}

// Change is Amend with no group's messages counted.
func (e *Engine) Change(ctx context.Context, name string, edit catalog.Edit) (*catalog.Listing, error) {
	q, err := e.catalog.Amend(ctx, name, edit)
	if err != nil {
		return nil, err
	}
	_, err = e.awaitChange(ctx, q.Listing, queue.GroupChoice{Names: []string{}})
	return q.Listing, err
}

func (e *Engine) awaitChange(ctx context.Context, q *catalog.Listing, groups queue.GroupChoice) (Info, error) {
	answer, err := e.router.call(ctx, Call{Op: OpAnnouncedInfo, Groups: groups}.to(q), untilDone)
	switch {
	case errors.Is(err, refusal.NoQueue):
		err = refusal.NoQueue.Errorf("queue %q has just been deleted", q.Name)
	case errors.Is(err, refusal.Unavailable), errors.Is(err, refusal.Busy):
		err = refusal.OutcomeUnknown.Errorf(
			"the change is recorded, and the primary of partition %d has yet to finish it; see holdfast status", q.Partition)
	}
	return answer.Info, err
}

// Delete removes a queue and its messages.
func (e *Engine) Delete(ctx context.Context, name string) error {
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return err
	}
	q := d.Get(name)
	if q == nil {
		return refusal.NoSuchQueue(name)
	}
	if err := e.catalog.Delete(ctx, q); err != nil {
		return err
	}
	// A partition that has no primary takes no puts, and its next primary will know of this.
	d, _ = e.catalog.Watch()
	_, _ = e.router.call(ctx, Call{Op: OpAnnounce, Partition: q.Partition, Revision: d.Revision()}, lookPatience)
	return nil
}

// Purge removes all of a queue's messages, and returns how many.
func (e *Engine) Purge(ctx context.Context, name string) (uint64, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpPurge}, untilDone)
	return answer.Count, err
}

// DecideFate retries or discards the chosen dead messages of a group, or all if none is
// chosen. It returns how many there were.
func (e *Engine) DecideFate(ctx context.Context, name, group string, fate queue.Fate, chosen []queue.Seq) (uint64, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpDecideFate, Group: group, Fate: fate, Seqs: chosen}, untilDone)
	return answer.Count, err
}

// to returns the call, addressed to a queue.
func (c Call) to(q *catalog.Listing) Call {
	c.Partition, c.Revision, c.Queue = q.Partition, q.Revision, q.ID
	return c
}

// callQueue has the named queue's primary answer. The ledger is asked only if this node's
// own catalog does not lead to the queue, so looking at one needs no ledger majority.
func (e *Engine) callQueue(ctx context.Context, name string, call Call, patience time.Duration) (Answer, error) {
	ask := func(d *catalog.Directory) (Answer, error) {
		q, err := d.Usable(name)
		if err != nil {
			return Answer{}, err
		}
		answer, err := e.router.call(ctx, call.to(q), patience)
		if errors.Is(err, refusal.NoQueue) {
			err = refusal.NoSuchQueue(name)
		}
		return answer, err
	}
	d, _ := e.catalog.Watch()
	if answer, err := ask(d); !errors.Is(err, refusal.NoQueue) {
		return answer, err
	}
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return Answer{}, err
	}
	return ask(d)
}
