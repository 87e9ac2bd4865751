package queue

import (
	"time"

	"github.com/holdfast/holdfast/internal/queueconf"
)

// promptShare is the part of ack_wait within which a batch counts as sent at once. That spares
// most deliveries a second change of their deadlines.
const promptShare = 100

// Sent says that a batch has left, or never will. Unless that was prompt, the ack_wait of its
// deliveries starts again, so that a slow commit or a slow disk does not take the consumer's time.
func (p *Primary) Sent(batch *DeliveryBatch, now Instant) {
	d := batch.from
	delete(d.unsent, batch.serial)
	d.countFetch(-1)
	d.used = now
	confirmed := d.group.Confirms == queueconf.ConfirmNone && !d.removed()
	if confirmed {
		d.confirmSent(batch, now)
	}
	p.hasWork = p.hasWork || p.progress.begun() && (confirmed || !Consumer{d}.AckCanWait())
	if d.removed() || now < batch.chosen.Add(batch.AckWait/promptShare) {
		return
	}
	for i := range batch.Deliveries {
		seq := batch.Deliveries[i].Seq
		if t := d.flights[seq]; t.serial == batch.serial && !t.answered {
			t.until = now.Add(max(t.wait, d.group.ackWait(t.count)))
			d.setInFlight(seq, t)
		}
	}
	if len(d.flights) > 0 && d.overdue < d.alarm.at {
		d.markDue() // the clock has been set back meanwhile
	}
}

// confirmSent confirms the deliveries of a batch that have not been taken back.
func (d *dispatcher) confirmSent(batch *DeliveryBatch, now Instant) {
	for i := range batch.Deliveries {
		seq := batch.Deliveries[i].Seq
		if t := d.flights[seq]; t.serial == batch.serial && !t.answered {
			d.primary.progress.addConfirm(d.queue.id, d.group, seq)
			d.hold(seq, t, now)
		}
	}
}

// removed reports whether the group is gone, or its queue is.
func (d *dispatcher) removed() bool { return d.group.dispatcher != d }

// Recall takes back, uncounted, a batch's deliveries from the one at index first on.
func (p *Primary) Recall(batch *DeliveryBatch, first int, now Instant) {
	if batch.from.removed() {
		return
	}
	for _, delivery := range batch.Deliveries[first:] {
		batch.from.recall(&delivery, now, now)
	}
	batch.from.unnumber(batch, first)
	p.hasWork = true
}

// Undeliverable is Recall for a batch whose delivery at index failed can never be sent. That one
// stays in flight, as if it had been lost on the way, so that those behind it can pass. Nothing
// confirms it but its own confirm.
func (p *Primary) Undeliverable(batch *DeliveryBatch, failed int, now Instant) {
	d, delivery := batch.from, &batch.Deliveries[failed]
	if t := d.flights[delivery.Seq]; !d.removed() && t.serial == batch.serial {
		t.serial = p.nextSerial() // so that it is no part of what was sent
		d.setInFlight(delivery.Seq, t)
		if d.group.confirmsEarlier() && batch.Numbered {
			d.noteUnsent(delivery)
			d.totals.unbrokenFrom = max(d.totals.unbrokenFrom, delivery.Number+1)
			d.totalsChanged()
		}
	}
	p.Recall(batch, failed+1, now)
}

// How a group waits for a message that cannot be read. A repair is usually quick,
// so at first the whole group waits and order is kept. If that goes on, the other
// messages pass.
const (
	damagePatience = 3 * time.Second
	damageHold     = 50 * time.Millisecond
	damageRetry    = time.Second
	damageMemory   = 10 * time.Second
)

// damage says since when a group has been meeting unreadable messages.
type damage struct {
	since, latest Instant
	holdUntil     Instant
}

// Unreadable takes back a batch's deliveries from the one at index failed on,
// uncounted, because that one's record could not be read. If that is all of them,
// the fetch waits again and another DeliveryBatch will answer it.
func (p *Primary) Unreadable(batch *DeliveryBatch, failed int, now Instant) {
	d := batch.from
	if d.removed() {
		if failed == 0 {
			p.endRemoved(batch)
		}
		return
	}
	if d.damage.latest.Add(damageMemory) < now {
		d.damage.since = now
	}
	d.damage.latest = now
	keepOrder := now < d.damage.since.Add(damagePatience)
	if keepOrder {
		d.damage.holdUntil = now.Add(damageHold)
	}
	for _, delivery := range batch.Deliveries[failed:] {
		due := now
		if !keepOrder && delivery.Address == batch.Deliveries[failed].Address {
			due = now.Add(damageRetry)
		}
		d.recall(&delivery, due, now)
	}
	d.unnumber(batch, failed)
	p.hasWork = true
	if failed == 0 {
		d.wait(0, batch.Fetch)
	}
}

// endRemoved answers a batch's fetch again, with the news that its group is gone.
func (p *Primary) endRemoved(batch *DeliveryBatch) {
	again := batch.from.newBatch(batch.Fetch, p.nextSerial())
	again.Err = ErrNoGroup
	if p.state.queues[batch.Queue] == nil {
		again.Err = ErrNoQueue
	}
	p.batches, p.hasWork = append(p.batches, again), true
	batch.from.countFetch(1)
}
