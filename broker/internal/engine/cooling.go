package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/timing"
)

// IndexLimits says how much of the messages' index stays in memory.
type IndexLimits struct {
	// Hot is how many bytes of full chunks a partition may have before they are written to its log.
	Hot int
	// Cache is how many bytes the node keeps of those that it has read back.
	Cache int
}

var defaultIndexLimits = IndexLimits{Hot: 512 << 10, Cache: 16 << 20}

// cool writes index records until no more than hotBytes are hot.
func cool(ctx context.Context, p *partition, hotBytes int) error {
	for {
		var chunks queue.Cooling
		if err := p.Inspect(func(state *queue.State) { chunks = state.Cooling(hotBytes) }); err != nil || len(chunks) == 0 {
			return err
		}
		if err := p.commitIndex(ctx, chunks.Records()...); err != nil || hotBytes == 0 { // or each put would lead to another record
			return err
		}
	}
}

// keepCool has a goroutine of its own, because carrying messages forward can take long.
func (p *Primary) keepCool(ctx context.Context) {
	ticker := timing.NewTicker(upkeepPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := cool(ctx, p.partition, p.hotBytes); err != nil {
				p.partition.log.Debug("the index is not written to the log yet", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}
