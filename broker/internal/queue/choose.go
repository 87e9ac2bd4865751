package queue

import (
	"cmp"
	"slices"
)

// line is a kind of ready message. The lines take turns, so that none starves another.
type line uint8

const (
	// fresh has the messages that have never failed, oldest first.
	fresh line = iota
	// retries has those that have failed or been put off, in the order in which they came due.
	retries
	// suspects has, in that order too, those that may be what kills their consumers. Each is sent alone.
	suspects
)

// lines has a group's ready messages.
type lines [suspects + 1]dueHeap

func (l *lines) len() int { return l[fresh].len() + l[retries].len() + l[suspects].len() }

// lineOf goes by a message's past. Most timeouts are nobody's fault, and sending alone is slow,
// so one makes a suspect only of a message that has a single delivery left.
func (d *dispatcher) lineOf(past try) line {
	switch {
	case past.silences > 1, past.silences == 1 && d.group.outOfDeliveries(past.count+1):
		return suspects
	case past.retry:
		return retries
	}
	return fresh
}

// makeReady puts a message that came due at the given time in its line.
func (d *dispatcher) makeReady(seq Seq, past try, due Instant) {
	l := d.lineOf(past)
	if l == fresh {
		due = 0
	}
	d.ready[l].push(dueItem{due, seq})
	if l == suspects && d.holdings == nil {
		d.holdings = holdingsOf(d.flights)
	}
}

// turns remembers which lines the latest batches began with.
type turns struct{ afterSuspect, afterRetries bool }

// next is the line that a batch's next message comes from. Suspects have every other batch. Of
// the rest, retries and fresh messages have first choice in turn, and the other fills what is left.
func (t turns) next(ready *lines, suspectAllowed bool) (l line, found bool) {
	hasFresh, hasRetries := ready[fresh].len() > 0, ready[retries].len() > 0
	switch {
	case suspectAllowed && ready[suspects].len() > 0 && (!t.afterSuspect || !hasFresh && !hasRetries):
		return suspects, true
	case hasRetries && (!t.afterRetries || !hasFresh):
		return retries, true
	}
	return fresh, hasFresh
}

// after returns the turns that follow a batch which began with a line.
func (t turns) after(l line) turns {
	if l == suspects {
		return turns{afterSuspect: true, afterRetries: t.afterRetries}
	}
	return turns{afterRetries: l == retries}
}

// choose puts in flight as many ready messages as a fetch may have, and returns them in order of seq.
func (d *dispatcher) choose(fetch Fetch, serial uint32, now Instant) (chosen []Delivery) {
	p, g := d.primary, d.group
	fetch.Consumer = cmp.Or(fetch.Consumer, ConsumerID(serial))
	d.ageFlights(now)
	if p.exhausted() || fetch.Prefetches && d.holdings.of(fetch.Consumer).alone > 0 {
		return nil
	}
	var size int64
	turns, inOrder := d.turns, true
	t := try{serial: serial, consumer: fetch.Consumer, sent: now, until: now.Add(g.AckWait), wait: g.AckWait}
	// The allowance bounds the messages that are passed over. Those chosen earn their cost back.
	for len(chosen) < fetch.Batch && len(d.flights) < g.MaxUnconfirmed && p.effort+2*len(chosen) > 0 {
		if d.ready[fresh].len() == 0 && d.scan(now) {
			d.ageFlights(now) // it may have found the first suspect
			continue
		}
		l, found := turns.next(&d.ready, len(chosen) == 0 && d.holdings.of(fetch.Consumer).last == 0)
		if !found {
			break
		}
		seq := d.ready[l].first().seq
		e, past := d.offer(seq, l, now)
		if e != nil && (len(chosen) > 0 && size+int64(e.size) > fetch.MaxBytes ||
			l == suspects && fetch.Prefetches && d.holdings.of(fetch.Consumer).recent > 0) {
			break
		}
		d.ready[l].pop()
		p.effort--
		if e == nil {
			continue
		}
		if chosen == nil {
			d.turns = turns.after(l)
			if l == suspects {
				fetch.Batch = 1
			}
			chosen = make([]Delivery, 0, min(int64(fetch.Batch), int64(g.MaxUnconfirmed), g.owedCount, 4*chunkSpan))
		} else if seq < chosen[len(chosen)-1].Seq {
			inOrder = false
		}
		t.charges, t.retry = past, l != fresh
		t.count = max(t.count+1, t.count)
		t.alone, t.last = l == suspects, l == suspects && g.outOfDeliveries(t.count)
		chosen = append(chosen, Delivery{Location: e.Location, Seq: seq, Attempt: p.attempt(t), Count: t.count, Size: e.size})
		size += int64(e.size)
		d.setInFlight(seq, t)
		if t.count > 1 {
			d.record(seq, note{charges: t.charges, phase: inFlight, time: t.until})
		}
	}
	p.bytes -= size
	if !inOrder {
		slices.SortFunc(chosen, func(a, b Delivery) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	d.recordFirstDeliveries(chosen, t.until)
	return chosen
}

// recordFirstDeliveries makes one step of them all.
func (d *dispatcher) recordFirstDeliveries(batch []Delivery, deadline Instant) {
	begun := false
	for i := range batch {
		if seq := batch[i].Seq; batch[i].Count == 1 && (!begun || !d.primary.progress.extend(seq)) {
			d.record(seq, firstDelivery(deadline))
			begun = true
		}
	}
}

// offer returns the entry and the charges of the first message in a line. The entry is nil if the
// message is to be dropped from the line and not delivered.
func (d *dispatcher) offer(seq Seq, l line, now Instant) (*entry, charges) {
	e := d.lookup(seq)
	if e == nil || d.flying(seq) || d.primary.tooOld(d.queue, e) {
		return nil, charges{}
	}
	if l == fresh && d.untried(seq) {
		return e, charges{}
	}
	switch past := d.history(seq); {
	case d.lineOf(past) != l:
	case past.until > now: // the clock has been set back
		d.delayed.push(dueItem{past.until, seq})
	case d.group.outOfDeliveries(past.own()) && !past.inDoubt(): // the limit has been lowered
		d.kill(seq, past, death(past, "", ReasonLimit, now))
	default:
		return e, past.charges
	}
	return nil, charges{}
}
