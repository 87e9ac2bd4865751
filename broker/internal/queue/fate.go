package queue

// Fate is what becomes of dead messages.
type Fate byte

// The fates.
const (
	// Retry offers them again, with their counts back at zero.
	Retry Fate = iota
	// Discard confirms them.
	Discard
)

// One call of Dead looks at this many chunks at most, and returns about this many messages.
const (
	deadChunks   = deleteChunks
	deadMessages = 32 << 10
)

// Dead returns as many of a group's dead messages as one record should decide the fate of,
// starting at from. The search goes on at next, which is zero at the end.
func (s *State) Dead(queue ID, group GroupID, from Seq) (seqs []Seq, next Seq) {
	q := s.queues[queue]
	if q == nil || q.group(group) == nil {
		return nil, 0
	}
	looked := 0
	for n, m := range q.group(group).delivered.from(from.chunk()) {
		if looked == deadChunks || len(seqs) >= deadMessages {
			return seqs, n.seq(0)
		}
		looked++
		for slot := range m.dead.and(slotsFrom(n, from)).slots() {
			seqs = append(seqs, n.seq(slot))
		}
	}
	return seqs, 0
}

// FateRecord decides the fate of the chosen dead messages of a group.
func FateRecord(queue ID, group GroupID, fate Fate, chosen []Seq) []byte {
	e := beginRecord(nil, recordFate, queue)
	e.fixed(uint64(group))
	e.byte(byte(fate))
	e.flag(false) // only the first release asks for all in one record
	e.anySeqs(chosen)
	return e
}

func (s *State) applyFate(d *decoder) Result {
	q, id, fate, all := s.queues[ID(d.Uvarint())], GroupID(d.Fixed()), Fate(d.Byte()), d.flag()
	s.selections = d.seqs(s.selections[:0])
	d.Require(fate <= Discard)
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	g, decided := q.group(id), 0
	if g == nil {
		return Result{Outcome: NoGroup}
	}
	visit := func(c *chunk, slots bitmap) { decided += q.decideFate(g, c, slots, fate) }
	if all {
		for c := range q.backlog.from(0) {
			visit(c, c.live)
		}
	}
	q.eachSelected(s.selections, visit)
	return Result{Number: uint64(decided)}
}

// decideFate decides the fate of those messages that are dead, and returns how many are.
func (q *queue) decideFate(g *group, c *chunk, slots bitmap, fate Fate) int {
	slots = slots.and(g.dead(c.number))
	if slots.empty() {
		return 0
	}
	if fate == Discard {
		return q.confirm(g, c, slots)
	}
	g.erase(c.number, slots)
	g.floor = min(g.floor, c.number.seq(0))
	if g.dispatcher != nil {
		g.dispatcher.rewind()
	}
	return slots.count()
}
