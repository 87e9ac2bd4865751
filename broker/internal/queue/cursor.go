package queue

// horizon is the seq before which it is known what the group owes.
func (d *dispatcher) horizon() Seq {
	if d.group.narrowFrom != 0 {
		return min(d.group.narrowFrom, d.queue.backlog.next)
	}
	return d.queue.backlog.next
}

// nextOwed returns the first chunk in which the group may owe something from a seq up to the horizon, or nil.
func (d *dispatcher) nextOwed(from Seq) *chunk {
	if from >= d.horizon() {
		return nil
	}
	if c := d.group.nextChunk(d.queue, from.chunk()); c != nil && c.number.seq(0) < d.horizon() {
		return c
	}
	return nil
}

// keyHolders returns the messages of c that block later ones with their keys.
func (g *group) keyHolders(c *chunk) bitmap {
	if g.HoldOnDead {
		return g.owed(c)
	}
	return g.pending(c)
}

// notLinedUp returns the messages of c before end that are yet to be lined up.
func (d *dispatcher) notLinedUp(c *chunk, end Seq) bitmap {
	slots := d.group.keyHolders(c).and(slotsFrom(c.number, d.cursor)).without(slotsFrom(c.number, end))
	if d.ahead != nil {
		return slots.without(slotsIn(&d.ahead.linedUp, c.number))
	}
	return slots
}

// scan moves the cursor past one more chunk, if there is one.
func (d *dispatcher) scan(now Instant) bool {
	c := d.nextOwed(d.cursor)
	if c == nil {
		return false
	}
	end := min((c.number + 1).seq(0), d.horizon())
	slots := d.notLinedUp(c, end)
	d.cursor = end
	d.ahead.forget(c.number, slotsFrom(c.number, 0))
	d.primary.effort--
	d.group.nextChunk(d.queue, c.number+readAheadChunks).readAhead()
	d.lineUp(c, slots, now)
	return true
}

// lineUp finds some messages their places. All earlier ones with their keys have had theirs.
func (d *dispatcher) lineUp(c *chunk, slots bitmap, now Instant) {
	if slots.empty() {
		return
	}
	d.primary.effort -= slots.count()
	entries, dead := d.unpack(c), d.group.dead(c.number)
	for slot := range slots.slots() {
		seq, e := c.number.seq(slot), &entries[slot]
		if e.key != 0 {
			if _, held := d.holders[e.key]; held {
				setKey(&d.blocked, e.key, d.blocked[e.key].with(seq))
				d.blockedCount++
				continue
			}
			setKey(&d.holders, e.key, seq)
		}
		if !dead.has(slot) {
			d.place(seq, e, now)
		}
	}
}

// mayGo reports whether a message has been lined up, and is not behind its key.
func (d *dispatcher) mayGo(seq Seq, e *entry) bool {
	return d.isLinedUp(seq) && (e.key == 0 || d.holders[e.key] == seq)
}

// unblock passes each freed key to the next message that has it, as far as the
// Step's allowance goes.
func (d *dispatcher) unblock(now Instant) {
	for ; len(d.freed) > 0; d.freed = d.freed[1:] {
		if !d.passKey(d.freed[0], now) {
			d.markDue()
			return
		}
	}
	d.freed = nil
}

// passKey reports whether it finished, rather than ran out of the Step's allowance.
func (d *dispatcher) passKey(key Key, now Instant) (finished bool) {
	behind := d.blocked[key]
	var e *entry
	for ; e == nil && len(behind.front) > 0 && d.primary.effort > 0; behind = behind.withoutFirst() {
		seq := behind.front[0]
		d.blockedCount--
		d.primary.effort--
		if e = d.lookup(seq); e != nil {
			d.place(seq, e, now)
		} else if d.group.HoldOnDead {
			e = d.owedEntry(seq)
		}
		if e != nil {
			d.holders[key] = seq
		}
	}
	if len(behind.front) > 0 {
		d.blocked[key] = behind
		return e != nil
	}
	deleteKey(&d.blocked, key)
	if e == nil {
		deleteKey(&d.holders, key)
	}
	return true
}

// listPage is the most items of a seqList or a dueHeap that lie together. So neither is
// ever copied whole as it grows.
const listPage = 8192

// seqList is the messages that wait behind one key, oldest first.
type seqList struct {
	// front is empty only if the list is.
	front []Seq
	// rest is nil for all but the longest lists.
	rest *[][]Seq
}

func (l seqList) with(seq Seq) seqList {
	if l.rest == nil && len(l.front) < listPage {
		return seqList{front: append(l.front, seq)}
	}
	if l.rest == nil {
		l.rest = new([][]Seq)
	}
	if n := len(*l.rest); n == 0 || len((*l.rest)[n-1]) == listPage {
		*l.rest = append(*l.rest, make([]Seq, 0, listPage))
	}
	last := &(*l.rest)[len(*l.rest)-1]
	*last = append(*last, seq)
	return l
}

func (l seqList) withoutFirst() seqList {
	l.front = l.front[1:]
	if len(l.front) > 0 || l.rest == nil {
		return l
	}
	l.front = (*l.rest)[0]
	*l.rest = deleteAt(*l.rest, 0)
	if len(*l.rest) == 0 {
		l.rest = nil
	}
	return l
}
