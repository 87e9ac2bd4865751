package queue

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// keepingModel is which messages a queue should keep, and which groups should owe them. Like
// model it is written for plainness. It leaves out how they are delivered.
type keepingModel struct {
	def      *Definition
	now      Instant
	last     Seq
	messages []*keptMessage
	// start and reached are each group's.
	start, reached map[GroupID]Seq
}

type keptMessage struct {
	seq     Seq
	subject string
	size    int64
	time    Instant
	ttl     time.Duration
	// owed has the groups that have yet to confirm it, and whether they have been sent it.
	owed            map[GroupID]bool
	taken, retained bool
}

func wants(g *GroupDefinition, subject string) bool {
	return len(g.Filters) == 0 || slices.ContainsFunc(g.Filters, func(pattern string) bool { return names.Overlap(pattern, subject) })
}

func (m *keepingModel) on(subject string) (on []*keptMessage) {
	for _, msg := range m.messages {
		if msg.subject == subject {
			on = append(on, msg)
		}
	}
	return on
}

func (m *keepingModel) lastOn(subject string) Seq {
	if on := m.on(subject); len(on) > 0 {
		return on[len(on)-1].seq
	}
	return 0
}

func (m *keepingModel) remove(gone func(*keptMessage) bool) {
	m.messages = slices.DeleteFunc(m.messages, gone)
}

func bytesOf(messages []*keptMessage) (bytes int64) {
	for _, msg := range messages {
		bytes += msg.size
	}
	return bytes
}

// within drops what when_full allows until the messages are within the limits, and says what
// they are still over.
func (m *keepingModel) within(messages []*keptMessage) ([]*keptMessage, Outcome) {
	for {
		over := Done
		switch {
		case m.def.MaxMessages > 0 && int64(len(messages)) > m.def.MaxMessages:
			over = TooManyMessages
		case m.def.MaxBytes > 0 && bytesOf(messages) > m.def.MaxBytes:
			over = TooManyBytes
		}
		i := slices.IndexFunc(messages, func(msg *keptMessage) bool { return msg.retained || m.def.WhenFull == queueconf.DropOldest })
		if over == Done || i < 0 || m.def.WhenFull == queueconf.Refuse {
			return messages, over
		}
		messages = slices.Delete(messages, i, i+1)
	}
}

func (m *keepingModel) put(put Message) Result {
	msg := &keptMessage{seq: m.last + 1, subject: string(put.Subject), size: int64(len(put.Body)), time: m.now, ttl: put.TTL, owed: map[GroupID]bool{}}
	if msg.subject == "" {
		msg.subject = m.def.OwnSubject
	}
	if last := m.lastOn(msg.subject); put.SubjectSeq != nil && *put.SubjectSeq != last {
		return Result{Outcome: WrongSubjectSeq, Number: uint64(last)}
	}
	after := slices.Clone(m.messages)
	if put.Rollup == RollupAll {
		after = nil
	} else if on := m.on(msg.subject); m.def.MaxPerSubject > 0 && int64(len(on)) >= m.def.MaxPerSubject {
		after = slices.DeleteFunc(after, func(other *keptMessage) bool { return other == on[0] })
	}
	after, over := m.within(append(after, msg))
	if over != Done {
		return Result{Outcome: over}
	}
	m.messages, m.last = after, msg.seq
	m.remove(func(other *keptMessage) bool {
		return put.Rollup == RollupSubject && other != msg && other.subject == msg.subject
	})
	for i := range m.def.Groups {
		if g := &m.def.Groups[i]; wants(g, msg.subject) && msg.seq >= m.start[g.ID] {
			msg.owed[g.ID] = false
		}
	}
	m.release()
	return Result{Number: uint64(msg.seq)}
}

// seek also places a new group.
func (m *keepingModel) seek(g *GroupDefinition, to Seq, lastOnly bool) {
	m.start[g.ID], m.reached[g.ID] = to, 0
	for _, msg := range m.messages {
		delete(msg.owed, g.ID)
		if msg.seq >= to {
			msg.retained = false
		}
		if msg.seq >= to && wants(g, msg.subject) && (!lastOnly || msg.seq == m.lastOn(msg.subject)) {
			msg.owed[g.ID] = false
		}
	}
}

func (m *keepingModel) refilter(g *GroupDefinition) {
	for _, msg := range m.messages {
		sent, owed := msg.owed[g.ID]
		delete(msg.owed, g.ID)
		if sent || wants(g, msg.subject) && (owed || msg.seq >= max(m.start[g.ID], m.reached[g.ID])) {
			msg.owed[g.ID], msg.retained = sent, false
		}
	}
}

func (m *keepingModel) release() {
	m.remove(func(msg *keptMessage) bool {
		msg.retained = len(msg.owed) == 0 && (msg.taken || !m.def.KeepUnmatched)
		return msg.retained && m.def.Retain == 0
	})
}

// tidy does what time and changes have made due.
func (m *keepingModel) tidy() {
	m.release()
	m.remove(func(msg *keptMessage) bool {
		aged := func(limit time.Duration) bool { return limit > 0 && msg.time.Add(limit) <= m.now }
		return msg.retained && aged(m.def.Retain) || aged(msg.ttl) || msg.ttl != queueconf.Forever && aged(m.def.MaxAge)
	})
	left := map[string]int64{}
	for _, msg := range m.messages {
		left[msg.subject]++
	}
	m.remove(func(msg *keptMessage) bool {
		left[msg.subject]--
		return m.def.MaxPerSubject > 0 && left[msg.subject] >= m.def.MaxPerSubject
	})
	m.messages, _ = m.within(m.messages)
}

// keeping is what is compared.
type keeping struct {
	Kept, Retained []Seq
	Bytes          int64
	Owed           map[string][]Seq
	BySubject      map[string][]Seq
}

func (m *keepingModel) keeping() keeping {
	k := keeping{Bytes: bytesOf(m.messages), Owed: map[string][]Seq{}, BySubject: map[string][]Seq{}}
	for _, msg := range m.messages {
		k.Kept, k.BySubject[msg.subject] = append(k.Kept, msg.seq), append(k.BySubject[msg.subject], msg.seq)
		if msg.retained {
			k.Retained = append(k.Retained, msg.seq)
		}
		for _, g := range m.def.Groups {
			if _, owed := msg.owed[g.ID]; owed {
				k.Owed[g.Name] = append(k.Owed[g.Name], msg.seq)
			}
		}
	}
	return k
}
