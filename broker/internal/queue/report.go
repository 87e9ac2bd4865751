package queue

import (
	"math"

	"github.com/holdfast/holdfast/internal/queueconf"
)

// Reach is how far a group's numbered deliveries have got.
type Reach struct {
	// Number is that of the latest.
	Number uint64
	// Seq is the highest that any had. Before the first, it is the one before the group's start.
	Seq Seq
}

// Progress describes a group in terms of its numbered deliveries.
type Progress struct {
	Group string `json:"group"`
	// Delivered and DeliveredSeq are the group's Reach.
	Delivered    uint64 `json:"delivered"`
	DeliveredSeq Seq    `json:"delivered_seq"`
	// Every delivery through FloorNumber, and every message through FloorSeq, is done with.
	FloorNumber uint64 `json:"floor_number"`
	FloorSeq    Seq    `json:"floor_seq"`
	// Unconfirmed counts the pending messages that have been delivered, and Pending the others.
	Unconfirmed int64  `json:"unconfirmed"`
	Pending     uint64 `json:"pending"`
	// Redelivered counts the messages that have been delivered more than once and are
	// pending, or are out of deliveries.
	Redelivered int64 `json:"redelivered"`
	// Waiting counts fetches.
	Waiting int `json:"waiting"`
	// These are zero before the first.
	LastDelivery Instant `json:"last_delivery,omitempty"`
	LastConfirm  Instant `json:"last_confirm,omitempty"`
}

// Report is one group as it was at one moment. It is safe to use while the State goes on changing.
type Report struct {
	group *group
	// queue is nil unless the group's floor is still short of its first pending message.
	queue   *queue
	totals  totals
	waiting int
}

// Report begins to describe a group, as the log has it.
func (p *Primary) Report(queue ID, group string) (*Report, error) {
	q, g, err := p.findGroup(queue, group)
	if err != nil {
		return nil, err
	}
	r := &Report{totals: q.totalsOf(g)}
	if g.dispatcher != nil {
		r.waiting = len(g.dispatcher.waiting)
	}
	if g.pendingCount() > 0 {
		if first, _ := g.raiseFloor(q, floorStride); first == nil {
			r.queue = q.chunksOnly()
		}
	}
	r.group = g.snapshot()
	return r, nil
}

// Progress uses the report up.
func (r *Report) Progress() Progress {
	g := r.group
	progress := Progress{
		Group: g.Name, Delivered: r.totals.Number, DeliveredSeq: r.totals.Seq, Pending: uint64(g.owedCount - g.deliveredCount),
		Waiting: r.waiting, LastDelivery: r.totals.deliveredAt, LastConfirm: r.totals.confirmedAt,
	}
	// Without confirms, what has been delivered only awaits the record that says that it was sent.
	floor := r.totals.Reach
	if g.Confirms != queueconf.ConfirmNone {
		progress.Unconfirmed, progress.Redelivered = g.deliveredCount-g.deadCount, g.redelivered()
		floor = r.floor(uint64(progress.Unconfirmed))
	}
	progress.FloorNumber, progress.FloorSeq = floor.Number, floor.Seq
	return progress
}

// floor is just before the first unconfirmed delivery, and before every pending message. It moves
// only with a confirm or a death.
func (r *Report) floor(unconfirmed uint64) Reach {
	g, floor := r.group, r.totals.Reach
	if r.queue != nil {
		g.raiseFloor(r.queue, math.MaxInt)
	}
	if g.pendingCount() > 0 {
		floor = Reach{floor.Number - min(floor.Number, unconfirmed), min(floor.Seq, g.floor-1)}
	}
	if g.numbering == nil || unconfirmed == 0 {
		return floor
	}
	for s, run := range g.numbered() {
		floor.Number = min(floor.Number, run.numberOf(s.slots.first())-1)
	}
	if floor.Number == g.numbering.rest.Number {
		floor.Seq = min(floor.Seq, g.numbering.rest.Seq)
	}
	return floor
}

func (g *group) redelivered() (count int64) {
	for _, m := range g.delivered.from(0) {
		for _, n := range m.notes {
			if n.count > 1 && (n.phase != dead || g.outOfDeliveries(n.count)) {
				count++
			}
		}
	}
	return count
}
