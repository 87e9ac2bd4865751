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

// Stamp returns the time to give a consumer for a message that was put at the given time.
// That is the same, unless the group needs a mark, which then replaces the last three digits.
func (b *DeliveryBatch) Stamp(put Instant) Instant {
	if b.mark == 0 {
		return put
	}
	return put - put%markSpan + Instant(b.mark)
}

// ConfirmReceipt is Confirm for a numbered delivery.
func (c Consumer) ConfirmReceipt(confirm Confirm, _ Receipt, now Instant) (taken bool) {
	confirm.Attempt = c.d.primary.attempt(c.d.flights[confirm.Seq])
	return c.Confirm(confirm, now)
}
