package queue

// seqList is the messages that wait behind one key, oldest first.
type seqList []Seq

// scan moves the cursor past one more chunk, if there is one.
func (d *dispatcher) scan(now Instant) bool {
	b := &d.queue.backlog
	chunks := b.from(d.cursor)
	if len(chunks) == 0 || d.cursor >= b.next {
		return false
	}
	c := &chunks[0]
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
				setKey(&d.blocked, e.key, append(d.blocked[e.key], seq))
				d.blockedCount++
				continue
			}
			setKey(&d.holders, e.key, seq)
		}
		d.place(seq, e, now)
	}
	return true
}

// unblock passes each freed key to the next pending message that has it.
func (d *dispatcher) unblock(now Instant) {
	for _, key := range d.freed {
		behind := d.blocked[key]
		var e *entry
		for ; e == nil && len(behind) > 0; behind = behind[1:] {
			d.blockedCount--
			e = d.lookup(behind[0])
			if e != nil {
				d.holders[key] = behind[0]
				d.place(behind[0], e, now)
			}
		}
		if e == nil {
			deleteKey(&d.holders, key)
		}
		if len(behind) == 0 {
			deleteKey(&d.blocked, key)
		} else {
			d.blocked[key] = behind
		}
	}
	d.freed = nil
}
