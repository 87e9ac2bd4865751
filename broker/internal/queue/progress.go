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
	// stepNumbers, from level 2, numbers deliveries: queue, group, the first number, seqs.
	stepNumbers
	// stepTotals, from level 2: queue, group, totals.
	stepTotals

	// afterSeek is added to the kind of a step for a group that has been sought. The count of its
	// seeks then follows its ID. A step that was decided before the group's latest seek does nothing.
	afterSeek stepKind = 0x80
)

func (s *State) applyProgress(d *decoder) {
	for d.More() {
		kind, q := stepKind(d.Byte()), s.queues[ID(d.Uvarint())]
		switch kind {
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
			s.applyGroupStep(d, kind, q)
		}
	}
}

func (s *State) applyGroupStep(d *decoder, kind stepKind, q *queue) {
	d.Require(kind <= stepNote || s.level > cluster.Level1)
	g := d.stepGroup(kind, q)
	switch kind &^ afterSeek {
	case stepConfirm:
		if s.selections = d.seqs(s.selections[:0]); !d.Failed && g != nil {
			q.eachSelected(s.selections, func(c *chunk, slots bitmap) { q.confirm(g, c, slots) })
		}
	case stepNote:
		with := d.wholeNote(s.level)
		if s.selections = d.seqs(s.selections[:0]); !d.Failed && g != nil {
			q.eachSelected(s.selections, func(c *chunk, slots bitmap) { q.annotate(g, c, slots, with) })
		}
	case stepNumbers:
		first := d.Uvarint()
		if s.selections = d.seqs(s.selections[:0]); !d.Failed && g != nil {
			q.number(g, first, s.selections)
		}
	case stepTotals:
		if t := d.totals(); !d.Failed && g != nil {
			q.numberingOf(g).totals = t
			g.forgetNumbers()
		}
	default:
		d.Fail()
	}
}

// stepGroup returns nil if the step's group is gone, or has been sought since.
func (d *decoder) stepGroup(kind stepKind, q *queue) *group {
	id, seeks := GroupID(d.Fixed()), uint64(0)
	if kind&afterSeek != 0 {
		seeks = d.Uvarint()
	}
	if q == nil {
		return nil
	}
	if g := q.group(id); g != nil && g.seeks == seeks {
		return g
	}
	return nil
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
	seeks uint64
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
func (b *progressBuilder) addConfirm(queue ID, g *group, seq Seq) {
	if b.open.kind != stepConfirm || b.open.queue != queue || b.open.group != g.ID || b.open.seeks != g.seeks || !b.extend(seq) {
		b.add(step{kind: stepConfirm, queue: queue, group: g.ID, seeks: g.seeks}, seq)
	}
}

func (b *progressBuilder) addNumbers(queue ID, g *group, first uint64, rising []Seq) {
	b.beginFor(stepNumbers, queue, g)
	b.record.number(first)
	b.record.seqs(rising)
}

func (b *progressBuilder) addTotals(queue ID, g *group, t totals) {
	b.beginFor(stepTotals, queue, g)
	b.record.totals(t)
}

// beginFor is begin for a group's step.
func (b *progressBuilder) beginFor(kind stepKind, queue ID, g *group) {
	b.close()
	b.record.stepHeading(&step{kind: kind, queue: queue, group: g.ID, seeks: g.seeks})
}

func (e *encoder) stepHeading(s *step) {
	if s.seeks == 0 {
		e.byte(byte(s.kind))
	} else {
		e.byte(byte(s.kind + afterSeek))
	}
	e.number(uint64(s.queue))
	e.fixed(uint64(s.group))
	if s.seeks != 0 {
		e.number(s.seeks)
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
	b.record.stepHeading(&b.open)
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
