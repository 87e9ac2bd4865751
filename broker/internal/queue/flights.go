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
			d.setInFlight(n.seq(slot), try{count: sent.count, until: sent.time})
		}
	}
}

// tracks reports whether d may hold anything about one of c's messages.
func (d *dispatcher) tracks(c *chunk) bool {
	return len(d.flights) > 0 || len(d.tries) > 0 || c.conditional && d.holders != nil && c.number <= d.cursor.chunk()
}

// timeOut takes back the flights whose deadlines have passed. Deadlines have no
// order of their own, which would cost every delivery for the sake of a few. All
// flights are searched instead, and the more there are the less often. One Step takes
// back no more than its allowance.
func (d *dispatcher) timeOut(now Instant) {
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
			t.until = now.Add(d.group.AckWait)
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
	for _, seq := range late {
		t := d.flights[seq]
		d.fail(seq, t, t.until.Add(d.group.backoff(t.count)), ReasonTimedOut, now)
	}
}
