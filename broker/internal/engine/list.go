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
	if view, _ := e.ledger.Watch(); !view.Started && d.Len() == 0 {
		return nil, refusal.Unavailable.Errorf("node %s has not joined its cluster yet, and does not know the queues", e.node)
	}
	return e.list(ctx, d, "", d.Len()).Queues, nil
}

func (e *Engine) list(ctx context.Context, d *catalog.Directory, after string, limit int) (list List) {
	view, _ := e.ledger.Watch()
	for q := range d.All() {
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
	listings := make([]*catalog.Listing, len(list.Queues))
	for i, q := range list.Queues {
		listings[i] = q.Listing
	}
	all := e.askPrimaries(ctx, OpVitals, d.Revision(), listings)
	for i, q := range list.Queues {
		if vitals, found := all.Vitals[q.ID]; found {
			list.Queues[i].Vitals = &vitals
		} else if size, found := all.Sizes[q.ID]; found {
			list.Queues[i].Vitals = &Vitals{Size: size}
		}
	}
	return list
}

// Sizes returns how much each of some queues keeps. Unlike a List it counts no group's messages.
// It goes without the queues of a primary that does not answer in time.
func (e *Engine) Sizes(ctx context.Context, queues []*catalog.Listing) map[queue.ID]Size {
	return e.askPrimaries(ctx, OpSizes, e.Directory().Revision(), queues).Sizes
}

// askPrimaries asks all at once for their queues' vitals or sizes, and merges the answers that come in time.
func (e *Engine) askPrimaries(ctx context.Context, op Op, revision queue.Revision, queues []*catalog.Listing) Answer {
	byPartition := map[cluster.PartitionID][]queue.ID{}
	for _, q := range queues {
		byPartition[q.Partition] = append(byPartition[q.Partition], q.ID)
	}
	var calls sync.WaitGroup
	var mu sync.Mutex
	all := Answer{Vitals: map[queue.ID]Vitals{}, Sizes: map[queue.ID]Size{}}
	for partition, ids := range byPartition {
		calls.Go(func() {
			for some := range slices.Chunk(ids, listStride) {
				answer, err := e.askPrimary(ctx, Call{Op: op, Partition: partition, Revision: revision, Queues: some})
				if err != nil {
					return
				}
				mu.Lock()
				maps.Copy(all.Vitals, answer.Vitals)
				maps.Copy(all.Sizes, answer.Sizes)
				mu.Unlock()
			}
		})
	}
	calls.Wait()
	return all
}

func (e *Engine) askPrimary(ctx context.Context, call Call) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	answer, err := e.router.call(ctx, call, untilDone)
	if errors.Is(err, refusal.UnknownOperation) { // at feature level 1
		call.Op = OpSizes
		return e.router.call(ctx, call, untilDone)
	}
	return answer, err
}
