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

// lines has a group's ready messages. Each item's time is its rank.
type lines [suspects + 1]dueHeap

func (l *lines) len() int { return l[fresh].len() + l[retries].len() + l[suspects].len() }

// height is one more than the priority that a line begins with, or zero if it has nothing to give.
func (l *lines) height(of line, allowed bool) int {
	if !allowed || l[of].len() == 0 {
		return 0
	}
	return int(l[of].first().priority()) + 1
}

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
func (d *dispatcher) makeReady(seq Seq, priority Priority, past try, due Instant) {
	l := d.lineOf(past)
	if l == fresh {
		due = 0
	}
	d.ready[l].push(dueItem{rank(priority, due), seq})
	if l == suspects && d.holdings == nil {
		d.holdings = holdingsOf(d.flights)
	}
}

// turns remembers which lines the latest batches began with.
type turns struct{ afterSuspect, afterRetries bool }

// allTurns keeps each priority's turns apart, or the batches of one could always take the same line's turn from another.
type allTurns [MaxPriority + 1]turns

// next is the line that a batch's next message comes from. Only those that begin with the highest
// priority take part. Suspects have every other batch. Of the rest, retries and fresh messages have
// first choice in turn, and the other fills what is left.
func (all *allTurns) next(ready *lines, freshAllowed, suspectAllowed bool) (l line, found bool) {
	if ready[retries].len()+ready[suspects].len() == 0 {
		return fresh, freshAllowed && ready[fresh].len() > 0
	}
	ofFresh, ofRetries, ofSuspects := ready.height(fresh, freshAllowed), ready.height(retries, true), ready.height(suspects, suspectAllowed)
	top := max(ofFresh, ofRetries, ofSuspects, 1)
	t, hasFresh, hasRetries := all[top-1], ofFresh == top, ofRetries == top
	switch {
	case ofSuspects == top && (!t.afterSuspect || !hasFresh && !hasRetries):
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

// choose puts in flight as many ready messages as a fetch may have.
func (d *dispatcher) choose(fetch Fetch, serial uint32, now Instant) (chosen []Delivery) {
	p, g := d.primary, d.group
	fetch.Consumer = cmp.Or(fetch.Consumer, ConsumerID(serial))
	d.ageFlights(now)
	if p.exhausted() || fetch.Prefetches && d.holdings.of(fetch.Consumer).alone > 0 {
		return nil
	}
	var size int64
	turns, firsts, inOrder := d.turns, fetch.Batch, true
	if fetch.Numbered {
		turns, firsts = allTurns{}, min(d.roomForFirsts(), max(g.MaxUnconfirmed-len(d.flights), 0))
	}
	t := try{serial: serial, consumer: fetch.Consumer, sent: now, numbered: fetch.Numbered}
	// The allowance bounds the messages that are passed over. Those chosen earn their cost back.
	for len(chosen) < fetch.Batch && (fetch.Numbered || len(d.flights) < g.MaxUnconfirmed) && p.effort+2*len(chosen) > 0 {
		// Retries that an earlier primary left are found only by looking, also while there is no room for fresh messages.
		if d.lookFurther(now) || firsts == 0 && d.missesRetries() && d.scan(now) {
			d.ageFlights(now) // it may have found the first suspect
			continue
		}
		l, found := turns.next(&d.ready, firsts > 0, len(chosen) == 0 && d.holdings.of(fetch.Consumer).last == 0)
		if !found {
			break
		}
		seq := d.ready[l].first().seq
		e, past := d.offer(seq, l, now)
		if e != nil && (len(chosen) > 0 && size+int64(e.size)+fetch.Overhead > fetch.MaxBytes ||
			l == suspects && fetch.Prefetches && d.holdings.of(fetch.Consumer).recent > 0) {
			break
		}
		d.ready[l].pop()
		p.effort--
		if e == nil {
			continue
		}
		if chosen == nil || e.priority != t.priority {
			d.turns[e.priority] = turns[e.priority].after(l)
		}
		if chosen == nil {
			if l == suspects {
				fetch.Batch = 1
			}
			chosen = make([]Delivery, 0, min(int64(fetch.Batch), int64(g.MaxUnconfirmed), g.owedCount, 4*chunkSpan))
		} else if e.priority > t.priority || e.priority == t.priority && seq < chosen[len(chosen)-1].Seq {
			inOrder = false
		}
		if l == fresh {
			firsts--
		}
		t.charges, t.retry, t.priority = past, l != fresh, e.priority
		t.count = max(t.count+1, t.count)
		t.wait = g.ackWait(t.count)
		t.until, t.alone, t.last = now.Add(t.wait), l == suspects, l == suspects && g.outOfDeliveries(t.count)
		chosen = append(chosen, Delivery{Location: e.Location, Seq: seq, Attempt: d.attempt(t), Count: t.count, Size: e.size})
		size += int64(e.size) + fetch.Overhead
		d.setInFlight(seq, t)
		if t.count > 1 {
			d.record(seq, note{charges: t.charges, phase: inFlight, time: t.until})
		}
	}
	p.bytes -= size
	d.full = fetch.Numbered && firsts == 0 || d.full && !fetch.Numbered
	if !inOrder {
		slices.SortFunc(chosen, func(a, b Delivery) int { return d.compareFlights(a.Seq, b.Seq) })
	}
	d.recordFirstDeliveries(chosen, now.Add(g.ackWait(1)))
	return chosen
}

// missesRetries reports whether the cursor has yet to pass some message that has been delivered.
func (d *dispatcher) missesRetries() bool {
	return d.group.returnedCount > 0 && d.cursor < d.group.reached || len(d.tries) > 0 && d.cursor <= d.highest
}

// compareFlights gives the order of a batch.
func (d *dispatcher) compareFlights(a, b Seq) int {
	if d.queue.backlog.urgent == 0 {
		return cmp.Compare(a, b)
	}
	return cmp.Or(cmp.Compare(d.flights[b].priority, d.flights[a].priority), cmp.Compare(a, b))
}

// recordFirstDeliveries makes one step of those whose seqs rise.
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
		d.kill(seq, past, "", ReasonLimit, now)
	default:
		return e, past.charges
	}
	return nil, charges{}
}
