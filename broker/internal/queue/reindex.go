package queue

// Feature level 1 keeps no subjects in memory. So after the raise its messages count as having
// their queue's own, until the primary has read them from the log and written their subjects
// in records.

// stretch is the sequence numbers from one up to, but without, another.
type stretch struct{ from, to Seq }

// indexing reports whether some kept messages' subjects may not be known yet.
func (q *queue) indexing() bool { return q.unindexed.from < q.unindexed.to }

// One Unindexed covers this many chunks at most, and about this many bytes of messages.
const (
	indexChunks = 16
	indexBytes  = 8 << 20
)

// Unindexed is some messages whose subjects are to be read.
type Unindexed struct {
	Messages []Ref
	queue    ID
	covers   stretch
}

// Unindexed returns the next messages to be read, if any queue has some.
func (s *State) Unindexed() (Unindexed, bool) {
	for _, q := range s.queues {
		if q.indexing() {
			return q.nextUnindexed(), true
		}
	}
	return Unindexed{}, false
}

func (q *queue) nextUnindexed() Unindexed {
	u := Unindexed{queue: q.id, covers: q.unindexed}
	chunks, size := 0, int64(0)
	for c := range q.backlog.from(u.covers.from) {
		chunks++
		for e := range c.entries(c.live.and(slotsFrom(c.number, u.covers.from))) {
			seq := c.number.seq(e.slot)
			if seq >= u.covers.to || chunks > indexChunks || size > indexBytes {
				u.covers.to = min(u.covers.to, seq)
				return u
			}
			u.Messages, size = append(u.Messages, Ref{e.Location, q.id, seq}), size+e.stored()
		}
	}
	return u
}

// Record gives the subjects of the first Messages, or of all.
func (u Unindexed) Record(subjects []string) []byte {
	if len(subjects) < len(u.Messages) {
		u.covers.to = u.Messages[len(subjects)].Seq
	}
	e := beginRecord(nil, recordSubjects, u.queue)
	e.seq(u.covers.from)
	e.seq(u.covers.to)
	for i, subject := range subjects {
		if subject != "" {
			e.seq(u.Messages[i].Seq)
			e.text(subject)
		}
	}
	return e
}

func (s *State) applySubjects(d *decoder) {
	q, covers := s.queues[ID(d.Uvarint())], stretch{d.seq(), d.seq()}
	if q == nil || !q.indexing() || covers.from != q.unindexed.from {
		d.Rest = nil
		return
	}
	covers.to = min(covers.to, q.unindexed.to)
	// changed is the chunk whose entries have been changed in the unpacker alone.
	var changed *chunk
	for d.More() {
		seq, subject := d.seq(), d.Field()
		c := q.backlog.chunk(seq.chunk())
		if d.Failed || seq < covers.from || seq >= covers.to || c == nil || !c.live.has(seq.slot()) || q.isOwn(subject) {
			continue
		}
		if changed != nil && changed.number != c.number {
			q.backlog.repack(changed.number, &q.unpacker)
		}
		changed, covers.from = c, seq+1
		q.giveSubject(c, seq.slot(), subject)
	}
	if changed != nil {
		q.backlog.repack(changed.number, &q.unpacker)
	}
	q.unindexed.from = max(q.unindexed.from, covers.to)
	if !q.indexing() {
		q.unindexed = stretch{}
		if q.MaxPerSubject > 0 {
			q.trimFrom = 1
		}
		s.sweep(q)
	}
}

// giveSubject changes an entry in the unpacker, and moves it to its subject.
func (q *queue) giveSubject(c *chunk, slot uint8, subject []byte) {
	entries := q.unpacker.unpack(c)
	if entries[slot].subject != ownSubject {
		return
	}
	entries[slot].subject = q.intern(subject)
	q.backlog.subjects.exclude(ownSubject, c.number, only(slot), anyHasSubject(entries, c.live, ownSubject))
	q.backlog.subjects.include(entries[slot].subject, c.number.seq(slot), false)
}
