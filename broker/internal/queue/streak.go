package queue

import (
	"bytes"

	"github.com/holdfast/holdfast/cluster"
)

// contentPlain has the fields that can neither get a message refused nor remove another, in a queue with no limits.
const contentPlain = contentKey | contentSubject | contentHeaders | contentSurcharge

// streak is neighbouring plain puts of a batch that have one subject, and fall in one chunk. All that
// was decided and looked up for the first holds for the rest, which need only their entries.
type streak struct {
	queue   *queue
	subject []byte
	open    bool
	// The rest is set from the second put on.
	chunk  *chunk
	entry  entry
	unowed bitmap
}

// begin follows a plain put that has been stored.
func (k *streak) begin(m *Message) {
	q := k.queue
	k.subject, k.open = m.Subject, q.level > cluster.Level1 && !q.hasLimits() && q.timers == nil
}

// takes reports whether a plain put goes on with the streak.
func (k *streak) takes(m *Message) bool {
	b := &k.queue.backlog
	if !k.open || b.next.slot() == 0 || !bytes.Equal(m.Subject, k.subject) {
		return false
	}
	if k.chunk == nil {
		if c := b.chunk(b.next.chunk()); c == nil || !c.live.has(b.next.slot()-1) {
			return false // nobody wanted the first, and its subject may have gone with it
		}
		k.chunk, k.entry = b.chunks.edit(b.next.chunk()), b.last
	}
	return true
}

// store keeps a message that the streak takes.
func (k *streak) store(m *Message, at Location) Seq {
	q := k.queue
	seq, e := q.backlog.next, &k.entry
	e.Location, e.key, e.size, e.surcharge = at, m.Key, uint32(m.size()), m.Surcharge
	q.backlog.append(k.chunk, seq, e)
	if !q.announce(seq, e.subject) {
		k.unowed.set(seq.slot())
	}
	return seq
}

// end must come before anything else changes the queue.
func (k *streak) end() {
	if !k.unowed.empty() {
		k.queue.release(k.chunk, k.unowed)
	}
	k.open, k.chunk, k.unowed = false, nil, bitmap{}
}
