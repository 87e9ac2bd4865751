package engine

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

const (
	MaxCalls    = maxCalls
	MaxSenders  = maxSenders
	IDStride    = idStride
	MaxSlowGets = maxSlowGets
)

func (p *Primary) SetDrainPatience(patience time.Duration) { p.drainPatience = patience }

// HasGivenUp reports whether the drain's patience has run out.
func (p *Primary) HasGivenUp() bool { return p.deliverer.gaveUp.Load() }

func (p *Primary) Senders() int {
	p.deliverer.mu.Lock()
	defer p.deliverer.mu.Unlock()
	return p.deliverer.senders
}

// Kept returns how many messages a queue has, or zero after the Primary.
func (p *Primary) Kept(id queue.ID) int64 {
	var summary queue.Summary
	_ = p.partition.Inspect(func(state *queue.State) { summary, _ = state.Summary(id) })
	return summary.Messages
}

// AllCold reports whether no chunk is left to be made cold.
func (p *Primary) AllCold() (cold bool) {
	_ = p.partition.Inspect(func(state *queue.State) { cold = len(state.Cooling(0)) == 0 })
	return cold
}
