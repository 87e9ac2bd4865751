package queue

import "time"

// ReleaseRecord makes those of the chosen messages due now that wait for a later time: for their
// own delay, or for a back-off in any group. Its result counts them.
func ReleaseRecord(queue ID, now Instant, chosen []Seq) []byte {
	e := beginRecord(nil, recordRelease, queue)
	e.number(uint64(now))
	e.anySeqs(chosen)
	return e
}

func (s *State) applyRelease(d *decoder) (result Result) {
	q, now := s.queues[ID(d.Uvarint())], d.instant()
	s.selections = d.seqs(s.selections[:0])
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	waited := make([]bitmap, len(s.selections))
	for i, selected := range s.selections {
		waited[i] = q.endDelays(selected, now)
	}
	delayed := append([]bitmap(nil), waited...)
	for _, g := range q.groups.all {
		if g.returnedCount == 0 && (g.dispatcher == nil || g.dispatcher.delayed.len() == 0) {
			continue
		}
		for i, selected := range s.selections {
			backingOff := g.endBackOffs(selected, now)
			waited[i] = waited[i].or(backingOff)
			if g.dispatcher != nil {
				g.dispatcher.released(selected.number, delayed[i].or(backingOff), now)
			}
		}
	}
	for _, slots := range waited {
		result.Number += uint64(slots.count())
	}
	return result
}

// endDelays shortens the delays that have not passed, and returns the messages that had them.
func (q *queue) endDelays(selected selection, now Instant) (ended bitmap) {
	c := q.backlog.chunk(selected.number)
	if c == nil || !c.conditional {
		return ended
	}
	entries := q.unpacker.unpack(c)
	for slot := range selected.slots.and(c.live).slots() {
		if e := &entries[slot]; e.due() > now {
			q.backlog.count(e, -1)
			e.delay = max(millis(now/Instant(time.Millisecond))-e.time, 0)
			q.backlog.count(e, 1)
			ended.set(slot)
		}
	}
	if !ended.empty() {
		q.backlog.repack(selected.number, &q.unpacker)
	}
	return ended
}

// endBackOffs is endDelays for one group's back-offs.
func (g *group) endBackOffs(selected selection, now Instant) (ended bitmap) {
	if m := g.delivered.get(selected.number); m != nil {
		ended = m.backingOff(now).and(selected.slots)
	}
	for slot := range ended.slots() {
		n := g.note(selected.number.seq(slot))
		n.time = now
		g.replaceNotes(selected.number, only(slot), n)
	}
	return ended
}

// released hears, in the middle of Apply, that some messages have come due early. Each is lined up
// once more, and whichever of its two turns comes second is passed over.
func (d *dispatcher) released(n chunkNumber, slots bitmap, now Instant) {
	for slot := range slots.slots() {
		seq := n.seq(slot)
		if t, found := d.tries[seq]; found {
			t.until = min(t.until, now)
			d.tries[seq] = t
		}
		if e := d.lookup(seq); e != nil && d.mayGo(seq, e) {
			d.place(seq, e, now)
			d.markDue()
		}
	}
}
