package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// Deaths sums up why the named queue's dead messages are dead. It reads no message. At feature
// level 1 only the primary's own node can tell.
func (e *Engine) Deaths(ctx context.Context, name string) (queue.Deaths, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpDeaths}, lookPatience)
	return answer.Deaths, err
}

// OnDeath has tell called for each message that dies in a group that takes numbered deliveries,
// once that is committed. A death that a later primary commits is not told. It must not block.
func (p *Primary) OnDeath(tell func(queue.Death)) {
	_ = p.partition.decide(func(*queue.Primary) { p.stepper.onDeath = append(p.stepper.onDeath, tell) }) // or nothing dies any more
}

// sumUpDeaths looks at the dead messages outside the lock.
func sumUpDeaths(p *partition, id queue.ID) (queue.Deaths, error) {
	var groups queue.DeadGroups
	err := p.Inspect(func(state *queue.State) { groups = state.DeadGroups(id) })
	return groups.Deaths(), err
}
