package queue

import (
	"github.com/holdfast/holdfast/internal/refusal"
)

// readerChunks is how many chunks one call of Next looks into.
const readerChunks = 64

var errReaderClosed = refusal.Conflict.Errorf("the reader has been closed")

// Wants says which messages a Reader gets.
type Wants struct {
	// Subjects, if there are any, are patterns of which a message's must match one.
	Subjects []string
	From     Seq
	// Last skips all but the last of the messages that the queue holds, and LastPerSubject all
	// but each subject's last.
	Last, LastPerSubject bool
}

// Reader is a place among a queue's messages, which only the primary has. Like a group with
// filters, it lists the messages that are ahead of it, so it never searches for the next, and
// always knows how many there are. Its methods need the same lock as the State's.
type Reader struct {
	q        *queue
	share    *ReaderShare
	patterns []string
	wake     func()
	// place is the Reader's in its readers' list.
	place int

	// From next on, the Reader wants the messages before listedTo that are listed, and all the
	// later ones. listedTo is maxSeq if it has patterns.
	next, listedTo Seq
	listed         table[bitmap]
	pending        int64
	// opening is set until the messages that the queue already had are listed and counted.
	opening *Opening
	// err is why the Reader has ended.
	err error
}

// Opening is a Reader that has yet to look through the messages that its queue already had. It
// hears of changes meanwhile.
type Opening struct {
	reader   *Reader
	wants    Wants
	snapshot *Snapshot
	end      Seq

	// These are Search's.
	found table[bitmap]
	count int64
	// These are changed with the State: the snapshot's messages that have gone, or that all have.
	gone   table[bitmap]
	purged bool
}

// OpenReader begins a Reader. Call Search with no lock held, and then Finish. The State calls
// wake, which must not block, whenever the Reader has a new message or ends.
func (s *State) OpenReader(queue ID, wants Wants, share *ReaderShare, wake func()) (*Opening, error) {
	snapshot, err := s.Snapshot(queue, wants.Subjects)
	if err != nil {
		return nil, err
	}
	q := s.queues[queue]
	if wants.LastPerSubject && !q.knowsSubjects() {
		return nil, errIndexing
	}
	r := &Reader{q: q, share: share, wake: wake, next: min(wants.From, maxSeq)}
	switch {
	case !snapshot.all:
		r.patterns, r.listedTo = wants.Subjects, maxSeq
	case wants.Last || wants.LastPerSubject:
		r.listedTo = q.backlog.next
	}
	r.opening = &Opening{reader: r, wants: wants, snapshot: snapshot, end: q.backlog.next}
	return r.opening, q.addReader(r)
}

// Search goes through the messages that the queue had.
func (o *Opening) Search() {
	s, from := o.snapshot, o.wants.From
	list := func(n chunkNumber, slots bitmap) {
		addSlots(&o.found, n, slots.and(slotsFrom(n, from)))
		o.count += int64(slots.and(slotsFrom(n, from)).count())
	}
	switch {
	case o.wants.Last:
		if last := s.Last().Seq; last != 0 {
			list(last.chunk(), only(last.slot()))
		}
	case o.wants.LastPerSubject:
		for id := range s.subjects {
			last := s.q.lastOf(id)
			list(last.chunk(), only(last.slot()))
		}
	case s.all:
		o.count = s.q.backlog.countFrom(from)
	default:
		for c, slots := range s.from(from) {
			list(c.number, slots)
		}
	}
}

// Finish returns the Reader, and the seq at which it begins to look.
func (o *Opening) Finish() (r *Reader, start Seq, err error) {
	r, start = o.reader, max(o.wants.From, o.snapshot.q.backlog.firstSeq())
	if o.wants.Last || o.wants.LastPerSubject {
		start = max(start, o.end)
		if n, found := o.found.nextNumber(0); found {
			start = n.seq(o.found.get(n).first())
		}
	}
	r.opening = nil
	if r.err != nil || o.purged {
		return r, start, r.err
	}
	since := r.listed
	r.share.chunks += o.found.len() - since.len()
	r.listed, r.pending = o.found, r.pending+o.count
	for n, slots := range o.gone.from(0) {
		r.unlist(n, *slots)
	}
	for n, slots := range since.from(0) {
		r.list(n, *slots)
	}
	r.checkRoom()
	return r, start, r.err
}

// list adds messages that have been counted.
func (r *Reader) list(n chunkNumber, slots bitmap) {
	before := r.listed.len()
	addSlots(&r.listed, n, slots)
	r.share.chunks += r.listed.len() - before
}

// unlist takes out, and stops counting, those of some messages that are listed.
func (r *Reader) unlist(n chunkNumber, slots bitmap) {
	listed := slotsIn(&r.listed, n)
	r.pending -= int64(listed.and(slots).count())
	switch left := listed.without(slots); {
	case left == listed:
	case left.empty():
		r.listed.delete(n)
		r.share.chunks--
	default:
		*r.listed.edit(n) = left
	}
}

// add hears of a new message that matches, perhaps more than once.
func (r *Reader) add(seq Seq) {
	if seq < r.next || r.err != nil {
		return
	}
	if seq < r.listedTo {
		if slotsIn(&r.listed, seq.chunk()).has(seq.slot()) {
			return
		}
		r.list(seq.chunk(), only(seq.slot()))
	}
	r.pending++
	r.wake()
}

// forget hears that some live messages are going, or have been read. A Reader with patterns
// may hear that more than once.
func (r *Reader) forget(n chunkNumber, slots bitmap) {
	slots = slots.and(slotsFrom(n, r.next))
	if slots.empty() {
		return
	}
	r.pending -= int64(slots.and(slotsFrom(n, r.listedTo)).count())
	r.unlist(n, slots)
	if o := r.opening; o != nil {
		addSlots(&o.gone, n, slots.without(slotsFrom(n, o.end)))
	}
}

func (r *Reader) forgetAll() {
	r.share.chunks -= r.listed.len()
	r.listed, r.pending = table[bitmap]{}, 0
	if r.opening != nil {
		r.opening.purged = true
	}
}

// ahead returns the first chunk from n on with messages that the Reader wants, and those.
func (r *Reader) ahead(n chunkNumber) (*chunk, bitmap) {
	if listed, found := r.listed.nextNumber(n); found {
		n = listed
	} else {
		n = max(n, r.listedTo.chunk())
	}
	for n, c := range r.q.backlog.chunks.from(n) {
		if slots := c.live.and(slotsFrom(n, max(r.next, r.listedTo))).or(slotsIn(&r.listed, n)); !slots.empty() {
			return c, slots
		}
	}
	return nil, bitmap{}
}

// Next appends the next messages: no more than limit, and none after the one that reaches maxBytes.
// It may give fewer than there are. They stay ahead of the Reader until it passes them.
func (r *Reader) Next(refs []Ref, limit, maxBytes int) ([]Ref, error) {
	n := r.next.chunk()
	for looked := 0; looked < readerChunks && r.pending > 0; looked++ {
		c, slots := r.ahead(n)
		if c == nil {
			break
		}
		if err := c.cached(); err != nil {
			return refs, unlessAny(refs, err)
		}
		for e := range c.entries(slots) {
			if len(refs) >= limit || maxBytes <= 0 {
				return refs, nil
			}
			refs, maxBytes = append(refs, r.q.listed(c.number, e).Ref), maxBytes-int(e.size)
		}
		n = c.number + 1
	}
	return refs, r.err
}

// Pass moves the Reader past a message that Next gave.
func (r *Reader) Pass(seq Seq) {
	for n := r.next.chunk(); r.pending > 0 && n <= seq.chunk(); {
		c, slots := r.ahead(n)
		if c == nil {
			break
		}
		n = c.number + 1
		r.forget(c.number, slots.without(slotsFrom(c.number, seq+1)))
	}
	r.next = max(r.next, seq+1)
}

// Pending counts the kept messages that are ahead of the Reader.
func (r *Reader) Pending() uint64 { return uint64(r.pending) }

// Err says why the Reader has ended, or is nil.
func (r *Reader) Err() error { return r.err }

// Close ends the Reader. It may be repeated.
func (r *Reader) Close() { r.end(errReaderClosed) }

func (r *Reader) end(why error) {
	if r.err == nil {
		r.err = why
		r.forgetAll()
		r.q.removeReader(r)
		r.wake()
	}
}
