package queue

import (
	"github.com/nats-io/nats-server/v2/server/gsl"

	"github.com/holdfast/holdfast/internal/refusal"
)

// The limits on readers.
const (
	MaxQueueReaders     = 16_384
	MaxPartitionReaders = 50_000
	// maxListedChunks bounds what a partition's readers list, at 32 bytes for each. Past it, a
	// reader that lists more than fewListedChunks is refused, or is ended at its next message.
	maxListedChunks = 4 << 20
	fewListedChunks = 16
)

var (
	errTooManyReaders = refusal.Limit.Errorf(
		"too many readers are open: the limits are %d for a queue and %d for a partition", MaxQueueReaders, MaxPartitionReaders)
	errReadersBehind = refusal.Limit.Errorf(
		"the partition's readers with filters have too many messages ahead of them; read faster, or start later")
)

// ReaderShare counts what one primary's readers take. The zero value is ready.
type ReaderShare struct{ readers, chunks int }

// readers is the primary's readers of one queue. Its methods may be called on nil.
type readers struct {
	// Each reader is in one of these two, in no order.
	broad, filtered []*Reader
	byPattern       *gsl.GenericSublist[*Reader]
}

func (rs *readers) count() int {
	if rs == nil {
		return 0
	}
	return len(rs.broad) + len(rs.filtered)
}

func (rs *readers) listOf(r *Reader) *[]*Reader {
	if r.patterns == nil {
		return &rs.broad
	}
	return &rs.filtered
}

func (q *queue) addReader(r *Reader) error {
	if q.readers.count() >= MaxQueueReaders || r.share.readers >= MaxPartitionReaders {
		return errTooManyReaders
	}
	if q.readers == nil {
		q.readers = &readers{byPattern: gsl.NewSublist[*Reader]()}
	}
	list := q.readers.listOf(r)
	r.place, *list = len(*list), append(*list, r)
	r.share.readers++
	for _, pattern := range r.patterns {
		_ = q.readers.byPattern.Insert(pattern, r) // a malformed one matches nothing
	}
	return nil
}

func (q *queue) removeReader(r *Reader) {
	list := q.readers.listOf(r)
	last := len(*list) - 1
	(*list)[r.place], (*list)[last].place = (*list)[last], r.place
	(*list)[last], *list = nil, (*list)[:last]
	r.share.readers--
	for _, pattern := range r.patterns {
		_ = q.readers.byPattern.Remove(pattern, r) // it may have been malformed, or a repeat
	}
	if q.readers.count() == 0 {
		q.readers = nil
	}
}

func (r *Reader) lacksRoom() bool {
	return r.share.chunks > maxListedChunks && r.listed.len() > fewListedChunks
}

func (r *Reader) checkRoom() {
	if r.lacksRoom() {
		r.end(errReadersBehind)
	}
}

// added hears of a message that has just been kept.
func (rs *readers) added(q *queue, seq Seq, subject subjectID) {
	if rs != nil {
		rs.offer(seq, q.subjectName(subject))
	}
}

func (rs *readers) offer(seq Seq, subject string) {
	for _, r := range rs.broad {
		r.add(seq)
	}
	if len(rs.filtered) == 0 {
		return
	}
	var behind []*Reader // none may leave during the match
	rs.byPattern.Match(subject, func(r *Reader) {
		r.add(seq)
		if r.lacksRoom() {
			behind = append(behind, r)
		}
	})
	for _, r := range behind {
		r.checkRoom()
	}
}

// removing hears of live messages that are about to go.
func (rs *readers) removing(q *queue, c *chunk, slots bitmap) {
	if rs != nil {
		rs.forget(q, c, slots)
	}
}

func (rs *readers) forget(q *queue, c *chunk, slots bitmap) {
	for _, r := range rs.broad {
		r.forget(c.number, slots)
	}
	// To match a subject costs about as much as to tell eight readers.
	if len(rs.filtered) <= 8*slots.count() {
		for _, r := range rs.filtered {
			r.forget(c.number, slots)
		}
		return
	}
	entries := q.unpacker.unpack(c)
	for slot := range slots.slots() {
		rs.byPattern.Match(q.subjectName(entries[slot].subject), func(r *Reader) { r.forget(c.number, only(slot)) })
	}
}

// each calls visit with every reader, which may end.
func (rs *readers) each(visit func(*Reader)) {
	if rs == nil {
		return
	}
	for _, list := range [...][]*Reader{rs.broad, rs.filtered} {
		for i := len(list) - 1; i >= 0; i-- {
			visit(list[i])
		}
	}
}

// purged hears that all messages have gone.
func (rs *readers) purged() { rs.each((*Reader).forgetAll) }

// end ends every reader.
func (rs *readers) end(why error) { rs.each(func(r *Reader) { r.end(why) }) }

// EndReaders ends those of all queues, as a primary must when it resigns.
func (s *State) EndReaders(why error) {
	for _, q := range s.queues {
		q.readers.end(why)
	}
}

// Audience counts a queue's groups and its readers.
func (s *State) Audience(queue ID) (groups, readers int) {
	if q := s.queues[queue]; q != nil {
		return len(q.groups.all), q.readers.count()
	}
	return 0, 0
}
