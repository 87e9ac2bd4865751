package engine

import (
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
)

const MaxCalls = maxCalls

// LogLevel returns the feature level that the partition's log has reached.
func (p *Primary) LogLevel() (level cluster.Level) {
	_ = p.partition.Inspect(func(state *queue.State) { level = state.Level() })
	return level
}
