package queue

import (
	"iter"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// The log is reclaimed from its front only, so one old message would hold all
// later log in place. The primary therefore writes such messages again, in carry
// records. Nothing but their Location changes.

// OldestNeeded returns the lowest frame that holds a kept message, if any does.
func (s *State) OldestNeeded() (cluster.Index, bool) {
	if !s.oldestKnown {
		s.oldest, s.oldestKnown = noFrame, true
		for _, q := range s.queues {
			s.oldest = min(s.oldest, q.backlog.bounds().oldest)
		}
	}
	if s.oldest == noFrame {
		return 0, false
	}
	return s.oldest, true
}

// Turnover changes whenever messages are removed, and not when they are put or carried.
type Turnover struct {
	removed uint64
	queues  int
}

// Turnover returns the state's present Turnover.
func (s *State) Turnover() Turnover {
	t := Turnover{queues: len(s.queues)}
	for _, q := range s.queues {
		t.removed += uint64(q.backlog.next-1) - uint64(q.backlog.messages)
	}
	return t
}

// Ref names a kept message, and says where it lay when it was looked up.
type Ref struct {
	Location
	Queue ID
	Seq   Seq
}

// Pinning returns the kept messages that keep frames up to through from being reclaimed,
// in order of queue and seq. It stops at about limit bytes, so there may be more. Its only error is
// one for Uncached.
func (s *State) Pinning(through cluster.Index, limit int64) (found []Ref, err error) {
	for _, id := range slices.Sorted(maps.Keys(s.queues)) {
		for c := range s.queues[id].backlog.reaching(through) {
			if err := c.cached(); err != nil {
				return found, unlessAny(found, err)
			}
			for e := range c.entries(c.live) {
				if limit <= 0 {
					return found, nil
				}
				if e.Frame <= through || c.isPlaceholder(e) {
					found = append(found, Ref{e.Location, id, c.number.seq(e.slot)})
					limit -= e.stored()
				}
			}
		}
	}
	return found, nil
}

// reaching yields the chunks that have a message in a frame up to through.
func (b *backlog) reaching(through cluster.Index) iter.Seq[*chunk] {
	return func(yield func(*chunk) bool) {
		reaches := func(b *bounds) bool { return b.oldest <= through }
		for c := b.nextWith(0, reaches); c != nil && yield(c); {
			c = b.nextWith(c.number+1, reaches)
		}
	}
}

// CarryRecord starts a record that carries messages of one queue forward.
// AppendCarried continues it.
func CarryRecord(queue ID) []byte { return beginRecord(nil, recordCarry, queue) }

// AppendCarried adds a message to a carry record.
func AppendCarried(record []byte, seq Seq, m *Message) []byte {
	e := encoder(record)
	e.number(uint64(seq))
	e.keptMessage(*m)
	return e
}

func (s *State) applyCarry(d *decoder, record storagemgr.Record) {
	q := s.queues[ID(d.Uvarint())]
	// moved is the chunk whose entries have been changed in the unpacker alone.
	var moved *chunk
	for d.More() {
		seq := d.seq()
		to := Location{record.Address, uint32(len(record.Data) - len(d.Rest))}
		var m Message
		d.message(&m)
		if d.Failed || q == nil {
			continue
		}
		c := q.backlog.chunk(seq.chunk())
		if c == nil || !c.live.has(seq.slot()) {
			continue
		}
		if moved != nil && moved.number != c.number {
			q.backlog.repack(moved.number, &q.unpacker)
		}
		moved = q.beforeChanging(c)
		e := &q.unpacker.unpack(moved)[seq.slot()]
		q.backlog.count(e, -1)
		e.Location, e.subjectLen = to, uint32(len(m.Subject))
		q.backlog.count(e, 1)
	}
	if moved != nil {
		q.backlog.repack(moved.number, &q.unpacker)
	}
}

// keeps reports whether a message is kept, and lies in the given frame.
func (q *queue) keeps(seq Seq, frame cluster.Index) bool {
	if q == nil {
		return false
	}
	c := q.backlog.chunk(seq.chunk())
	return c != nil && c.live.has(seq.slot()) && q.unpacker.unpack(c)[seq.slot()].Frame == frame
}

// Abandon gives up a message whose frame is gone for good, so that it blocks no
// key and holds no log. It does nothing, and returns false, if the message has been
// removed or carried since it was looked up: then the frame was rightly reclaimed.
func (p *Primary) Abandon(m Ref) bool {
	if !p.state.queues[m.Queue].keeps(m.Seq, m.Frame) {
		return false
	}
	p.progress.begin(stepAbandon, m.Queue)
	p.progress.record.number(uint64(m.Seq))
	p.progress.record.number(uint64(m.Frame))
	p.hasWork = true
	return true
}
