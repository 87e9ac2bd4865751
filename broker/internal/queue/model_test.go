package queue

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// model is what a queue should do, written for plainness: it keeps everything, and
// searches for what it needs.
type model struct {
	def      *Definition
	level    cluster.Level
	now      Instant
	last     Seq
	messages []*modelMessage
	ids      map[string]*modelMessage
}

type modelMessage struct {
	seq       Seq
	body      string
	key       Key
	time, due Instant
	// owed has the groups that have yet to confirm the message.
	owed map[GroupID]*debt
}

type debt struct {
	count        uint32
	flying, dead bool
	// until is the deadline of a message in flight, or else the end of its back-off.
	until  Instant
	reason string
}

func (m *model) size() (bytes int64) {
	for _, msg := range m.messages {
		bytes += int64(len(msg.body))
	}
	return bytes
}

func (m *model) put(id string, put Message) Result {
	if first := m.ids[id]; first != nil && m.now < first.time.Add(m.def.DedupWindow) {
		return Result{Outcome: Duplicate, Number: uint64(first.seq)}
	}
	switch {
	case m.level > cluster.Level1 && m.def.MaxAge > 0 && put.Delay >= m.def.MaxAge:
		return Result{Outcome: ExpiresFirst}
	case m.def.MaxMessages > 0 && int64(len(m.messages)) >= m.def.MaxMessages:
		return Result{Outcome: TooManyMessages}
	case m.def.MaxBytes > 0 && m.size()+int64(len(put.Body)) > m.def.MaxBytes:
		return Result{Outcome: TooManyBytes}
	}
	m.last++
	msg := &modelMessage{seq: m.last, body: string(put.Body), key: put.Key, time: m.now, due: m.now.Add(put.Delay), owed: map[GroupID]*debt{}}
	for _, g := range m.def.Groups {
		msg.owed[g.ID] = &debt{}
	}
	m.messages = append(m.messages, msg)
	if id != "" {
		m.ids[id] = msg
	}
	return Result{Number: uint64(msg.seq)}
}

func (m *model) debt(g *GroupDefinition, seq Seq) *debt {
	for _, msg := range m.messages {
		if msg.seq == seq {
			return msg.owed[g.ID]
		}
	}
	return nil
}

// tally counts a group's messages, and returns those that are ready.
func (m *model) tally(g *GroupDefinition) (tally Tally, ready []*modelMessage) {
	tally.Oldest = Never
	held := map[Key]bool{}
	for _, msg := range m.messages {
		d := msg.owed[g.ID]
		switch {
		case d == nil:
			continue
		case d.dead:
			tally.Dead++
			continue
		case d.flying:
			tally.InFlight++
		case max(msg.due, d.until) > m.now:
			tally.Delayed++
		case held[msg.key]:
			tally.Blocked++
		default:
			tally.Ready++
			ready = append(ready, msg)
		}
		tally.Pending++
		if d.flying {
			tally.Oldest = min(tally.Oldest, msg.due)
		} else if due := max(msg.due, d.until); due <= m.now {
			tally.Oldest = min(tally.Oldest, due)
		}
		held[msg.key] = msg.key != 0
	}
	return tally, ready
}

func (m *model) fetch(g *GroupDefinition, batch int) []*modelMessage {
	tally, ready := m.tally(g)
	if g.Paused {
		return nil
	}
	ready = ready[:min(len(ready), batch, g.MaxUnconfirmed-int(tally.InFlight))]
	for _, msg := range ready {
		d := msg.owed[g.ID]
		d.count, d.flying, d.until = d.count+1, true, m.now.Add(g.AckWait)
	}
	return ready
}

// fail ends a delivery at the given time. The wait, if zero, is the group's back-off.
func (d *debt) fail(g *GroupDefinition, at Instant, wait time.Duration, reason string) {
	if wait == 0 && len(g.Backoff) > 0 {
		wait = g.Backoff[min(int(d.count), len(g.Backoff))-1]
	}
	d.flying, d.until = false, at.Add(wait)
	if wait == 0 {
		d.until = 0
	}
	if g.MaxDeliveries > 0 && d.count >= g.MaxDeliveries {
		d.dead, d.reason = true, reason
	}
}

func (m *model) confirm(g *GroupDefinition, seq Seq) {
	for _, msg := range m.messages {
		if msg.seq == seq {
			delete(msg.owed, g.ID)
		}
	}
}

// tidy does what time and confirms have made due.
func (m *model) tidy() {
	m.messages = slices.DeleteFunc(m.messages, func(msg *modelMessage) bool {
		return len(msg.owed) == 0 || m.def.MaxAge > 0 && msg.time.Add(m.def.MaxAge) <= m.now
	})
	for _, msg := range m.messages {
		for i := range m.def.Groups {
			g := &m.def.Groups[i]
			if d := msg.owed[g.ID]; d != nil && d.flying && d.until <= m.now {
				d.fail(g, d.until, 0, ReasonTimedOut)
				if d.until <= m.now {
					d.until = 0 // no back-off that has already passed is recorded
				}
			}
		}
	}
}
