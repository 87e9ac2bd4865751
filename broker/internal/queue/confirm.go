package queue

import (
	"cmp"
	"slices"
	"time"
)

// Why a message is dead, unless its consumer gave a reason.
const (
	ReasonTerminated = "terminated"
	ReasonTimedOut   = "max_deliveries: the last delivery was not confirmed within ack_wait"
	ReasonRefused    = "max_deliveries: the last delivery was refused with -NAK"
	ReasonLimit      = "max_deliveries: the limit was lowered"
)

// Action is what a consumer says of a delivery.
type Action uint8

// The actions. All but ActionAck do nothing for a superseded delivery.
const (
	// ActionAck says that the message is done with.
	ActionAck Action = iota + 1
	// ActionNak asks for it again after Delay, or if that is zero after the group's back-off.
	ActionNak
	// ActionProgress asks for another ack_wait.
	ActionProgress
	// ActionTerm makes it dead at once, with Reason.
	ActionTerm
	// ActionRelease gives back a message that was never looked at. It is offered
	// again at once, in its old place, and this delivery is not counted.
	ActionRelease
)

// Confirm is a consumer's answer to one delivery.
type Confirm struct {
	Action Action
	// Uncounted keeps an ActionNak from using up a delivery.
	Uncounted bool
	// Report is for the engine: the consumer wants to hear if the delivery is superseded.
	Report  bool
	Seq     Seq
	Attempt Attempt
	Delay   time.Duration
	// Reason is valid UTF-8. A message that dies keeps the last that was given.
	Reason string
}

// current returns the latest delivery of a pending message, if that is the attempt.
func (d *dispatcher) current(seq Seq, attempt Attempt) (t try, flying, current bool) {
	t, flying = d.flights[seq]
	if !flying {
		if d.lookup(seq) == nil {
			return try{}, false, false
		}
		t = d.history(seq)
	}
	if ours := attempt.tag() == d.primary.tag; ours || t.serial != 0 {
		return t, flying, ours && t.serial != 0 && attempt.serial() == t.serial
	}
	// The attempt may be one that the last primary sent but never recorded.
	current = attempt.count() > 0 && attempt.count() >= min(t.count, maxAttemptCount)
	t.count = max(t.count, attempt.count())
	return t, flying, current
}

// Consumer is one group, as its consumers see it. It is valid until the next Apply.
type Consumer struct{ d *dispatcher }

// Consumer finds the group that a delivery came from.
func (p *Primary) Consumer(queue ID, name string, id GroupID) (Consumer, error) {
	d, err := p.find(queue, name)
	if err == nil && d.group.ID != id {
		return Consumer{}, ErrNoGroup
	}
	return Consumer{d}, err
}

// ConsumerNamed finds the group that has a name now.
func (p *Primary) ConsumerNamed(queue ID, name string) (Consumer, error) {
	d, err := p.find(queue, name)
	return Consumer{d}, err
}

// Receiving reports whether a batch is on its way to one of the group's consumers. Any
// decision that no Step has taken by then makes work when that batch is Sent.
func (c Consumer) Receiving() bool { return len(c.d.unsent) > 0 }

// manyFlights is how many deliveries a group must have in flight for more acks to be expected soon.
const manyFlights = 64

// AckCanWait reports whether more acks are to be expected, and no delivery depends on them.
func (c Consumer) AckCanWait() bool {
	d := c.d
	return len(d.flights) >= manyFlights && (len(d.waiting) == 0 || !d.heldBack() && len(d.holders) == 0)
}

// Confirm acts on a consumer's answer. If it returns true, the next Step has a
// record, and the answer has taken effect once that is committed.
func (c Consumer) Confirm(confirm Confirm, now Instant) (taken bool) {
	attempt, since := c.d.sinceSeek(confirm.Attempt)
	if !since && c.d.owedEntry(confirm.Seq) != nil {
		return false // it is owed again
	}
	confirm.Attempt, c.d.used = attempt, now
	return c.d.confirm(confirm, now)
}

func (d *dispatcher) confirm(confirm Confirm, now Instant) (taken bool) {
	seq, attempt := confirm.Seq, confirm.Attempt
	if seq == 0 || seq >= d.queue.backlog.next {
		return false
	}
	if confirm.Action == ActionAck {
		if _, flying := d.flights[seq]; !flying && d.lookup(seq) != nil {
			d.hold(seq, d.history(seq), now)
		}
		d.primary.progress.addConfirm(d.queue.id, d.group, seq)
		return true
	}
	if confirm.Action == ActionRelease {
		return d.release(seq, attempt, now, now)
	}
	t, flying, current := d.current(seq, attempt)
	if !current || flying && t.answered {
		// A repeated ActionTerm is taken again, since the reply to the first may have been
		// lost, or its record may have.
		switch {
		case confirm.Action != ActionTerm:
			return false
		case current:
			d.record(seq, death(t, confirm.Reason, ReasonTerminated, now))
		case d.group.note(seq).phase == dead:
			d.primary.Flush()
		default:
			return false
		}
		return true
	}
	if !flying && !t.answered {
		t.charges = t.answeredLate()
	}
	switch confirm.Action {
	case ActionTerm:
		d.kill(seq, t, confirm.Reason, ReasonTerminated, now)
	case ActionNak:
		d.refuse(confirm, t, now)
	case ActionProgress:
		if t.answered || !flying && len(d.flights) >= d.group.MaxUnconfirmed {
			return false
		}
		d.renew(seq, t, now)
	default:
		return false
	}
	return true
}

// Superseded reports whether a message is still pending, and is no longer with the consumer
// that had an attempt. So another may be working on it.
func (c Consumer) Superseded(seq Seq, attempt Attempt) bool {
	if c.d.lookup(seq) == nil {
		return false
	}
	attempt, since := c.d.sinceSeek(attempt)
	_, _, current := c.d.current(seq, attempt)
	return !since || !current
}

// refuse acts on an ActionNak.
func (d *dispatcher) refuse(nak Confirm, t try, now Instant) {
	due := now.Add(cmp.Or(nak.Delay, d.group.backoff(max(t.count, nak.Attempt.count()))))
	t.answered, t.retry, t.silences = true, true, 0
	switch {
	case t.count < nak.Attempt.count(): // a repeat: the delivery has been undone already
	case nak.Uncounted:
		t.charges = t.undone()
	case d.group.outOfDeliveries(t.own()):
		d.kill(nak.Seq, t, nak.Reason, ReasonRefused, now)
		return
	}
	if d.group.MaxDeliveries == 0 {
		nak.Reason = "" // every replica would keep it in memory, for a death that does not come
	}
	d.takeBack(nak.Seq, t, nak.Reason, due, now)
}

// maxInferredWait bounds what renew takes an earlier primary's ack_wait to have been, since
// that one's clock may have been wrong.
const maxInferredWait = time.Minute

// renew gives a delivery another ack_wait. A consumer that does not know that ack_wait has been
// lowered goes on renewing at its old pace, so a delivery keeps the longest that it has had.
func (d *dispatcher) renew(seq Seq, t try, now Instant) {
	if _, flying := d.flights[seq]; flying && t.wait == 0 {
		t.wait = min(time.Duration(t.until-now), maxInferredWait)
	}
	t.wait = max(t.wait, d.group.ackWait(t.count))
	t.until, t.long, t.shared = now.Add(t.wait), now >= t.sent.Add(longJob), false
	d.setInFlight(seq, t)
	d.record(seq, note{charges: t.charges, phase: inFlight, time: t.until})
	d.markDue()
}

// Bounce takes back, uncounted, the deliveries from first to last of the batch
// that an attempt belongs to. They reached nobody.
func (c Consumer) Bounce(first, last Seq, attempt Attempt, now Instant) {
	attempt, since := c.d.sinceSeek(attempt)
	if !since {
		return
	}
	if first == last {
		c.d.release(first, attempt, now, now)
		return
	}
	var lost []Seq
	for seq, t := range c.d.flights {
		if t.serial == attempt.serial() && c.d.compareFlights(first, seq) <= 0 && c.d.compareFlights(seq, last) <= 0 {
			lost = append(lost, seq)
		}
	}
	slices.Sort(lost)
	for _, seq := range lost {
		c.d.release(seq, attempt, now, now)
	}
}

// recall undoes a delivery that was not sent.
func (d *dispatcher) recall(delivery *Delivery, due, now Instant) {
	if attempt, since := d.sinceSeek(delivery.Attempt); since {
		d.noteUnsent(delivery)
		d.release(delivery.Seq, attempt, due, now)
	}
}

// release undoes a delivery.
func (d *dispatcher) release(seq Seq, attempt Attempt, due, now Instant) bool {
	t, flying, current := d.current(seq, attempt)
	if !current || !flying || t.answered || t.count == 0 {
		return false
	}
	t.charges, t.answered = t.undone(), true
	if t.numbered && t.count == 0 {
		d.totals.firsts--
		d.totalsChanged()
	}
	d.takeBack(seq, t, "", due, now)
	return true
}
