package queue

// scan moves the cursor past one more chunk, if there is one.
func (d *dispatcher) scan(now Instant) bool {
	b := &d.queue.backlog
	c := d.group.nextChunk(d.queue, d.cursor.chunk())
	if c == nil || d.cursor >= b.next || d.group.narrowFrom != 0 && c.number >= d.group.narrowFrom.chunk() {
		return false
	}
	slots := d.group.pending(c).and(slotsFrom(c.number, d.cursor))
	d.cursor = min((c.number + 1).seq(0), b.next)
	d.primary.effort -= 1 + slots.count()
	if slots.empty() {
		return true
	}
	entries := d.queue.unpacker.unpack(c)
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
		d.place(seq, e, now)
	}
	return true
}

// unblock passes each freed key to the next pending message that has it, as far as the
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
		e = d.lookup(seq)
		if e != nil {
			d.holders[key] = seq
			d.place(seq, e, now)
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
