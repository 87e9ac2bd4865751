package queue

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/cluster"
)

// try is the primary's account of a message's latest delivery to one group.
type try struct {
	charges
	// serial is that of the batch, or zero if an earlier primary sent it.
	serial uint32
	// consumer is zero too if an earlier primary sent it.
	consumer ConsumerID
	// sent is when it was chosen, or zero if an earlier primary did that.
	sent Instant
	// until is the deadline while the message is in flight, and then the end of
	// its back-off.
	until Instant
	// wait is what a renewal adds. It is zero if an earlier primary sent it.
	wait time.Duration
	// answered is set once the consumer has given the message up, and long once it has asked
	// for more time after longJob, or has had it for longestRecent.
	answered, long bool
	// retry is set once the message has failed or been put off.
	retry bool
	// alone is set if it was sent as a suspect, and last if that was its last allowed delivery.
	alone, last bool
	// shared is set once another delivery to the same consumer has timed out.
	shared bool
	// numbered is set if it went to a Numbered fetch.
	numbered bool
	priority Priority
}

// dispatcher chooses one group's next messages.
//
// A cursor passes over the backlog once, and only as far as fetches need. Each
// pending message behind it is in one place: a ready line, delayed, blocked behind its
// key, or in flight. So a message that cannot go yet is looked at when the cursor
// passes and when its turn comes, and never in between. Messages that have since
// been confirmed or removed are skipped when their turn comes. Messages with a
// priority do not wait for the cursor: a lookahead lines them up.
type dispatcher struct {
	primary *Primary
	queue   *queue
	group   *group

	waiting []Fetch
	// unsent has the serials of the batches for which Sent is yet to be called.
	unsent map[uint32]struct{}
	// firstDeadline is no later than any waiting fetch's deadline.
	firstDeadline Instant

	cursor  Seq
	ahead   *lookahead
	ready   lines
	delayed dueHeap
	// holders has the oldest of each key's keyHolders, and blocked those behind it.
	holders map[Key]Seq
	blocked map[Key]seqList
	// freed has the keys whose holders have let go.
	freed []Key
	// blockedCount counts the messages in blocked.
	blockedCount int

	flights map[Seq]try
	// highest is no lower than the seq of any flight.
	highest Seq
	// holdings is nil unless a suspect is ready or in flight.
	holdings *holdings
	// tookOver is set until the flights of an earlier primary have been given time to be renewed.
	tookOver bool
	// overdue is no later than any flight's deadline.
	overdue Instant
	// tries has the messages that came back in this lease. It overrides the notes.
	tries map[Seq]try

	// totals is ahead of the log's, and seeks is the group's when it was taken from there.
	totals totals
	seeks  uint64
	// unrecorded is set if the totals have changed since the last Step.
	unrecorded bool
	earlier    earlierConfirms
	// full is set when max_unconfirmed has held back a numbered fetch's first deliveries.
	full bool

	rate *rate.Limiter
	// used is when the group was last seen in use, or zero.
	used Instant

	turns    allTurns
	activity activity
	damage   damage
	alarm    alarm
	due      bool
}

// dispatcher returns g's dispatcher. A new one takes over what the log shows to be
// in flight, and leaves it with its consumers until the deadlines pass.
func (p *Primary) dispatcher(q *queue, g *group) *dispatcher {
	if g.dispatcher != nil {
		return g.dispatcher
	}
	d := &dispatcher{primary: p, queue: q, group: g, cursor: g.start, totals: q.totalsOf(g), seeks: g.seeks}
	d.earlier, d.alarm.dispatcher, g.dispatcher = earlierConfirmsAfter(d.totals), d, d
	d.takeOver()
	return d
}

// markDue makes the next Step run d.
func (d *dispatcher) markDue() {
	if !d.due {
		d.due, d.primary.hasWork = true, true
		d.primary.due = append(d.primary.due, d)
	}
}

// rewind starts the cursor again from the oldest message.
func (d *dispatcher) rewind() {
	d.cursor, d.ahead, d.ready, d.delayed = d.group.start, nil, lines{}, dueHeap{}
	d.holders, d.blocked, d.freed, d.blockedCount = nil, nil, nil, 0
	d.markDue()
}

// restart hears, in the middle of Apply, that a purge or a seek has voided every delivery.
func (d *dispatcher) restart() {
	d.flights, d.tries, d.holdings, d.earlier.sentAs = nil, nil, nil, nil
	d.rewind()
	switch g := d.group; {
	case d.seeks != g.seeks:
		d.totals, d.seeks, d.earlier = d.queue.totalsOf(g), g.seeks, earlierConfirms{}
	case d.totals.Number > 0 || g.numbering != nil:
		d.totals.Seq = max(d.totals.Seq, d.queue.backlog.next-1)
		d.totalsChanged() // a record that is on its way may have a lower one
	}
}

// settled hears, in the middle of Apply, that some messages are no longer pending.
func (d *dispatcher) settled(c *chunk, slots bitmap) {
	if len(d.waiting) > 0 && d.heldBack() {
		d.markDue()
	}
	var holding bitmap
	if d.group.HoldOnDead {
		holding = d.group.dead(c.number)
	}
	d.ahead.forget(c.number, slots.without(holding))
	for slot := range slots.slots() {
		seq := c.number.seq(slot)
		d.endFlight(seq)
		delete(d.tries, seq)
		deleteKey(&d.earlier.sentAs, seq)
		if c.conditional && d.holders != nil && !holding.has(slot) {
			if key := d.queue.unpacker.unpack(c)[slot].key; key != 0 && d.holders[key] == seq {
				// A message can be settled twice, dead and then confirmed, but frees its key once.
				d.holders[key], d.freed = 0, append(d.freed, key)
				d.markDue()
			}
		}
	}
	if d.mostlyGone() {
		d.markDue()
	}
}

// heldBack reports whether a limit on what is in flight may be keeping messages from a fetch.
func (d *dispatcher) heldBack() bool {
	return len(d.flights) >= d.group.MaxUnconfirmed || d.holdings != nil || d.full
}

// mostlyGone reports whether most of what waits behind the cursor is gone, as
// happens when delayed or blocked messages expire.
func (d *dispatcher) mostlyGone() bool {
	return int64(d.ready.len()+d.delayed.len()+d.blockedCount) > 2*d.group.owedCount+4*chunkSpan
}

// lookup returns a pending message's entry, valid until the next, or nil.
func (d *dispatcher) lookup(seq Seq) *entry {
	c := d.queue.backlog.chunk(seq.chunk())
	if c == nil || !d.group.pending(c).has(seq.slot()) {
		return nil
	}
	return &d.unpack(c)[seq.slot()]
}

// owedEntry is lookup for dead messages too.
func (d *dispatcher) owedEntry(seq Seq) *entry {
	c := d.queue.backlog.chunk(seq.chunk())
	if c == nil || !d.group.owed(c).has(seq.slot()) {
		return nil
	}
	return &d.unpack(c)[seq.slot()]
}

// history is what is known of a message that is not in flight.
func (d *dispatcher) history(seq Seq) try {
	if t, found := d.tries[seq]; found {
		return t
	}
	n := d.group.note(seq)
	return try{charges: n.charges, until: n.time, retry: n.count > 0 || n.time != 0}
}

// untried reports whether a message has no history, as nearly all have not.
func (d *dispatcher) untried(seq Seq) bool {
	_, tried := d.tries[seq]
	return !tried && !d.group.hasNote(seq)
}

// flying needs no look in the map for a message that is newer than all that have been sent.
func (d *dispatcher) flying(seq Seq) bool {
	if seq > d.highest {
		return false
	}
	_, flying := d.flights[seq]
	return flying
}

func (d *dispatcher) setInFlight(seq Seq, t try) {
	if len(d.flights) == 0 || t.until < d.overdue {
		d.overdue = t.until
	}
	if d.holdings != nil {
		d.endFlight(seq)
		d.holdings.add(t, 1)
	}
	setKey(&d.flights, seq, t)
	d.highest = max(d.highest, seq)
	delete(d.tries, seq)
}

func (d *dispatcher) endFlight(seq Seq) {
	if d.holdings != nil {
		if t, flying := d.flights[seq]; flying {
			d.holdings.add(t, -1)
		}
	}
	delete(d.flights, seq)
}

// place puts a message that is not blocked in its line, or among the delayed.
func (d *dispatcher) place(seq Seq, e *entry, now Instant) {
	if d.flying(seq) {
		return
	}
	if d.untried(seq) && e.due() <= now {
		d.ready[fresh].push(dueItem{rank(e.priority, 0), seq})
		return
	}
	past := d.history(seq)
	if due := max(e.due(), past.until); due > now {
		d.delayed.push(dueItem{due, seq})
	} else {
		d.makeReady(seq, e.priority, past, now)
	}
}

// run does all that is due for the group, as far as the Step's allowance goes.
func (d *dispatcher) run(now Instant) {
	if d.mostlyGone() {
		d.rewind()
	}
	if d.used == 0 {
		d.used = now
	}
	d.primary.effort--
	d.unblock(now)
	d.timeOut(now)
	d.searchKeys(now)
	if d.serve(now) {
		if d.firstDeadline <= now {
			d.endEmpty(func(fetch Fetch) bool { return fetch.Deadline <= now })
		}
	} else {
		d.markDue()
	}

	if d.holdings != nil && d.holdings.alone == 0 && d.ready[suspects].len() == 0 {
		d.holdings = nil
	}
	if d.ahead != nil && d.ahead.searching() {
		d.markDue()
	} else if d.ahead != nil && d.queue.backlog.urgent == 0 && d.ahead.linedUp.len() == 0 {
		d.ahead = nil
	}

	next := Never
	if len(d.flights) > 0 {
		next = d.overdue
	} else if len(d.waiting) == 0 && d.group.owedCount == 0 {
		d.flights, d.tries = nil, nil // maps never shrink
	}
	if len(d.waiting) > 0 {
		next = min(next, d.firstDeadline, d.rateWaitEnds(now))
		if pause := d.group.pauseLeft(now); pause > 0 {
			next = min(next, now.Add(pause))
		}
		if d.delayed.len() > 0 && d.delayed.first().at > now {
			next = min(next, d.delayed.first().at)
		}
		if d.damage.holdUntil > now {
			next = min(next, d.damage.holdUntil)
		}
	}
	d.primary.alarms.set(&d.alarm, next)
}

// takeBack makes a message that was delivered due again. The reason may be empty.
func (d *dispatcher) takeBack(seq Seq, t try, reason string, due, now Instant) {
	t.alone, t.last = false, false
	t.until = due
	if due <= now {
		t.until = 0
	}
	d.endFlight(seq)
	setKey(&d.tries, seq, t)
	d.record(seq, note{charges: t.charges, phase: returned, time: t.until, reason: reason})
	if e := d.lookup(seq); e != nil && d.mayGo(seq, e) {
		d.place(seq, e, now)
	}
	d.markDue()
}

// death is the note of a message that dies now: for the reason that its consumer has given,
// or if that is empty for the queue's own.
func death(t try, given, own string, now Instant) note {
	if given == "" {
		return note{charges: charges{count: t.count}, phase: deadUnexplained, time: now, reason: own}
	}
	return note{charges: charges{count: t.count}, phase: dead, time: now, reason: given}
}

// kill asks the log for a message's death. The reasons are as for death.
func (d *dispatcher) kill(seq Seq, t try, given, own string, now Instant) {
	p := d.primary
	d.record(seq, death(t, given, own, now))
	p.deaths++
	if d.totals.Number > 0 {
		p.died = append(p.died, Death{
			Queue: d.queue.id, QueueName: d.queue.Name, Group: d.group.Name,
			Seq: seq, Count: t.count, Terminated: own == ReasonTerminated, Reason: given,
		})
	}
	d.hold(seq, t, now)
}

// holdTime outlasts the deadline of an append.
const holdTime = 12 * time.Second

// hold keeps a message from being offered while the record that settles it is on
// its way. If that record is lost, the message times out like any other.
func (d *dispatcher) hold(seq Seq, t try, now Instant) {
	t.until, t.answered = now.Add(holdTime), true
	d.setInFlight(seq, t)
	d.markDue()
}

func (d *dispatcher) record(seq Seq, n note) {
	if d.primary.state.level == cluster.Level1 {
		// The log cannot say that deliveries were excused, and a successor must not kill for them.
		if n.phase == returned && d.group.outOfDeliveries(n.count) {
			n.count = n.own()
		}
		n = n.short()
	}
	d.primary.progress.add(step{stepNote, d.queue.id, d.group.ID, d.group.seeks, n}, seq)
}
