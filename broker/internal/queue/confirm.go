package queue

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/wire"
)

// Why a message is dead, unless its consumer gave a reason.
const (
	ReasonTerminated = "terminated"
	ReasonTimedOut   = "max_deliveries: the last delivery was not confirmed within ack_wait"
	ReasonRefused    = "max_deliveries: the last delivery was refused with -NAK"
	ReasonLimit      = "max_deliveries: the limit was lowered"
)

// Attempt tells one delivery of a message from the others. It holds its
// primary's tag, the delivery's count, and the serial of its parcel. The serial is
// exact but dies with the primary; a successor goes by the count.
type Attempt uint64

func (p *Primary) attempt(t try) Attempt {
	return Attempt(p.tag)<<48 | Attempt(min(t.count, math.MaxUint16))<<32 | Attempt(t.serial)
}

func (a Attempt) tag() uint16    { return uint16(a >> 48) }
func (a Attempt) count() uint32  { return uint32(uint16(a >> 32)) }
func (a Attempt) serial() uint32 { return uint32(a) }

// current returns the latest delivery of a pending message, if that is the attempt.
func (d *dispatcher) current(seq Seq, attempt Attempt) (t try, flying, current bool) {
	if t, flying = d.flights[seq]; !flying {
		if d.lookup(seq) == nil {
			return try{}, false, false
		}
		t = d.history(seq)
	}
	if ours := attempt.tag() == d.primary.tag; ours || t.serial != 0 {
		return t, flying, ours && t.serial != 0 && attempt.serial() == t.serial
	}
	// The attempt may be one that the last primary did not live to record.
	current = attempt.count() > 0 && attempt.count() >= min(t.count, math.MaxUint16)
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

// Confirm acts on a consumer's word. If it returns true, the next Step has a
// record, and the word has taken effect once that is committed.
func (c Consumer) Confirm(word wire.Confirm, now Instant) (taken bool) {
	d, seq, attempt := c.d, Seq(word.Seq), Attempt(word.Attempt)
	if seq == 0 || seq >= d.queue.backlog.next {
		return false
	}
	if word.Action == wire.ActionAck {
		if _, flying := d.flights[seq]; !flying && d.lookup(seq) != nil {
			d.hold(seq, d.history(seq), now)
		}
		d.primary.journal.add(step{kind: stepConfirm, queue: d.queue.id, group: d.group.ID}, seq)
		return true
	}
	if word.Action == wire.ActionRelease {
		return d.release(seq, attempt, now, now)
	}
	t, flying, current := d.current(seq, attempt)
	if !current || flying && t.answered {
		// A repeated +TERM is answered, in case the first answer was lost. So may the
		// first record have been.
		switch {
		case word.Action != wire.ActionTerm:
			return false
		case current:
			d.record(seq, note{standing: dead, count: t.count, time: now, reason: reasonOf(word)})
		case d.group.notes[seq].standing == dead:
			d.primary.Flush()
		default:
			return false
		}
		return true
	}
	switch word.Action {
	case wire.ActionTerm:
		d.kill(seq, t, reasonOf(word), now)
	case wire.ActionNak:
		wait := word.Delay
		if wait == 0 {
			wait = d.group.backoff(t.count)
		}
		t.answered = true
		d.fail(seq, t, now.Add(wait), ReasonRefused, now)
	case wire.ActionProgress:
		if t.answered || !flying && len(d.flights) >= d.group.MaxUnconfirmed {
			return false
		}
		t.until = now.Add(d.group.AckWait)
		d.fly(seq, t)
		d.record(seq, note{standing: inFlight, count: t.count, time: t.until})
		d.rouse()
	default:
		return false
	}
	return true
}

func reasonOf(term wire.Confirm) string {
	return cmp.Or(strings.ToValidUTF8(term.Reason, "\ufffd"), ReasonTerminated)
}

// Bounce takes back, uncounted, the deliveries from first to last of the parcel
// that an attempt belongs to. They reached nobody.
func (c Consumer) Bounce(first, last Seq, attempt Attempt, now Instant) {
	if first == last {
		c.d.release(first, attempt, now, now)
		return
	}
	var lost []Seq
	for seq, t := range c.d.flights {
		if seq >= first && seq <= last && t.serial == attempt.serial() {
			lost = append(lost, seq)
		}
	}
	slices.Sort(lost)
	for _, seq := range lost {
		c.d.release(seq, attempt, now, now)
	}
}

// release undoes a delivery.
func (d *dispatcher) release(seq Seq, attempt Attempt, due, now Instant) bool {
	t, flying, current := d.current(seq, attempt)
	if !current || !flying || t.answered || t.count == 0 {
		return false
	}
	t.count--
	t.answered = true
	d.takeBack(seq, t, due, now)
	return true
}
