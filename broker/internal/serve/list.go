package serve

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// sizesPatience is how long a list waits for a primary before it goes without sizes.
const sizesPatience = time.Second

// size is a queue's part of the answer to opSizes.
type size struct {
	Messages uint64 `json:"m"`
	Bytes    uint64 `json:"b"`
}

func (s *Server) listQueues(ctx context.Context, o order) ([]byte, error) {
	var asked wire.ListRequest
	if err := wire.Decode(o.body, &asked); err != nil {
		return nil, err
	}
	list, err := s.List(ctx, asked)
	return wire.Encode(list), err
}

// List returns a page of the cluster's queues, less those that are being restored.
func (s *Server) List(ctx context.Context, asked wire.ListRequest) (wire.QueueList, error) {
	limit, err := wire.PageSize(asked.Limit)
	if err != nil {
		return wire.QueueList{}, err
	}
	d, err := s.current(ctx)
	if err != nil {
		return wire.QueueList{}, err
	}
	view, _ := s.ledger.Watch()
	list := wire.QueueList{Queues: []wire.QueueSummary{}}
	var page []*listing
	const sizesRoom, listRoom = 64, 256
	room := int(s.conn.MaxPayload()) - listRoom
	for _, q := range d.all {
		if q.restoring {
			continue
		}
		if list.Total++; q.name <= asked.After || list.Next != "" {
			continue
		}
		summary := wire.QueueSummary{Name: q.name, Partition: uint32(q.partition), Groups: q.groups}
		if int(q.partition) < len(view.Partitions) {
			summary.Primary = string(view.Partitions[q.partition].Primary)
		}
		if room -= len(wire.Encode(summary)) + sizesRoom; len(page) == limit || room < 0 && len(page) > 0 {
			list.Next = page[len(page)-1].name
			continue
		}
		page, list.Queues = append(page, q), append(list.Queues, summary)
	}
	s.addSizes(ctx, d, page, list.Queues)
	return list, nil
}

// addSizes asks each primary, at once, for the sizes of its queues in a page.
func (s *Server) addSizes(ctx context.Context, d *directory, page []*listing, summaries []wire.QueueSummary) {
	ctx, cancel := context.WithTimeout(ctx, sizesPatience)
	defer cancel()
	ids := map[cluster.PartitionID][]queue.ID{}
	for _, q := range page {
		ids[q.partition] = append(ids[q.partition], q.id)
	}
	var calls sync.WaitGroup
	for partition, asked := range ids {
		calls.Go(func() {
			reply, err := s.call(ctx, call{partition: partition, revision: d.revision, op: opSizes, body: wire.Encode(asked)})
			var sizes map[queue.ID]size
			if err != nil || json.Unmarshal(reply, &sizes) != nil {
				return
			}
			for i, q := range page {
				if known, found := sizes[q.id]; found && q.partition == partition {
					summaries[i].Messages, summaries[i].Bytes = &known.Messages, &known.Bytes
				}
			}
		})
	}
	calls.Wait()
}

func (t *term) sizes(body []byte) ([]byte, error) {
	var ids []queue.ID
	if json.Unmarshal(body, &ids) != nil || len(ids) > wire.MaxPage {
		return nil, wire.Errorf(wire.CodeBadRequest, "the request must list at most %d queue IDs", wire.MaxPage)
	}
	sizes := map[queue.ID]size{}
	err := t.locked(func(state *queue.State) error {
		for _, id := range ids {
			if summary, found := state.Summary(id); found {
				sizes[id] = size{uint64(summary.Messages), uint64(summary.Bytes)}
			}
		}
		return nil
	})
	return wire.Encode(sizes), err
}
