package queue

import "github.com/holdfast/holdfast/internal/queueconf"

// roomStride is how many chunks one put may drop messages from. It is applied with the records,
// so changing it changes the meaning of a log.
const roomStride = 4096

// room is the messages that are to be removed for a new one.
type room struct {
	// replaced is the oldest of its subject, or zero.
	replaced Seq
	dropped  []selection
}

// excess is by how much a queue is, or would be, over its limits. Either may be negative.
type excess struct{ messages, bytes int64 }

func (x excess) none() bool { return x.messages <= 0 && x.bytes <= 0 }

func (x *excess) remove(e *entry) { x.messages, x.bytes = x.messages-1, x.bytes-e.charge() }

func (q *queue) hasLimits() bool { return q.MaxMessages > 0 || q.MaxBytes > 0 || q.MaxPerSubject > 0 }

// excess is what there would be with some more messages and bytes.
func (q *queue) excess(messages, bytes int64) (x excess) {
	if q.MaxMessages > 0 {
		x.messages = q.backlog.messages + messages - q.MaxMessages
	}
	if q.MaxBytes > 0 {
		x.bytes = q.backlog.bytes + bytes - q.MaxBytes
	}
	return x
}

// findRoom chooses what is to go for a message, or says why the limits refuse it.
func (q *queue) findRoom(m *Message, r *room) Outcome {
	charge := int64(m.size()) + int64(m.Surcharge)
	switch {
	case q.MaxBytes > 0 && charge > q.MaxBytes:
		return TooManyBytes
	case m.Rollup == RollupAll:
		return Done
	}
	// What is over a limit that has been lowered is the sweep's to drop.
	x := q.excess(1, charge)
	if q.canDrop() {
		x = excess{min(x.messages, 1), min(x.bytes, charge)}
	}
	if q.MaxPerSubject > 0 && !q.indexing() {
		if id, found := q.findSubject(m.Subject); found && q.countOf(id) >= q.MaxPerSubject {
			if q.RefusePerSubject && m.Rollup == RollupNone {
				return SubjectFull
			}
			r.replaced = q.nextOf(id, 0)
			if x.bytes > 0 {
				x.remove(&q.unpacker.unpack(q.backlog.chunk(r.replaced.chunk()))[r.replaced.slot()])
			} else {
				x.messages--
			}
		}
	}
	r.dropped = q.chooseDrops(&x, r.replaced, roomStride)
	switch {
	case x.none(), q.WhenFull == queueconf.DropOldest:
		return Done
	case x.messages > 0:
		return TooManyMessages
	}
	return TooManyBytes
}

// chooseDrops returns the oldest messages that may be dropped, one aside, from a limited number
// of chunks. It takes them off the excess, and stops when there is none.
func (q *queue) chooseDrops(x *excess, aside Seq, limit int) (drops []selection) {
	for n := chunkNumber(0); !x.none() && len(drops) < limit; n++ {
		c, slots := q.droppable(n)
		if c == nil {
			break
		}
		n = c.number
		chosen, entries := selection{number: n}, q.unpacker.unpack(c)
		for slot := range slots.slots() {
			if !x.none() && n.seq(slot) != aside {
				chosen.slots.set(slot)
				x.remove(&entries[slot])
			}
		}
		drops = append(drops, chosen)
	}
	return drops
}

// droppable returns the first chunk from n on that has messages which when_full lets go, or nil.
func (q *queue) droppable(n chunkNumber) (*chunk, bitmap) {
	switch q.WhenFull {
	case queueconf.Refuse:
	case queueconf.DropOldest:
		if c := q.backlog.chunks.next(n); c != nil {
			return c, c.live
		}
	default:
		for n, some := range q.retained.chunks.from(n) {
			return q.backlog.chunk(n), some.slots
		}
	}
	return nil, bitmap{}
}

// canDrop reports whether the queue is over a limit, and has something to drop for it.
func (q *queue) canDrop() bool {
	if q.excess(0, 0).none() {
		return false
	}
	c, _ := q.droppable(0)
	return c != nil
}

func (q *queue) makeRoom(r *room) {
	if r.replaced != 0 {
		q.evictOne(r.replaced)
	}
	q.eachSelected(r.dropped, q.evict)
	if len(r.dropped) == roomStride {
		q.primary.watch(q, 0) // the sweep drops the rest
	}
}
