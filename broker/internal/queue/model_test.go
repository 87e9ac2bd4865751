package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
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
	// brief is set while the log is at feature level 1.
	brief bool
	// passed counts the batches in a row that have had nothing from a line that had messages.
	passed map[GroupID]*[suspects + 1]int
	// priorities is set if messages may have them.
	priorities bool
	// numbered has the groups whose fetches are all Numbered, and their latest numbers.
	numbered map[GroupID]uint64
	// inherited has the first and the last number of the last earlier primary that gave out any.
	inherited map[GroupID][2]uint64
	seeks     map[GroupID]int
	// rested is when each group's rate next allows a delivery.
	rested map[GroupID]Instant
}

type modelMessage struct {
	seq       Seq
	subject   string
	body      string
	key       Key
	priority  Priority
	time, due Instant
	// owed has the groups that have yet to confirm the message.
	owed map[GroupID]*debt
}

type debt struct {
	// count is all deliveries. Of those, excused timed out beside others, and the last silences timed out.
	count, excused, silences uint32
	flying, dead             bool
	// retry is set once the message has failed or been put off.
	retry bool
	// until is the deadline of a message in flight, or else the end of its back-off.
	until  Instant
	reason string
	// brief is set if the log has only what feature level 1 can say of the message.
	brief bool

	// number is that of the first numbered delivery, and sentAs that of the first by this primary.
	number, sentAs uint64

	// These describe the latest delivery.
	sent                Instant
	consumer            ConsumerID
	alone, long, shared bool
}

// modelConsumer is who fetches.
type modelConsumer struct {
	id         ConsumerID
	prefetches bool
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
	msg := &modelMessage{seq: m.last, body: string(put.Body), key: put.Key, priority: put.Priority, time: m.now, due: m.now.Add(put.Delay), owed: map[GroupID]*debt{}}
	msg.subject = string(put.Subject)
	for i := range m.def.Groups {
		msg.offerTo(&m.def.Groups[i])
	}
	if len(msg.owed) > 0 || m.def.Retain != 0 {
		m.messages = append(m.messages, msg)
	}
	if id != "" {
		m.ids[id] = msg
	}
	return Result{Number: uint64(msg.seq)}
}

func (msg *modelMessage) offerTo(g *GroupDefinition) {
	if wants(g, msg.subject) {
		msg.owed[g.ID] = &debt{}
	}
}

func (m *model) debt(g *GroupDefinition, seq Seq) *debt {
	for _, msg := range m.messages {
		if msg.seq == seq {
			return msg.owed[g.ID]
		}
	}
	return nil
}

// tally counts a group's messages, and returns those in each state. The ready ones are in the order of a batch.
func (m *model) tally(g *GroupDefinition) (tally Tally, in map[MessageState][]*modelMessage) {
	tally.Oldest, in = Never, map[MessageState][]*modelMessage{}
	held := map[Key]bool{}
	for _, msg := range m.messages {
		d := msg.owed[g.ID]
		switch {
		case d == nil:
			continue
		case d.dead:
			tally.Dead, in[StateDead] = tally.Dead+1, append(in[StateDead], msg)
			held[msg.key] = held[msg.key] || msg.key != 0 && g.HoldOnDead
			continue
		case d.flying:
			tally.InFlight, in[StateInFlight] = tally.InFlight+1, append(in[StateInFlight], msg)
		case max(msg.due, d.until) > m.now:
			tally.Delayed, in[StateDelayed] = tally.Delayed+1, append(in[StateDelayed], msg)
		case held[msg.key]:
			tally.Blocked, in[StateBlocked] = tally.Blocked+1, append(in[StateBlocked], msg)
		default:
			tally.Ready, in[StateReady] = tally.Ready+1, append(in[StateReady], msg)
		}
		tally.Pending++
		if d.flying {
			tally.Oldest = min(tally.Oldest, msg.due)
		} else if due := max(msg.due, d.until); due <= m.now {
			tally.Oldest = min(tally.Oldest, due)
		}
		held[msg.key] = msg.key != 0
	}
	slices.SortStableFunc(in[StateReady], func(a, b *modelMessage) int { return cmp.Compare(b.priority, a.priority) })
	return tally, in
}

func (d *debt) lastTry(g *GroupDefinition) bool {
	return g.MaxDeliveries > 0 && d.count+1 >= g.MaxDeliveries
}

func (d *debt) line(g *GroupDefinition) line {
	switch {
	case d.silences >= 2 || d.silences == 1 && d.lastTry(g):
		return suspects
	case d.retry:
		return retries
	}
	return fresh
}

// holding counts what a consumer has in flight.
func (m *model) holding(g *GroupDefinition, consumer ConsumerID) (all int, held holding) {
	for _, msg := range m.messages {
		if d := msg.owed[g.ID]; d != nil && d.flying && d.consumer == consumer {
			all++
			recent := !d.long && m.now < d.sent.Add(longestRecent)
			if recent {
				held.recent++
			}
			if d.alone && recent {
				held.alone++
			}
			if d.alone && g.MaxDeliveries > 0 && d.count >= g.MaxDeliveries {
				held.last++
			}
		}
	}
	return all, held
}

// fetch puts in flight the messages that the queue has chosen, if the rules allow that choice.
func (m *model) fetch(g *GroupDefinition, by modelConsumer, batch int, seqs []Seq) (chosen []*modelMessage, err error) {
	tally, in := m.tally(g)
	var offered, taken [suspects + 1][]*modelMessage
	for _, msg := range in[StateReady] {
		l := msg.owed[g.ID].line(g)
		offered[l] = append(offered[l], msg)
		if slices.Contains(seqs, msg.seq) {
			taken[l], chosen = append(taken[l], msg), append(chosen, msg)
		}
	}
	_, held := m.holding(g, by.id)
	if held.last > 0 {
		offered[suspects] = nil
	}
	_, numbered := m.numbered[g.ID]
	room := batch
	if !numbered {
		room = min(room, g.MaxUnconfirmed-int(tally.InFlight))
	}
	if g.Rate > 0 { // the rates that are drawn are too low for a burst
		room = min(room, 1)
	}
	if g.Paused || by.prefetches && held.alone > 0 || m.now < m.rested[g.ID] {
		room = 0
	}
	busy, full := by.prefetches && held.recent > 0, min(room, len(offered[fresh])+len(offered[retries]))
	if numbered {
		full = min(room, len(offered[retries])+min(len(offered[fresh]), max(g.MaxUnconfirmed-m.unconfirmed(g), 0)))
	}
	passedOver := func(msg *modelMessage) bool {
		return len(chosen) > 0 && msg.priority > chosen[len(chosen)-1].priority && !slices.Contains(chosen, msg)
	}
	switch suspectWaits := len(offered[suspects]) > 0 && room > 0; {
	case !slices.EqualFunc(chosen, seqs, func(msg *modelMessage, seq Seq) bool { return msg.seq == seq }):
		return nil, errors.New("a message is not ready, or is out of order")
	case slices.ContainsFunc(offered[retries], passedOver), !numbered && slices.ContainsFunc(offered[fresh], passedOver):
		return nil, errors.New("a message has passed one of a higher priority")
	case !slices.Equal(taken[fresh], offered[fresh][:len(taken[fresh])]):
		return nil, errors.New("a first delivery has passed an older one")
	case len(taken[suspects]) > 0 && (len(chosen) > 1 || busy || !suspectWaits):
		return nil, errors.New("a suspect is not alone")
	case len(taken[suspects]) > 0, len(chosen) == 0 && suspectWaits && busy:
	case len(chosen) != full, len(chosen) == 0 && suspectWaits:
		return nil, fmt.Errorf("%d messages could go, or a suspect", full)
	}
	if len(chosen) == 0 {
		return nil, nil
	}
	if g.Rate > 0 {
		setKey(&m.rested, g.ID, m.now.Add(g.RatePeriod))
	}
	for _, msg := range chosen {
		d := msg.owed[g.ID]
		d.sent = m.now
		d.alone, d.consumer, d.long, d.shared = d.line(g) == suspects, by.id, false, false
		d.count, d.flying, d.until, d.brief = d.count+1, true, m.now.Add(g.AckWait), m.brief
		if numbered {
			m.numbered[g.ID]++
			if d.count == 1 {
				d.number, d.sentAs = m.numbered[g.ID], 0
			}
			d.sentAs = cmp.Or(d.sentAs, m.numbered[g.ID])
		}
	}
	if numbered || m.priorities {
		return chosen, nil
	}
	return chosen, m.checkSharing(g.ID, chosen[0].seq, offered, taken)
}

// checkSharing is the rule that nothing starves: each line has a part in one batch of any four.
// A message may also wait for older ones, of which there are only so many.
func (m *model) checkSharing(g GroupID, oldestTaken Seq, offered, taken [suspects + 1][]*modelMessage) error {
	if m.passed[g] == nil {
		setKey(&m.passed, g, new([suspects + 1]int))
	}
	for l, passed := range m.passed[g] {
		switch {
		case len(offered[l]) == 0, len(taken[l]) > 0, len(taken[fresh]) > 0 && oldestTaken < offered[l][0].seq:
			m.passed[g][l] = 0
		case passed == 3:
			return fmt.Errorf("line %d starves", l)
		default:
			m.passed[g][l]++
		}
	}
	return nil
}

// backOff ends a delivery at the given time. The wait, if zero, is the group's back-off.
func (d *debt) backOff(g *GroupDefinition, at Instant, wait time.Duration) {
	if wait == 0 && len(g.Backoff) > 0 {
		wait = g.Backoff[min(int(d.count), len(g.Backoff))-1]
	}
	d.flying, d.retry, d.until = false, true, 0
	if wait > 0 {
		d.until = at.Add(wait)
	}
}

func (d *debt) die(given, own string) {
	if d.reason != "" {
		own = d.reason + " (then " + own + ")"
	}
	d.flying, d.dead, d.reason = false, true, cmp.Or(given, own)
}

func (d *debt) uncount() { d.count, d.excused = d.count-1, min(d.excused, d.count-1) }

func (m *model) answer(g *GroupDefinition, seq Seq, number uint64, confirm Confirm) {
	d := m.debt(g, seq)
	if d == nil {
		return // a later one's confirm has stood for it
	}
	d.brief = m.brief
	switch confirm.Action {
	case ActionAck:
		m.confirm(g, seq)
		m.confirmEarlier(g, d.number, number)
	case ActionNak:
		d.backOff(g, m.now, confirm.Delay)
		d.silences = 0
		if confirm.Uncounted {
			d.uncount()
		}
		if !confirm.Uncounted && g.MaxDeliveries > 0 && d.count-d.excused >= g.MaxDeliveries {
			d.die(confirm.Reason, ReasonRefused)
		} else if g.MaxDeliveries > 0 && !m.brief {
			d.reason = cmp.Or(confirm.Reason, d.reason)
		}
	case ActionProgress:
		d.until, d.long, d.shared = m.now.Add(g.AckWait), m.now >= d.sent.Add(longJob), false
	case ActionTerm:
		d.die(confirm.Reason, ReasonTerminated)
	case ActionRelease:
		d.flying, d.until = false, 0
		d.uncount()
	}
}

// timeOut is the rule that a message is charged only for its own failures: of a consumer that
// falls silent on several, none is blamed.
func (m *model) timeOut(g *GroupDefinition) {
	var late []*debt
	crashed := map[ConsumerID]bool{}
	for _, msg := range m.messages {
		if d := msg.owed[g.ID]; d != nil && d.flying && d.until <= m.now {
			late = append(late, d)
			if !d.shared && !crashed[d.consumer] {
				all, _ := m.holding(g, d.consumer)
				crashed[d.consumer] = all > 1
			}
		}
	}
	for _, msg := range m.messages {
		if d := msg.owed[g.ID]; d != nil && d.flying && crashed[d.consumer] {
			d.shared = true
		}
	}
	for _, d := range late {
		d.silences, d.brief = d.silences+1, m.brief
		if _, numbered := m.numbered[g.ID]; numbered {
			d.silences = 0
		} else if d.shared && !d.alone {
			d.flying, d.retry, d.until, d.excused = false, true, 0, d.excused+1
			continue
		}
		d.backOff(g, d.until, 0)
		if d.until <= m.now {
			d.until = 0 // no back-off that has already passed is recorded
		}
		d.excused = 0
		if g.MaxDeliveries > 0 && d.count >= g.MaxDeliveries {
			d.die("", ReasonTimedOut)
		}
	}
}

// failOver forgets what only the primary knew.
func (m *model) failOver() {
	m.passed = nil
	for g, last := range m.numbered {
		if before := m.inherited[g][1]; last > before {
			setKey(&m.inherited, g, [2]uint64{before + 1, last})
		}
	}
	for _, msg := range m.messages {
		for _, g := range m.def.Groups {
			d := msg.owed[g.ID]
			if d == nil || d.dead {
				continue
			}
			if d.brief && !d.flying && g.MaxDeliveries > 0 && d.count >= g.MaxDeliveries {
				d.count -= d.excused
			}
			if d.brief {
				d.excused, d.silences = 0, 0
			}
			d.consumer, d.alone, d.long, d.shared, d.sentAs = 0, d.alone && !d.brief, false, false, 0
			d.retry = d.count > 1 || !d.flying && (d.count > 0 || d.until != 0)
		}
	}
}

func (m *model) confirm(g *GroupDefinition, seq Seq) {
	for _, msg := range m.messages {
		if msg.seq == seq {
			delete(msg.owed, g.ID)
		}
	}
}

// confirmEarlier follows the confirm of a delivery, whose message had the given first number.
func (m *model) confirmEarlier(g *GroupDefinition, first, delivery uint64) {
	inherited := m.inherited[g.ID]
	for _, msg := range m.messages {
		d := msg.owed[g.ID]
		if d == nil || g.Confirms != queueconf.ConfirmEarlier || d.count == 0 || d.dead || d.number > first {
			continue
		}
		if delivery > inherited[1] && d.sentAs != 0 && d.sentAs <= delivery || delivery <= inherited[1] && d.number >= inherited[0] {
			delete(msg.owed, g.ID)
		}
	}
}

// unconfirmed counts the pending messages that have been delivered.
func (m *model) unconfirmed(g *GroupDefinition) (count int) {
	for _, msg := range m.messages {
		if d := msg.owed[g.ID]; d != nil && d.count > 0 && !d.dead {
			count++
		}
	}
	return count
}

// release returns 1 if the message was waiting.
func (m *model) release(msg *modelMessage) (waited uint64) {
	if msg.due > m.now {
		msg.due, waited = m.now, 1
	}
	for _, d := range msg.owed {
		if !d.flying && !d.dead && d.until > m.now {
			d.until, waited = m.now, 1
		}
	}
	return waited
}

func (m *model) seek(g *GroupDefinition, to Seq) {
	setKey(&m.seeks, g.ID, m.seeks[g.ID]+1)
	if _, numbered := m.numbered[g.ID]; numbered {
		m.numbered[g.ID] = 0
		delete(m.inherited, g.ID)
	}
	for _, msg := range m.messages {
		if delete(msg.owed, g.ID); msg.seq >= to {
			msg.offerTo(g)
		}
	}
}

// tidy does what time and confirms have made due.
func (m *model) tidy() {
	for i := range m.def.Groups {
		m.timeOut(&m.def.Groups[i])
	}
	m.messages = slices.DeleteFunc(m.messages, func(msg *modelMessage) bool {
		return len(msg.owed) == 0 && m.def.Retain == 0 || m.def.MaxAge > 0 && msg.time.Add(m.def.MaxAge) <= m.now
	})
}
