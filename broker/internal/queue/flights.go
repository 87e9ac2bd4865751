package queue

import (
	"slices"
	"time"
)

// takeOver puts in flight what the log shows to be.
func (d *dispatcher) takeOver() {
	g := d.group
	for n, m := range g.delivered {
		for slot := range m.sent.slots() {
			d.setInFlight(n.seq(slot), try{count: 1, until: m.deadline})
		}
	}
	for seq, n := range g.notes {
		if n.phase == inFlight {
			d.setInFlight(seq, try{count: n.count, until: n.time})
		}
	}
}

// timeOut takes back the flights whose deadlines have passed. Deadlines have no
// order of their own, which would cost every delivery for the sake of a few. All
// flights are searched instead, and the more there are the less often.
func (d *dispatcher) timeOut(now Instant) {
	if len(d.flights) == 0 || now < d.overdue {
		return
	}
	var late []Seq
	earliest := Never
	for seq, t := range d.flights {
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
	slices.Sort(late)
	for _, seq := range late {
		t := d.flights[seq]
		d.fail(seq, t, t.until.Add(d.group.backoff(t.count)), ReasonTimedOut, now)
	}
}
