package queue

// Receipt names a numbered delivery, for consumers whose answers have no room for an Attempt.
type Receipt struct {
	// Count and Number are the Delivery's.
	Count  uint32
	Number uint64
	// Stamp is what DeliveryBatch.Stamp gave for the message.
	Stamp Instant
}

// mark tells a group from earlier ones of its name, and from itself before a seek. It is zero
// if there are none to tell it from, and otherwise below markSpan.
type mark uint16

// markSpan is how many nanoseconds of a stamp a mark takes.
const markSpan = 1000

// PutTime returns the time to give a message that is put now. Its last three digits are zero, so
// that a stamp with no mark is never taken for one with a mark.
func PutTime(now Instant) Instant { return now - now%markSpan }

// Stamp returns the time to give a consumer for a message that was put at the given time.
// That is the same, unless the group needs a mark, which then replaces the last three digits.
// It is never later, so that a consumer which starts from a stamp gets that message.
func (b *DeliveryBatch) Stamp(put Instant) Instant {
	if b.mark == 0 {
		return put
	}
	stamp := put - put%markSpan + Instant(b.mark)
	if stamp > put && stamp > markSpan {
		stamp -= markSpan
	}
	return stamp
}

// markFor is drawn from the group's random ID, and changes with each seek.
func (q *queue) markFor(g *group) mark {
	if g.seeks == 0 && q.removedNames&nameBit(g.Name) == 0 {
		return 0
	}
	return mark(1 + (uint64(g.ID)%(markSpan-1)+g.seeks)%(markSpan-1))
}

// fits reports whether a stamp may be the one that a group with the mark gave for a message.
func (m mark) fits(stamp Instant, e *entry) bool {
	if m == 0 {
		return roundUp(stamp) == e.time
	}
	return roundUp(stamp-markSpan) <= e.time && e.time <= roundUp(stamp.Add(markSpan))
}

// ConfirmReceipt is Confirm for a numbered delivery, whose Attempt it works out. ActionAck and
// ActionTerm are taken from any of the message's deliveries, and every answer is taken for a
// message that the group no longer owes.
func (c Consumer) ConfirmReceipt(confirm Confirm, receipt Receipt, now Instant) (taken bool) {
	d, g, seq := c.d, c.d.group, confirm.Seq
	if receipt.Count == 0 || receipt.Number == 0 || receipt.Number > d.totals.Number || seq == 0 || seq > d.totals.Seq ||
		receipt.Stamp < 0 || d.totals.mark != 0 && mark(receipt.Stamp%markSpan) != d.totals.mark {
		return false
	}
	d.used = now
	e := d.owedEntry(seq)
	if e == nil {
		if confirm.Action == ActionAck && receipt.Count == 1 && d.followsUnconfirmed(receipt.Stamp) {
			d.confirmEarlier(receipt.Number, receipt.Number, now)
		}
		d.primary.Flush()
		return true
	}
	t, flying := d.flights[seq]
	if !flying {
		t = d.history(seq)
	}
	switch {
	case !d.totals.mark.fits(receipt.Stamp, e), receipt.Count > t.count:
		return false
	case receipt.Count < t.count && confirm.Action != ActionAck && confirm.Action != ActionTerm:
		return false
	}
	t.count = min(t.count, maxAttemptCount)
	confirm.Attempt = d.primary.attempt(t)
	if t.serial == 0 {
		confirm.Attempt ^= 1 << 48 // an earlier primary's
	}
	deaths := len(d.primary.died)
	if !d.confirm(confirm, now) {
		return false
	}
	if len(d.primary.died) > deaths {
		d.primary.died[deaths].Number = receipt.Number
	}
	if confirm.Action == ActionAck {
		d.confirmEarlier(g.numberOf(seq), receipt.Number, now)
	}
	if confirm.Action == ActionAck || confirm.Action == ActionTerm {
		d.totals.confirmedAt = now
		d.totalsChanged()
	}
	return true
}
