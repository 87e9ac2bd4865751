package queue

import (
	"slices"
	"time"
)

// takeOver puts in flight what the log shows to be.
func (d *dispatcher) takeOver() {
	for n, m := range d.group.delivered.from(0) {
		for slot := range m.flying().slots() {
			sent := m.note(slot)
			t := try{charges: sent.charges, until: sent.time, retry: sent.count > 1, numbered: d.group.numberOf(n.seq(slot)) != 0}
			t.alone = d.lineOf(try{charges: t.undone()}) == suspects
			d.setInFlight(n.seq(slot), t)
			d.tookOver = true
		}
	}
}

// takeOverGrace is the most time that a new primary allows for renewals which had nowhere to go.
const takeOverGrace = 5 * time.Second

// allowRenewals puts off the deadlines that passed, or nearly did, while there was no primary.
func (d *dispatcher) allowRenewals(now Instant) {
	earliest := now.Add(min(d.group.AckWait, takeOverGrace))
	for seq, t := range d.flights {
		if t.serial == 0 && t.until < earliest {
			t.until = earliest
			d.flights[seq] = t
		}
	}
	d.tookOver = false
}

// tracks reports whether d may hold anything about one of c's messages.
func (d *dispatcher) tracks(c *chunk) bool {
	return len(d.flights) > 0 || len(d.tries) > 0 || d.ahead != nil || c.conditional && d.holders != nil && c.number <= d.cursor.chunk()
}

// timeOut takes back the flights whose deadlines have passed. Deadlines have no
// order of their own, which would cost every delivery for the sake of a few. All
// flights are searched instead, and the more there are the less often. One Step takes
// back no more than its allowance.
func (d *dispatcher) timeOut(now Instant) {
	if d.tookOver {
		d.allowRenewals(now)
	}
	if len(d.flights) == 0 || now < d.overdue {
		return
	}
	var late []Seq
	earliest := Never
	for seq, t := range d.flights {
		if len(late) == stepEffort {
			break
		}
		if _, unsent := d.unsent[t.serial]; unsent && t.until <= now {
			// A slow commit or a slow disk must not use up a delivery.
			t.until = now.Add(d.group.ackWait(t.count))
			d.flights[seq] = t
		}
		if t.until <= now {
			late = append(late, seq)
		} else {
			earliest = min(earliest, t.until)
		}
	}
	d.overdue = max(earliest, now.Add(time.Duration(len(d.flights))*time.Microsecond))
	if len(late) == stepEffort {
		d.overdue = now
	}
	d.primary.effort -= len(late)
	slices.Sort(late)
	d.markShared(late)
	for _, seq := range late {
		d.timedOut(seq, d.flights[seq], now)
	}
}

// markShared marks all the flights of each consumer that has a late one and some other. Their
// deadlines may differ, and the last to pass must not seem to have been alone.
func (d *dispatcher) markShared(late []Seq) {
	var held map[ConsumerID]int
	for _, seq := range late {
		if t := d.flights[seq]; !t.shared && !t.answered {
			setKey(&held, t.consumer, 0)
		}
	}
	if held == nil {
		return
	}
	for _, t := range d.flights {
		if _, silent := held[t.consumer]; silent && !t.answered {
			held[t.consumer]++
		}
	}
	for seq, t := range d.flights {
		if held[t.consumer] > 1 && !t.answered {
			t.shared = true
			d.flights[seq] = t
		}
	}
}

// timedOut ends a delivery of which nothing was said. If its consumer fell silent on others too,
// any of them may have been the cause, so the message neither dies nor backs off.
func (d *dispatcher) timedOut(seq Seq, t try, now Instant) {
	alone := t.alone || !t.shared || t.count == 0 || t.numbered
	t.charges, t.retry, d.used = t.timedOut(alone), true, now
	if t.numbered {
		t.silences = 0 // so that it is no suspect
	}
	switch {
	case !alone:
		d.takeBack(seq, t, "", now, now)
	case d.group.outOfDeliveries(t.count):
		d.kill(seq, t, "", ReasonTimedOut, now)
	default:
		d.takeBack(seq, t, "", t.until.Add(d.group.backoff(t.count)), now)
	}
}
