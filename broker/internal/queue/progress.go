package queue

import "github.com/holdfast/holdfast/cluster"

// A progress record is a series of steps, so that everything that a primary
// decides at one moment, for any number of queues, costs one append.
type stepKind byte

const (
	// stepConfirm: queue, group, seqs.
	stepConfirm stepKind = iota + 1
	// stepNote: queue, group, note, seqs.
	stepNote
	// stepExpire: queue, time.
	stepExpire
	// stepForget is for idle producers: queue, time.
	stepForget
	// stepAbandon is for a message whose record no copy has: queue, seq, frame.
	stepAbandon
	// stepSweep, from level 2, does the next stride of a sweep: queue.
	stepSweep
)

func (s *State) applyProgress(d *decoder) {
	for d.More() {
		kind, q := stepKind(d.Byte()), s.queues[ID(d.Uvarint())]
		switch kind {
		case stepConfirm, stepNote:
			s.applyGroupStep(d, kind, q)
		case stepExpire:
			if now := d.instant(); !d.Failed && q != nil && !q.Restoring {
				s.age(q, now)
			}
		case stepForget:
			if now := d.instant(); !d.Failed && q != nil {
				s.producers -= q.producers.forget(now)
			}
		case stepAbandon:
			if seq, frame := d.seq(), cluster.Index(d.Uvarint()); !d.Failed && q.keeps(seq, frame) {
				q.evict(q.backlog.chunk(seq.chunk()), only(seq.slot()))
			}
		case stepSweep:
			d.Require(s.level > cluster.Level1)
			if !d.Failed && q != nil {
				s.sweep(q)
			}
		default:
			d.Fail()
		}
	}
}

func (s *State) applyGroupStep(d *decoder, kind stepKind, q *queue) {
	id := GroupID(d.Fixed())
	var with note
	if kind == stepNote {
		with = d.wholeNote(s.level)
	}
	s.selections = d.seqs(s.selections[:0])
	if d.Failed || q == nil {
		return
	}
	g := q.group(id)
	if g == nil {
		return
	}
	q.eachSelected(s.selections, func(c *chunk, slots bitmap) {
		if kind == stepNote {
			q.annotate(g, c, slots, with)
		} else {
			q.confirm(g, c, slots)
		}
	})
}

// progressBuilder builds a progress record. Equal steps on rising seqs merge.
type progressBuilder struct {
	record encoder
	open   step
	seqs   []Seq
}

// step is all of a step but its seqs.
type step struct {
	kind  stepKind
	queue ID
	group GroupID
	note  note
}

func (b *progressBuilder) add(s step, seq Seq) {
	if n := len(b.seqs); n > 0 && (s != b.open || seq <= b.seqs[n-1]) {
		b.close()
	}
	b.open, b.seqs = s, append(b.seqs, seq)
}

// extend adds a seq to the step that was last added, if the seq is above all that that has.
func (b *progressBuilder) extend(seq Seq) bool {
	if n := len(b.seqs); n == 0 || seq <= b.seqs[n-1] {
		return false
	}
	b.seqs = append(b.seqs, seq)
	return true
}

// addConfirm is add, without the cost of comparing notes.
func (b *progressBuilder) addConfirm(queue ID, group GroupID, seq Seq) {
	if b.open.kind != stepConfirm || b.open.queue != queue || b.open.group != group || !b.extend(seq) {
		b.add(step{kind: stepConfirm, queue: queue, group: group}, seq)
	}
}

// addTime adds a step that tells a queue the time.
func (b *progressBuilder) addTime(kind stepKind, queue ID, now Instant) {
	b.begin(kind, queue)
	b.record.number(uint64(now))
}

// begin starts a step that merges with no other.
func (b *progressBuilder) begin(kind stepKind, queue ID) {
	b.close()
	b.record.byte(byte(kind))
	b.record.number(uint64(queue))
}

// ensure begins the record, if it has not begun.
func (b *progressBuilder) ensure() {
	if len(b.record) == 0 {
		b.record.kind(recordProgress)
	}
}

// close ends the open step.
func (b *progressBuilder) close() {
	b.ensure()
	if len(b.seqs) == 0 {
		return
	}
	b.record.byte(byte(b.open.kind))
	b.record.number(uint64(b.open.queue))
	b.record.fixed(uint64(b.open.group))
	if b.open.kind == stepNote {
		b.record.wholeNote(b.open.note)
	}
	b.record.seqs(b.seqs)
	b.seqs = b.seqs[:0]
}

func (b *progressBuilder) begun() bool { return len(b.record) > 0 || len(b.seqs) > 0 }

// take returns the record, or nil if nothing has begun one. It is valid until
// the next step is added.
func (b *progressBuilder) take() []byte {
	if !b.begun() {
		return nil
	}
	b.close()
	record := b.record
	b.record = b.record[:0]
	return record
}
