package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// sizesPatience is how long a list waits for a primary before it goes without sizes.
const sizesPatience = time.Second

// Size is how much a queue keeps.
type Size struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

func sizeOf(s *queue.Summary) Size { return Size{uint64(s.Messages), uint64(s.Bytes)} }

// Info describes a queue.
type Info struct {
	Name      string              `json:"name"`
	Partition cluster.PartitionID `json:"partition"`
	Primary   cluster.NodeID      `json:"primary"`
	Size
	LastSeq queue.Seq `json:"last_seq"`
	// Groups is in order of name.
	Groups []GroupInfo `json:"groups"`
	// Settings has all but the groups.
	Settings queueconf.Settings `json:"settings"`
}

// GroupInfo counts the messages that a group has not confirmed.
type GroupInfo struct {
	Name     string `json:"name"`
	Paused   bool   `json:"paused"`
	Ready    uint64 `json:"ready"`
	Delayed  uint64 `json:"delayed"`
	InFlight uint64 `json:"in_flight"`
	Blocked  uint64 `json:"blocked"`
	Dead     uint64 `json:"dead"`
	// OldestAge is that of the oldest message that is neither confirmed nor dead.
	OldestAge time.Duration `json:"oldest_age"`
	// Overrides is left out of Stats.
	Overrides queueconf.Policy `json:"overrides"`
}

// Info describes the named queue.
func (e *Engine) Info(ctx context.Context, name string) (Info, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpInfo}, lookPatience)
	return answer.Info, err
}

// countMessages describes a queue and its groups.
func countMessages(p *partition, id queue.ID) (queue.Summary, []GroupInfo, error) {
	counts, err := p.count(id)
	if err != nil {
		return queue.Summary{}, nil, err
	}
	summary, now := counts.Summary, counts.at
	groups := make([]GroupInfo, len(summary.Groups))
	for i, tally := range counts.tallies {
		groups[i] = GroupInfo{
			Name: summary.Groups[i].Name, Paused: summary.Groups[i].Paused,
			Ready: uint64(tally.Ready), Delayed: uint64(tally.Delayed), InFlight: uint64(tally.InFlight),
			Blocked: uint64(tally.Blocked), Dead: uint64(tally.Dead),
			OldestAge: time.Duration(max(now-tally.Oldest, 0)).Round(time.Millisecond),
		}
	}
	return summary, groups, nil
}

// listMessages looks up the messages that a filter chooses, outside the lock.
func listMessages(p *partition, id queue.ID, filter queue.Filter) ([]queue.Listed, error) {
	var search *queue.Search
	var searchErr error
	err := p.Inspect(func(state *queue.State) { search, searchErr = state.Search(id, filter) })
	if err != nil || searchErr != nil {
		return nil, cmp.Or(err, searchErr)
	}
	return search.List(), nil
}

// List is some of the cluster's queues, in order of name.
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
	// Size is nil if the primary did not answer in time.
	Size *Size
}

// List returns up to limit queues whose names come after the given one. It leaves out
// those that are being restored.
func (e *Engine) List(ctx context.Context, after string, limit int) (List, error) {
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return List{}, err
	}
	view, _ := e.ledger.Watch()
	var list List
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
	e.addSizes(ctx, d.Revision(), list.Queues)
	return list, nil
}

// addSizes asks all the primaries at once.
func (e *Engine) addSizes(ctx context.Context, revision queue.Revision, queues []ListedQueue) {
	ctx, cancel := context.WithTimeout(ctx, sizesPatience)
	defer cancel()
	ids := map[cluster.PartitionID][]queue.ID{}
	for _, q := range queues {
		ids[q.Partition] = append(ids[q.Partition], q.ID)
	}
	var calls sync.WaitGroup
	for partition, asked := range ids {
		calls.Go(func() {
			answer, _ := e.router.call(ctx, Call{Op: OpSizes, Partition: partition, Revision: revision, Queues: asked}, untilDone)
			for i := range queues {
				if size, found := answer.Sizes[queues[i].ID]; found && queues[i].Partition == partition {
					queues[i].Size = &size
				}
			}
		})
	}
	calls.Wait()
}
