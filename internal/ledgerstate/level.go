package ledgerstate

import (
	"fmt"

	"github.com/holdfast/holdfast/cluster"
)

// level is the lowest feature level that has the command.
func (c Command) level() cluster.Level {
	switch {
	case c.Kind == RaiseLevel:
		return c.Level
	case c.Kind == SetReplicas, c.Kind == SetZone, c.Kind == AmendQueue, c.Kind.OnQueue() && len(c.Groups) > 0:
		return cluster.Level2
	default:
		return cluster.Level1
	}
}

// CheckLevel refuses a command on a queue if the cluster's feature level lacks it.
func (s *State) CheckLevel(c Command) error { return s.needLevel(c.level(), "a change to one group") }

func (s *State) needLevel(level cluster.Level, what string) error {
	if s.Level < level {
		return refuse("%s needs feature level %d, and the cluster is at level %d; 'holdfast status' says what holds it back", what, level, s.Level)
	}
	return nil
}

// Level is the lowest feature level that has all of the batch's commands, and so the
// version that the batch is encoded with. A build of a lower level stops when such a
// batch is committed. It would skip a mere unknown command, and its state would fork.
func (b Batch) Level() cluster.Level {
	level := cluster.Level1
	for _, c := range b.Commands {
		level = max(level, c.level())
	}
	return level
}

func (s *State) raiseLevel(level cluster.Level) error {
	if level <= s.Level {
		return fmt.Errorf("the feature level has %w: it is %d", ErrConflict, s.Level)
	}
	s.Level = level
	return nil
}

// PlanLevel returns the RaiseLevel that is due, if one is: every member is up in the
// run that s has on record, understands a higher level, and does not hold this one.
//
// Unlike the Planner's commands, this one does harm if it comes late, because it stops
// any older build that has started meanwhile. So it must go into the log directly
// after the entry that left the state as s.
func PlanLevel(s *State, nodes []Node) (Command, bool) {
	v := observe(s, nodes)
	level := cluster.NewestLevel
	for _, m := range s.Members {
		n := v.nodes[m.Node]
		if !v.staying(m.Node) || n.HoldsLevel {
			return Command{}, false
		}
		level = min(level, n.NewestLevel)
	}
	return Command{Kind: RaiseLevel, Level: level, Reason: "every member understands it"}, level > s.Level
}
