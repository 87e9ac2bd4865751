package queue

import (
	"slices"
	"time"
)

// maxNumberedBatch is the most deliveries that a numbered fetch is given at once.
const maxNumberedBatch = 4096

// undelivered counts the pending messages that the group has never been sent.
func (d *dispatcher) undelivered() int64 {
	g, unapplied := d.group, d.totals.firsts
	if g.numbering != nil {
		unapplied -= g.numbering.firsts
	}
	return min(max(g.owedCount-g.deliveredCount-unapplied, 0), g.pendingCount())
}

// roomForFirsts is how many first deliveries max_unconfirmed allows a numbered fetch.
func (d *dispatcher) roomForFirsts() int {
	return int(max(int64(d.group.MaxUnconfirmed)-d.group.pendingCount()+d.undelivered(), 0))
}

// confirmPatience is how long a fetch waits for the room that a confirm is about to make.
const confirmPatience = 500 * time.Millisecond

// roomComesBy is zero unless max_unconfirmed holds messages back while a confirm is yet to be
// applied. A consumer that confirms and then fetches must not be told that there are none.
func (d *dispatcher) roomComesBy() Instant {
	if n := d.group.numbering; n == nil || n.confirmedAt == d.totals.confirmedAt || d.roomForFirsts() > 0 || d.undelivered() == 0 {
		return 0
	}
	return d.totals.confirmedAt.Add(confirmPatience)
}

// share is the most that a numbered fetch is given while so many, itself included, are yet to be served.
func (d *dispatcher) share(fetches int) int {
	if fetches == 1 {
		return maxNumberedBatch
	}
	available := int(min(d.undelivered(), int64(d.roomForFirsts()))) + d.ready[retries].len()
	return min(max((available+fetches-1)/fetches, 1), maxNumberedBatch)
}

// number fills in a numbered batch, which has just been chosen, and tells the log.
func (d *dispatcher) number(batch []Delivery, undelivered int64) {
	var run []Seq
	endRun := func() {
		if len(run) > 0 {
			d.primary.progress.addNumbers(d.queue.id, d.group, d.totals.Number+1-uint64(len(run)), run)
			run = run[:0]
		}
	}
	for i := range batch {
		delivery := &batch[i]
		first := delivery.Count == 1 || d.group.numberOf(delivery.Seq) == 0
		if !first || len(run) > 0 && delivery.Seq < run[len(run)-1] {
			endRun()
		}
		if first {
			run = append(run, delivery.Seq)
		}
		if delivery.Count == 1 {
			undelivered = max(undelivered-1, 0)
			d.totals.firsts++
		}
		d.totals.Reach = Reach{d.totals.Number + 1, max(d.totals.Seq, delivery.Seq)}
		delivery.Number, delivery.Pending = d.totals.Number, uint64(undelivered)
		if d.group.confirmsEarlier() {
			d.noteNumbered(delivery, first)
		}
	}
	endRun()
}

// unnumber gives back the numbers of a batch's deliveries from the one at index first on, which
// nobody has seen, unless later ones have been given out.
func (d *dispatcher) unnumber(batch *DeliveryBatch, first int) {
	all := batch.Deliveries
	if !batch.Numbered || first == len(all) || batch.seeks != d.group.seeks || all[len(all)-1].Number != d.totals.Number {
		return
	}
	d.totals.Reach = batch.Latest
	for _, sent := range all[:first] {
		d.totals.Reach = Reach{sent.Number, max(d.totals.Seq, sent.Seq)}
	}
	d.totalsChanged()
}

// totalsChanged makes the next Step's record have the totals.
func (d *dispatcher) totalsChanged() {
	if p := d.primary; !d.unrecorded {
		d.unrecorded, p.unrecorded = true, append(p.unrecorded, d)
		p.progress.ensure()
	}
}

// recordTotals adds the steps of which one is enough for each group in a record.
func (p *Primary) recordTotals() {
	for _, d := range p.unrecorded {
		d.recordEarlier()
		p.progress.addTotals(d.queue.id, d.group, d.totals)
		d.unrecorded = false
	}
	clear(p.unrecorded)
	p.unrecorded = p.unrecorded[:0]
}

// Unapplied reports whether a group has numbered deliveries, or confirms of them, whose records are yet to be applied.
func (p *Primary) Unapplied(queue ID, group string) bool {
	_, g, err := p.findGroup(queue, group)
	if err != nil || g.dispatcher == nil {
		return false
	}
	if g.numbering == nil {
		return g.dispatcher.totals.Number > 0
	}
	return g.dispatcher.totals != g.numbering.totals
}

// NumberedQueues returns those in which some group has been sent a numbered delivery.
func (s *State) NumberedQueues() (numbered map[ID]bool) {
	for id, q := range s.queues {
		if slices.ContainsFunc(q.groups.all, func(g *group) bool { return g.numbering != nil && g.numbering.Number > 0 }) {
			setKey(&numbered, id, true)
		}
	}
	return numbered
}
