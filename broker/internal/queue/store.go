package queue

import (
	"bytes"
	"cmp"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

func (s *State) applyPut(d *decoder, at storagemgr.Address) Result {
	q, id := s.queues[ID(d.Uvarint())], d.optionalID()
	var m Message
	d.message(&m)
	if d.Failed || !q.takesPuts() {
		return Result{Outcome: NoQueue}
	}
	return s.put(q, id, &m, Location{Address: at})
}

func (q *queue) takesPuts() bool { return q != nil && !q.Restoring && q.backlog.next < maxSeq/2 }

// remembers reports whether a put's ID is one to look for and to keep.
func (q *queue) remembers(id MessageID) bool { return id != MessageID{} && q.DedupWindow > 0 }

func (s *State) hasRoomForID(q *queue) bool {
	return q.window.len() < s.maxQueueIDs && s.ids < s.maxPartitionIDs
}

// store keeps a message, and removes those that it replaces or that make room for it. If it
// refuses the message it changes nothing.
func (s *State) store(q *queue, id MessageID, m *Message, at Location) Result {
	if result := s.admit(q, id, m); result.Outcome != Done {
		return result
	}
	var room room
	if s.level > cluster.Level1 && q.hasLimits() {
		if outcome := q.findRoom(m, &room); outcome != Done {
			return Result{Outcome: outcome}
		}
	}
	if m.Rollup == RollupAll {
		q.purge()
	}
	seq := max(q.backlog.next, m.AtSeq)
	owed := q.add(seq, m, at)
	q.lastID = id
	q.noteOrigin(m)
	if q.MaxAge > 0 || m.TTL > 0 {
		s.primary.watch(q, q.expiry(&q.backlog.last))
	}
	if q.remembers(id) {
		put := roundUp(m.Time)
		q.window.add(remembered{id, seq, put})
		s.ids++
		s.primary.watch(q, q.idStaleAt(put))
	}
	q.makeRoom(&room)
	if m.Rollup == RollupSubject {
		q.rollUp(m.Subject, seq)
	}
	if !owed && s.level > cluster.Level1 {
		q.release(q.backlog.chunk(seq.chunk()), only(seq.slot()))
	}
	return Result{Number: uint64(seq)}
}

// admit says why a message is not to be stored, or Done. From level 2 it leaves out the queue's
// limits on its size.
func (s *State) admit(q *queue, id MessageID, m *Message) Result {
	if s.level == cluster.Level1 {
		return s.level1Admit(q, id, m)
	}
	switch {
	case m.AtSeq >= maxSeq/2:
		return Result{Outcome: OutOfOrder, Number: uint64(q.backlog.next)}
	case m.AtSeq != 0 && m.AtSeq < q.backlog.next:
		return Result{Outcome: Duplicate, Number: uint64(m.AtSeq)}
	}
	if q.remembers(id) {
		// A message that comes with its seq was no repeat where it was first stored.
		if first, found := q.window.find(id); found && m.AtSeq == 0 && m.Time < first.time.instant().Add(q.DedupWindow) {
			return Result{Outcome: Duplicate, Number: uint64(first.seq)}
		}
		if !s.hasRoomForID(q) {
			return Result{Outcome: TooManyIDs}
		}
	}
	switch {
	case q.Sealed:
		return Result{Outcome: Sealed}
	case m.Delay > 0 && m.Delay >= q.ageLimit(m):
		return Result{Outcome: ExpiresFirst}
	case !s.hasRoomForSubject(q, m.Subject):
		return Result{Outcome: TooManySubjects}
	}
	return q.checkTerms(m)
}

// ageLimit is how old a message may grow.
func (q *queue) ageLimit(m *Message) time.Duration {
	if m.TTL == queueconf.Forever {
		return m.TTL
	}
	return min(cmp.Or(m.TTL, queueconf.Forever), cmp.Or(q.MaxAge, queueconf.Forever))
}

func (s *State) hasRoomForSubject(q *queue, subject []byte) bool {
	cost := int64(len(subject)) + SubjectOverhead
	if q.backlog.subjects.bytes+cost <= s.maxSubjectBytes/2 && s.subjectBytes+cost <= s.maxSubjectBytes || q.isOwn(subject) {
		return true
	}
	_, known := q.findSubject(subject)
	return known
}

// MaxSubjectsForPattern is the most subjects that a queue may have for a put to expect something
// of a pattern, since all are then looked at. It is applied with the records, so changing it
// changes the meaning of a log.
const MaxSubjectsForPattern = 100_000

func (t *Terms) expectsOfMany() bool { return bytes.ContainsAny(t.OfSubject, "*>") }

// checkTerms compares what a put expects with the queue.
func (q *queue) checkTerms(m *Message) Result {
	if q.indexing() && (m.SubjectSeq != nil || m.Rollup == RollupSubject || q.MaxPerSubject > 0 && q.RefusePerSubject) {
		return Result{Outcome: NotIndexed}
	}
	if m.SubjectSeq != nil {
		if m.expectsOfMany() && q.backlog.subjects.named.len() > MaxSubjectsForPattern {
			return Result{Outcome: TooManySubjects}
		}
		if last := q.lastOn(m); last != *m.SubjectSeq {
			return Result{Outcome: WrongSubjectSeq, Number: uint64(last)}
		}
	}
	switch last := q.backlog.next - 1; {
	case m.LastSeq != nil && *m.LastSeq != last:
		return Result{Outcome: WrongLastSeq, Number: uint64(last)}
	case m.LastID != MessageID{} && m.LastID != q.lastID:
		return Result{Outcome: WrongLastID}
	}
	return Result{}
}

// lastOn returns the last kept message on the subject that a put has an expectation of, or zero.
func (q *queue) lastOn(m *Message) Seq {
	subject := m.Subject
	if len(m.OfSubject) > 0 {
		subject = m.OfSubject
	}
	if m.expectsOfMany() {
		return q.lastMatching(string(subject))
	}
	return q.lastOnSubject(subject)
}
