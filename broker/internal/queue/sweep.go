package queue

import (
	"math"

	"github.com/holdfast/holdfast/cluster"
)

// A sweep removes the messages that nobody owes since a group was removed. At level 1 the
// record that removes the group does all of it. From level 2 that record does one stride, and
// the primary asks for each of the others with a step. The place is part of the state, so the
// next primary goes on from there.

// What a stride may cost, where a look at one group's part in a chunk costs 1. These are applied
// with the records, so changing one changes the meaning of a log.
const (
	sweepStride = 4096
	removalCost = 32
)

// sweep does one stride of a queue's sweep, if it has one.
func (s *State) sweep(q *queue) {
	from, allowance := q.sweepFrom, s.sweepStride
	q.sweepFrom = 0
	if from == 0 || len(q.groups) == 0 {
		return // a queue with no group keeps its messages for the next one
	}
	if s.level == cluster.Level1 {
		allowance = math.MaxInt
	}
	for c := range q.backlog.from(from) {
		if allowance <= 0 {
			q.sweepFrom = c.number.seq(0)
			s.primary.watch(q, 0)
			return
		}
		allowance -= len(q.groups)
		if unowed := q.unowed(c, c.live, nil); !unowed.empty() {
			allowance -= removalCost
			q.remove(c, unowed)
		}
	}
}
