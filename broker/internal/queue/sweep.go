package queue

import (
	"math"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// A sweep does what a record has left undone because it grows with the queue. It ends roll-ups,
// narrows groups, releases the messages that nobody owes since a group was removed or moved, and
// brings the queue within limits that have been lowered.
//
// At level 1 there is only the release, and the record that removes a group does all of it. From
// level 2 such a record does one stride, and the primary asks for each of the others with a step.
// The places are part of the state, so the next primary goes on from there.

// What a stride may cost, where a look at one group's part in a chunk costs 1. These are applied
// with the records, so changing one changes the meaning of a log.
const (
	sweepStride = 4096
	// removalCost is for removing some of a chunk's messages, and decodingCost for looking at each.
	removalCost  = 32
	decodingCost = 16
	// A search for a group that owes a message seldom goes through more than searchCost of them.
	searchCost = 64
	// patternsPerCost is how many of a group's filters cost 1 to look for in a chunk.
	patternsPerCost = 4
)

type sweepState struct {
	// sweepFrom is where the release goes on, or zero if there is none.
	sweepFrom Seq
	// trimFrom is one more than the next subject to be brought within max_per_subject, or zero.
	trimFrom subjectID
	rollups  []rollup
}

// rollup is a subject whose messages before a seq are still to be removed.
type rollup struct {
	subject string
	before  Seq
}

// allowance is what is left of a stride.
type allowance int

func (a *allowance) spend(cost int) { *a -= allowance(cost) }
func (a *allowance) left() bool     { return *a > 0 }

// sweeping reports whether the queue's sweep has anything left to do.
func (q *queue) sweeping() bool {
	return q.canSweep() || !q.Restoring && (len(q.groups.narrowing) > 0 || q.trimFrom != 0)
}

// canSweep reports whether it can do any of that now.
func (q *queue) canSweep() bool {
	if q.Restoring && q.level > cluster.Level1 {
		return false
	}
	return q.sweepFrom != 0 || len(q.rollups) > 0 || !q.indexing() && (len(q.groups.narrowing) > 0 || q.trimFrom != 0) || q.canDrop()
}

// sweep does one stride of a queue's sweep, if it has one.
func (s *State) sweep(q *queue) {
	if !q.canSweep() {
		return
	}
	a := allowance(s.sweepStride)
	if s.level == cluster.Level1 {
		a = math.MaxInt
	}
	for len(q.rollups) > 0 && a.left() {
		if q.removeBefore(q.rollups[0], &a) {
			q.rollups = deleteAt(q.rollups, 0)
		}
	}
	for len(q.groups.narrowing) > 0 && !q.indexing() && a.left() {
		q.narrow(q.groups.narrowing[0], &a)
	}
	q.releaseUnowed(&a)
	q.trimSubjects(&a)
	if a.left() {
		q.eachSelected(q.chooseDrops(new(q.excess(0, 0)), 0, 1+int(a)/removalCost), q.evict)
	}
	if q.canSweep() {
		s.primary.watch(q, 0)
	}
}

// sweepAgainFrom has the sweep release the messages from seq on that nobody owes.
func (q *queue) sweepAgainFrom(seq Seq) {
	if seq = max(seq, 1); q.sweepFrom == 0 || seq < q.sweepFrom {
		q.sweepFrom = seq
	}
}

func (q *queue) releaseUnowed(a *allowance) {
	from := q.sweepFrom
	q.sweepFrom = 0
	if from == 0 || q.level == cluster.Level1 && len(q.groups.all) == 0 {
		return
	}
	for c := range q.backlog.from(from) {
		n, slots := c.number, c.live
		if !a.left() {
			q.sweepFrom = max(n.seq(0), 1)
			return
		}
		if q.KeepUnmatched {
			// What was retained before the queue had that setting must not start to wait for a group.
			addSlots(&q.taken, n, q.retained.in(n).without(slotsIn(&q.taken, n)))
		}
		if q.Retain != 0 {
			slots = slots.without(q.retained.in(n))
		}
		a.spend(1)
		q.groups.prune(n)
		if slots.empty() {
			continue
		}
		a.spend(min(max(len(q.groups.all), 1), searchCost) - 1)
		if !q.release(c, q.groups.unowed(c, slots, nil)).empty() {
			a.spend(removalCost)
		}
	}
}

// trimSubjects removes the oldest messages of each subject that has more than max_per_subject.
func (q *queue) trimSubjects(a *allowance) {
	for q.trimFrom != 0 && !q.indexing() && a.left() {
		id, found := q.nextCrowded(q.trimFrom-1, a)
		q.trimFrom = id + 1
		switch {
		case !found:
			q.trimFrom = 0
		case q.countOf(id) > q.MaxPerSubject:
			c := q.backlog.chunk(q.nextOf(id, 0).chunk())
			slots := c.slotsOf(id)
			for int64(slots.count()) > q.countOf(id)-q.MaxPerSubject {
				slots = slots.without(only(slots.last()))
			}
			q.evict(c, slots)
			a.spend(decodingCost)
		default:
			q.trimFrom++
		}
	}
}

// nextCrowded returns the first subject from an ID on that is over max_per_subject, or the one at
// which the allowance ran out.
func (q *queue) nextCrowded(from subjectID, a *allowance) (id subjectID, found bool) {
	if q.MaxPerSubject == 0 {
		return 0, false
	}
	if from == ownSubject && q.countOf(ownSubject) > q.MaxPerSubject {
		return ownSubject, true
	}
	for id, u := range q.backlog.subjects.named.from(chunkNumber(from)) {
		if id%16 == 0 {
			a.spend(1)
		}
		if u.count > q.MaxPerSubject || !a.left() {
			return subjectID(id), true
		}
	}
	return 0, false
}

// rollupStride is what the put of a roll-up may cost. The sweep removes the rest.
const rollupStride = 256 * removalCost

// rollUp removes a subject's messages before seq.
func (q *queue) rollUp(subject []byte, seq Seq) {
	if r := (rollup{string(subject), seq}); !q.removeBefore(r, new(allowance(rollupStride))) {
		q.deferRollup(r)
		q.primary.watch(q, 0)
	}
}

// deferRollup leaves a roll-up to the sweep, in place of any earlier one of its subject.
func (q *queue) deferRollup(r rollup) {
	q.rollups = append(slices.DeleteFunc(q.rollups, func(earlier rollup) bool { return earlier.subject == r.subject }), r)
}

// removeBefore reports whether it finished, rather than ran out of the allowance.
func (q *queue) removeBefore(r rollup, a *allowance) (finished bool) {
	for ; a.left(); a.spend(removalCost) {
		id, found := q.findSubject([]byte(r.subject))
		if !found {
			return true
		}
		first := q.nextOf(id, 0)
		if first >= r.before {
			return true
		}
		c := q.backlog.chunk(first.chunk())
		q.evict(c, c.slotsOf(id).without(slotsFrom(c.number, r.before)))
	}
	return false
}
