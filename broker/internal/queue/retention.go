package queue

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// retained has the messages that no group owes, and that are kept for replay. One that waits for
// a group to match it is not among them, nor is a schedule.
type retained struct {
	chunks table[retainedChunk]
	count  int64
}

type retainedChunk struct {
	slots bitmap
	// earliest is no later than the time of any of them.
	earliest millis
}

func (r *retainedChunk) messageBounds() bounds { return bounds{earliest: r.earliest} }

func (r *retained) snapshot() retained { return retained{r.chunks.snapshot(), r.count} }

// in returns the retained messages of chunk n.
func (r *retained) in(n chunkNumber) bitmap {
	if some := r.chunks.get(n); some != nil {
		return some.slots
	}
	return bitmap{}
}

func (q *queue) isRetained(seq Seq) bool { return q.retained.in(seq.chunk()).has(seq.slot()) }

func (r *retained) add(n chunkNumber, slots bitmap, earliest millis) {
	some := r.chunks.edit(n)
	if !some.slots.empty() {
		earliest = min(earliest, some.earliest)
	}
	r.count += int64(slots.without(some.slots).count())
	*some = retainedChunk{some.slots.or(slots), earliest}
}

func (r *retained) remove(n chunkNumber, slots bitmap) {
	before := r.in(n)
	r.count -= int64(before.and(slots).count())
	switch left := before.without(slots); {
	case left == before:
	case left.empty():
		r.chunks.delete(n)
	default:
		r.chunks.edit(n).slots = left
	}
}

// removeFrom takes out the messages from seq on, which a group is to owe.
func (r *retained) removeFrom(seq Seq) {
	n := seq.chunk()
	r.remove(n, slotsFrom(n, seq))
	for _, some := range r.chunks.from(n + 1) {
		r.count -= int64(some.slots.count())
	}
	r.chunks.deleteFrom(n + 1)
}

// release decides what becomes of some messages that no group owes, and returns those that it
// removes. If there are any, it leaves c invalid.
func (q *queue) release(c *chunk, slots bitmap) (gone bitmap) {
	if q.timers != nil {
		slots = slots.without(q.timers.schedulesAmong(c.number, slots))
	}
	if q.KeepUnmatched {
		slots = slots.and(slotsIn(&q.taken, c.number).or(q.retained.in(c.number)))
	}
	switch {
	case slots.empty():
	case q.Restoring && q.level > cluster.Level1: // a later item may say that a group owes them
	case q.Retain == 0:
		q.remove(c, slots)
		return slots
	default:
		q.retained.add(c.number, slots, c.earliest)
		if until := q.retainedUntil(c.earliest); until != Never {
			q.primary.watch(q, until)
		}
		if q.canDrop() {
			q.primary.watch(q, 0)
		}
	}
	return bitmap{}
}

// retainedUntil is when a message that was put at a given time is no longer retained.
func (q *queue) retainedUntil(put millis) Instant {
	if q.Retain == queueconf.Forever || put == maxMillis {
		return Never
	}
	return put.instant().Add(q.Retain)
}

// endRetention removes a stride of the messages that have been retained for long enough.
func (q *queue) endRetention(now Instant) {
	mayHaveOld := func(b *bounds) bool { return q.retainedUntil(b.earliest) <= now }
	var from chunkNumber
	for range expiryStride {
		n, some := nextWith(&q.retained.chunks, from, mayHaveOld)
		if some == nil {
			return
		}
		c, earliest := q.backlog.chunk(n), maxMillis
		var old bitmap
		for e := range c.entries(some.slots) {
			if q.retainedUntil(e.time) <= now {
				old.set(e.slot)
			} else {
				earliest = min(earliest, e.time)
			}
		}
		q.retained.chunks.edit(n).earliest = earliest
		q.evict(c, old)
		from = n + 1
	}
}
