package queue

import (
	"math"

	"github.com/holdfast/holdfast/internal/queueconf"
)

// notSent is the Number of no delivery.
const notSent = math.MaxUint64

// earlierConfirms lets a confirm stand for earlier messages, in a group whose rules say so.
//
// It goes by numbers and not by seqs, since priorities, keys and delays may have put a lower seq
// later. A confirm stands only for what the primary of its own delivery sent before that, since
// another primary may have died between numbering a message and sending it. The rest time out.
type earlierConfirms struct {
	// The primary that last gave out numbers sent those from inheritedFrom through inheritedThrough.
	inheritedFrom, inheritedThrough uint64
	// sentAs has the Number under which this primary first sent a message, or notSent. It has only
	// the messages for which that is not their first Number.
	sentAs map[Seq]uint64

	// These are the highest among the confirms since the last Step: the first Number of a message
	// that the last primary sent, that of one which this primary sent, and such a delivery's own.
	inherited, own, ownDelivery uint64
}

func earlierConfirmsAfter(t totals) earlierConfirms {
	return earlierConfirms{inheritedFrom: t.unbrokenFrom, inheritedThrough: t.Number}
}

func (g *group) confirmsEarlier() bool { return g.Confirms == queueconf.ConfirmEarlier }

// noteNumbered hears of a delivery that has just been given its Number.
func (d *dispatcher) noteNumbered(delivery *Delivery, first bool) {
	e := &d.earlier
	d.totals.unbrokenFrom = max(d.totals.unbrokenFrom, e.inheritedThrough+1)
	if as, found := e.sentAs[delivery.Seq]; as == notSent || !found && !first && d.group.numberOf(delivery.Seq) <= e.inheritedThrough {
		setKey(&e.sentAs, delivery.Seq, delivery.Number)
	}
}

// noteUnsent hears of a delivery that will not leave.
func (d *dispatcher) noteUnsent(delivery *Delivery) {
	if !d.group.confirmsEarlier() || delivery.Number == 0 || d.lookup(delivery.Seq) == nil {
		return
	}
	as, found := d.earlier.sentAs[delivery.Seq]
	if as == delivery.Number || !found && (delivery.Count == 1 || d.group.numberOf(delivery.Seq) == delivery.Number) {
		setKey(&d.earlier.sentAs, delivery.Seq, notSent)
	}
}

// confirmEarlier takes the confirm of a delivery, whose message had the given first Number.
func (d *dispatcher) confirmEarlier(first, delivery uint64, now Instant) {
	if !d.group.confirmsEarlier() {
		return
	}
	if e, first := &d.earlier, min(first, delivery); delivery > e.inheritedThrough {
		e.own, e.ownDelivery = max(e.own, first), max(e.ownDelivery, delivery)
	} else {
		e.inherited = max(e.inherited, first)
	}
	d.totals.confirmedAt = now
	d.totalsChanged()
}

// standsFor reports whether the confirms since the last Step stand for a message with a first Number.
func (e *earlierConfirms) standsFor(seq Seq, first uint64) bool {
	if e.inheritedFrom <= first && first <= e.inherited {
		return true
	}
	if as, found := e.sentAs[seq]; found {
		return first <= e.own && as <= e.ownDelivery
	}
	return e.inheritedThrough < first && first <= e.own
}

// recordEarlier confirms the messages that the confirms since the last Step stand for. The log has
// their numbers, since no delivery is sent before its record has been applied.
func (d *dispatcher) recordEarlier() {
	e := &d.earlier
	last := max(e.inherited, e.own)
	if last > 0 && d.group.numbering != nil {
		for s, run := range d.group.numbered() {
			for slot := range s.slots.slots() {
				seq, first := s.number.seq(slot), run.numberOf(slot)
				if first > last {
					break
				}
				if e.standsFor(seq, first) && d.awaitsConfirm(seq) {
					d.primary.progress.addConfirm(d.queue.id, d.group, seq)
				}
			}
		}
	}
	e.inherited, e.own, e.ownDelivery = 0, 0, 0
}

// awaitsConfirm is false for a message whose only delivery was undone, or whose death is on its way to the log.
func (d *dispatcher) awaitsConfirm(seq Seq) bool {
	if t, flying := d.flights[seq]; flying {
		return !t.answered
	}
	return d.history(seq).count > 0
}

// followsUnconfirmed reports whether a message that is gone was no older than some unconfirmed
// one. If it was not, it may have been in an earlier queue of this name.
func (d *dispatcher) followsUnconfirmed(stamp Instant) bool {
	if !d.group.confirmsEarlier() || d.group.numbering == nil {
		return false
	}
	for s := range d.group.numbered() {
		return d.queue.backlog.chunk(s.number).earliest <= roundUp(stamp.Add(markSpan))
	}
	return false
}
