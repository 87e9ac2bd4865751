package queue

import (
	"cmp"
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
	lastID   MessageID
	messages []*keptMessage
	// markers has the subjects that are owed one.
	markers []string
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
	marker          bool
	// fires is when it does so next, if it is a schedule.
	fires Instant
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

func (m *keepingModel) lastOn(pattern string) (last Seq) {
	for _, msg := range m.messages {
		if names.Overlap(pattern, msg.subject) {
			last = msg.seq
		}
	}
	return last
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

// refusal is what the queue's rules and a put's terms say, before its limits.
func (m *keepingModel) refusal(subject string, put Message) Result {
	switch last := m.lastOn(cmp.Or(string(put.OfSubject), subject)); {
	case m.def.Sealed:
		return Result{Outcome: Sealed}
	case put.SubjectSeq != nil && *put.SubjectSeq != last:
		return Result{Outcome: WrongSubjectSeq, Number: uint64(last)}
	case put.LastSeq != nil && *put.LastSeq != m.last:
		return Result{Outcome: WrongLastSeq, Number: uint64(m.last)}
	case put.LastID != MessageID{} && put.LastID != m.lastID:
		return Result{Outcome: WrongLastID}
	case m.def.RefusePerSubject && put.Rollup == RollupNone && m.def.MaxPerSubject > 0 && int64(len(m.on(subject))) >= m.def.MaxPerSubject:
		return Result{Outcome: SubjectFull}
	}
	return Result{}
}

func (m *keepingModel) put(id string, put Message) Result {
	msg := &keptMessage{
		seq: m.last + 1, subject: cmp.Or(string(put.Subject), m.def.OwnSubject), size: int64(len(put.Body)) + int64(put.Surcharge),
		time: m.now, ttl: put.TTL, owed: map[GroupID]bool{}, marker: put.Marker, fires: firstFiring(put.Schedule),
	}
	if result := m.refusal(msg.subject, put); result.Outcome != Done {
		return result
	}
	earlier := m.on(msg.subject)
	after := slices.Clone(m.messages)
	if put.Rollup == RollupAll {
		after = nil
	} else if m.def.MaxPerSubject > 0 && int64(len(earlier)) >= m.def.MaxPerSubject {
		after = slices.DeleteFunc(after, func(other *keptMessage) bool { return other == earlier[0] })
	}
	after, over := m.within(append(after, msg))
	if over != Done {
		return Result{Outcome: over}
	}
	m.messages, m.last, m.lastID = after, msg.seq, MessageIDOf([]byte(id))
	if put.Rollup == RollupAll {
		m.markers = nil
	}
	if len(earlier) > 0 && put.Occasion == nil {
		earlier[len(earlier)-1].fires = 0
	}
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

// due returns the subjects that are owed markers, and then the schedules that are to fire.
func (m *keepingModel) due() (due []Due) {
	if m.def.Sealed {
		return nil
	}
	for _, subject := range m.markers {
		due = append(due, Due{Subject: subject})
	}
	for _, msg := range m.messages {
		if msg.fires != 0 && msg.fires <= m.now {
			due = append(due, Due{At: msg.fires, Schedule: Ref{Seq: msg.seq}})
		}
	}
	slices.SortStableFunc(due, func(a, b Due) int { return cmp.Compare(a.At, b.At) })
	return due
}

// fire puts the message for something that was due.
func (m *keepingModel) fire(d Due, next Instant, put Message) Outcome {
	if d.Subject != "" {
		if m.markers = m.markers[1:]; m.lastOn(d.Subject) != 0 {
			return NotOwed
		}
		return m.put("", put).Outcome
	}
	i := slices.IndexFunc(m.messages, func(msg *keptMessage) bool { return msg.seq == d.Schedule.Seq })
	if i < 0 {
		return NotOwed
	}
	schedule := m.messages[i]
	outcome := m.put("", put).Outcome
	if schedule.fires = next; outcome != Done {
		schedule.fires = m.now.Add(firingRetry)
	}
	m.remove(func(msg *keptMessage) bool { return msg.fires == Never })
	return outcome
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
		msg.retained = len(msg.owed) == 0 && msg.fires == 0 && (msg.taken || !m.def.KeepUnmatched)
		return msg.retained && m.def.Retain == 0
	})
}

// tidy does what time and changes have made due.
func (m *keepingModel) tidy() {
	m.release()
	aged := func(msg *keptMessage, limit time.Duration) bool { return limit > 0 && msg.time.Add(limit) <= m.now }
	m.remove(func(msg *keptMessage) bool { return msg.retained && aged(msg, m.def.Retain) })
	left := map[string]int64{}
	for _, msg := range m.messages {
		left[msg.subject]++
	}
	m.remove(func(msg *keptMessage) bool {
		if !aged(msg, msg.ttl) && (msg.ttl == queueconf.Forever || !aged(msg, m.def.MaxAge)) {
			return false
		}
		if left[msg.subject]--; left[msg.subject] == 0 && m.def.MarkerTTL > 0 && !msg.marker {
			m.markers = append(m.markers, msg.subject)
		}
		return true
	})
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
	Schedules      map[Seq]Instant
	Markers        []string
}

func (m *keepingModel) keeping() keeping {
	k := keeping{Bytes: bytesOf(m.messages), Owed: map[string][]Seq{}, BySubject: map[string][]Seq{}, Markers: append([]string(nil), m.markers...)}
	for _, msg := range m.messages {
		if msg.fires != 0 {
			setKey(&k.Schedules, msg.seq, msg.fires)
		}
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
