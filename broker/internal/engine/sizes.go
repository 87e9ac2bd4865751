package engine

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
)

// Sizes returns how much each of some queues keeps. Unlike a List it counts no group's messages.
// It goes without the queues of a primary that does not answer in time.
func (e *Engine) Sizes(ctx context.Context, queues []*catalog.Listing) map[queue.ID]Size {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	byPartition := map[cluster.PartitionID][]queue.ID{}
	for _, q := range queues {
		byPartition[q.Partition] = append(byPartition[q.Partition], q.ID)
	}
	var calls sync.WaitGroup
	var mu sync.Mutex
	sizes, revision := map[queue.ID]Size{}, e.Directory().Revision()
	for partition, all := range byPartition {
		calls.Go(func() {
			for some := range slices.Chunk(all, listStride) {
				answer, err := e.router.call(ctx, Call{Op: OpSizes, Partition: partition, Revision: revision, Queues: some}, untilDone)
				if err != nil {
					return
				}
				mu.Lock()
				maps.Copy(sizes, answer.Sizes)
				mu.Unlock()
			}
		})
	}
	calls.Wait()
	return sizes
}
