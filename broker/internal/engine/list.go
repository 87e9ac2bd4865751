package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

const (
	// listPatience is how long a list waits for a primary's answer before it goes without.
	listPatience = time.Second
	// listStride is how many queues one call asks about. The first release takes no more.
	listStride = 1000
)

// List is some of the cluster's queues, in order of name. It leaves out those that are being restored.
type List struct {
	Queues []ListedQueue
	// Total counts them all, and More says whether any follows these.
	Total int
	More  bool
}

// ListedQueue is a queue's line in a List.
type ListedQueue struct {
	*catalog.Listing
	Primary cluster.NodeID
	// Vitals is nil if the primary did not answer in time.
	Vitals *Vitals
}

// List returns up to limit queues whose names come after the given one.
func (e *Engine) List(ctx context.Context, after string, limit int) (List, error) {
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return List{}, err
	}
	return e.list(ctx, d, after, limit), nil
}

// ListKnown returns every queue in this node's own copy of the catalog, so it needs no ledger majority.
func (e *Engine) ListKnown(ctx context.Context) ([]ListedQueue, error) {
	d, _ := e.catalog.Watch()
	if view, _ := e.ledger.Watch(); !view.Started && len(d.All()) == 0 {
		return nil, refusal.Unavailable.Errorf("node %s has not joined its cluster yet, and does not know the queues", e.node)
	}
	return e.list(ctx, d, "", len(d.All())).Queues, nil
}

func (e *Engine) list(ctx context.Context, d *catalog.Directory, after string, limit int) (list List) {
	view, _ := e.ledger.Watch()
	for _, q := range d.All() {
		if q.Restoring {
			continue
		}
		list.Total++
		switch {
		case q.Name <= after:
		case len(list.Queues) == limit:
			list.More = true
		default:
			list.Queues = append(list.Queues, ListedQueue{Listing: q, Primary: assignmentOf(view, q.Partition).Primary})
		}
	}
	e.addVitals(ctx, d.Revision(), list.Queues)
	return list
}

// addVitals asks all the primaries at once.
func (e *Engine) addVitals(ctx context.Context, revision queue.Revision, queues []ListedQueue) {
	byPartition := map[cluster.PartitionID][]*ListedQueue{}
	for i, q := range queues {
		byPartition[q.Partition] = append(byPartition[q.Partition], &queues[i])
	}
	var calls sync.WaitGroup
	for partition, all := range byPartition {
		calls.Go(func() {
			for some := range slices.Chunk(all, listStride) {
				if e.askVitals(ctx, Call{Partition: partition, Revision: revision}, some) != nil {
					return
				}
			}
		})
	}
	calls.Wait()
}

func (e *Engine) askVitals(ctx context.Context, call Call, queues []*ListedQueue) error {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	for _, q := range queues {
		call.Queues = append(call.Queues, q.ID)
	}
	call.Op = OpVitals
	answer, err := e.router.call(ctx, call, untilDone)
	if errors.Is(err, refusal.UnknownOperation) { // at feature level 1
		call.Op = OpSizes
		answer, err = e.router.call(ctx, call, untilDone)
	}
	for _, q := range queues {
		if vitals, found := answer.Vitals[q.ID]; found {
			q.Vitals = &vitals
		} else if size, found := answer.Sizes[q.ID]; found {
			q.Vitals = &Vitals{Size: size}
		}
	}
	return err
}
