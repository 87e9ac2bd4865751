package queue

import "slices"

// These records are the changes to a queue's messages that a user asks for.

// editable says why a queue takes no such record, or Done.
func (q *queue) editable() Outcome {
	switch {
	case q == nil || q.Restoring:
		return NoQueue
	case q.Sealed:
		return Sealed
	}
	return Done
}

// PurgeRecord removes all of a queue's messages.
func PurgeRecord(queue ID) []byte { return beginRecord(nil, recordPurge, queue) }

func (s *State) applyPurge(d *decoder) Result {
	q := s.queues[ID(d.Uvarint())]
	if outcome := q.editable(); d.Failed || outcome != Done {
		return Result{Outcome: outcome}
	}
	purged := q.backlog.messages
	q.purge()
	return Result{Number: uint64(purged)}
}

// DeleteRecord removes the chosen messages in any state. Its result counts those that were kept.
func DeleteRecord(queue ID, chosen []Seq) []byte {
	e := beginRecord(nil, recordDelete, queue)
	e.anySeqs(chosen)
	return e
}

// anySeqs is seqs, for numbers in any order or range.
func (e *encoder) anySeqs(chosen []Seq) {
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(seq Seq) bool { return seq >= maxSeq })
	slices.Sort(chosen)
	e.seqs(slices.Compact(chosen))
}

func (s *State) applyDelete(d *decoder) (result Result) {
	q := s.queues[ID(d.Uvarint())]
	s.selections = d.seqs(s.selections[:0])
	if outcome := q.editable(); d.Failed || outcome != Done {
		return Result{Outcome: outcome}
	}
	q.eachSelected(s.selections, func(c *chunk, slots bitmap) {
		slots = slots.and(c.live)
		result.Number += uint64(slots.count())
		q.evict(c, slots)
	})
	return result
}

// SkipRecord gives out no sequence number below next. Its result is the one that comes next.
func SkipRecord(queue ID, next Seq) []byte {
	e := beginRecord(nil, recordSkip, queue)
	e.seq(next)
	return e
}

func (s *State) applySkip(d *decoder) Result {
	q, next := s.queues[ID(d.Uvarint())], d.seq()
	switch outcome := q.editable(); {
	case d.Failed || outcome != Done:
		return Result{Outcome: outcome}
	case next >= maxSeq/2:
		return Result{Outcome: OutOfOrder, Number: uint64(q.backlog.next)}
	}
	q.backlog.next = max(q.backlog.next, next)
	return Result{Number: uint64(q.backlog.next)}
}

// SeekNow stands, as a seek's place, for the sequence number that is next when its record is applied.
const SeekNow = maxSeq

// SeekRecord makes a group owe every kept message from a seq on, as if it had never been sent
// one, and none before. Its result is that seq.
func SeekRecord(queue ID, group GroupID, to Seq) []byte {
	e := beginRecord(nil, recordSeek, queue)
	e.fixed(uint64(group))
	e.seq(to)
	return e
}

func (s *State) applySeek(d *decoder) Result {
	q, id, to := s.queues[ID(d.Uvarint())], GroupID(d.Fixed()), d.seq()
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	g := q.group(id)
	if g == nil {
		return Result{Outcome: NoGroup}
	}
	if to >= maxSeq/2 {
		to = q.backlog.next
	}
	if g.owedCount > 0 && g.start < to {
		q.sweepAgainFrom(g.start)
	}
	q.groups.change(g, func() {
		g.start, g.lastOnlyTo, g.numbering = to, 0, nil
		g.seeks, g.strayLister = g.seeks+1, g.strayLister || g.listed.len() > 0
		g.forgetAll()
		q.oweFrom(g, to)
	})
	s.sweep(q)
	return Result{Number: uint64(to)}
}
