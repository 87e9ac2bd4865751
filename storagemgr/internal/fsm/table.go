package fsm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	looplab "github.com/looplab/fsm"

	"github.com/holdfast/holdfast/cluster"
)

// stateTable runs the transition table on looplab/fsm. It registers no callbacks:
// the library skips them on self-transitions, and cannot fire from inside one.
type stateTable struct {
	rows []transition
	fsm  *looplab.FSM
}

func newStateTable() stateTable {
	s := stateTable{rows: transitions()}
	var events looplab.Events
	for _, t := range s.rows {
		event := looplab.EventDesc{Name: string(t.on), Dst: t.to.String()}
		for _, from := range t.from {
			event.Src = append(event.Src, from.String())
		}
		events = append(events, event)
	}
	s.fsm = looplab.NewFSM(cluster.Unknown.String(), events, nil)
	return s
}

// fire changes the state, and returns the row that it took.
func (s stateTable) fire(on trigger) (transition, error) {
	// A cancelled context would leave the library stuck in the transition.
	err := s.fsm.Event(context.Background(), string(on))
	if err != nil && !errors.As(err, new(looplab.NoTransitionError)) {
		return transition{}, err
	}
	row := slices.IndexFunc(s.rows, func(t transition) bool { return t.on == on && s.fsm.Is(t.to.String()) })
	return s.rows[row], nil
}

// Diagram draws the transition table for Mermaid. Rows that apply to every state
// with a role are drawn once, from a box around those states.
func Diagram() string {
	const box = "Serving"
	var inside, outside strings.Builder
	for _, t := range transitions() {
		var sources []string
		all := len(t.from) >= len(serving())
		if all {
			sources = append(sources, box)
		}
		for _, from := range t.from {
			if !all || !slices.Contains(serving(), from) {
				sources = append(sources, from.String())
			}
		}
		for _, source := range sources {
			if !all && slices.Contains(serving(), t.to) {
				fmt.Fprintf(&inside, "        %s --> %v: %s\n", source, t.to, t.on)
			} else {
				fmt.Fprintf(&outside, "    %s --> %v: %s\n", source, t.to, t.on)
			}
		}
	}
	return fmt.Sprintf("stateDiagram-v2\n    [*] --> %v\n    state %s {\n%s    }\n%s",
		cluster.Unknown, box, inside.String(), outside.String())
}
