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
)

func (s *State) applyProgress(d *decoder) {
	for d.more() {
		kind, q := stepKind(d.byte()), s.queues[ID(d.number())]
		switch kind {
		case stepConfirm, stepNote:
			s.applyGroupStep(d, kind, q)
		case stepExpire:
			if now := d.instant(); !d.failed && q != nil && !q.Restoring {
				q.expire(now)
				s.ids -= q.window.forget(now, q.DedupWindow)
			}
		case stepForget:
			if now := d.instant(); !d.failed && q != nil {
				s.producers -= q.producers.forget(now)
			}
		case stepAbandon:
			if seq, frame := d.seq(), cluster.Index(d.number()); !d.failed && q.keeps(seq, frame) {
				q.evict(q.backlog.chunk(seq.chunk()), only(seq.slot()))
			}
		default:
			d.fail()
		}
	}
}

func (s *State) applyGroupStep(d *decoder, kind stepKind, q *queue) {
	id := GroupID(d.fixed())
	var with note
	if kind == stepNote {
		with = d.note()
	}
	if s.selections = d.seqs(s.selections[:0]); d.failed || q == nil {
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

// journal builds a progress record. Like steps on rising seqs merge into one.
type journal struct {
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

func (j *journal) add(s step, seq Seq) {
	if n := len(j.seqs); n > 0 && (s != j.open || seq <= j.seqs[n-1]) {
		j.close()
	}
	j.open, j.seqs = s, append(j.seqs, seq)
}

// tell adds a step that tells a queue the time.
func (j *journal) tell(kind stepKind, queue ID, now Instant) {
	j.begin(kind, queue)
	j.record.number(uint64(now))
}

// begin starts a step that merges with no other.
func (j *journal) begin(kind stepKind, queue ID) {
	j.close()
	j.record.byte(byte(kind))
	j.record.number(uint64(queue))
}

// close ends the open step, and begins the record if need be.
func (j *journal) close() {
	if len(j.record) == 0 {
		j.record.kind(recordProgress)
	}
	if len(j.seqs) == 0 {
		return
	}
	j.record.byte(byte(j.open.kind))
	j.record.number(uint64(j.open.queue))
	j.record.fixed(uint64(j.open.group))
	if j.open.kind == stepNote {
		j.record.note(j.open.note)
	}
	j.record.seqs(j.seqs)
	j.seqs = j.seqs[:0]
}

// take returns the record, or nil if nothing has begun one. It is valid until
// the journal is next added to.
func (j *journal) take() []byte {
	if len(j.record) == 0 && len(j.seqs) == 0 {
		return nil
	}
	j.close()
	record := j.record
	j.record = j.record[:0]
	return record
}
