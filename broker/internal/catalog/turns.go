package catalog

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// turns lets a node make one at a time those changes to a queue that would overtake each other.
// Otherwise n of them at once would take about n² tries. Queues share a fixed number of places.
type turns [64]chan struct{}

func newTurns() (all turns) {
	for i := range all {
		all[i] = make(chan struct{}, 1)
	}
	return all
}

func (all *turns) of(id queue.ID) chan struct{} { return all[id%queue.ID(len(all))] }

// turn is one caller's. It holds at most one place.
type turn struct {
	turns *turns
	held  chan struct{}
}

// tryBegin reports whether it is the caller's turn, and does not wait.
func (t *turn) tryBegin(id queue.ID) bool {
	if t.held == nil {
		select {
		case t.turns.of(id) <- struct{}{}:
			t.held = t.turns.of(id)
		default:
		}
	}
	return t.held != nil
}

// begin waits for a turn that tryBegin did not give.
func (t *turn) begin(ctx context.Context, id queue.ID) error {
	select {
	case t.turns.of(id) <- struct{}{}:
		t.held = t.turns.of(id)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *turn) end() {
	if t.held != nil {
		<-t.held
	}
}
